"""`llm` steps, against a stand-in for the endpoint."""

import json

import pytest
from services import HANG_UP, Attempts, Reply, files_with, problems, serving

ASK = {"model": "m", "prompt": "Hello"}
SCHEMA = {
    "type": "object",
    "description": "{{ not a template }}",
    "properties": {"stars": {"$ref": "#/$defs/stars"}},
    "required": ["stars"],
    "additionalProperties": False,
    "$defs": {"stars": {"type": "integer", "maximum": 5}},
}


def completion(content, finish_reason="stop", **more):
    choice = {"finish_reason": finish_reason, "message": {"content": content, **more}}
    usage = {"prompt_tokens": 26, "completion_tokens": 8, "total_tokens": 34}
    return Reply({"choices": [choice], "model": "m-1", "usage": usage})


@pytest.fixture
def service():
    with serving() as service:
        yield service


@pytest.fixture
def llm(service, tmp_path, monkeypatch):
    return Attempts("llm", f"{service.url}/v1", tmp_path, monkeypatch)


def test_a_workflow_gets_checked_data_and_counts(project, service, monkeypatch):
    monkeypatch.setenv("KEY", "hush-hush\n")
    service.script = [completion('{"stars": 9}'), completion('{"stars": 4}')]
    rate = {
        "id": "a",
        "type": "llm",
        "url": f"{service.url}/v1",
        "model": 3.5,
        "schema": SCHEMA,
        "apiKey": "{{ secrets.KEY }}",
        "system": "Rate it",
        "prompt": "{{ inputs.x }}",
        "options": {"temperature": 0},
        "retry": {"delay": "0", "on": "BadReply"},
    }
    project.workflow(rate, secrets=["KEY"], inputs={"x": {}})
    shown = project.cli("run", "flow", "--input", 'x="{{ 1+1 }}"', "--json").json
    assert shown["steps"][0]["output"] == {
        "text": '{"stars": 4}',
        "data": {"stars": 4},
        "model": "m-1",
        "tokens": {"input": 26, "output": 8},
    }
    assert service.targets == ["/v1/chat/completions"] * 2
    assert service.seen[1].headers["Authorization"] == "Bearer hush-hush"
    form = f"Answer with JSON alone, fitting this JSON Schema: {json.dumps(SCHEMA)}"
    assert json.loads(service.seen[1].body) == {
        "model": "3.5",
        "temperature": 0,
        "messages": [
            {"role": "system", "content": "Rate it"},
            {"role": "user", "content": f'"{{{{ 1+1 }}}}"\n\n{form}'},
        ],
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "schema": SCHEMA},
        },
    }
    assert files_with("hush", project.folder) == []


@pytest.mark.parametrize("path", ["/v1", "/v1/", "/v1/chat/completions"])
def test_the_least_of_requests_and_replies_will_do(llm, service, path):
    service.script = [Reply({"choices": [{"message": {"content": "Hi"}}]})]
    output = llm(url=f"{service.url}{path}?api-version=1", **ASK)
    assert (output["text"], output["data"], output["tokens"]["input"]) == ("Hi", None, None)
    (seen,) = service.seen
    assert seen.target == "/v1/chat/completions?api-version=1"
    assert seen.headers["Authorization"] is None
    assert json.loads(seen.body)["messages"] == [{"role": "user", "content": "Hello"}]


@pytest.mark.parametrize(
    ("reply", "cause", "message"),
    [
        (completion('{"stars": 9}'), "BadReply", "at $.stars: 9 is greater than the maximum"),
        (completion("Four stars"), "BadReply", "schema: the answer is not JSON"),
        (completion('{"stars": 4}', "length"), "BadReply", "ran out of tokens"),
        (completion(None, refusal="No."), "BadReply", "the model refused: No."),
        (completion(None), "BadReply", "the answer has no text"),
        (Reply({"error": "busy"}), "BadReply", 'not a chat completion: {"error": "busy"}'),
        (Reply(b"<html>"), "BadReply", "is not JSON"),
        (Reply({"error": "slow down"}, 429), 429, "slow down"),
        (HANG_UP, "NoReply", "no reply came"),
    ],
)
def test_a_useless_answer_fails_after_one_call(llm, service, reply, cause, message):
    service.script = [reply]
    failure = llm.failure(schema=SCHEMA, **ASK)
    assert message in str(failure)
    assert (failure.causes, failure.is_harmless, len(service.seen)) == ([cause], False, 1)


@pytest.mark.parametrize(
    "reason",
    [
        "model_length",
        "error",
        "abort",
        "repetition",
        "insufficient_system_resource",
        "MAX_TOKENS",
        "content_filter: RECITATION",
    ],
)
def test_half_an_answer_fails(llm, service, reason):
    service.script = [completion("It was the", reason)]
    failure = llm.failure(**ASK)
    assert f"finish_reason '{reason}'" in str(failure) and failure.causes == ["BadReply"]


def test_an_error_beside_the_answer_is_quoted(llm, service):
    choice = {"message": {"content": "It was"}, "error": {"message": "provider down"}}
    service.script = [Reply({"choices": [choice]})]
    assert "provider down" in str(llm.failure(**ASK))


@pytest.mark.parametrize(("reason", "is_logged"), [("weary", True), ("eos", False), (None, False)])
def test_an_unknown_finish_reason_is_logged(llm, service, capsys, reason, is_logged):
    service.script = [completion("Hi", reason)]
    assert llm(**ASK)["text"] == "Hi"
    assert (f"'{reason}' is unknown" in capsys.readouterr().out) == is_logged


def test_an_answer_may_be_fenced(llm, service):
    service.script = [completion('```json\n{"stars": 4}\n```\n')]
    assert llm(schema=SCHEMA, **ASK)["data"] == {"stars": 4}


def test_an_empty_prompt_is_not_sent(llm, service):
    assert str(llm.failure(model="m", prompt="{{ inputs.x }}")) == "prompt is empty"
    assert service.seen == []


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"schema": {"type": "text"}}, "schema: not a JSON Schema (2020-12), at $.type"),
        ({"schema": {"$ref": "other.json"}}, "must point into this schema"),
        ({"schema": {"items": {"$ref": "#/$defs/gone"}}}, "must point into this schema"),
        ({"options": {"stream": True}}, "options: 'stream' cannot be set"),
    ],
)
def test_validate_names_a_mistake(project, keys, message):
    ((severity, text),) = problems(project, type="llm", url="http://a.test", **ASK, **keys)
    assert severity == "error" and message in text
