"""The nightly load, killed in each step. Its warehouse and its outbox do the counting."""

import shutil
import sqlite3
from contextlib import closing
from itertools import product

import pytest
from harness import mostly_long, until

GOOD, BAD = "2026-03-01", "2026-03-02"
MAIL = {GOOD: f"{GOOD}: published 2 rows, 0 bad", BAD: f"{BAD}: discarded 2 rows, 1 bad"}
STEPS = "load", "arrival[1]", "check", "publish", "discard", "mail"


@pytest.fixture(autouse=True)
def example(copy_example):
    copy_example("nightly-load", "jobs.py")


def run(day):
    return "run", "nightly-load", "--id", "x", "--input", f"day={day}"


def rows(project):
    with closing(sqlite3.connect(project.folder / "warehouse.db")) as database:
        return [len(database.execute(f"SELECT * FROM {t}").fetchall()) for t in ("staged", "sales")]


@pytest.mark.parametrize(("path", "when"), mostly_long([*product(STEPS, ["after", "before"])]))
def test_the_day_is_loaded_and_mailed_once_through_a_kill(project, path, when):
    day = BAD if path == "discard" else GOOD
    project.crash_in(f"{when}/{path}", command=run(day))
    project.cli(*run(day), code=3 if path == "mail" else 0)
    if path == "mail":
        project.cli(*(("resolve", "x", "mail") if when == "after" else ("retry", "x")))
    assert project.lines("outbox.txt") == [MAIL[day]]
    assert rows(project) == ([0, 0] if day == BAD else [2, 2])


@pytest.mark.long
def test_it_waits_for_a_late_file_through_a_kill(project):
    engine = project.start(*run("2026-03-03"))
    project.wait_for("after/arrival[1]")
    until(lambda: "arrival[2]" in project.statuses(), "the pause between two rounds")
    engine.kill_everything()
    shutil.copy(project.folder / f"incoming/{GOOD}.csv", project.folder / "incoming/2026-03-03.csv")
    project.cli("recover")
    assert project.lines("outbox.txt") == ["2026-03-03: published 2 rows, 0 bad"]


@pytest.mark.long
def test_it_gives_up_at_its_deadline(project):
    file = project.folder / "workflows/nightly-load.yaml"
    file.write_text(file.read_text().replace("timeout: 4h", "timeout: 1s"))
    assert project.cli(*run("2026-03-03"), "--json", code=1).json["reason"] == "timed_out"
    assert project.lines("outbox.txt") == []


@pytest.mark.long
def test_a_backfill_that_is_run_twice_mails_each_day_once(project):
    for _ in range(2):
        project.cli("backfill", "nightly-load", "--from", "2026-03-02", "--to", "2026-03-03")
        assert project.lines("outbox.txt") == [*MAIL.values()]
