"""Backfills, and the record of ticks that makes them safe to repeat."""

import shutil
import signal
from datetime import date

import pytest
from harness import approval, resuming, step, until
from occupancy import most_at_once, occupying
from released import RELEASES

from onward import Refused
from onward.engine.workspace import Workspace

pytestmark = pytest.mark.both_ledgers
long = pytest.mark.long

NOTE = {"id": "note", "run": 'echo "$AT" >> days', "env": {"AT": "{{ trigger.scheduledAt }}"}}
MARCH = [f"2025-03-{day:02}T00:00:00Z" for day in range(1, 31)]


def daily(project, *steps, cron="@daily", zone="UTC", **keys):
    project.workflow(*steps, NOTE, triggers=[{"schedule": cron, "timezone": zone}], **keys)


def held(project):
    """Counts the steps that have begun and not ended."""
    return sum(map(int, project.lines("occupancy")))


def march(last, *flags):
    return "backfill", "flow", "--from", "2025-03-01", "--to", f"2025-03-{last:02}", *flags


@long
def test_thirty_days_two_at_a_time_killed_twice_each_run_once(project):
    gated = 'echo 1 >> occupancy; while [ -e "hold-$DAY" ]; do sleep 0.02; done'
    gate = {"id": "gate", "run": f"{gated}; echo -1 >> occupancy", "idempotent": True}
    gate["env"] = {"DAY": "{{ trigger.scheduledAt[8:10] }}"}
    daily(project, gate, recovery=resuming())
    command = march(30, "--concurrency", "2")
    for count, days in {5: ("06", "07"), 15: ("16", "17")}.items():
        project.hold(*days)
        engine = project.start(*command)
        until(lambda n=count: len(project.api.list(status="COMPLETED")) == n and held(project) == 2)
        engine.kill_everything()
        project.release(*days)
        assert most_at_once(project) == 2
        project.write("occupancy", "")
    assert "30 COMPLETED" in project.cli(*command).stderr
    assert sorted(project.lines("days")) == MARCH
    assert most_at_once(project) <= 2
    assert "Queued 0 of 30" in project.cli(*command).stderr
    assert len(project.api.list()) == 30


def test_dry_run_run_at_and_pruning_share_the_record(project):
    daily(project)
    project.api.run("flow", id="x", at="2025-03-02")
    dry = project.cli(*march(3, "--dry-run"))
    assert (dry.stdout.count("would run"), len(project.api.list())) == (2, 1)
    done = project.api.backfill("flow", date(2025, 3, 1), date(2025, 3, 3))
    assert [tick.is_new for tick in done.ticks] == [True, False, True]
    assert len(project.api.prune(older_than="0")) == 3
    assert "3 PRUNED, 1 COMPLETED" in project.cli(*march(4)).stderr
    assert sorted(project.lines("days")) == MARCH[:4]


@long
def test_a_failure_an_approval_and_a_signal_end_it_with_their_codes(project):
    daily(project, step("a"))
    project.flag("fail", "a").touch()
    assert "2 FAILED" in project.cli(*march(2), code=1).stderr
    project.flag("fail", "a").unlink()
    engine = project.run_into("a", command=march(5))
    engine.send(signal.SIGTERM)
    project.release("a")
    assert (engine.code, "QUEUED" in engine.stderr) == (1, True)
    project.cli(*march(5), code=1)
    assert len(project.effects) == 5
    daily(project, approval("ok"))
    asking = project.cli("backfill", "flow", "--from", "2025-04-01", "--to", "2025-04-03", code=3)
    assert "1 AWAITING_APPROVAL, 2 QUEUED" in asking.stderr


@long
def test_it_goes_on_past_an_approval_that_does_not_hold_it_back(project):
    daily(project, approval("ok", when="{{ trigger.scheduledAt[8:10] == '09' }}"))
    project.api.run("flow", at="2025-03-09")
    assert "5 COMPLETED" in project.cli(*march(5)).stderr


@long
def test_it_is_not_stuck_behind_another_that_was_killed(project):
    daily(project, step("a"))
    project.crash_in("a", command=march(2))
    project.cli("backfill", "flow", "--from", "2025-03-05", "--to", "2025-03-06")
    assert project.lines("days") == MARCH[4:6]


@pytest.mark.sqlite
def test_looking_for_work_costs_the_same_however_many_ticks_wait(project):
    daily(project, approval("ok"))
    project.api.backfill("flow", "2025-03-01", "2025-03-03")
    project.api.run("flow", id="x", detach=True)

    def instructions():
        counted = []
        with Workspace(project.folder).open(record_orphans=False) as services:
            connection = services.ledger.database._connection
            connection.set_progress_handler(lambda: bool(counted.append(1)), 1)
            assert (services.queued(4), services.queued(4, only_begun=True)) == (["x"], [])
        return len(counted)

    before = instructions()
    project.api.backfill("flow", "2024-01-01", "2024-12-31", detach=True)
    assert instructions() < 2 * before


@long
def test_beside_a_server_and_a_second_backfill(project):
    daily(project, occupying("a"))
    project.serve()
    assert "Queued 10 of 10" in project.cli(*march(10, "--detach", "--concurrency", "2")).stderr
    both = [project.start(*march(30, "--concurrency", "2")) for _ in range(2)]
    assert [(one.code, "30 COMPLETED" in one.stderr) for one in both] == [(0, True)] * 2
    assert sorted(project.lines("days")) == MARCH
    assert most_at_once(project) <= 2


@long
def test_live_ticks_are_not_skipped_for_it(project):
    old = step("old", when="{{ trigger.scheduledAt[:7] == '2025-03' }}")
    daily(project, old, cron="*/2 * * * * *")
    project.hold("old")
    project.api.backfill("flow", "2025-03-01T00:00", "2025-03-01T00:01", detach=True)
    project.serve()
    until(lambda: project.lines("days")[1:], "two live ticks")
    assert project.effects == ["old"]


