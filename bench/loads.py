"""The memory and time that loading a large file into a table takes."""

import json
import time

from postgres_server import postgres_server

from bench.tools import ONWARD, peak_megabytes, report, scratch

ROWS = 1_000_000
STEP = {
    "id": "load",
    "type": "sql",
    "connection": "db",
    "before": "create table t (id bigint, customer text, total numeric(12, 2), due date)",
    "load": {"file": "rows.csv", "table": "t", "decimal": ",", "dateFormat": "%d.%m.%Y"},
    "query": "select count(*) as n, sum(total) as total from t",
    "saveAs": "loaded.jsonl",
}


def _load(connection, rows):
    """The peak of memory, and the seconds, of one load into a new database."""
    resource = {"kind": "Connection", "metadata": {"name": "db"}, "spec": connection}
    files = {"workflows/w.yaml": {"name": "w", "steps": [STEP]}, "resources/db.yaml": resource}
    with scratch({path: json.dumps(document) for path, document in files.items()}) as folder:
        with open(folder / "rows.csv", "w") as file:
            print("id;customer;total;due", file=file)
            for n in range(rows):
                print(f"{n};Customer {n};1.{n % 1000:03},50;{n % 28 + 1:02}.03.2026", file=file)
        began = time.perf_counter()
        peak = peak_megabytes([*ONWARD, "run", "w"], folder)
        seconds = time.perf_counter() - began
        (loaded,) = folder.rglob("loaded.jsonl")
        if json.loads(loaded.read_text()) != {"n": rows, "total": rows * 1500}:
            raise SystemExit(f"the table holds {loaded.read_text()}")
    return peak, seconds


def _measure(name, connection):
    (fewer, _), (peak, seconds) = (_load(connection(), rows) for rows in (ROWS // 4, ROWS))
    figures = f"{peak:.0f} MB, in {seconds:.0f} s; {fewer:.0f} MB for a quarter of them"
    return report(f"Load {ROWS:,} rows into {name}", figures, peak < fewer * 1.25)


def loads():
    met = [
        _measure("SQLite", lambda: {"type": "sqlite", "path": "a.db"}),
        _measure("DuckDB", lambda: {"type": "duckdb", "path": "a.duckdb"}),
    ]
    with postgres_server() as server:
        met.append(
            _measure("PostgreSQL", lambda: {"type": "postgres", "url": server.new_database()})
        )
    return all(met)
