"""What people type arrives as they meant it."""

import pytest
from harness import step

from onward import Refused
from onward.definitions.durations import parse_duration
from onward.definitions.templates.render import TemplateError, render
from onward.definitions.workflows.catalog import Catalog
from onward.definitions.workflows.definition import Definition

TYPED = ["on", "no", "3.10", "010", "12:30", "1e3", "True", "2026-01-02", "0x1F", "1_000"]
WORKFLOW = f"""\
name: typed
version: 3.10
steps:
  - id: 010
    run: [echo, {", ".join(TYPED)}]
  - id: on
    run: |
      echo "$A $B"
    env: &shared {{A: no, B: 1.50}}
    idempotent: yes
  - id: merged
    run: echo "$A $B"
    env: {{<<: *shared, B: 2}}
"""


@pytest.mark.parametrize(
    "saved",
    [
        WORKFLOW.encode(),
        WORKFLOW.encode("utf-8-sig"),
        WORKFLOW.encode("utf-16"),
        WORKFLOW.replace("\n", "\r\n").encode(),
        f"---\n{WORKFLOW}...\n---\n".encode(),
    ],
    ids=["plain", "BOM", "UTF-16", "CRLF", "markers"],
)
def test_text_stays_as_typed_however_the_file_is_saved(project, saved):
    project.write("workflows/typed.yaml", "").write_bytes(saved)
    outputs = {step.id: step.output for step in project.api.run("typed").steps}
    assert outputs == {"010": " ".join(TYPED), "on": "no 1.50", "merged": "no 2"}


def test_the_hash_of_a_definition_never_changes_and_survives_storage(project):
    project.write("workflows/typed.yaml", WORKFLOW)
    definition = Catalog(project.folder).definition("typed")
    assert definition.hash == "56ff520b71a39755240c93ab8340dee1022209cf3a54912240a60fdf105d57e5"
    assert Definition.from_stored(definition.to_stored()) == definition


def test_a_modules_input_type_reads_an_unquoted_value(project):
    project.write(
        "workflows/both.yaml",
        """
        name: inner
        inputs: {text: {type: string}, number: {type: number}, data: {type: json}}
        steps: [{id: a, run: "true"}]
        outputs: {all: "{{ inputs }}"}
        ---
        name: outer
        steps:
          - id: m
            type: sub_workflow
            module: inner
            with: {text: 3.10, number: 3.10, data: [no, 1]}
        """,
    )
    output = project.api.run("outer").step("m").output
    assert output == {"all": {"text": "3.10", "number": 3.1, "data": ["no", 1]}}


def test_inputs_are_typed(project):
    kinds = {"s": "string", "i": "integer", "n": "number", "b": "boolean", "j": "json"}
    inputs = {name: {"type": kind} for name, kind in kinds.items()} | {
        "d": {"default": "x"},
        "o": {},
    }
    project.workflow(step("a"), inputs=inputs)
    given = ["s=007", "i=-3", "n=1.5", "b=no", 'j={"a": [1, "=b"]}']
    execution = project.cli("run", "flow", "--json", *(f"--input={pair}" for pair in given)).json
    assert execution["inputs"] == {
        "s": "007",
        "i": -3,
        "n": 1.5,
        "b": False,
        "j": {"a": [1, "=b"]},
        "d": "x",
        "o": None,
    }
    for bad in [
        {"i": True},
        {"i": 1.5},
        {"n": "nan"},
        {"n": "1,5"},
        {"b": 2},
        {"s": []},
        {"j": {1j}},
    ]:
        with pytest.raises(Refused, match="expected"):
            project.api.run("flow", bad)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        ("30s", 30),
        ("15min", 900),
        ("1h 30m", 5400),
        ("1.5h", 5400),
        ("2d", 172800),
        ("2weeks", 1209600),
        ("0", 0),
    ],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1s", "1M", "1h30", "h", "1,5h", "9999999d"])
def test_what_is_no_duration(text):
    with pytest.raises(ValueError):
        parse_duration(text)


SCOPE = {"inputs": {"n": 2, "rows": [{"a": None}], "text": "{{ 1+1 }}", "items": [1]}}


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ inputs.n }}", 2),
        ("{{ inputs.n }}\n", 2),
        ("{{ inputs.n }}{{ inputs.n }}", "22"),
        ("{{ inputs.rows[0].a }}", None),
        ("{{ {'k': {'n': inputs.n}} }}", {"k": {"n": 2}}),
        ("rows: {{ inputs.rows }} {{ true }}", 'rows: [{"a": null}] true'),
        ("{{ inputs.text }}", "{{ 1+1 }}"),
        ("{{ inputs.items }}", [1]),
        ("{{ inputs.n > 1 and 0 < inputs.text | length }}", True),
        ("{{ inputs.text[3:6] }}", "1+1"),
        ("{{ dict(steps=1) }}", {"steps": 1}),
        ("{{ inputs.nope | default(5) }}", 5),
        ("{{ inputs.get('nope', 5) }}", 5),
        ("{% for r in inputs.rows | rejectattr('a2') %}x{% endfor %}", "x"),
        ("{% for r in inputs.rows if r.error is string %}x{% endfor %}", ""),
        ("{{ inputs.rows | map(attribute='b') | map('d', '-') | list }}", ["-"]),
        ("{{ '}}' }}", "}}"),
        ("${#x} {{ 1 }}", "${#x} 1"),
        ("{% raw %}{{.Id}}{% endraw %}", "{{.Id}}"),
        ("{{ " + "1+" * 1990 + "1 }}", 1991),
    ],
    ids=lambda value: str(value)[:30],
)
def test_templates(template, value):
    assert render(template, SCOPE) == value


@pytest.mark.parametrize(
    ("template", "said"),
    [
        ("{{ inputs.row }}", "did you mean 'rows'"),
        ("x {{ inputs.rows[0].b }}", "has no 'b'"),
        ("{{ [inputs.nope] }}", "has no 'nope'"),
        ("{{ ['%d in May', inputs.nope] }}", "has no 'nope'"),
        ("{% for r in inputs.rows | rejectattr('A') %}x{% endfor %}", "has no 'A'"),
        ("{{ inputs.nope | tojson }}", "has no 'nope'"),
        ("{% for r in inputs.rows %}{{ [r.nope] }}{% endfor %}", "has no 'nope'"),
        ("{{ ['d', inputs.nope] }}", "has no 'nope'"),
        ("{{ inputs.rows[5] }}", "no value"),
        ("{{ inputs.keys }}", "not text"),
        ("{{ inputs.text > 1000 }}", "is text, not a number"),
        ("{{ 0 != inputs['text'] }}", "is text, not a number"),
        ("{{ 'a' * 10000000000 }}", "limit"),
        ("{% for a in range(9999) %}{% for b in range(9999) %}x{% endfor %}{% endfor %}", "limit"),
    ],
)
def test_templates_that_fail(template, said):
    with pytest.raises(TemplateError, match=said):
        render(template, SCOPE)


def test_a_template_cannot_change_its_data():
    scope = {"inputs": {"a": 1}}
    assert render("popped {{ inputs.pop('a') }}", scope) == "popped 1"
    assert scope == {"inputs": {"a": 1}}
