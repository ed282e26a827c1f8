"""Users, tokens, the inbox and the audit log, in a browser."""

import re

import pytest
from browser import actors, click
from harness import approval, step, until
from playwright.sync_api import expect
from site_of_assets import asset, entry

from onward.engine.workspace import Workspace
from onward.errors import Conflict
from onward.project.accounts import open_access
from onward.project.inbox import Inbox

pytestmark = pytest.mark.both_ledgers
long = pytest.mark.long

PASSWORD = "correct horse é"


def row(page, name):
    return page.locator(f".rows > li[data-key='{name}']")


def expect_said(page, text):
    expect(page.locator("#notice")).to_contain_text(text)


def expect_mistake(page, label, text):
    expect(page.locator("#error")).to_be_focused()
    expect(page.locator("#error")).to_contain_text(text)
    expect(page.get_by_label(label, exact=True)).to_have_attribute("aria-invalid", "true")


def send_next_form_twice(page):
    """As a double click does, whose first reply the browser drops."""

    def send(route):
        route.fetch(max_redirects=0)
        route.continue_()

    page.route("**/users/*", send, times=1)


@long
def test_a_link_asks_for_a_password_and_the_log_has_only_what_happened(project, console):
    console.server = project.serve()
    link = project.cli("users", "add", "ann", "--role", "viewer").stdout.strip()
    page, new = console.stranger(), "New password (10 characters or more)"
    page.goto(link)
    expect(page.get_by_label(new)).to_have_attribute("required", "")
    page.get_by_label(new).fill("x" * 1001)
    click(page, "Sign in as ann")
    expect_mistake(page, new, "10 to 1,000 characters")
    page.get_by_label(new).fill(PASSWORD)
    page.get_by_role("button").dblclick()
    expect(page.locator(".me")).to_have_text("ann")

    other = console.stranger()
    assert other.request.post("/sign-in", form={"name": "ann", "password": PASSWORD}).ok
    click(page, "ann")
    for current in ("wrong", PASSWORD):
        page.get_by_label("Current password").fill(current)
        page.get_by_label(new).fill("another long one")
        click(page, "Set the password")
        if current == "wrong":
            expect_mistake(page, "Current password", "is wrong")
    expect_said(page, "Your password is set")
    assert [one.request.get("/api/v1/inbox").status for one in (page, other)] == [200, 401]

    other.goto(project.cli("users", "link", "ann").stdout.strip())
    click(other, "Sign in as ann")
    expect(other.locator(".me")).to_have_text("ann")
    assert [f"{event.type} {event.reason}" for event in project.api.audit(actor="ann")] == [
        "user.changed password",
        "user.signed_in link",
        "user.signed_in password",
        "user.change_refused password",
        "user.changed password",
        "user.signed_in link",
    ]


@long
def test_an_administrator_manages_users_and_tokens(project, console):
    page, addresses = console.open("/"), []
    page.on("request", lambda request: addresses.append(request.url))
    click(page, "Users")
    expect(row(page, "ada").locator("button, a")).to_have_count(0)
    page.get_by_label("Name of a new user").fill("bo b")
    click(page, "Add the user")
    expect_mistake(page, "Name of a new user", "cannot be a name")
    page.get_by_label("Name of a new user").fill("bo")
    click(page, "Add the user")
    first = page.locator("#secret").inner_text()
    click(row(page, "bo"), "New link")
    expect_said(page, "'bo' has a new link")
    link = page.locator("#secret").inner_text()
    page.reload()
    assert "onw_" not in page.content()

    bo = console.stranger()
    assert bo.goto(first).status == 401
    bo.goto(link)
    bo.get_by_label("New password").fill(PASSWORD)
    click(bo, "Sign in as bo")
    expect_said(bo, "Your password is set")
    assert bo.goto("/users").status == 403
    csrf = bo.request.get("/account").text().partition('name="csrf" value="')[2][:64]
    for path in ("token", "user/ada/link", "user/bo/role", "user/ada/remove"):
        reply = bo.request.post(f"/users/{path}", form={"csrf": csrf, "role": "admin"})
        assert "needs the role admin" in reply.text()
    page.get_by_label("Role of bo").select_option("admin")
    click(row(page, "bo"), "Change role")
    expect_said(page, "'bo' is now admin")

    page.get_by_label("Name of a new token").fill("robot")
    send_next_form_twice(page)
    click(page, "Create the token")
    bearer = {"Authorization": f"Bearer {page.locator('#secret').inner_text()}"}
    click(row(page, "robot"), "Revoke…")
    assert page.request.get("/api/v1/inbox", headers=bearer).ok
    page.go_back()
    assert "onw_" not in page.content()
    page.go_forward()
    click(page, "Revoke robot")
    expect_said(page, "Revoked the token 'robot'")
    assert page.request.get("/api/v1/inbox", headers=bearer).status == 401
    assert not [address for address in addresses if "onw_" in address]

    page.goto("/users/user/ada/remove")
    click(page, "Remove ada")
    expect_said(page, "Nothing was done")
    bo.goto("/users")
    click(row(bo, "ada"), "Remove…")
    click(row(page, "bo"), "Remove…")
    click(page, "Remove bo")
    expect_said(page, "Removed the user 'bo'")
    click(bo, "Remove ada")
    expect(bo.get_by_role("heading")).to_have_text("Sign in")
    assert actors(project, "user.removed") == actors(project, "token.added") == ["ada"]


