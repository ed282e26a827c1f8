"""Finding what needs a person, and clearing it, in a browser."""

import re

import pytest
from browser import click, expect_status
from harness import approval, step, until
from playwright.sync_api import expect
from site_of_assets import asset, entry

from onward.web.words import as_html

long = pytest.mark.long


@pytest.mark.both_ledgers
def test_home_has_all_that_needs_a_person_the_most_urgent_first(project, site, console):
    project.workflow({"id": "a", "run": "exit 1"}, name="fails")
    project.workflow(approval("ask", message="Pay Ann?", dependsOn=[]), step("work", dependsOn=[]))
    project.workflow(approval("ask"), name="slow")
    project.api.run("slow", id="late")
    project.api.run_many({"workflow": "fails", "id": f"f{n}"} for n in range(9))
    site.declare(asset("source", onDrift=[entry()], autoSync=False), asset("planned"))
    site.api.halt(["planned"], reason="maintenance")
    project.hold("work")
    page = console.open("/")
    until(lambda: len(project.api.list(status="FAILED")) == 9)
    project.api.reject("late")
    project.api.run("flow", id="x", detach=True)

    rows = page.locator("#needs > li")
    expect(rows.first).to_contain_text("Pay Ann?")
    expect(rows.nth(1)).to_contain_text("slow late")
    expect(rows.last).to_contain_text("source")
    expect(page.locator("#needs")).not_to_contain_text("planned")
    expect(page.locator("#pauses")).to_contain_text("1 asset is halted")

    click(page, "slow late")
    page.get_by_text("Dismiss it…").click()
    click(page, "Dismiss")
    expect_status(page, "Failed")
    page.goto("/executions")
    page.get_by_label("Search").fill("f")
    click(page, "Dismiss all that match…")
    expect(page.locator("#matching")).to_have_text("search f")
    project.api.run("fails", id="since")
    click(page, "Dismiss 9 executions")
    expect(page.locator("#notice")).to_have_text("Dismissed 9 executions.")
    page.goto("/")
    expect(rows).to_contain_text(["Pay Ann?", "fails since", "source"])
    expect(rows).to_have_count(3)


@long
@pytest.mark.both_ledgers
def test_executions_are_searched_and_paged_both_ways(project, console):
    project.workflow(approval("ask"), inputs={"who": {}}, concurrency=1)
    project.api.run_many({"workflow": "flow", "inputs": {"who": f"c{n:03}"}} for n in range(120))
    page = console.open("/executions", timezone_id="Pacific/Kiritimati")
    first = page.locator("#executions li").first
    for button, who in [("Older", "c069"), ("Older", "c019"), ("Newer", "c069"), ("Newer", "c119")]:
        click(page, button)
        expect(first).to_contain_text(f"who {who}")
    expect(page.get_by_role("link", name="Newer")).to_have_count(0)

    today = page.evaluate("new Date().toLocaleDateString('sv')")
    page.get_by_label("Search").fill("C042")
    page.get_by_label("Until").fill(today)
    click(page, "Filter")
    expect(page.locator("#executions li")).to_contain_text(["who c042"])
    page.get_by_label("Since").fill("2999-01-01")
    click(page, "Filter")
    expect(page.locator("#error")).to_be_focused()
    expect(page.get_by_label("Since")).to_have_attribute("aria-invalid", "true")


def test_a_step_in_doubt_is_resolved_from_the_top_card_and_corrected(project, console):
    mail = step("mail", env={"ID": "{{ steps.charge.output.id }}"})
    project.workflow(step("charge", description="Charges the card."), mail)
    project.crash_in("charge")
    page = console.open("/executions/x")
    card = page.get_by_label("What happened")
    expect(card).to_contain_text("Charges the card.")
    expect(card).to_contain_text(project.lines("keys-charge")[0])
    expect(card).not_to_contain_text(project.reach("INTERRUPTED").reason or "_")
    click(card, "Resolve charge…")
    expect(page.locator("#readers li")).to_have_text("mail reads {{ steps.charge.output.id }}")
    click(page, "Skip it")
    expect_status(page, "Failed")

    click(page.locator("#step-charge"), "Correct…")
    page.get_by_label("Its output").fill("ch_1")
    click(page, "Correct the output")
    expect(page.get_by_label("Its output")).to_have_attribute("aria-invalid", "true")
    page.get_by_label("Its output").fill('{"id": "ch_1"}')
    click(page, "Correct the output")
    expect(page.locator("#step-charge .status")).to_have_text("Resolved")
    click(page, "Retry from the failed step")
    page.get_by_role("button", name="Retry").click()
    expect_status(page, "Completed")
    assert project.effects == ["charge", "mail"]


@long
def test_a_retry_warns_of_a_verify_that_gave_no_answer(project, console):
    project.workflow(step("charge", verify={"run": "exit 3"}))
    project.crash_in("charge")
    project.api.retry("x")
    page = console.open("/executions/x/retry")
    expect(page.get_by_role("alert")).to_contain_text("its verify gave no answer")
    expect(page.locator(".card.completed")).to_have_count(0)


@long
def test_only_one_who_has_read_of_the_clean_up_can_stop_it(project, console):
    project.workflow(step("work"), **{"finally": [step("tidy")]})
    project.hold("work", "tidy")
    project.api.run("flow", id="x", detach=True)
    page = console.open("/executions/x")
    project.wait_for("work")
    colleague = console.open("/executions/x/cancel", name="bob")
    click(page, "Cancel…")
    click(page, "Cancel the execution")
    project.wait_for("tidy")
    expect_status(page, "Cancelling")

    click(colleague, "Cancel the execution")
    expect(colleague.locator("#notice")).to_contain_text("is cleaning up")
    assert project.statuses()["tidy"] == "RUNNING"
    click(colleague, "Stop the clean-up…")
    expect(colleague.locator("#stops")).to_have_text("This stops tidy")
    click(colleague, "Stop the clean-up")
    expect(colleague.locator("#notice")).to_have_text("Its clean-up is stopped.")
    expect_status(page, "Cancelled")


