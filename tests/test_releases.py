"""What each release stored opens whole, and goes on."""

import json
import os
import shutil
from collections import Counter
from contextlib import closing
from unittest.mock import patch

import pytest
from harness import is_alive, resuming, step, until
from released import RELEASES, everything_in, install_release

from onward import Refused
from onward.engine.workspace import Workspace
from onward.ledger import migrate
from onward.ledger.backends import connect
from onward.ledger.migrate import MIGRATIONS

FORMATS = sorted(folder.name for folder in RELEASES.glob("format-*[0-9]"))
WEEKS = sorted(folder.name for folder in RELEASES.glob("format-*-week"))


def as_far_as(now, then):
    """Without the fields that have been added since."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: as_far_as(now[key], then[key]) for key in then}
    if isinstance(then, list) and len(then) == len(now):
        return [as_far_as(*pair) for pair in zip(now, then, strict=True)]
    return now


def without_the_unheard(read):
    assert read["executions"].pop(0)["id"] == "unheard"
    del read["logs"][0]
    for name in ("audit", "inbox"):
        read[name] = [event for event in read[name] if event["execution"] != "unheard"]
    return read


def test_the_current_format_is_kept():
    assert f"format-{len(MIGRATIONS)}" in FORMATS, "see tests/support/released.py"


@pytest.mark.parametrize("moves", [False, True], ids=["in place", "copied to PostgreSQL"])
@pytest.mark.parametrize("format", FORMATS)
def test_it_opens_whole_and_goes_on(project, format, moves, request, monkeypatch):
    for folder in ("project", format):
        shutil.copytree(RELEASES / folder, project.folder, dirs_exist_ok=True)
    if moves:
        project.cli("ledger", "copy", url := request.getfixturevalue("postgres").new_database())
        monkeypatch.setenv("ONWARD_DATABASE_URL", url)
    api, then = project.api, json.loads((project.folder / "read.json").read_text())
    assert as_far_as(without_the_unheard(everything_in(project)), then) == then
    assert {event.workflow for event in api.audit(execution="bad")} == {"orders"}
    assert not api.preview_retry("bad").definition_changed
    with pytest.raises(Refused, match="pruned"):
        api.run("orders", {"week": "pruned"})
    assert api.show("unheard").step("charge").status == "COMPLETED"
    ended = [api.retry("bad"), api.approve("ask"), api.resolve("doubt", "charge")]
    ended += [api.run("orders", {"week": id}) for id in ("queued", "done")]
    ended += [api.run("orders", {"week": "unheard", "trouble": "held"})]
    assert [execution.status for execution in ended] == ["COMPLETED"] * 6
    charges = Counter(project.lines("charges"))
    assert [charge.split()[0] for charge, count in charges.items() if count > 1] == ["bad"]
    assert len(charges) == 7
    with Workspace(project.folder).ledger() as ledger:
        assert ledger.totals.executions() == Counter(e.status for e in api.list())
    api.assets.reconcile()
    assert not list(project.folder.glob("made-*")), "a Ready asset was synced again"


@pytest.mark.parametrize("format", WEEKS)
def test_its_flows_undos_events_and_rounds_open_whole_and_go_on(project, format):
    for folder in ("week", format):
        shutil.copytree(RELEASES / folder, project.folder, dirs_exist_ok=True)
    api, then = project.api, json.loads((project.folder / "read.json").read_text())
    assert as_far_as(everything_in(project), then) == then
    before = len(project.lines("charges"))
    assert api.approve("bill").outputs == {"charged": ["ANN", "BERT"]}
    assert api.approve("await").outputs == {"reference": "tx-1"}
    assert api.retry("order", start="@undo").status == "FAILED"
    assert api.retry("poll").status == "COMPLETED"
    assert project.lines("charges")[before:] == ["charge bert", "refund", "release", "page 3"]
    planned = api.backfill("nightly", "2026-03-01", "2026-03-01", dry_run=True)
    assert [tick.execution for tick in planned.ticks] == ["tick"]
    assert [one.name for one in api.workflows() if one.pause] == ["nightly"]


@pytest.fixture(scope="module")
def last_release(tmp_path_factory):
    return install_release("744f3e6", tmp_path_factory.mktemp("release"))


@pytest.mark.long
@pytest.mark.both_ledgers
def test_an_upgrade_adopts_a_running_step_and_keeps_each_doubt(project, last_release):
    recovery = resuming("RESUME_UNLESS_IN_DOUBT")
    marks = {"safe": {"idempotent": True}, "unsafe": {}, "running": {}}
    for name, mark in marks.items():
        steps = step(f"before_{name}"), step(name, **mark), step(f"after_{name}")
        project.workflow(*steps, name=name, recovery=recovery)
    with patch.multiple("harness", ONWARD=last_release, can_fork=lambda: False):
        for name in ("safe", "unsafe"):
            project.crash_in(name, command=("run", name, "--id", name))
        project.run_into("running", command=("run", "running", "--id", "running")).kill_engine()
        project.cli("list")

    project.serve()

    project.reach("COMPLETED", "safe")
    assert until(lambda: project.api.show("unsafe").reason) == "step_not_idempotent"
    project.reach("RUNNING", "running")
    assert is_alive(project.pid_of("running", "running"))
    project.release("running")
    assert project.reach("COMPLETED", "running").step("running").output == "running-1"
    project.cli("resolve", "unsafe", "unsafe")
    steps = [f"{place}{name}" for place in ("before_", "", "after_") for name in marks]
    assert Counter(project.effects) == Counter([*steps, "safe"])
    with patch.multiple("harness", ONWARD=last_release, can_fork=lambda: False):
        assert "newer" in project.cli("list", code=2).stderr


@pytest.mark.both_ledgers
def test_the_events_of_an_earlier_release_get_their_workflow(project):
    messages = {
        "schedule.missed": "'a-1' missed the tick at 06:00 while it was not served.",
        "schedule.skipped": "'a-1' skipped the tick at 06:00: execution 'e' has not ended.",
        "trigger.failed": "A webhook could not start 'a-1': the input 'b' is missing",
        "trigger.repeated": "'a-1' was not started, since execution e has the key 'k'.",
        "user.added": "Added the user 'a-1' as admin.",
    }
    (project.folder / ".onward").mkdir()
    address = os.environ.get("ONWARD_DATABASE_URL") or f"{project.folder}/.onward/ledger.db"
    with closing(connect(address, 60)) as database:
        with patch.object(migrate, "MIGRATIONS", MIGRATIONS[:6]):
            migrate.migrate(database)
        for told in messages.items():
            sql = "INSERT INTO audit (at, actor, reason, type, message) VALUES (1, '', '', ?, ?)"
            database.run(sql, told)
    assert [event.workflow for event in project.api.audit()] == ["a-1"] * 4 + [None]


@pytest.mark.parametrize(
    ("error", "is_in_doubt"),
    [
        ("timed out after 30s", True),
        ("was killed by SIGSEGV", True),
        ("exit code 137: Killed", True),
        ("POST /pay was sent, but no reply came (timed out); it may have had its effect", True),
        ("POST /pay answered 200, but its reply broke off (timed out)", True),
        ("POST /pay never connected (timed out)", False),
        ("exit code 1: timed out after 30s", False),
    ],
)
def test_a_bulk_retry_knows_the_doubts_of_an_earlier_release(project, error, is_in_doubt):
    for folder in ("project", "format-6"):
        shutil.copytree(RELEASES / folder, project.folder, dirs_exist_ok=True)
    with closing(connect(f"{project.folder}/state/ledger.db", 60)) as database:
        sql = "UPDATE steps SET error = ? WHERE execution = 'bad' AND status = 'FAILED'"
        database.run(sql, [error])

    bulk = project.api.bulk("retry", status="FAILED")

    assert [item.execution for item in bulk.left_out] == ["bad"] * is_in_doubt
