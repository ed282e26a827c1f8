"""The date filters, and standing in for a tick."""

import pytest

from onward.definitions.templates.date_filters import ZONE
from onward.definitions.templates.render import TemplateError, render


def in_berlin(value, filters):
    return render(f"{{{{ item | {filters} }}}}", {"item": value, ZONE: "Europe/Berlin"})


# In 2026, Berlin's clocks go forward on 29 March and back on 25 October.
@pytest.mark.parametrize(
    ("value", "filters", "expected"),
    [
        ("2026-03-01T00:30:00+01:00", "shift(days=-1) | date", "2026-02-28"),
        ("2026-03-30T00:30:00+02:00", "shift(days=-1)", "2026-03-29T00:30:00+01:00"),
        ("2026-03-30T00:30:00+02:00", "shift(hours=-24)", "2026-03-28T23:30:00+01:00"),
        ("2026-03-28T02:30", "shift(days=1)", "2026-03-29T03:30:00+02:00"),
        ("2026-10-25T02:30:00+02:00", "shift(hours=1)", "2026-10-25T02:30:00+01:00"),
        ("2026-10-25T02:30:00+01:00", "shift(minutes=1)", "2026-10-25T02:31:00+01:00"),
        ("2026-10-25T02:30:00+01:00", "start_of('hour')", "2026-10-25T02:00:00+01:00"),
        ("2026-10-25T12:00:00+01:00", "start_of('day')", "2026-10-25T00:00:00+02:00"),
        ("2026-01-31", "shift(months=1)", "2026-02-28"),
        ("2024-02-29", "shift(years=1, weeks=1)", "2025-03-07"),
        ("2026-01-15", "shift(months=-1) | start_of('month') | date", "2025-12-01"),
        ("2026-01-01", "start_of('week') | date('%a %d.%m.%Y')", "Mon 29.12.2025"),
        ("2026-06-30", "start_of('quarter')", "2026-04-01T00:00:00+02:00"),
        ("2026-06-30T23:00:00.123Z", "start_of('year')", "2026-01-01T00:00:00Z"),
        ("2026-06-30T23:00:00Z", "in_zone('Asia/Tokyo') | date", "2026-07-01"),
        ("1970-01-02", "timestamp", 82800),
    ],
)
def test_a_filter(value, filters, expected):
    assert in_berlin(value, filters) == expected


@pytest.mark.parametrize(
    ("value", "filters", "said"),
    [
        ("01/03/2026", "date", "expected a date or time such as 2026-03-01, not '01/03/2026'"),
        (None, "date", "expected a date or time"),
        ({}, "shift(days=1)", "not a mapping"),
        ("2026-03-01", "shift(day=1)", "did you mean 'days'"),
        ("2026-03-01", "shift(-1)", "as in shift(days=-1)"),
        ("2026-03-01", "shift(days=0.5)", "whole numbers"),
        ("2026-03-01", "shift(years=9000)", "11026"),
        ("2026-03-01", "shift(days=9000000)", "out of range"),
        ("2026-03-01", "start_of('months')", "did you mean 'month'"),
        ("2026-03-01", "in_zone('Mars')", "unknown time zone 'Mars'"),
        ("2026-03-01", "date('YYYY-MM-DD')", "such as %Y-%m-%d"),
    ],
)
def test_a_mistake_is_named(value, filters, said):
    with pytest.raises(TemplateError) as error:
        in_berlin(value, filters)
    assert said in str(error.value)


def test_a_backfill_sees_its_own_day_even_in_a_retry(project):
    yesterday = "{{ trigger.scheduledAt | shift(days=-1) | start_of('day') }}"
    trigger = {"schedule": "30 0 * * *", "timezone": "Europe/Berlin", "with": {"day": yesterday}}
    echo = {"id": "a", "run": ["echo", "{{ inputs.day }}", yesterday]}
    project.workflow(echo, inputs={"day": {}}, triggers=[trigger])
    project.cli("run", "flow", "--id", "x", "--at", "2026-03-29T22:30Z")
    output = project.api.retry("x", start="a").step("a").output
    assert output.split() == ["2026-03-29T00:00:00+01:00"] * 2
    assert "is not a time" in project.cli("run", "flow", "--at", "yesterday", code=2).stderr
