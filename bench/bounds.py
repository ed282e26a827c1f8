"""That one large job costs the others nothing: a long loop, large outputs, and many that wait."""

import json
import subprocess
import time
import urllib.request

import onward
from bench.lateness import PROBE_FILES, lateness, serving
from bench.tools import ONWARD, peak_megabytes, report, scratch, until

ITEMS = 100_000
OUTPUTS = 600
WAITS, APPROVALS = 5000, 2000
JOBS = "def echo(value): return value\ndef text(): return 'x' * 1_000_000"


def _workflows(**steps):
    files = {
        f"workflows/{name}.yaml": json.dumps({"name": name, "steps": s})
        for name, s in steps.items()
    }
    return files | {"jobs.py": JOBS}


def _fetcher(folder, address):
    """Returns a function that gives the seconds that a request takes, as an admin."""
    words = [*ONWARD, "users", "add", "ada", "--role", "admin"]
    link = subprocess.run(
        words, cwd=folder, capture_output=True, text=True, check=True
    ).stdout.strip()
    opener = urllib.request.build_opener(
        urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor()
    )
    opener.open(link, b"").read()

    def seconds(path):
        began = time.perf_counter()
        with opener.open(address + path) as reply:
            while reply.read(1 << 20):
                pass
        return time.perf_counter() - began

    return seconds


def long_loop():
    each = {"id": "each", "type": "python", "call": "jobs:echo", "with": {"value": "{{ item.id }}"}}
    each["forEach"] = {"file": "items.jsonl", "key": "id", "concurrency": 8}
    items = {"items.jsonl": "".join(f'{{"id": {n}}}\n' for n in range(ITEMS))}
    with (
        scratch(_workflows(long=[each]) | items | PROBE_FILES) as folder,
        serving(folder) as server,
    ):
        fetch = _fetcher(folder, server.address)
        fetch("/")
        with lateness(folder, server.address) as late:
            subprocess.run(
                [*ONWARD, "run", "long", "--id", "x", "--detach"],
                cwd=folder,
                capture_output=True,
                check=True,
            )
            until(lambda: _has_begun(folder), 0.5)
            paths = ["/executions/x", "/executions/x?loop=each"] * 15
            pages = [(fetch(path), time.sleep(0.5))[0] for path in paths]
            subprocess.run([*ONWARD, "cancel", "x"], cwd=folder, capture_output=True, check=True)
        met = late.report(f"A loop of {ITEMS:,} starts, is seen, ends")
    return report("A page of that loop", f"{sorted(pages)[len(pages) // 2] * 1000:.0f} ms") and met


def _has_begun(folder):
    with onward.Project(folder) as project:
        return project.list(workflow="long")[0].revision > ITEMS // 300


def large_outputs():
    each = {"id": "each", "type": "python", "call": "jobs:text", "forEach": list(range(OUTPUTS))}
    with scratch(_workflows(large=[each, {"id": "wait", "type": "manual_approval"}])) as folder:
        peaks = {
            words[0]: peak_megabytes([*ONWARD, *words], folder, code)
            for code, *words in [
                (3, "run", "large", "--id", "x"),
                (0, "show", "x", "--json"),
                (0, "cancel", "x", "--json"),
            ]
        }
        with serving(folder) as server:
            _fetcher(folder, server.address)("/api/v1/executions/x")
            peaks["GET"] = _high_water_megabytes(server.pid)
    figures = ", ".join(f"{name} {peak:.0f} MB" for name, peak in peaks.items())
    return report(f"{OUTPUTS} outputs of 1 MB", figures, max(peaks.values()) < 200)


def _high_water_megabytes(pid):
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) / 1000 for line in status if line.startswith("VmHWM"))


def idle():
    waits, asks = (
        {"id": "a", "type": "wait", "duration": "3d"},
        {"id": "a", "type": "manual_approval"},
    )
    with (
        scratch(_workflows(waits=[waits], asks=[asks])) as folder,
        onward.Project(folder) as project,
    ):
        for name, count in (("waits", WAITS), ("asks", APPROVALS)):
            for _ in range(count // 1000):
                project.run_many([{"workflow": name}] * 1000)
        with serving(folder) as server:
            until(lambda: not project.list(status="QUEUED", limit=1), 0.5)
            time.sleep(10)
            share = server.cpu_percent(30)
    work = f"Idle, {WAITS:,} waits and {APPROVALS:,} approvals"
    return report(work, f"{share:.1f}% of a core", share <= 2)


def bounds():
    return all([long_loop(), large_outputs(), idle()])
