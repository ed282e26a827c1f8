#!/usr/bin/env python3
"""The jobs of the nightly load, each for the day in $DAY. Mail goes to outbox.txt."""

import csv
import json
import os
import sqlite3
import sys
from contextlib import closing, contextmanager
from pathlib import Path

DAY = os.environ["DAY"]
FILE = Path(f"incoming/{DAY}.csv")


@contextmanager
def warehouse():
    """Yields a connection, and commits all that was done with it or nothing."""
    with closing(sqlite3.connect("warehouse.db")) as database, database:
        for table in ("staged", "sales"):
            database.execute(f"CREATE TABLE IF NOT EXISTS {table} (day, shop, cents INTEGER)")
        yield database


def look():
    return {"arrived": FILE.exists()}


def load():
    with FILE.open(newline="", encoding="utf-8-sig") as file, warehouse() as database:
        rows = [(DAY, row["shop"], row["cents"]) for row in csv.DictReader(file)]
        database.execute("DELETE FROM staged WHERE day = ?", [DAY])
        database.executemany("INSERT INTO staged VALUES (?, ?, ?)", rows)


def check():
    with warehouse() as database:
        rows = database.execute("SELECT cents FROM staged WHERE day = ?", [DAY]).fetchall()
    bad = sum(not isinstance(cents, int) or cents < 0 for (cents,) in rows)
    sound = bool(rows) and not bad
    verdict = "published" if sound else "discarded"
    return {"sound": sound, "summary": f"{verdict} {len(rows)} rows, {bad} bad"}


def publish():
    with warehouse() as database:
        database.execute("DELETE FROM sales WHERE day = ?", [DAY])
        database.execute("INSERT INTO sales SELECT * FROM staged WHERE day = ?", [DAY])


def discard():
    with warehouse() as database:
        database.execute("DELETE FROM staged WHERE day = ?", [DAY])


def mail(summary):
    with open("outbox.txt", "a") as outbox:
        outbox.write(f"{DAY}: {summary}\n")


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (look, load, check, publish, discard, mail)}
    output = jobs[sys.argv[1]](*sys.argv[2:])
    Path(os.environ["ONWARD_OUTPUT"]).write_text(json.dumps(output))
