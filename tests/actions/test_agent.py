"""`agent` steps, against a scripted model and with real tools."""

import json

import pytest
from chat import asks, results_in, says
from harness import resuming, step, until
from services import SILENCE, Reply, files_with, problems, serving

FIND, REFUND = ("find", {"order": "a"}), ("refund", {"order": "a"})
FOUND, PAID = "a/find[0]/look", "a/refund[0]/pay"
SCHEMA = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}


@pytest.fixture
def model():
    with serving() as service:
        service.answer = lambda _: Reply(b"asked once too often", 400)
        yield service


@pytest.fixture
def agent(project, model):
    def write(*script, pay=None, workflow=None, **keys):
        model.script = list(script)
        order = {"order": {"required": True, "description": "Its number"}}
        project.workflow(
            step("look"),
            name="find",
            description="Finds an order.",
            inputs=order | {"copies": {"type": "integer", "default": 1}},
            outputs={"order": "{{ inputs.order }}"},
        )
        paid = {"paid": "{{ steps.pay.output }}"}
        project.workflow(step("pay", **pay or {}), name="refund", inputs=order, outputs=paid)
        usual = {"id": "a", "type": "agent", "url": model.url, "model": "m", "prompt": "Help"}
        tools = [{"module": "find", "idempotent": True}, "refund"]
        project.workflow(
            usual | {"tools": tools} | keys,
            recovery=resuming("RESUME_UNLESS_IN_DOUBT"),
            **workflow or {},
        )

    return write


def run(project):
    return project.api.run("flow", id="x")


