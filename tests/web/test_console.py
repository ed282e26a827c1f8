"""The console, as a person uses it in a browser."""

import re
from datetime import timedelta

import pytest
from browser import PHONE, click, expect_status, without_reloading
from harness import approval, module, resuming, step, until
from playwright.sync_api import expect
from site_of_assets import asset

pytestmark = pytest.mark.both_ledgers

MARKUP = '<img id="planted" src="/planted"><b>&amp;</b>'


def test_the_form_runs_a_workflow_and_its_text_stays_text(project, console):
    script = 'echo "$TEXT"; echo "$TEXT" > "$ONWARD_ARTIFACTS/<b>.html"'
    project.workflow(
        {"id": "say", "run": script, "env": {"TEXT": "{{ inputs.text }}"}},
        approval("ask", message="{{ inputs.text }}"),
        description=MARKUP,
        inputs={
            "text": {"type": "string", "required": True},
            "count": {"type": "integer", "default": 3},
            "dry": {"type": "boolean", "default": False},
            "limits": {"type": "json", "default": {}},
        },
    )
    page = console.open("/workflows/flow")
    page.get_by_label("text string").fill(MARKUP)
    page.get_by_label("count").fill("many")
    page.get_by_label("dry").select_option("true")
    page.get_by_label("limits").fill('{"items": [1]}')
    click(page, "Run flow")
    expect(page.get_by_role("alert")).to_contain_text("count")
    expect(page.get_by_role("alert")).to_be_focused()
    page.get_by_label("count").fill("")
    with page.expect_request(lambda request: request.method == "POST") as sent:
        click(page, "Run flow")
    expect_status(page, "Awaiting approval")
    assert page.request.post(sent.value.url, form=sent.value.post_data_json).url == page.url
    (execution,) = project.api.list()
    assert execution.inputs == {"text": MARKUP, "count": 3, "dry": True, "limits": {"items": [1]}}

    for part in ("#verdict", "#step-say", "#log", "#values", "#timeline"):
        expect(page.locator(part)).to_contain_text(MARKUP)
    with page.expect_download() as download:
        click(page, "↓ <b>.html")
    assert download.value.path().read_text() == f"{MARKUP}\n"
    for path in (page.url, f"{page.url}/logs?step=say", "/", "/inbox", "/audit", "/workflows"):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator("#planted").count() == 0


@pytest.mark.long
def test_a_huge_log_opens_at_its_end_and_is_followed(project, console):
    project.workflow({"id": "talk", "run": "echo first; ./step; sleep 600"})
    project.run_into("talk")
    (log,) = until(lambda: [f for f in project.folder.glob(".onward/**/1.log") if f.read_text()])
    with log.open("ab") as file:
        file.truncate(20 * 2**30)
        file.write(b"tail\n")
    page = console.open("/executions/x", role="viewer")
    expect(page.locator(".log")).to_have_text("tail")
    click(page, "Whole log")
    expect(page.locator(".facts")).to_contain_text("100 kB at the end of 21.5 GB")
    with without_reloading(page):
        project.release("talk")
        expect(page.locator(".log")).to_have_text("tail talk-1")
    click(page, "Earlier")
    expect(page.locator(".log")).to_have_text("This part has no text.")
    click(page, "Start")
    expect(page.locator(".log")).to_have_text("first")
    log.unlink()  # whatever copies the test's folder would fill in the hole


@pytest.mark.long
def test_the_audit_log_and_the_executions_are_filtered(project, console):
    project.workflow(step("a", idempotent=True), name="safe", recovery=resuming())
    project.workflow(step("b"), recovery=resuming())
    project.crash_in("b")
    project.crash_in("a", command=("run", "safe", "--id", "resumed"))
    page = console.open("/audit", timezone_id="Asia/Tokyo")
    rows, types = page.locator(".rows > li"), page.locator(".rows .lead")
    project.reach("COMPLETED", "resumed")
    click(page, "Resumed by itself")
    expect(types).to_have_text(["execution.auto_resume"])
    click(page, "Not resumed")
    expect(types).to_have_text(["execution.auto_resume.skipped"])
    expect(rows).to_contain_text("'b' had been in flight")

    click(page, "Interrupted")
    expect(types).to_have_text(["execution.interrupted"] * 2)
    page.get_by_label("Execution", exact=True).fill("res")
    click(page, "Filter")
    expect(rows).to_contain_text(["In doubt: 'a'"])
    expect(rows).to_have_count(1)

    page.goto("/audit")
    page.get_by_label("Actor").fill("ada")
    click(page, "Filter")
    expect(types).to_have_text(["user.signed_in"])
    (signed_in,) = project.api.audit(type="user.signed_in")
    page.get_by_label("Since").fill(f"{signed_in.at + timedelta(hours=8):%Y-%m-%dT%H:%M}")
    page.get_by_label("Until").fill(f"{signed_in.at + timedelta(hours=10):%Y-%m-%dT%H:%M}")
    click(page, "Filter")
    page.wait_for_url(re.compile("since=2"))
    expect(types).to_have_text(["user.signed_in"])
    page.get_by_label("Until").fill(f"{signed_in.at + timedelta(hours=8.5):%Y-%m-%dT%H:%M}")
    click(page, "Filter")
    expect(rows).to_have_text(["No events."])

    click(page, "Executions")
    page.get_by_label("Status").select_option("Interrupted")
    click(page, "Filter")
    expect(page.locator(".what > a")).to_have_text(["flow x"])
    for number in range(50):
        project.api.run("safe", id=f"later-{number}", detach=True)
    page.goto("/executions?workflow=safe")
    expect(rows).to_have_count(50)
    click(page, "Older")
    expect(page.locator(".what > a")).to_have_text(["safe resumed"])


