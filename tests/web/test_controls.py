"""Pools, pauses, backfills, events, fields, rounds and undos, in a browser."""

import html
import re

import pytest
from browser import actors, click, expect_status
from harness import approval, module, step, until
from playwright.sync_api import expect

pytestmark = pytest.mark.both_ledgers

PAID = {"id": "paid", "type": "event", "name": "paid"}
FIELDS = {"amount": {"type": "integer", "required": True}, "note": {}}
YEARLY = [
    {"schedule": "0 0 1 1 *", "with": {"part": "first"}, "expectBy": "2h"},
    {"schedule": "0 0 1 7 *", "with": {"part": "second"}},
]


def yearly(project, **keys):
    steps = [{"id": "a", "run": "true"}]
    project.workflow(*steps, name="yearly", inputs={"part": {}}, triggers=YEARLY, **keys)


def undoable(id, **keys):
    return step(id, compensate={"run": ["./step"]}, **keys)


@pytest.mark.long
def test_a_step_that_waits_says_what_for_and_its_forms_keep_what_was_typed(project, console):
    project.write("onward.yaml", "pools: {db: 1}")
    poll = {"id": "poll", "run": "true", "repeat": {"until": "false", "every": "1d", "max": 3}}
    steps = step("load", pool="db"), PAID, approval("ask", fields=FIELDS), poll
    project.workflow(step("hog", pool="db"), name="hog")
    project.workflow(*steps, concurrency=1)
    project.hold("hog")
    project.api.run("hog", id="h", detach=True)
    page = console.open()
    project.wait_for("hog")
    for id in "xy":
        project.api.run("flow", id=id, detach=True)
    expect(page.locator("#pools")).to_contain_text("1 of 1 held, 1 waiting")
    page.goto("/executions/y")
    expect(page.locator("#verdict")).to_contain_text("its workflow runs 1 at a time")
    page.goto("/executions/x")
    expect(page.locator("#pool-db")).to_contain_text("held, by hog of h")
    project.release("hog")
    until(lambda: project.statuses()["paid"] == "RUNNING")
    page.reload()  # a page takes no click just after it has moved

    page.get_by_label("Data").fill("{sum")
    click(page, "Send the event")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    expect(page.get_by_label("Data")).to_have_value("{sum")
    page.get_by_label("Data").fill('{"sum": 5}')
    click(page, "Send the event")

    page.get_by_label("amount").fill("many")
    page.get_by_label("note").fill("<b>rush")
    click(page, "Approve")
    expect(page.get_by_role("alert")).to_contain_text("Field 'amount'")
    expect(page.get_by_label("note")).to_have_value("<b>rush")
    page.get_by_label("amount").fill("5")
    click(page, "Approve")
    expect(page.locator("[id='step-poll[2]']")).to_contain_text("This round starts at")
    click(page, "All rounds")
    expect(page.locator("#steps h2")).to_have_text("Rounds of poll")
    shown = project.api.show("x")
    assert shown.step("paid").output == {"sum": 5}
    assert shown.step("ask").output["fields"] == {"amount": 5, "note": "<b>rush"}
    assert actors(project, "event.sent") == ["ada"]


@pytest.mark.long
def test_an_undoing_that_stopped_is_shown_and_taken_up_again(project, console):
    lint = {"id": "lint", "run": "false", "continueOnFailure": True}
    steps = lint, undoable("reserve"), undoable("charge"), undoable("pack")
    project.workflow(*steps, {"id": "ship", "run": "false"})
    for path in ("@undo/charge", "@undo/reserve"):
        project.flag("fail", path).touch()
    project.api.run("flow", id="x")
    page = console.open("/executions/x")
    looks = page.locator("#steps li .lead")
    main = ["Failed, gone past", "Completed", "Completed", "Undone", "Failed"]
    expect(looks).to_contain_text([*main, "Completed", "Failed"])
    expect(page.locator("#step-lint .actions a")).to_have_text(["Log", "Run again…"])
    expect(page.locator("#log h2")).to_have_text("Log of @undo/charge")
    expect(page.locator("#timeline")).not_to_contain_text("leaves out")
    click(page, "Retry from the failed step")
    expect(page.locator("#undos code")).to_have_text(["@undo/charge", "@undo/reserve"])
    expect(page.locator("#runs code")).to_have_text(["reserve", "charge", "pack", "ship"])
    click(page, "Back")
    click(page.locator("[id='step-@undo/charge']"), "Log")
    expect(page.locator("h1")).to_have_text("Log of @undo/charge")
    page.go_back()
    click(page.locator("[id='step-@undo/charge']"), "Resolve…")
    click(page, "It did have its effect")
    expect(page.get_by_label("What happened")).to_contain_text("'@undo/reserve' failed")
    project.flag("fail", "@undo/reserve").unlink()
    click(page, "Go on undoing…")
    click(page, "Go on undoing")
    expect(page.locator("#verdict .status")).to_contain_text(["3 undone"])
    expect_status(page, "Failed")
    expect(page.get_by_role("link", name="Go on undoing…")).to_have_count(0)
    assert project.effects[3:] == [f"@undo/{id}" for id in ("pack", "charge", "reserve", "reserve")]


@pytest.mark.long
def test_a_retry_can_use_new_keys(project, console):
    project.workflow(step("pay", idempotent=True))
    project.flag("fail", "pay").touch()
    old = project.api.run("flow", id="x").steps[0].idempotency_key
    project.flag("fail", "pay").unlink()
    page = console.open("/executions/x/retry")
    click(page, "use new keys")
    expect(page.locator("#new-keys")).to_contain_text("pay")
    expect(page.locator("main")).not_to_contain_text("No step runs twice")
    click(page, "Retry anyway")
    project.reach("COMPLETED")
    assert project.api.show("x").steps[0].idempotency_key == f"{old}-renewed-1"


