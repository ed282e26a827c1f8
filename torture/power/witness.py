"""Judging the promises, from what the steps noted and what the commands said."""

from pathlib import Path

from torture.power import project
from torture.verdict import hold


class Witness:
    """It follows one execution, and owns the results that no later cut may take away."""

    def __init__(self, scratch, id):
        self._scratch, self._id = scratch, id
        self._outputs = {}  # by step
        self._ending = None

    def values(self, kind):
        """By step, what each of its attempts noted."""
        found = {}
        for note in project.notes_of(self._scratch, self._id):
            if note.kind == kind:
                found.setdefault(note.step, []).append(note.value)
        return found

    def expect(self, outputs):
        self._outputs |= outputs

    def hear(self, execution):
        """Holds a command's answer against the earlier ones. From now on, it binds too."""
        outputs = {step["id"]: step["output"] for step in _completed(execution)}
        for path, output in self._outputs.items():
            hold(path in outputs and outputs[path] == output, f"1: the result of {path} was lost")
        self.expect(outputs)
        status = execution["status"]
        promise = 5 if self._ending == "CANCELLED" else 1
        hold(self._ending in (None, status), f"{promise}: {self._ending}, and later {status}")
        if status in ("COMPLETED", "CANCELLED"):
            self._ending = status

    def judge(self, execution):
        """Checks all that can be checked while nothing runs."""
        hold(execution["status"] != "RUNNING", "4: RUNNING, with nobody")
        self.hear(execution)
        self._judge_notes()
        starts, effects = self.values("start"), self.values("effect")
        logs, vouched_for = self._ask("logs", self._id).stdout, self._vouched_for()
        for step in filter(_runs_a_process, _completed(execution)):
            path, output = step["id"], step["output"]
            hold(output in effects.get(path, []), f"{path} completed, with no effect")
            hold(output == starts[path][-1], f"1: {path} ran again, though it had completed")
            if path not in vouched_for:
                hold(_is_whole(step), f"1: an artifact of {path} is not whole")
                hold(f"said {output}\n" in logs, f"1: the log of {path} was lost")

    def show(self):
        return self._ask("show", self._id, "--json").json

    def count_torn(self, execution):
        """Of completed steps, by now only those that were vouched for can lack an artifact."""
        return sum(not _is_whole(step) for step in filter(_runs_a_process, _completed(execution)))

    def audit(self):
        return self._ask("audit", "--execution", self._id, "--json").json

    def _vouched_for(self):
        """The steps that a person or a `verify` completed. No keeper flushed their files."""
        vouching = [("step.resolved", "completed"), ("verify.answered", "true")]
        return {e["step"] for e in self.audit() if (e["type"], e["reason"]) in vouching}

    def _ask(self, *words):
        command = self._scratch.start(*words)
        hold(command.code == 0, f"an accepted execution cannot be read: {command.stderr.strip()}")
        return command

    def _judge_notes(self):
        for path, values in self.values("effect").items():
            is_marked = project.written_as(path) in project.MARKED
            hold(is_marked or len(values) == 1, f"2: {path} had {len(values)} effects")
        for path, values in self.values("read").items():
            hold("torn" not in values, f"1: an artifact that {path} read is not whole")
        starts = (n.step for n in project.notes_of(self._scratch, self._id) if n.kind == "start")
        places = [project.ORDER.index(project.written_as(path)) for path in starts]
        hold(places == sorted(places), "1: a step ran again after the next one had started")


def _completed(execution):
    return [step for step in execution["steps"] if step["status"] == "COMPLETED"]


def _runs_a_process(step):
    return step["type"] != "manual_approval" and step["itemCount"] is None


def _is_whole(step):
    files = [Path(file) for file in step["artifacts"]]
    return [f.exists() and f.read_bytes() for f in files] == [project.artifact_of(step["output"])]
