"""The console with a long history, and a server with nothing to do."""

import json
import re
import statistics
import subprocess
import threading
import time
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import apsw
import psutil

from bench.tools import ONWARD, alternate, report, scratch
from bench.workflows import run_seconds

PAGES = {
    "Home": "/",
    "List": "/executions",
    "Detail": "/executions/e500",
    "Workflows": "/workflows",
    "A workflow": "/workflows/w",
    "Inbox": "/inbox",
    "Audit": "/audit",
    "Audit, of a workflow": "/audit?workflow=w",
    "Audit, of a workflow and a rare type": "/audit?workflow=w&type=user.added",
    "Search, for one": "/executions?search=customer-7-",
    "Search, for all": "/executions?search=customer",
    "Search, for none": "/executions?search=nobody",
    "Search, by date": "/executions?until=2020-01-01",
}
IDLE_SECONDS = 30
TABS = 200
WORKFLOW = {
    "name": "w",
    "triggers": [{"schedule": "@yearly"}],
    "steps": [{"id": f"s{n}", "run": "echo done"} for n in range(5)],
}
LONG = {"name": "long", "steps": [{"id": "wait", "run": "sleep 600"}]}
ID_COLUMNS = {"executions": "id"} | dict.fromkeys(("steps", "attempts", "audit"), "execution")


def _multiply(ledger, count):
    """Copies one real execution, with its steps, attempts and audit events."""
    numbers = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)"
    with closing(apsw.Connection(str(ledger))) as database, database:
        for table, own in ID_COLUMNS.items():
            columns = database.execute(f"PRAGMA table_info({table})").fetchall()
            names = [f'"{c[1]}"' for c in columns if c[1] != "number" or table == "attempts"]
            values = ["'e' || i" if name == f'"{own}"' else name for name in names]
            inputs = "json_object('who', 'customer-' || i || '-eu')"
            values = [inputs if (table, v) == ("executions", '"inputs"') else v for v in values]
            database.execute(
                f"{numbers} INSERT INTO {table} ({', '.join(names)})"
                f" SELECT {', '.join(values)} FROM n CROSS JOIN {table} WHERE {own} = 'x'",
                [count - 1],
            )


@contextmanager
def _serving(count):
    """Yields the server's process, and a function that opens a path as a signed-in browser."""
    with scratch({"workflows/w.yaml": json.dumps(WORKFLOW)}) as folder:
        run = [*ONWARD, "run", "w", "--id", "x"]
        subprocess.run(run, cwd=folder, check=True, capture_output=True)
        _multiply(folder / ".onward/ledger.db", count)
        serve = [*ONWARD, "serve", "--port", "0"]
        with psutil.Popen(serve, cwd=folder, stderr=subprocess.PIPE, text=True) as server:
            try:
                link = next(m for line in server.stderr if (m := re.search(r"(\S+)/sign\S+", line)))
                handlers = urllib.request.HTTPCookieProcessor(), urllib.request.ProxyHandler({})
                browser = urllib.request.build_opener(*handlers)
                browser.open(link[0], b"").read()
                yield server, lambda path: browser.open(link[1] + path)
            finally:
                server.terminate()


def _milliseconds(open, path):
    began = time.perf_counter()
    open(path).read()
    return (time.perf_counter() - began) * 1000


def _be_a_tab(open, path):
    """Fetches its page whenever it is told to, as the console's script does."""
    with suppress(OSError):  # the server is stopped in the end
        for line in open("/events"):
            if line.startswith(b"data:"):
                open(path).read()


def _share_of_a_core(process):
    time.sleep(IDLE_SECONDS / 3)
    return statistics.median(process.cpu_percent(IDLE_SECONDS / 3) for _ in range(3))


def _with_tabs(process, open):
    """A step runs meanwhile, so every page is always out of date."""
    Path(process.cwd(), "workflows/long.yaml").write_text(json.dumps(LONG))
    subprocess.run([*ONWARD, "run", "long", "--detach"], cwd=process.cwd(), capture_output=True)
    for path in islice(cycle(list(PAGES.values())[:3]), TABS):
        threading.Thread(target=_be_a_tab, args=(open, path), daemon=True).start()
    share = _share_of_a_core(process)
    subprocess.run([*ONWARD, "cancel", "--all", "--yes"], cwd=process.cwd(), capture_output=True)
    return report(f"That server, with {TABS} open tabs", f"{share:.1f}% of a core", share < 10)


def server():
    met = True
    with ExitStack() as stack:
        (other, few), (process, many) = (stack.enter_context(_serving(n)) for n in (1000, 100_000))
        for name, path in PAGES.items():
            small, large = alternate(
                *(partial(_milliseconds, o, path) for o in (few, many)), rounds=51
            )
            figures = f"{large:.1f} ms, and {small:.1f} ms with 1,000"
            is_met = large < min(100, 3 * small)
            met &= report(f"{name}, with 100,000 executions", figures, is_met)
        folders = (server.cwd() for server in (other, process))
        small, large = alternate(*(partial(run_seconds, folder, "w") for folder in folders))
        figures = f"{large:.2f} s, and {small:.2f} s with 1,000"
        met &= report("`run` with 100,000 executions", figures, large < 1.2 * small)
        share, megabytes = _share_of_a_core(process), process.memory_info().rss / 1e6
        figures = f"{share:.1f}% of a core, {megabytes:.0f} MB"
        met &= report("That server, idle", figures, share < 1 and megabytes < 120)
        return _with_tabs(process, many) and met