@pytest.mark.long
def test_long_lists_of_rounds_and_undos_are_cut_and_an_unclear_step_can_be_passed(project, console):
    poll = {"id": "poll", "run": "true", "repeat": {"until": "round == 25", "max": 30}}
    slow = {"id": "slow", "run": "sleep 60", "timeout": "1s"}
    steps = poll, undoable("bill", forEach={"items": list(range(25))}), slow
    project.workflow(*steps, onFailure=[step("alert")])
    project.api.run("flow", id="x")
    page = console.open("/executions/x/retry")
    expect(page.locator("#handled")).to_contain_text("alert")
    click(page, "Back")
    expect(page.locator("[id^='step-poll['] b")).to_have_text([f"poll[{n}]" for n in range(16, 26)])
    click(page, "Go on undoing…")
    click(page, "Undo past slow")
    expect(page.locator("#step-bill")).to_contain_text("25 undone")
    undos = page.locator("[id^='step-@undo/']")
    expect(undos).to_have_count(20)
    click(page, "All 25 undos")
    expect(undos).to_have_count(25)


@pytest.mark.long
def test_a_workflow_is_paused_run_for_a_schedule_and_backfilled(project, console):
    yearly(project, concurrency=2, timeout="1h")
    project.workflow(step("mail"), triggers=[{"after": "yearly"}])
    page = console.open("/workflows/flow")
    expect(page.locator("#triggers")).to_contain_text("When yearly has completed")
    page.get_by_label("Reason").fill("mail is down")
    page.get_by_label("Until").fill("soon")
    click(page, "Pause")
    expect(page.get_by_role("alert")).to_contain_text("soon")
    page.get_by_label("Until").fill("2h")
    click(page, "Pause")
    expect(page.locator("#paused")).to_contain_text("mail is down")

    page.goto("/workflows/yearly")
    expect(page.locator(".facts span")).to_have_text(["concurrency: 2", "timeout: 1h"])
    expect(page.locator("#triggers")).to_contain_text("expectBy: 2h")
    page.locator("[name=schedule]").select_option("2")
    click(page, "Run yearly")
    expect(page.get_by_role("alert")).to_contain_text("give a scheduled time")
    page.locator("[name=at]").fill("2020-07-01T00:00")
    click(page, "Run yearly")
    expect(page.get_by_role("alert")).to_contain_text("Check that, and run it again")
    click(page, "Run yearly")
    expect_status(page, "Completed")
    expect(page.locator("#values")).to_contain_text("second")
    (held,) = project.api.list(workflow="flow")
    page.goto(f"/executions/{held.id}")
    expect(page.locator("#verdict")).to_contain_text("is unpaused. Paused by ada")
    page.goto("/")
    expect(page.locator("#pauses")).to_contain_text("mail is down")
    page.goto("/workflows")
    click(page, "Unpause")
    until(lambda: project.effects == ["mail"], "the held execution")

    page.goto("/workflows/yearly")
    page.get_by_label("From").fill("2020-01-01")
    page.get_by_label("To", exact=True).fill("2021-01-01")
    click(page, "Preview")
    expect(page.locator("#ticks .status")).to_have_text(["To run", "Completed", "To run"])
    assert len(project.api.list(workflow="yearly")) == 1
    project.query("INSERT INTO ticks_known (since) VALUES (1590000000) RETURNING since")
    page.reload()
    page.get_by_label("does not go back to 1 of these ticks").check()
    click(page, "Run 2 ticks")
    expect(page.locator("#progress h2")).to_have_text("3 of 3 ended")
    assert actors(project, "workflow.backfilled") == ["ada"]


@pytest.mark.long
def test_every_page_opens_when_controls_are_nested_or_cut_short_by_a_crash(project, console):
    twice = {"until": "round == 2", "max": 2}
    project.workflow(undoable("book"), name="part")
    steps = [
        module("each", "part", forEach={"items": [1, 2]}),
        module("again", "part", repeat=twice),
        module("whole", "part", compensate={"run": ["./step"]}),
        {"id": "soft", "run": "false", "forEach": {"items": [1, 2]}, "continueOnFailure": True},
        {"id": "ship", "run": "false"},
    ]
    project.workflow(*steps)
    project.crash_in("@undo/again[2]/book")
    waits = [
        PAID | {"repeat": twice, "timeout": "1d"},
        PAID | {"id": "all", "name": "n{{ item }}", "forEach": {"items": [1, 2]}, "dependsOn": []},
        approval("ask", fields=FIELDS, repeat=twice, dependsOn=[]),
    ]
    project.workflow(*waits, name="waits")
    project.api.run("waits", id="w", detach=True)
    page = console.open("/executions/w")
    expect(page.get_by_role("button", name="Send the event")).to_have_count(2)
    seen, left = set(), {"/", "/inbox", "/workflows/flow", "/executions/w", "/executions/x"}
    while left:
        seen.add(path := left.pop())
        reply = page.request.get(path)
        assert reply.ok or (reply.status == 409 and "/retry" in path), (path, reply.text())
        links = re.findall(r'href="(/executions/[^"#]*)', html.unescape(reply.text()))
        left |= set(links) - seen
    assert "/executions/x/retry?from=%40undo" in seen
    page.goto("/executions/x")
    expect(page.get_by_label("What happened")).to_contain_text("@undo/again[2]/book started")
    page.goto("/executions/x/retry?from=@undo")
    click(page, "Go on undoing")
    expect(page.locator("#step-each")).to_contain_text("2 undone")