@pytest.mark.sqlite
@pytest.mark.parametrize(
    ("start", "end", "said"),
    [
        ("1950-01-01", "2025-01-01", "over 10,000 ticks"),
        ("2025-01-01", "8999-12-30", "over 10,000 ticks"),
        ("2999-01-01", "2999-01-02", "is yet to come"),
        ("2025-01-02", "2025-01-01", "has no tick"),
        ("2025-02-30", "2025-03-01", "is not a time"),
        ("0001-01-01", "2025-03-01", "is not a time"),
    ],
)
def test_a_bad_span_is_refused(project, start, end, said):
    daily(project)
    with pytest.raises(Refused, match=said):
        project.api.backfill("flow", start, end)
    assert project.api.list() == []


@pytest.mark.sqlite
@pytest.mark.parametrize(("day", "hours"), [("2025-03-30", 23), ("2025-10-26", 25)])
def test_a_date_is_its_whole_day_when_clocks_change(project, day, hours):
    for cron, count in {"0 * * * *": hours, "30 2 * * *": 1}.items():
        daily(project, cron=cron, zone="Europe/Berlin")
        assert len(project.api.backfill("flow", day, day, dry_run=True).ticks) == count


def test_each_schedule_gives_its_own_with(project):
    triggers = [
        {"schedule": cron, "with": {"kind": kind}}
        for kind, cron in {"day": "@daily", "month": "@monthly"}.items()
    ]
    note = {**NOTE, "env": {"AT": "{{ inputs.kind }} {{ trigger.scheduledAt[:10] }}"}}
    project.workflow(note, inputs={"kind": {"type": "string"}}, triggers=triggers)
    project.cli("run", "flow", "--at", "2025-03-01", "--schedule", "2")
    for at, number in ((None, 1), ("2025-03-01", 3), ("2025-03-01", 0)):
        with pytest.raises(Refused, match="schedule"):
            project.api.run("flow", at=at, schedule=number)
    project.api.backfill("flow", "2025-03-01", "2025-03-02")
    assert project.lines("days") == ["month 2025-03-01", "day 2025-03-01", "day 2025-03-02"]


@long
@pytest.mark.sqlite
def test_the_record_begins_at_an_upgrade_and_is_copied(project, postgres, monkeypatch):
    for folder in ("project", "format-6"):
        shutil.copytree(RELEASES / folder, project.folder, dirs_exist_ok=True)
    daily(project)
    assert "add --yes" in project.cli(*march(2), code=2).stderr
    project.cli(*march(2, "--yes"))
    project.api.pause("flow", reason="moving")
    project.cli("ledger", "copy", url := postgres.new_database())
    monkeypatch.setenv("ONWARD_DATABASE_URL", url)
    assert "1 of these ticks may have run" in project.cli(*march(3), code=2).stderr
    project.cli(*march(3, "--yes"))
    project.cli("unpause", "flow")
    assert project.lines("days") == MARCH[:3]


@pytest.mark.parametrize(
    ("cron", "at", "tick"),
    [
        ("30 0 * * *", "2026-03-02T00:30", "2026-03-02T00:30:00+01:00"),
        ("30 0 * * *", "2026-03-01T23:30Z", "2026-03-02T00:30:00+01:00"),
        ("30 2 * * *", "2026-03-29T02:30", "2026-03-29T03:00:00+02:00"),
    ],
)
def test_a_run_at_a_tick_is_the_one_that_a_backfill_would_start(project, cron, at, tick):
    schedule = {"schedule": cron, "timezone": "Europe/Berlin"}
    schedule["with"] = {"tick": "{{ trigger.scheduledAt }}"}
    project.workflow(step("a"), timezone="UTC", inputs={"tick": {}}, triggers=[schedule])
    assert project.api.run("flow", id="x", at=at, detach=True).inputs == {"tick": tick}
    planned = project.api.backfill("flow", tick, tick, dry_run=True)
    assert [one.execution for one in planned.ticks] == ["x"]


def test_a_second_schedule_with_the_same_inputs_does_not_run_a_tick_again(project):
    triggers = [{"schedule": "0 2 * * *"}, {"schedule": "0 2 1 * *", "with": {"day": "x"}}]
    project.workflow(step("a"), inputs={"day": {"default": "x"}}, triggers=triggers)
    project.api.run("flow", id="x", at="2026-03-01T02:00", detach=True)
    for how in ("dry_run", "detach"):
        planned = project.api.backfill("flow", "2026-03-01", "2026-03-01", **{how: True})
        assert [one.execution for one in planned.ticks] == ["x"]
    project.api.cancel("x")
    project.api.prune(older_than="0")
    planned = project.api.backfill("flow", "2026-03-01", "2026-03-01", dry_run=True)
    assert [one.execution for one in planned.ticks] == ["x"]


def test_a_tick_can_be_pasted_from_the_table_and_another_time_is_warned_of(project, monkeypatch):
    monkeypatch.setenv("TZ", "UTC")
    daily(project, cron="30 6 * * *", zone="Europe/Berlin")
    shown = project.cli(*march(1, "--dry-run")).stdout.splitlines()[-1].split()[0]
    assert shown == "2025-03-01T05:30:00+00:00"
    assert "not a tick" not in project.cli("run", "flow", "--at", shown).stderr
    assert "Queued 0 of 1" in project.cli(*march(1)).stderr
    said = project.cli("run", "flow", "--at", "2025-03-02").stderr
    assert "will not count this run. The tick after it is 2025-03-02T06:30:00+01:00." in said
