"""Which ticks start an execution, for any time and with no clock."""

import pytest

from onward.definitions.times import in_zone, parse_time, ticks_after
from onward.definitions.workflows.triggers import Trigger
from onward.rules.schedule_ticks import describe_missed, ticks_due

HOUR = 3600
NOON = parse_time("2025-06-01T12:00")


def schedule(cron, **keys):
    return Trigger.model_validate({"schedule": cron, **keys})


def served(cron, zone, start, hours, stride):
    """By a server that stays up and moves its cursor every `stride` seconds."""
    trigger, start, fired = schedule(cron, timezone=zone), parse_time(start, zone) - 0.75, []
    for elapsed in range(0, hours * HOUR, stride):
        ticks = ticks_due(trigger, start + elapsed, start + elapsed + stride, start)
        assert ticks.missed == ticks.caught_up == []
        fired += ticks.on_time
    return [in_zone(at, zone)[11:] for at in fired]


@pytest.mark.parametrize(
    ("cron", "zone", "day", "expected"),
    [
        ("30 2 * * *", "Europe/Berlin", "2025-03-30", ["03:00:00+02:00"]),
        ("30 2 * * *", "America/New_York", "2025-03-09", ["03:00:00-04:00"]),
        ("0,30 2,3 * * *", "Europe/Berlin", "2025-03-30", ["03:00:00+02:00", "03:30:00+02:00"]),
        ("15 2 * * *", "Australia/Lord_Howe", "2025-10-05", ["02:30:00+11:00"]),
        ("30 1 * * *", "America/New_York", "2025-11-02", ["01:30:00-04:00"]),
        ("30 1 * * *", "Europe/London", "2025-10-26", ["01:30:00+01:00"]),
        ("30 2 * * *", "Europe/Berlin", "2025-10-26", ["02:30:00+02:00"]),
        ("10 30 2 * * *", "Europe/Berlin", "2025-10-26", ["02:30:10+02:00"]),
    ],
)
def test_a_fixed_time_comes_once_when_clocks_change(cron, zone, day, expected):
    assert served(cron, zone, day, 5, 59) == expected
    start, trigger = parse_time(day, zone), schedule(cron, timezone=zone, catchUp="all")
    ticks = ticks_due(trigger, start, start + 5 * HOUR, start + 5 * HOUR)
    assert [in_zone(at, zone)[11:] for at in ticks.caught_up] == expected


@pytest.mark.parametrize("day", ["2025-03-30", "2025-10-26"])
def test_an_hourly_schedule_keeps_its_pace_when_clocks_change(day):
    start = parse_time(day, "Europe/Berlin") + HOUR / 2
    hourly = [start + hours * HOUR for hours in range(5)]
    expected = [in_zone(at, "Europe/Berlin")[11:] for at in hourly]
    assert served("30 * * * *", "Europe/Berlin", day, 5, 59) == expected


@pytest.mark.parametrize(("catch_up", "count"), [("none", 0), ("latest", 1), ("all", 5)])
def test_each_tick_of_an_outage_is_caught_up_or_missed(catch_up, count):
    back = NOON + 5 * HOUR + 1
    ticks = ticks_due(schedule("@hourly", catchUp=catch_up), NOON, back, back)
    assert ticks.missed + ticks.caught_up == [NOON + hours * HOUR for hours in range(1, 6)]
    assert (len(ticks.caught_up), ticks.on_time) == (count, [])


@pytest.mark.parametrize(("late", "is_on_time"), [(0, True), (59, True), (61, False)])
def test_a_server_that_slept_was_as_good_as_down(late, is_on_time):
    ticks = ticks_due(schedule("@hourly"), NOON - 1, NOON + late, NOON - HOUR)
    assert (ticks.on_time, ticks.missed) == (([NOON], []) if is_on_time else ([], [NOON]))


def test_a_clock_that_is_set_back_repeats_no_tick():
    assert ticks_due(schedule("* * * * *"), NOON, NOON - HOUR, 0) == ([], [], [], None, [])


def test_only_the_latest_thousand_of_a_long_outage_are_caught_up():
    trigger, back = schedule("* * * * *", catchUp="all"), NOON + 3650 * 24 * HOUR + 30
    ticks = ticks_due(trigger, NOON, back, back)
    assert ticks.caught_up == [back - 30 - 60 * minutes for minutes in range(999, -1, -1)]
    message = describe_missed("flow", trigger, ticks)
    assert "over 1,000 ticks, from 2025-06-01T12:01:00Z" in message
    assert "only the latest 1,000 are caught up" in message


def test_a_long_outage_is_caught_up_across_clock_changes():
    trigger = schedule("30 2 * * *", timezone="Europe/Berlin", catchUp="all")
    ticks = ticks_due(trigger, NOON - 3000 * 24 * HOUR, NOON, NOON)
    assert len({in_zone(at, "Europe/Berlin")[:10] for at in ticks.caught_up}) == 1000


def test_a_tick_is_never_after_itself():
    assert next(ticks_after("0 0 * * *", "UTC", NOON + 12 * HOUR)) == NOON + 36 * HOUR
