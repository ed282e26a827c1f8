"""The calls of flows and the turns of agents, in a browser."""

import pytest
from browser import click, expect_status
from chat import asks, says
from harness import step
from playwright.sync_api import expect
from services import serving

STEPS = """
import onward

@onward.step
def send(to):
    print(f"sending to {to}")
    if to == "nobody":
        raise ValueError("no such address")

def main():
    print("the body speaks")
"""


def flow(project, *lines):
    project.write("shop.py", STEPS + "".join(f"    {line}\n" for line in lines))
    project.workflow({"id": "f", "type": "flow", "call": "shop:main"})


def row(page, path):
    return page.locator(f'[id="step-{path}"]')


@pytest.mark.long
@pytest.mark.both_ledgers
def test_a_flows_calls_are_rows_and_its_approval_is_answered_from_home(project, console):
    project.workflow(step("inner"), name="part")
    caught = "try: send('nobody')", "except onward.StepFailed: onward.module('part')"
    flow(project, *caught, "onward.approval('Send it?')", "send('ada')")
    project.api.run("flow", id="x")
    page = console.open()
    page.locator("li", has_text="Send it?").get_by_role("link").click()
    expect(row(page, "f/send[0]")).to_contain_text("Failed, caught")
    expect(row(page, "f")).to_contain_text("1 failed, caught")
    expect(row(page, "f/part[0]/inner")).to_contain_text("Completed")
    click(page, "Approve")
    expect_status(page, "Completed")
    expect(row(page, "f/send[1]")).to_contain_text('"to": "ada"')
    for path, text in {"f": "the body speaks", "f/send[1]": "sending to ada"}.items():
        click(row(page, path), "Log")
        expect(page.get_by_label("Log")).to_contain_text(text)
        page.goto("/executions/x")
    click(row(page, "f/send[1]"), "Run again from here…")
    expect(page.get_by_role("alert")).to_contain_text("f/send[1] is not idempotent")


@pytest.mark.long
def test_a_failed_call_is_resolved(project, console):
    flow(project, "send('nobody')")
    project.api.run("flow", id="x")
    page = console.open("/executions/x")
    click(row(page, "f/send[0]"), "Resolve…")
    page.get_by_label("Its output").fill("null")
    click(page, "It did have its effect")
    expect_status(page, "Completed")


@pytest.mark.long
def test_a_changed_flow_shows_the_way_on(project, console):
    flow(project, "send('ada')", "onward.approval('More?')")
    project.api.run("flow", id="x")
    flow(project, "send('grace')")
    assert project.api.approve("x").reason == "flow_changed"
    page = console.open("/executions/x")
    expect(page.get_by_label("What happened")).to_contain_text("grace")
    click(page, "Go on with the new code…")
    page.locator("form button.primary").click()
    expect_status(page, "Completed")
    expect(row(page, "f/send[0]")).to_contain_text("grace")


@pytest.mark.long
@pytest.mark.both_ledgers
def test_a_long_flow_is_read_by_pages(project, console):
    flow(project, "for n in range(120): send(n)")
    project.api.run("flow", id="x")
    page = console.open("/executions/x")
    calls = page.locator(".rows .item b")
    expect(calls).to_have_text([f"f/send[{n}]" for n in range(110, 120)])
    expect(row(page, "f")).to_contain_text("120 completed")
    click(page, "All calls")
    for _ in range(2):
        expect(calls).to_have_count(50)
        click(page, "More steps")
    expect(calls).to_have_text([f"f/send[{n}]" for n in range(100, 120)])
    signed = {"Authorization": f"Bearer {project.token()}"}
    listed = "/api/v1/executions/x/steps?parent=f&limit=2&cursor=7"
    steps = page.request.get(listed, headers=signed).json()
    assert [(s["id"], s["item"]) for s in steps] == [(f"f/send[{n}]", {"to": n}) for n in (7, 8)]


@pytest.mark.long
def test_an_agents_turns_are_read_as_text(project, console):
    project.workflow(step("look"), name="find", inputs={"order": {}}, outputs={"state": "lost"})
    with serving() as model:
        first = asks(("find", {"order": "A-2"}), ("wipe", {}), text="<b>Let me see</b>")
        model.script = [first, says("It is lost.")]
        agent = {"id": "a", "type": "agent", "url": model.url, "model": "m", "tools": ["find"]}
        project.workflow(agent | {"prompt": "Where is A-2?"})
        project.api.run("flow", id="x")
    page = console.open("/executions/x")
    expect(row(page, "a/turn[0]").locator("dt, dd")).to_have_text(
        [
            *("Was told", "Where is A-2?", "Said", "<b>Let me see</b>"),
            *("Asked for find", '{"order": "A-2"}', "Asked for wipe", "{}"),
        ]
    )
    expect(row(page, "a/turn[1]").locator("dt, dd")).to_contain_text(
        ["Got from find", "lost", "Got from wipe", "no tool named", "Said", "It is lost."]
    )
