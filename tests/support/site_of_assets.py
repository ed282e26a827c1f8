"""A scratch project of file assets, whose checks and syncs note themselves in `trace`."""

import yaml
from harness import until

CHECK = """\
#!/bin/sh
echo "evaluate $1" >> trace
while [ -e "hold-check-$1" ]; do sleep 0.02; done
test -f "out-${2:-$1}"
"""
SYNC = """\
#!/bin/sh
[ -e "half-$1" ] && touch "out-$1"
echo "sync $1" >> trace
while [ -e "hold-sync-$1" ]; do sleep 0.02; done
[ -e "fail-$1" ] && exit 1
[ -e "useless-$1" ] || touch "out-$1"
"""


def entry(*run, sync=None, **condition):
    check = {"type": "Command", "run": list(run or ["./check", "{{ asset.name }}"]), **condition}
    return {
        "conditions": [check],
        "sync": sync or {"run": {"args": ["./sync", "{{ asset.name }}"]}},
    }


def asset(name, *upstreams, interval=None, labels=None, **spec):
    spec = {"upstreams": list(upstreams), "onDrift": [entry(interval=interval)], **spec}
    return {"kind": "Asset", "metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def source(name, interval=None):
    """It has a new version when the file of its name does."""
    return asset(name, onDrift=[], version={"run": ["cat", name], "interval": interval})


class Site:
    def __init__(self, project):
        self.project = project
        self.api = project.api.assets
        self._seen = 0
        project.write("check", CHECK).chmod(0o755)
        project.write("sync", SYNC).chmod(0o755)

    def declare(self, *resources, **settings):
        self.project.write("next", yaml.safe_dump_all(resources, sort_keys=False))
        (self.project.folder / "resources").mkdir(exist_ok=True)
        (self.project.folder / "next").rename(self.project.folder / "resources/all.yaml")
        if settings:
            self.project.write("onward.yaml", yaml.safe_dump(settings))

    def touch(self, *names):
        for name in names:
            (self.project.folder / name).touch()

    def remove(self, *names):
        for name in names:
            (self.project.folder / name).unlink()

    @property
    def trace(self):
        return self.project.lines("trace")[self._seen :]

    @property
    def syncs(self):
        return [line.split()[1] for line in self.trace if line.startswith("sync")]

    def forget_trace(self):
        self._seen = len(self.project.lines("trace"))

    def wait_for(self, line, times=1):
        until(lambda: self.trace.count(line) >= times, line)

    def status(self, name):
        return self.api.status([name])[0]

    def states(self):
        return {status.asset: status.state for status in self.api.status()}

    def converge(self):
        assert {status.state for status in self.api.reconcile()} == {"READY"}

    def wait_until_ready(self):
        until(lambda: not any(status.reason for status in self.api.status()), "all to be Ready")

    def run_into(self, line, *command):
        """Starts an engine, and returns it once it is held in that check or sync."""
        self.touch(self.hold_of(line))
        before = self.trace.count(line)
        engine = self.project.start(*(command or ("assets", "reconcile")))
        self.wait_for(line, before + 1)
        return engine

    def crash_in(self, line):
        self.run_into(line).kill_everything()
        self.remove(self.hold_of(line))
        self.forget_trace()

    def hold_of(self, line):
        return "hold-" + line.replace("evaluate", "check").replace(" ", "-")

    def notes(self, type):
        return [note for note in self.project.api.inbox() if note.type == type]