@long
def test_a_page_that_would_stop_the_undos_does_not_stop_what_comes_after(project, console):
    book = step("book", compensate={"run": ["./step"]})
    project.workflow(book, approval("ask"), **{"finally": [step("tidy")]})
    project.hold("@undo/book", "tidy")
    project.api.run("flow", id="x")
    page = console.open("/executions/x/cancel")
    click(page, "Cancel the execution")
    expect(page.locator("#notice")).to_have_text("It is being cancelled.")
    project.wait_for("@undo/book")
    click(page, "Stop the clean-up…")
    project.release("@undo/book")
    project.wait_for("tidy")
    click(page, "Stop the clean-up")
    expect(page.locator("#notice")).to_contain_text("Nothing was done")
    assert project.statuses()["tidy"] == "RUNNING"


@long
@pytest.mark.both_ledgers
def test_home_leads_to_every_approval_and_to_a_cancel_that_was_not_undone(project, console):
    project.workflow(
        approval("ask"),
        {"id": "nap", "type": "wait", "duration": "1h", "dependsOn": []},
        name="asks",
    )
    project.workflow(step("book", compensate={"run": "true"}), step("work"))
    project.hold("work")
    page = console.open("/")
    project.api.run_many({"workflow": "asks"} for _ in range(10))
    project.api.run("flow", id="x", detach=True)
    project.wait_for("work")
    project.api.cancel("x")
    expect(page.locator("#needs [data-key=x]")).to_contain_text("Not undone: 'book'")
    click(page, "More that await approval")
    expect(page.locator("#needs .awaiting_approval")).to_have_count(10)

    project.api.retry("x", start="@undo", force=True)
    expect(page.locator("#needs [data-key=x]")).to_have_count(0)


@long
def test_a_workflows_page_outlasts_a_colleagues_pause_and_a_broken_file(project, console):
    one = "name: {}\ntriggers: [{{schedule: '@yearly'}}]\nsteps: [{{id: a, run: 'true'}}]\n"
    project.write("workflows/both.yaml", text := "---\n".join(map(one.format, "ab")))
    page = console.open("/workflows/b", java_script_enabled=False)
    expect(page.locator("#crashes")).to_contain_text("it stops, and waits for a person.")
    project.api.pause("b", reason="theirs")
    click(page, "Pause")
    expect(page.locator("#notice")).to_contain_text("has paused it already")
    expect(page.locator("#paused")).to_contain_text("theirs")

    project.write("workflows/both.yaml", text + "oops: [")
    until(lambda: "both.yaml:" in page.request.get("/workflows/b").text())


@long
def test_a_run_gets_no_value_that_its_form_has_not_shown(project, console):
    def declare(region):
        inputs = {"day": {"type": "date", "default": "2020-01-01"}, "region": {"default": region}}
        daily = {"schedule": "@yearly", "with": {"day": "{{ trigger.scheduledAt | date }}"}}
        project.workflow(step("a"), inputs=inputs, triggers=[daily], key="{{ inputs.day }}")

    declare("eu")
    page = console.open("/workflows/flow")
    page.get_by_label("Scheduled time").fill("2026-03-01T00:00")
    click(page, "Run flow")
    expect(page.locator("#error")).to_contain_text("'day' would be 2026-03-01")
    declare("us")
    click(page, "Run flow")
    expect(page.locator("#error")).to_contain_text("'region' would be us")
    assert project.api.list() == []
    click(page, "Run flow")
    expect_status(page, "Completed")
    assert project.api.list()[0].inputs == {"day": "2026-03-01", "region": "us"}

    page.goto("/workflows/flow")
    page.get_by_label("day").first.fill("2026-03-01")
    click(page, "Run flow")
    expect(page.locator("#notice")).to_contain_text("Nothing new was started: its key '2026-03-01'")


@long
def test_every_artifact_can_be_fetched_whatever_its_name(project, console):
    script = 'cd "$ONWARD_ARTIFACTS"; touch $(seq 40); echo last > "$(printf "z\\377")"'
    project.workflow({"id": "make", "run": script + '; printf "\\033[31mred" >&2; exit 0'})
    project.api.run("flow", id="x")
    page = console.open("/executions/x")
    assert "\x1b" not in page.content()
    click(page, "All 41 files")
    with page.expect_download() as download:
        click(page, "↓ z\\xff")
    assert download.value.path().read_text() == "last\n"


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("execution x is AWAITING_APPROVAL; wait", "execution x is awaiting approval; wait"),
        ("no longer interrupted, but CANCELLED.", "no longer interrupted, but cancelled."),
        ("say which, with --at", "give a scheduled time"),
        ("\x1b[1;31m<b>\x1b]0;title\x07", "&lt;b&gt;"),
        ("until 2026-03-01T06:00:00+01:00, as", "until [2026-03-01T05:00:00+00:00], as"),
        ("the key 'a-2026-03-01T06:00:00Z'", "the key &#x27;a-2026-03-01T06:00:00Z&#x27;"),
    ],
)
def test_a_message_is_put_in_a_pages_words(message, shown):
    assert re.sub('<time datetime="(.*?)">.*?</time>', r"[\1]", as_html(message)) == shown