def test_two_administrators_cannot_take_each_others_role_at_once(project):
    with open_access(project.folder, "ada", create=True) as ada:
        for name in ("ada", "bo"):
            ada.add("user", name, "admin")
        with ada.staying_admin():
            ada.set_role("bo", "viewer")
    with open_access(project.folder, "bo", create=False) as bo:
        with pytest.raises(Conflict), bo.staying_admin():
            bo.remove("user", "ada")
        assert [user.role for user in bo.of_kind("user")] == ["admin", "viewer"]


@long
def test_following_a_notice_marks_that_one_as_read_for_that_reader(project, console):
    project.workflow(approval("ask", message="Pay {{ inputs.who }}?"), inputs={"who": {}})
    project.api.run("flow", {"who": "Old"})
    page, other = console.open("/inbox"), console.open("/inbox", "bo", "viewer")
    expect(page.locator(".note")).to_have_count(1)
    expect(page.locator(".unread, .count")).to_have_count(0)
    for who in ("Ann", "Ben", "Cy"):
        project.api.run("flow", {"who": who}, id=who)
    page.get_by_role("link", name="Pay Ben?").click()
    page.wait_for_url("/executions/Ben")
    expect(page.get_by_label("2 unread")).to_be_visible()
    page.go_back()
    expect(page.locator(".unread")).to_contain_text(["Pay Cy?", "Pay Ann?"])
    expect(page.locator(".unread")).to_have_count(2)
    expect(other.locator(".unread")).to_have_count(3)
    click(other, "Mark as read")
    expect_said(other, "marked as read")
    expect(other.locator(".unread, .count")).to_have_count(0)
    expect(page.locator(".unread")).to_have_count(2)


def test_what_was_read_goes_with_its_notification_or_its_reader(project):
    project.workflow({"id": "a", "run": "exit 1"})
    with open_access(project.folder, "test", create=True) as access:
        readers = [access.holder("token", access.add("token", name, "viewer")) for name in "ab"]
        for _ in range(2):
            project.api.run("flow")
        with Workspace(project.folder).open() as services:
            inbox = Inbox(services.ledger)
            for number in (1, 2, 2):
                for reader in readers:
                    inbox.follow(reader, number)
        access.remove("token", "a")
    project.query("UPDATE notifications SET at = 0")
    project.api.prune(older_than="1d")
    assert project.query("SELECT notification, account FROM notifications_read") == [(2, "b")]


def test_each_event_of_a_sync_names_its_workflow(project, site):
    project.workflow(step("charge"))
    site.declare(asset("bill", onDrift=[entry(sync={"workflow": "flow"})]))
    site.api.reconcile()
    of_sync = project.api.audit(execution=project.api.list()[0].id)
    assert "asset.sync" in [event.type for event in of_sync]
    assert project.api.audit(workflow="flow", asset="bill") == of_sync


@long
def test_audit_rows_name_the_workflow_and_are_filtered_by_it(project, console):
    project.workflow({"id": "a", "run": "exit 1"}, name="bills")
    project.workflow(
        {"id": "a", "run": "true"}, name="ticks", triggers=[{"schedule": "* * * * * *"}]
    )
    project.api.run("bills", id="x")
    project.api.pause("ticks")
    page = console.open("/audit")
    until(lambda: project.api.audit(workflow="ticks", type="schedule.skipped"), "a skipped tick")
    rows = page.locator(".rows > li")
    expect(rows.filter(has_text="execution.failed").get_by_role("link")).to_have_text("bills x")
    expect(page.locator(".rows")).not_to_contain_text(re.compile("step_failed|requested"))
    page.get_by_label("Workflow", exact=True).fill("tick")
    click(page, "Filter")
    expect_mistake(page, "Workflow", "did you mean 'ticks'")
    page.get_by_label("Workflow", exact=True).fill("ticks")
    click(page, "Filter")
    expect(rows.last).to_contain_text("workflow.paused")
    expect(rows.first).to_contain_text("schedule.skipped")
    assert set(rows.get_by_role("link").all_inner_texts()) == {"ticks"}

    for query, label, text in [
        ("execution=nope", "Execution", re.compile("No execution has the id 'nope'$")),
        ("since=never", "Since", "is not a time"),
        ("since=2030-01-02T00:00&until=2030-01-01T00:00", "Until", "is later than"),
        (f"until=2030-01-01T00:00&zone={'x' * 300}", "Until", "zone"),
    ]:
        page.goto(f"/audit?{query}")
        expect_mistake(page, label, text)
    served = page.request.get("/api/v1/audit?workflow=bills").json()
    assert served == project.cli("audit", "--workflow", "bills", "--json").json
    assert served == [event.to_json() for event in project.api.audit(execution="x")]
    assert {event["workflow"] for event in served} == {"bills"}