def test_a_conversation_with_two_calls_in_one_turn(project, model, agent, monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush")
    first = asks(FIND, REFUND, text="Let me see")
    keys = {"apiKey": "{{ secrets.KEY }}", "system": "Be kind", "options": {"temperature": 0}}
    agent(first, says("Done"), workflow={"secrets": ["KEY"]}, **keys)
    tokens = {"input": 40, "output": 6}
    output = run(project).step("a").output
    assert output == {"text": "Done", "data": None, "model": "m-1", "tokens": tokens}
    assert project.effects == [FOUND, PAID]
    request = json.loads(model.seen[1].body)
    assert request["messages"] == [
        {"role": "system", "content": "Be kind"},
        {"role": "user", "content": "Help"},
        first.body["choices"][0]["message"],
        {"role": "tool", "tool_call_id": "c0", "content": '{"order": "a"}'},
        {"role": "tool", "tool_call_id": "c1", "content": '{"paid": "a.refund[0].pay-1"}'},
    ]
    properties = {
        "order": {"type": "string", "description": "Its number"},
        "copies": {"type": "integer", "default": 1},
    }
    parameters = {"type": "object", "properties": properties, "required": ["order"]}
    function = {"name": "find", "description": "Finds an order.", "parameters": parameters}
    assert request["tools"][0] == {"type": "function", "function": function}
    assert request["temperature"] == 0
    assert [seen.headers["Authorization"] for seen in model.seen] == ["Bearer hush-hush"] * 2
    assert files_with("hush", project.folder) == []


def test_mistakes_go_back_to_the_model_and_have_no_effect(project, model, agent):
    project.workflow(step("wipe"), name="unlisted")
    mistakes = [
        (("unlisted", {}), "no tool named 'unlisted'; use one of find, refund"),
        (("refund", '{"order": '), "not valid JSON"),
        (("refund", '{"order": NaN}'), "not valid JSON"),
        (("refund", "[1]"), "must be a JSON object"),
        (("refund", {}), "order"),
        (("refund", {"order": "a", "module": "unlisted"}), "module"),
        (("find", {"order": "a", "copies": "many"}), "copies"),
    ]
    agent(asks(*(call for call, _ in mistakes)), says("Sorry"))
    assert run(project).status == "COMPLETED"
    for (_, words), result in zip(mistakes, results_in(model.seen[1]), strict=True):
        assert words in result["error"]
    assert project.effects == []


def test_what_the_model_says_is_never_a_template(project, model, agent):
    text = "{{ 6 * 7 }} {% if %} ${HOME}"
    tools = [{"module": "find", "approve": True}]
    agent(asks(("find", {"order": text}), text=text), says(text), tools=tools)
    assert text in run(project).step("a/approval[0]").message
    assert project.effects == []
    assert project.api.approve("x").step("a").output["text"] == text
    assert results_in(model.seen[1]) == [{"order": text}]


@pytest.mark.long
def test_a_rejected_call_is_not_made(project, model, agent):
    agent(asks(REFUND), says("I may not"), tools=[{"module": "refund", "approve": True}])
    assert run(project).status == "AWAITING_APPROVAL"
    assert project.api.reject("x", comment="too much").status == "COMPLETED"
    assert "too much" in results_in(model.seen[1])[0]["error"]
    assert project.effects == []


@pytest.mark.long
def test_a_tool_that_fails_tells_the_model(project, model, agent):
    agent(asks(REFUND), says("It failed"))
    project.flag("fail", PAID).touch()
    assert run(project).status == "COMPLETED"
    assert "7" in results_in(model.seen[1])[0]["error"]


@pytest.mark.long
def test_an_answer_that_does_not_fit_the_schema_is_asked_for_again(project, model, agent):
    agent(says("Yes"), says('{"ok": 1}'), says('```json\n{"ok": true}\n```'), schema=SCHEMA)
    assert run(project).step("a").output["data"] == {"ok": True}
    messages = json.loads(model.seen[2].body)["messages"]
    assert json.dumps(SCHEMA) in messages[0]["content"]
    assert "at $.ok" in messages[-1]["content"]


@pytest.mark.long
def test_the_calls_of_the_last_turn_wait_for_more_turns(project, model, agent):
    agent(asks(FIND), asks(REFUND), maxTurns=2)
    assert "no answer after 2 turns (maxTurns)" in run(project).step("a").error
    assert (project.effects, len(model.seen)) == ([FOUND], 2)
    agent(says("Done"), maxTurns=3)
    assert project.api.retry("x", latest=True).step("a").output["text"] == "Done"
    assert (project.effects, len(model.seen)) == ([FOUND, PAID], 3)


@pytest.mark.long
def test_the_same_call_twice_in_one_turn_is_made_once(project, model, agent):
    agent(asks(REFUND, REFUND, ("refund", {"order": "b"})), asks(REFUND), says("Done"))
    assert run(project).status == "COMPLETED"
    assert "not made again" in results_in(model.seen[1])[1]["error"]
    assert project.effects == [f"a/refund[{n}]/pay" for n in range(3)]


@pytest.mark.long
def test_retry_is_for_the_model_and_a_retry_by_hand_keeps_the_turns(project, model, agent):
    busy = Reply(b"busy", 503)
    agent(asks(REFUND), busy, busy, says("Done"), retry={"maxAttempts": 2, "delay": "0"})
    assert (run(project).status, len(model.seen)) == ("FAILED", 3)
    assert project.api.retry("x").step("a").output["text"] == "Done"
    assert (project.effects, len(model.seen)) == ([PAID], 4)


def test_killed_in_a_refund_it_finishes_by_itself_with_a_verify(project, model, agent):
    verify = """grep -qF refund effects && echo '{"done": true, "output": "r-1"}'"""
    agent(asks(FIND), asks(REFUND), says("Done"), pay={"verify": verify})
    project.crash_in(PAID)
    assert run(project).status == "COMPLETED"
    assert (project.effects, len(model.seen)) == ([FOUND, PAID], 3)
    assert results_in(model.seen[2])[-1] == {"paid": "r-1"}


@pytest.mark.long
def test_killed_in_a_refund_it_waits_without_a_verify(project, model, agent):
    agent(asks(FIND, REFUND), says("Done"))
    project.crash_in(PAID)
    assert (run(project).reason, len(model.seen)) == ("step_not_idempotent", 1)
    assert project.api.resolve("x", PAID, output="r-1").status == "COMPLETED"
    assert (project.effects, len(model.seen)) == ([FOUND, PAID], 2)
    assert results_in(model.seen[1])[-1] == {"paid": "r-1"}


@pytest.mark.long
def test_only_the_turn_that_had_no_answer_is_asked_again(project, model, agent):
    agent(asks(REFUND), SILENCE, says("Done"))
    engine = project.start("run", "flow", "--id", "x")
    until(lambda: len(model.seen) == 2, "the second turn")
    engine.kill_everything()
    assert run(project).status == "COMPLETED"
    _, lost, again = (seen.body for seen in model.seen)
    assert (lost, project.effects) == (again, [PAID])


@pytest.mark.long
def test_a_tool_that_times_out_never_goes_back_to_the_model(project, model, agent):
    agent(asks(REFUND), asks(REFUND), pay={"timeout": "1s"})
    project.hold(PAID)
    assert run(project).status == "INTERRUPTED"
    assert run(project).status == "INTERRUPTED"
    assert (project.effects, len(model.seen)) == ([PAID], 1)


@pytest.mark.parametrize(
    ("tools", "words"), [(["nowhere"], "nowhere"), (["find", "find"], "twice"), ([], "tools")]
)
def test_bad_tools_are_found_before_it_runs(project, model, agent, tools, words):
    agent()
    found = problems(project, type="agent", url=model.url, model="m", prompt="p", tools=tools)
    assert any(severity == "error" and words in message for severity, message in found)


def test_a_secret_in_what_a_tool_returns_or_complains_of_does_not_reach_the_model(
    project, model, agent, monkeypatch
):
    monkeypatch.setenv("TOKEN", 'hush"hush')
    agent(asks(("find", {}), ("refund", {})), says("Done"))
    shown = {"token": "{{ steps.s.output }}"}
    project.workflow({"id": "s", "run": 'echo "$TOKEN"'}, name="find", outputs=shown)
    complains = {"id": "s", "run": 'echo "$TOKEN" >&2; exit 1'}
    project.workflow(complains, name="refund", secrets=["TOKEN"])
    assert run(project).status == "COMPLETED"
    request = model.seen[1].body
    assert (request.count(b"***"), request.count(b"hush")) == (2, 0)


@pytest.mark.long
def test_two_calls_that_give_a_tool_the_same_inputs_are_the_same_call(project, model, agent):
    agent(asks(("refund", {"order": "17"}), ("refund", {"order": 17})), says("Done"))
    assert (run(project).status, project.effects) == ("COMPLETED", [PAID])


@pytest.mark.long
def test_a_turn_that_failed_is_sent_with_the_latest_settings(project, model, agent):
    agent(Reply(b"no such model", 400))
    assert run(project).status == "FAILED"
    agent(says("Done"), model="other")
    assert project.api.retry("x", latest=True).status == "COMPLETED"
    assert [json.loads(seen.body)["model"] for seen in model.seen] == ["m", "other"]
