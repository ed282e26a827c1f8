"""The console's pictures: their layout, what they read, and how they show in a browser."""

import re
from contextlib import closing

import pytest
from browser import PHONE
from harness import approval, step
from playwright.sync_api import expect

from onward.ledger.backends import connect
from onward.ledger.history import History
from onward.project.history import Doing, Run, Span, stops_in
from onward.web.console.run_pictures import durations, strips
from onward.web.console.time_axis import place, stretches

pytestmark = pytest.mark.both_ledgers

MONTH = 30 * 86400


def runs(*lengths):
    return [Run(f"e{n}", "COMPLETED", n, n, n + took) for n, took in enumerate(lengths)]


def widths(*spans):
    axis = stretches(0, max(span.end for span in spans), spans)
    assert (axis[0].left, axis[-1].right) == (0, pytest.approx(1))
    return [place(span.end, axis) - place(span.start, axis) for span in spans]


def test_a_strip_tells_each_run_in_words():
    found = [Run("a b", "FAILED", 0, 0, 90), Run("q", "QUEUED", 7290, None, None)]
    (strip,) = strips(found, 7300)
    assert [mark[:3] for mark in strip.marks] == [
        ("/executions/a%20b", "failed", "Failed after 1m 30s, 2h ago"),
        ("/executions/q", "queued", "Queued, just now"),
    ]
    assert [len(strip.marks) for strip in strips(runs(*range(23)), 0)] == [10, 10, 3]


def test_one_long_run_does_not_flatten_the_rest():
    chart = durations(runs(*[5, 10] * 10, MONTH), 0)
    assert [bar.height for bar in chart.bars[-3:]] == ["50.00%", "100.00%", "100.00%"]
    assert [bar.is_cut for bar in chart.bars] == [False] * 20 + [True]
    assert "the median is 10s" in chart.summary
    assert "the longest is 30d" in chart.summary


def test_durations_need_two_that_ran_and_may_be_nothing():
    assert durations([*runs(5), Run("c", "CANCELLED", 0, None, 1)], 0) is None
    assert len(durations(runs(0, -3), 0).bars) == 2


@pytest.mark.parametrize(
    "idle", [Doing.WAIT, Doing.QUEUE, Doing.INTERRUPTED, Doing.IN_DOUBT, Doing.GROUP]
)
def test_a_month_leaves_room_for_seconds(idle):
    first, month, second = widths(
        Span(Doing.FAILED, 0, 1), Span(idle, 1, MONTH), Span(Doing.COMPLETED, MONTH, MONTH + 2)
    )
    assert first > 0.25
    assert month > 0.1
    assert second == pytest.approx(2 * first)


def test_many_waits_leave_room_too():
    attempts = [Span(Doing.FAILED, n * MONTH, n * MONTH + 1) for n in range(50)]
    assert sum(widths(*attempts)) > 0.5


def test_work_is_never_drawn_short():
    beside = widths(Span(Doing.COMPLETED, 0, 1000), Span(Doing.WAIT, 0, 900))
    assert beside == pytest.approx([1, 0.9])
    loop = widths(Span(Doing.COMPLETED, 0, 10), Span(Doing.GROUP, 10, 100))
    assert loop == pytest.approx([0.1, 0.9])
    assert widths(Span(Doing.QUEUE, 0, 10), Span(Doing.WAIT, 10, 100)) == pytest.approx([0.1, 0.9])


@pytest.mark.parametrize(
    ("types", "until", "stops"),
    [
        ("completed", None, []),
        ("interrupted", 9, [("interrupted", 0, 9)]),
        ("interrupted resolved", 9, [("interrupted", 0, 9)]),
        ("interrupted resolved resolved completed", None, [("interrupted", 0, 2)]),
        ("interrupted settled cancelled", None, [("interrupted", 0, 1)]),
        ("interrupted auto_resume failed retried", None, [("interrupted", 0, 1), ("ended", 2, 3)]),
        ("failed resolved completed retried", None, [("ended", 0, 1), ("ended", 2, 3)]),
    ],
)
def test_where_an_execution_stood(types, until, stops):
    named = [f"{'step' if type == 'resolved' else 'execution'}.{type}" for type in types.split()]
    assert [span[:3] for span in stops_in(list(enumerate(named)), until)] == stops


@pytest.mark.sqlite
def test_each_read_has_its_index(project):
    plans = []

    class Explaining:
        def rows(self, sql, values):
            plans.append(database.rows(f"EXPLAIN QUERY PLAN {sql}", values)[0][-1])
            return []

    project.workflow(approval("ask"))
    project.api.run("flow")
    with closing(connect(f"{project.folder}/.onward/ledger.db", 60)) as database:
        history = History(Explaining())
        history.runs("w", 10)
        history.stops("x", 10)
        history.attempts("x", list("abcdefgh"), 10)
        history.lined_up("x", list("abcdefgh"))
    wanted = ["executions_by_workflow (", "audit_of_stops", "AND step=?", "AND path=?"]
    assert all(words in plan for words, plan in zip(wanted, plans, strict=True)), plans


@pytest.mark.long
def test_the_pictures_in_a_browser(project, console):
    project.write("onward.yaml", "pools: {db: 1}")
    retried = {"idempotent": True, "retry": {"maxAttempts": 2, "delay": "50ms"}}
    items = {"items": ["a", "b"], "concurrency": 2}
    project.workflow(
        {"id": "fetch", "run": "[ $ONWARD_ATTEMPT = 2 ]", **retried},
        {"id": "load", "run": "true", "pool": "db", "forEach": items, "dependsOn": ["fetch"]},
        {"id": "many", "run": "true", "forEach": {"items": list(range(25))}, "dependsOn": ["load"]},
        {"id": "cool", "type": "wait", "duration": "50ms", "dependsOn": ["many"]},
        approval("ask", dependsOn=["cool"]),
        step("charge", dependsOn=["ask"]),
    )
    project.api.run("flow", id="x")
    project.crash_in("charge", command=("approve", "x"))
    project.api.retry("x")
    project.api.run("flow", id="y")
    project.api.cancel("y")

    page = console.open("/workflows", role="viewer", viewport=PHONE)
    expect(page.locator(".strip a")).to_have_text([re.compile("Completed"), re.compile("Cancel")])
    page.goto("/workflows/flow")
    expect(page.locator("#durations")).to_contain_text("Of the 2 that ran to an end, 1 completed")
    page.locator("#history .strip").get_by_role("link", name="Completed after").click()
    expect(page).to_have_url(re.compile("/executions/x$"))
    lanes = {
        lane.get_attribute("id").removeprefix("lane-"): re.sub(
            r": [^;]+", "", lane.locator("[role=img] > title").text_content()
        )
        for lane in page.locator(".lane").all()
    }
    assert lanes == {
        "": "queued; interrupted",
        "fetch": "attempt 1 failed; waiting to retry; attempt 2 completed",
        "load": "module, loop or flow",
        "load[0]": "attempt 1 completed",
        "load[1]": "waiting for a pool; attempt 1 completed",
        "many": "module, loop or flow",
        "cool": "waiting",
        "ask": "awaiting approval",
        "charge": "attempt 1 in doubt; attempt 2 completed",
    }
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
