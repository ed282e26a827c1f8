"""Mistakes in `repeat`, `event`, `fields` and `compensate`."""

import jsonschema
import pytest
from harness import approval, step

from onward.definitions.workflows.schema import workflow_schema

REPEAT = {"until": "output", "max": 3}


@pytest.mark.parametrize(
    ("bad", "why"),
    [
        (step("a", repeat={"until": "output"}), "add a bound"),
        (step("a", repeat=REPEAT, forEach=[1]), "forEach or repeat"),
        (step("a", repeat=REPEAT, when="round > 1"), "no round here"),
        (step("a", env={"A": "{{ previous }}"}), "no previous here"),
        (step("a", compensate={"run": "x", "when": "true"}), "a compensate has no 'when'"),
        (step("a", compensate={"type": "wait", "duration": "1s"}), "a wait cannot undo"),
        (step("a", compensate={"run": "x", "retry": {}}, idempotent=True), "retry can never apply"),
        (step("a", compensate={"run": ["x", "{{ steps.b.output }}"]}), "unknown step 'b'"),
        (step("a", verify={"run": "x", "pool": "p"}), "runs on the pool of its step"),
        ({"id": "a", "type": "event", "name": ""}, "cannot name an event"),
        (approval("a", fields={"n": {"type": "integer", "default": "x"}}), "fields.n.default"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(project, bad, why):
    project.write("onward.yaml", "pools: {p: 1}")
    project.workflow(bad)
    (problem,) = (one for one in project.api.validate() if one.severity == "error")
    assert why in problem.message
    assert (problem.file, problem.line > 0) == ("workflows/flow.yaml", True)


def test_a_handler_has_no_undo(project):
    project.workflow(step("a"), onFailure=[step("b", compensate="x")])
    assert "a handler is never undone" in str(project.api.validate()[0])


def test_the_schema_knows_the_controls():
    undo = {"run": "x", "idempotent": True, "verify": "y", "retry": {"maxAttempts": 2}}
    steps = [
        step("a", repeat=REPEAT, pool="p", compensate=undo),
        {"id": "e", "type": "event", "name": "paid", "timeout": "1h"},
        approval("ask", fields={"n": {"type": "integer"}}),
    ]
    triggers = [{"after": "other", "status": ["FAILED"]}, {"schedule": "@daily", "expectBy": "1h"}]
    flow, schema = {"name": "w", "steps": steps, "triggers": triggers}, workflow_schema()
    jsonschema.validate(flow | {"concurrency": 2}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(flow | {"steps": [step("a", compensate=undo | {"when": "x"})]}, schema)


def test_after_names_one_workflow_and_the_list_shows_which(project):
    project.workflow(step("a"), name="orders")
    project.workflow(step("a"), triggers=[{"after": ["orders"]}])
    assert "to wait for several, call them as sub_workflow steps" in str(project.api.validate())
    project.workflow(step("a"), triggers=[{"after": "orders"}])
    assert "after orders" in project.cli("workflows").stdout
