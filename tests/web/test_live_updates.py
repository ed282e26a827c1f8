"""A page that changes by itself loses nothing of the reader's, and starts nothing."""

import pytest
from browser import click, expect_status, without_reloading
from harness import approval, step, until
from playwright.sync_api import expect

long = pytest.mark.long


def pay(name):
    return approval(name.lower(), message=f"Pay {name}?", dependsOn=[])


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@long
def test_a_colleagues_answer_puts_no_other_payment_under_the_pointer(project, console):
    project.workflow(pay("Ann"), pay("Ben"))
    project.api.run("flow", id="x")
    page, colleague = console.open("/executions/x"), console.open("/executions/x", name="bob")
    for comment in page.get_by_label("Comment").all():
        comment.fill("checked\ntwice")
    comment = page.locator("#answer-ben").get_by_label("Comment")
    comment.evaluate("field => field.setSelectionRange(1, 3)")
    spot = centre(page.locator("#answer-ann").get_by_role("button", name="Approve"))
    page.mouse.move(*spot)

    with without_reloading(page):
        click(colleague.locator("#answer-ann"), "Approve")
        expect(page.locator("#step-ann")).to_contain_text("Approved by bob")
        expect(comment).to_be_focused()
        assert comment.evaluate("f => [f.selectionStart, f.selectionEnd]") == [1, 3]
        page.wait_for_function("() => !document.getAnimations().length")
        page.mouse.click(*spot)
        expect(page.locator("#moved")).to_be_visible()
    assert project.statuses()["ben"] == "AWAITING_APPROVAL"

    page.mouse.move(0, 0)
    click(page, "Approve")
    expect(page.locator("#notice")).to_have_text("Step 'ben' is approved.")
    expect(page.locator("#step-ben p").first).to_have_text("Approved by ada: checked\ntwice")


@long
def test_a_row_keeps_the_focus_when_others_come_before_it(project, console):
    project.workflow(approval("ask"))
    for id in ("old", "meant"):
        project.api.run("flow", id=id)
    page = console.open("/executions")
    page.get_by_role("link", name="flow meant").focus()
    project.api.run("flow", id="new")
    expect(page.locator("#executions li")).to_have_count(3)
    page.keyboard.press("Enter")
    page.wait_for_url("**/executions/meant")


@long
def test_a_log_holds_still_while_it_is_read(project, console):
    project.workflow({"id": "talk", "run": "seq 500; ./step; seq 1000 3000; sleep 600"})
    project.run_into("talk")
    page = console.open("/executions/x")
    log = page.locator(".log")
    expect(log).to_contain_text("500")
    log.evaluate("log => { log.scrollTop = 100 }")
    read = log.text_content()
    project.release("talk")
    until(lambda: b"3000" in b"".join(chunk.data for chunk in project.api.logs("x")))
    project.api.cancel("x")
    expect_status(page, "Cancelled")
    assert (log.text_content(), log.evaluate("log => log.scrollTop")) == (read, 100)
    log.evaluate("log => { log.scrollTop = log.scrollHeight }")
    expect(log).to_contain_text("3000")


@long
def test_a_form_is_kept_over_a_syntax_error_and_an_ended_session(project, console):
    project.workflow(step("a"), inputs={"note": {}}, triggers=[{"schedule": "@yearly"}])
    (file,) = project.folder.glob("workflows/*")
    good, page = file.read_text(), console.open("/workflows/flow")
    page.get_by_label("note").fill("two\nlines")

    file.write_text(f"{good}\noops: [")
    expect(page.locator("#problems")).to_contain_text(f"workflows/{file.name}:")
    click(page, "Run flow")
    expect(page.locator("#error")).to_be_focused()
    expect(page.get_by_label("note")).to_have_value("two\nlines")
    page.goto("/")
    expect(page.locator("#errors")).to_contain_text(f"workflows/{file.name}:")
    expect(page.locator("#next")).to_contain_text("a file with an error may have a schedule")

    file.write_text(good)
    page.goto("/workflows/flow")
    expect(page.get_by_label("note")).to_have_value("two\nlines")
    project.query("DELETE FROM passes")
    page.wait_for_url("**/sign-in?*")
    assert page.request.post(project.cli("users", "link", "ada").stdout.strip()).ok
    page.goto("/workflows/flow")
    click(page, "Run flow")
    expect_status(page, "Completed")
    assert project.api.list()[0].inputs == {"note": "two\nlines"}
    page.goto("/workflows/flow")
    expect(page.get_by_label("note")).to_have_value("")


@long
def test_a_form_that_is_sent_twice_lands_where_one_click_does(project, console):
    project.workflow(step("a"), approval("ask"))
    project.flag("fail", "a").touch()
    project.api.run("flow", id="x")
    project.flag("fail", "a").unlink()
    page = console.open("/executions/x/retry")

    def send_twice(name):
        with page.expect_request(lambda request: request.method == "POST") as sent:
            page.get_by_role("button", name=name).dblclick()
        expect(page.locator("#notice.completed")).to_be_visible()
        again = page.request.post(sent.value.url, form=sent.value.post_data_json)
        assert (again.url, 'id="notice" class="card completed"' in again.text()) == (page.url, True)

    send_twice("Retry")
    page.go_back()
    expect(page.locator("#notice")).to_contain_text("That cannot be done now")
    send_twice("Approve")
    assert project.effects == ["a", "a"]

    link = project.cli("users", "link", "ada").stdout.strip()
    page.context.clear_cookies()
    page.goto(link)
    page.get_by_label("New password").fill("correct-horse")
    form = page.locator("form").evaluate("form => Object.fromEntries(new FormData(form))")
    assert page.request.post(link, form=form).ok
    page.context.clear_cookies()  # the browser gave up that reply for the second click
    page.get_by_role("button").click()
    expect(page.locator(".me")).to_have_text("ada")
    assert page.request.post(link, form={"once": "another"}).status == 401
