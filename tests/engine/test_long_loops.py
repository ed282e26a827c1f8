"""Loops that are longer than what an engine holds in memory, and outputs that it does not hold."""

import json
import pickle

import httpx2
import pytest
from harness import approval, module, resuming, step, until

from onward import Refused
from onward.engine.workspace import Workspace
from onward.project import step_views
from onward.project.json_pieces import json_pieces
from onward.project.project import lean_project
from onward.rules.executions import loop_items, window

pytestmark = pytest.mark.both_ledgers

MANY = 2 * loop_items.SLICE + 7


def over_rows(project, count, **keys):
    project.write("rows.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(count)))
    return {"file": "rows.jsonl", **keys}


@pytest.mark.postgres
def test_a_long_loop_runs_each_item_once_and_in_order_across_a_crash(project):
    wanted = "item.n % 400 == 3"
    each = step("each", forEach=over_rows(project, MANY, key="n"), when=wanted, idempotent=True)
    total = "{{ steps.each.output | map(attribute='item.n') | sum }}"
    project.workflow(each, recovery=resuming(), outputs={"total": total})
    project.crash_in("each[1203]")
    with Workspace(project.folder).open() as services:
        assert len(services.ledger.load("x").steps) <= window.SIZE + 2
    project.cli("recover")
    assert project.effects == [f"each[{n}]" for n in (3, 403, 803, 1203, 1203, 1603, 2003)]
    execution = project.api.show("x")
    assert execution.outputs == {"total": sum(range(MANY))}
    assert [s.id for s in execution.steps] == ["each", *(f"each[{n}]" for n in range(MANY))]


def test_a_mistake_late_in_a_long_list_starts_no_item(project):
    loop = over_rows(project, MANY, key="n")
    with open(project.folder / "rows.jsonl", "a") as rows:
        rows.write('{"n": 5}\n')
    project.workflow(step("each", forEach=loop))
    execution = project.api.run("flow")
    assert f"items 5 and {MANY} both have" in execution.message
    assert (len(execution.steps), project.effects) == (1, [])


def test_an_item_that_is_not_in_memory_can_be_named(project):
    project.workflow(
        step("a", when="inputs.n in [0, 900]"), name="one", inputs={"n": {"type": "integer"}}
    )
    each = module(
        "each", "one", forEach=over_rows(project, 1000), **{"with": {"n": "{{ item.n }}"}}
    )
    project.workflow(each)
    project.flag("fail", "each[900]/a").touch()
    assert project.api.run("flow", id="x").status == "FAILED"
    assert b"".join(c.data for c in project.api.logs("x", "each[0]")) == b"each[0].a-1\n"
    with pytest.raises(Refused, match="is COMPLETED; only one that stopped short"):
        project.api.resolve("x", "each[0]/a")
    with pytest.raises(Refused, match="has no step"):
        project.api.resolve("x", "each[1000]/a")
    assert project.api.resolve("x", "each[900]/a").status == "COMPLETED"
    assert project.api.retry("x", start="each[0]").status == "COMPLETED"
    assert project.effects == ["each[0]/a", "each[900]/a", "each[0]/a"]


@pytest.mark.postgres
def test_long_outputs_are_read_only_when_they_are_used(project, monkeypatch):
    project.write("jobs.py", "def text(n): return str(n) * 900_000")
    each = {"id": "each", "type": "python", "call": "jobs:text", "with": {"n": "{{ item }}"}}
    outputs = {
        "count": "{{ steps.each.output | length }}",
        "last": "{{ steps.each.output[-1].output[:3] }}",
        "sizes": "{{ steps.each.output | map(attribute='output') | map('length') | sum }}",
        "one": "{{ (steps.each.output[2] | tojson)[:11] }}",
    }
    project.workflow(each | {"forEach": list(range(10))}, outputs=outputs)
    monkeypatch.setattr(step_views, "HELD_OUTPUT_BYTES", 2_000_000)
    execution = lean_project(project.folder).run("flow", id="x")
    whole = project.api.show("x")
    assert execution.outputs.pop("one").startswith("{")
    assert execution.outputs == {"count": 10, "last": "999", "sizes": 9_000_000}
    assert [s.output for s in execution.steps[1:]] == [str(n) * 900_000 for n in range(10)]
    assert project.cli("show", "x", "--json").json["steps"] == execution.to_json()["steps"]
    project.api.retry("x", start="each", detach=True)
    with pytest.raises(Refused, match="has changed since"):
        assert execution.steps[-1].output
    assert pickle.loads(pickle.dumps(whole)).steps[-1].output == "9" * 900_000


@pytest.mark.parametrize("indent", [None, 2])
def test_json_in_pieces_is_the_same_text(project, indent):
    project.workflow(step("each", forEach=[{"a": [1]}, "b\n"]))
    whole = project.api.run("flow")
    assert "".join(json_pieces(whole, indent)) == json.dumps(whole.to_json(), indent=indent)
    for views in ([], [whole, *project.api.list()]):
        plain = [view.to_json() for view in views]
        assert "".join(json_pieces(views, indent)) == json.dumps(plain, indent=indent)


@pytest.mark.postgres
@pytest.mark.long
def test_the_api_gives_steps_by_pages_and_a_long_reply_whole(project):
    project.workflow(
        approval("ask", forEach=over_rows(project, 5000), when="item.n > 2"), step("b")
    )
    project.cli("run", "flow", "--id", "x", code=3)
    token, server = project.token(), project.serve()
    headers = {"Authorization": f"Bearer {token}"}
    with httpx2.Client(
        base_url=server.address, headers=headers, trust_env=False, timeout=90
    ) as client:

        def ids(query):
            reply = client.get(f"/api/v1/executions/x/steps?{query}")
            return [step["id"] for step in reply.json()], reply.links.get("next", {}).get("url")

        assert ids("") == (["ask", "b"], None)
        assert ids("parent=ask&status=AWAITING_APPROVAL") == (["ask[3]"], None)
        first, following = ids("parent=ask&status=PENDING&limit=2")
        assert first + ids(following.partition("?")[2])[0] == [f"ask[{n}]" for n in range(4, 8)]
        assert client.get("/api/v1/executions/x/steps?parent=nothing").status_code == 404
        assert "steps" not in client.get("/api/v1/executions/x?steps=false").json()
        whole = client.get("/api/v1/executions/x")
        assert "content-length" not in whole.headers
        assert whole.json() == project.api.show("x").to_json()
        assert "steps" not in client.post("/api/v1/executions/x/cancel?steps=false").json()
    until(lambda: project.api.list()[0].status == "CANCELLED")
