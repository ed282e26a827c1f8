"""A server under a burst of webhooks, and one whose large project is being edited."""

import json
import time
from collections import Counter

from crowds import at_once, few_descriptors, request, status
from postgres_server import postgres_server

import onward
from bench.lateness import HOOK, PROBE_FILES, SECRET, lateness, serving
from bench.tools import report, scratch, until

BURST = 1000
FILES = 5000
EDITS = 10
CALLS = 2000
NOTE = {"id": "note", "run": 'echo "$N" >> effects', "env": {"N": "{{ trigger.body.n }}"}}


def _burst(ledger, env):
    hook = json.dumps({"name": "hook", "triggers": [HOOK], "steps": [NOTE]})
    with (
        scratch({"workflows/hook.yaml": hook, "effects": ""}) as folder,
        serving(folder, env, preexec_fn=few_descriptors) as server,
    ):
        requests = [request("/hooks/hook", SECRET, json.dumps({"n": n})) for n in range(BURST)]
        began = time.perf_counter()
        statuses = list(map(status, at_once(server.address, requests)))
        seconds = time.perf_counter() - began
        accepted = [n for n, code in enumerate(statuses) if code == 202]
        until(lambda: len((folder / "effects").read_text().split()) >= len(accepted), 0.2)
        server.terminate()
        server.wait()
        ran_once = sorted(map(int, (folder / "effects").read_text().split())) == accepted
    counts = ", ".join(f"{count:,} got {code}" for code, count in sorted(Counter(statuses).items()))
    figures = f"{counts} in {seconds:.1f} s; {'each' if ran_once else 'NOT each'} ran once"
    is_met = ran_once and set(statuses) <= {202, 503} and len(accepted) >= 0.9 * BURST
    return report(f"{BURST:,} webhooks at once, {ledger}", figures, is_met)


def _workflow(number, edition=0):
    """Each has a schedule that is far off, and every tenth calls a module."""
    steps = [{"id": f"s{n}", "run": f"echo {number} {edition}"} for n in range(3)]
    if number % 10 == 1:
        steps.append({"id": "call", "type": "sub_workflow", "module": "w0"})
    return json.dumps({"name": f"w{number}", "triggers": [{"schedule": "@yearly"}], "steps": steps})


def _project(count):
    return {f"workflows/w{number}.yaml": _workflow(number) for number in range(count)}


def _edits():
    with scratch(_project(FILES) | PROBE_FILES) as folder, serving(folder) as server:
        with lateness(folder, server.address) as late:
            for edition in range(EDITS):
                # A module of 500 others, then a workflow by itself, and so on.
                number = edition % 2 * 2
                (folder / f"workflows/w{number}.yaml").write_text(_workflow(number, edition + 1))
                time.sleep(3)
        met = late.report(f"While one of {FILES:,} files is edited")
        (folder / "workflows/ticks.yaml").unlink()
        time.sleep(15)
        share = server.cpu_percent(30)
    return report(f"Idle, with {FILES:,} schedules", f"{share:.1f}% of a core", share < 2) and met


def _queueing(count):
    with scratch(_project(count)) as folder, onward.Project(folder) as project:
        time.sleep(2)  # a file that is newer than this is read at each look
        project.run("w0", detach=True)
        began, cpu_began = time.perf_counter(), time.process_time()
        for _ in range(CALLS):
            project.run("w0", detach=True)
        each = (time.perf_counter() - began) / CALLS * 1000
        cpu = (time.process_time() - cpu_began) / CALLS * 1000
        began = time.perf_counter()
        project.run_many([{"workflow": "w0"}] * 1000)
        batched = time.perf_counter() - began
    figures = f"{each:.2f} ms, {cpu:.2f} ms of CPU; {batched:.2f} ms in a batch"
    return report(f"Queueing one, with {count:,} workflow files", figures, cpu < 1)


def queueing():
    return all([_queueing(1), _queueing(FILES)])


def overload():
    with postgres_server() as postgres:
        url = {"ONWARD_DATABASE_URL": postgres.new_database()}
        met = [_burst("SQLite", {}), _burst("PostgreSQL", url)]
    return _edits() and all(met)
