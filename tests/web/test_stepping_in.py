"""Retrying, resolving, approving and cancelling, in a browser."""

import pytest
from browser import PHONE, actors, click, expect_status, without_reloading
from harness import approval, resuming, step
from playwright.sync_api import expect

pytestmark = pytest.mark.both_ledgers


def test_a_killed_run_is_retried_from_its_notification(project, console):
    project.workflow(
        step("price", idempotent=True), step("charge"), step("mail"), recovery=resuming()
    )
    project.hold("charge")
    page = console.open("/workflows/flow")
    click(page, "Run flow")
    project.wait_for("charge")
    page.goto("/inbox")
    with without_reloading(page):
        console.server.kill_everything()
        expect(page.locator("#offline")).to_be_visible()
        console.restart()
        expect(page.get_by_label("1 unread")).to_be_visible()
        expect(page.locator("#offline")).to_be_hidden()
    click(page, "Mark as read")
    expect(page.locator(".count")).to_have_count(0)
    page.get_by_role("link", name="In doubt: 'charge'").click()

    story = page.get_by_label("What happened")
    expect(story).to_contain_text("Not resumed, because 'charge' had been in flight")
    expect(story).to_contain_text("1 finished and kept")
    expect(page.get_by_role("link", name="Retry from the failed step")).to_be_visible()
    click(page.locator("#step-charge"), "Retry from this step")
    expect(page.get_by_role("alert")).to_contain_text("charge is not idempotent")
    expect(page.locator("#reused code")).to_have_text(["price"])
    expect(page.locator("#runs code")).to_have_text(["charge", "mail"])
    assert project.effects == ["price", "charge"]

    click(page, "Retry anyway")
    expect_status(page, "Running")
    with without_reloading(page):
        project.release("charge")
        expect_status(page, "Completed")
    expect(page.locator("#timeline")).to_contain_text("charge, attempt 1: in doubt")
    assert project.effects == ["price", "charge", "charge", "mail"]
    assert actors(project, "execution.retried") == ["ada"]


@pytest.mark.long
def test_a_long_loop_shows_what_needs_a_person_and_its_retry_keeps_the_rest(project, console):
    loop = {"items": list(range(60)), "key": "{{ item }}", "tolerateFailures": 30}
    script = 'touch "$ONWARD_ARTIFACTS/bill"; [ $N != 59 ] || ./step; [ $N -ge 25 ]'
    charge = {"id": "charge", "run": script, "env": {"N": "{{ item }}"}, "forEach": loop}
    pause = {"id": "pause", "type": "wait", "duration": "1d"}
    handlers = {"onFailure": [step("alert")], "finally": [step("tidy")]}
    project.workflow(charge, pause, triggers=[{"webhook": {"secretEnv": "UNSET"}}], **handlers)
    project.crash_in("charge[59]")
    page = console.open("/workflows/flow")
    captions, rows = page.locator(".graph .state"), page.locator("#steps li b")
    expect(captions).to_have_text(
        ["loop, not idempotent", "wait", "onFailure · not idempotent", "finally · not idempotent"]
    )
    expect(page.locator("#triggers")).to_contain_text("started without UNSET")

    page.goto("/executions/x")
    items = [f"charge[{number}]" for number in (59, *range(9))]
    expect(rows).to_have_text(["charge", *items, "pause", "alert", "tidy"])
    counts = ["34 finished and kept", "1 in doubt", "25 failed", "2 to run"]
    expect(page.locator("#verdict .status")).to_have_text(counts)
    expect(page.locator("#log h2")).to_have_text("Log of charge[59]")
    expect(page.locator("#timeline li code")).to_have_text([*items[1:], items[0]])
    click(page.locator("#step-charge"), "Retry from this step")
    expect(page.get_by_role("alert").locator("code")).to_have_text([items[0], "charge: 25 items"])
    expect(page.locator("#reused code")).to_have_text(["charge: 34 items"])
    click(page, "Retry anyway")
    expect(captions).to_contain_text(["25 bad items", "waiting"])
    assert project.api.show("x").step("charge[30]").attempts == 1

    click(page, "All items")
    expect(rows).to_have_count(61)
    with page.expect_download() as download:
        click(page.locator("[id='step-charge[30]']"), "↓ bill")
    assert download.value.failure() is None
    click(page, "Cancel…")
    click(page, "Cancel the execution")
    expect_status(page, "Cancelled")
    assert project.effects == ["charge[59]", "charge[59]", "tidy"]