@pytest.mark.long
def test_each_role_gets_its_pages_and_they_fit_a_phone(project, site, console):
    project.workflow(step("inner"), name="part", triggers=[{"schedule": "0 0 29 2 *"}])
    project.workflow(
        module("first", "part"),
        step("beside", dependsOn=[]),
        step("last", dependsOn=["first", "beside"]),
    )
    project.workflow(step("a", dependsOn=["missing"]), name="broken")
    site.declare(asset("raw"), asset("report", "raw"))
    project.crash_in("last")
    viewers = ["/", "/executions", "/executions/x", "/executions/x/logs?step=first/inner"]
    viewers += ["/workflows", "/workflows/flow", "/workflows/part", "/workflows/broken"]
    viewers += ["/assets", "/assets/report", "/inbox", "/account"]
    operators = [f"/executions/x/{form}" for form in ("retry", "cancel", "resolve?step=last")]
    paths = [*viewers, *operators, "/audit", "/users"]
    allowed = {"viewer": viewers, "operator": viewers + operators, "admin": paths}
    for role in allowed:
        page = console.open("/executions/x", f"the-{role}", role, viewport=PHONE)
        expect(page.locator(".graph a")).to_have_count(3)
        assert (page.get_by_text("Retry from").count() == 0) == (role == "viewer")
        statuses = {path: page.request.get(path).status for path in paths}
        assert statuses == {path: 200 if path in allowed[role] else 403 for path in paths}

    for path in paths:
        page.goto(path)
        assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"], path
    mistakes = {
        "/executions/nope": 404,
        "/executions/x/logs?step=last&attempt=9": 404,
        "/executions/x/retry?from=nope": 404,
        "/workflows/nope": 404,
        "/assets/nope": 404,
        "/executions?cursor=x": 422,
        "/audit?since=never": 422,
    }
    assert {path: page.request.get(path).status for path in mistakes} == mistakes

    page.goto("/workflows")
    expect(page.locator("main")).to_contain_text("broken.yaml:7 error: unknown step")
    (project.folder / "resources/all.yaml").write_text("kind: [")
    page.goto("/")
    click(page, "Resource files have errors")
    expect(page.get_by_role("alert")).to_contain_text("all.yaml")


@pytest.mark.long
def test_a_link_opens_its_page_after_signing_in(project, console):
    page = console.open("/account")
    page.get_by_label("New password").fill("correct horse battery")
    click(page, "Set the password")
    click(page, "Sign out")
    page.wait_for_url("/sign-in")
    page.goto("/executions?status=FAILED")
    page.get_by_label("Name").fill("ada")
    page.get_by_label("Password").fill("correct horse battery")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("No executions match")
    project.cli("users", "remove", "ada")
    expect(page.get_by_role("heading")).to_have_text("Sign in")


def test_a_draft_does_not_replace_what_is_typed_while_the_page_loads(project, console):
    inputs = {name: {"type": "string"} for name in ("payee", "note")}
    inputs |= {name: {"type": "boolean", "default": False} for name in ("dry", "loud")}
    project.workflow(step("a"), inputs=inputs)
    page = console.open("/workflows/flow")
    for name in ("payee", "note"):
        page.get_by_label(name).fill("old")
    for name in ("dry", "loud"):
        page.get_by_label(name).select_option("false")
    held = []
    page.route("**/drafts.js", lambda route: held.append(route))
    with page.expect_request("**/drafts.js"):
        page.reload(wait_until="commit")
    page.get_by_label("payee").fill("new")
    page.get_by_label("dry").select_option("true")
    held.pop().continue_()
    for name, value in {"note": "old", "loud": "false", "payee": "new", "dry": "true"}.items():
        expect(page.get_by_label(name)).to_have_value(value)


@pytest.mark.parametrize("typed", ["new", ""])
def test_a_draft_does_not_replace_what_a_refused_form_comes_back_with(project, console, typed):
    project.workflow(step("a"), inputs={"payee": {}, "data": {"type": "json"}})
    page = console.open("/workflows/flow")
    page.get_by_label("payee").fill("old")
    page.route("**/drafts.js", lambda route: route.abort(), times=1)  # as if it came too late
    page.reload()
    page.get_by_label("payee").fill(typed)
    page.get_by_label("data").fill("{")
    click(page, "Run flow")
    expect(page.get_by_label("data")).to_have_attribute("aria-invalid", "true")  # scripts have run
    expect(page.get_by_label("payee")).to_have_value(typed)

    page.goto("/workflows/flow")
    expect(page.get_by_label("data")).to_have_value("{")
    expect(page.get_by_label("payee")).to_have_value(typed)


def test_what_is_typed_while_the_page_loads_becomes_the_draft(project, console):
    project.workflow(step("a"), inputs={"payee": {}, "note": {}})
    page = console.open("/workflows/flow")
    for name in ("payee", "note"):
        page.get_by_label(name).fill("old")
    held = []
    page.route("**/drafts.js", lambda route: held.append(route), times=1)
    with page.expect_request("**/drafts.js"):
        page.reload(wait_until="commit")
    page.get_by_label("payee").fill("new")
    held.pop().continue_()
    expect(page.get_by_label("note")).to_have_value("old")
    page.reload()
    expect(page.get_by_label("payee")).to_have_value("new")