@pytest.mark.long
def test_a_verify_is_foretold_asked_first_and_can_be_overruled(project, console):
    project.workflow(step("charge", verify="echo who knows"), recovery=resuming())
    project.crash_in("charge")
    page = console.open("/workflows/flow")
    expect(page.locator("#crashes")).to_contain_text("If the machine dies, it asks verify")
    page.goto("/executions/x")
    expect(page.get_by_label("What happened")).to_contain_text("verify of 'charge' gave no answer")
    click(page, "charge, verify 1")
    expect(page.get_by_label("Log")).to_contain_text("who knows")
    page.goto("/executions/x/retry")
    expect(page.locator("#verifies")).to_contain_text("charge")
    click(page, "Retry, even with no answer")
    expect_status(page, "Completed")
    assert project.effects == ["charge", "charge"]


@pytest.mark.long
def test_a_stale_retry_is_refused_and_a_mended_file_is_offered(project, console):
    project.workflow(step("charge"))
    project.flag("fail", "charge").touch()
    project.api.run("flow", id="x")
    page = console.open("/executions/x")
    click(page, "Retry from the failed step")
    expect(page.get_by_role("alert")).to_contain_text("charge is not idempotent, and failed")
    project.api.retry("x")
    click(page, "Retry anyway")
    expect(page.locator("#notice")).to_contain_text("Nothing was done: execution x has changed")
    expect_status(page, "Failed")
    assert project.effects == ["charge", "charge"]

    project.workflow({"id": "charge", "run": "echo mended"})
    click(page, "Retry from the failed step")
    click(page, "use the file instead")
    expect(page.locator("main")).to_contain_text("uses the file as it is now")
    click(page, "Retry anyway")
    expect_status(page, "Completed")
    assert project.api.show("x").step("charge").output == "mended"


@pytest.mark.long
def test_approvals_are_answered_by_those_named(project, console):
    project.workflow(approval("ask", message="Ship it?", approvers=["ada"]), step("ship"))
    for id in ("yes", "no"):
        project.api.run("flow", id=id)
    other = console.open("/executions/yes", "bo", "operator")
    expect(other.locator("#verdict")).to_contain_text("waits for ada")
    expect(other.get_by_role("button", name="Approve")).to_have_count(0)

    page = console.open("/", viewport=PHONE)
    click(page, "flow yes")
    page.get_by_label("Comment").fill("Looks right")
    page.keyboard.press("Enter")
    with without_reloading(page):
        rejecting = page.context.new_page()
        rejecting.goto("/executions/no")
        click(rejecting, "Reject")
        expect_status(rejecting, "Failed")
        expect(page.get_by_label("1 unread")).to_be_visible()
    expect(page.get_by_label("Comment")).to_have_value("Looks right\n")
    expect(page.get_by_label("Comment")).to_be_focused()
    assert project.effects == []

    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect_status(page, "Completed")
    expect_status(other, "Completed")
    expect(page.locator("#timeline")).to_contain_text("Looks right")
    assert project.effects == ["ship"]


@pytest.mark.long
def test_a_step_in_doubt_is_resolved_and_a_running_one_cancelled(project, console):
    project.workflow(step("charge"), step("mail", env={"PAID": "{{ steps.charge.output.paid }}"}))
    project.crash_in("charge")
    project.hold("mail")
    page = console.open("/executions/x", role="operator")
    click(page, "Resolve…")
    page.get_by_label("Its output").fill("{paid")
    click(page, "It did have its effect")
    expect(page.get_by_role("alert")).to_contain_text("not JSON")
    expect(page.get_by_label("Its output")).to_have_value("{paid")
    page.get_by_label("Its output").fill('{"paid": 12}')
    click(page, "It did have its effect")
    project.wait_for("mail")
    assert project.api.show("x").step("charge").output == {"paid": 12}

    expect_status(page, "Running")
    click(page, "Cancel…")
    click(page, "Cancel the execution")
    expect_status(page, "Cancelled")
    click(page, "Resolve…")
    click(page, "Skip it")
    expect_status(page, "Completed")
    assert project.statuses() == {"charge": "COMPLETED", "mail": "SKIPPED"}
    assert project.effects == ["charge", "mail"]
