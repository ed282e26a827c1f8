"""Every mistake is reported at once, with its file, its line and what to do."""

import pytest
from harness import approval, module, resuming, step


def problems(project):
    return [str(problem) for problem in project.api.validate()]


def test_all_errors_come_in_one_pass(project):
    project.write(
        "workflows/bad.yaml",
        """\
        name: bad
        recovery:
          maxAutoResumeAttempts: 21
        steps:
          - id: a
            run: "true"
            idempotant: true
            dependsOn: [b]
          - id: b
            run: "true"
          - id: c
            type: sub_workflow
            module: helpr
            dependsOn: [nope]
        """,
    )
    project.workflow(
        step("x"), step("y", dependsOn=[], env={"V": "{{ steps.x.output }}"}), name="helper"
    )
    assert project.cli("validate", code=2).stdout.splitlines() == [
        "workflows/bad.yaml:3: error: recovery.maxAutoResumeAttempts: must be from 1 to 20, not 21",
        "workflows/bad.yaml:7: error: unknown key 'idempotant'; did you mean 'idempotent'?",
        "workflows/bad.yaml:8: error: steps wait for each other in a cycle: a -> b -> a; remove one"
        " link (a step without dependsOn waits for the one above it)",
        "workflows/bad.yaml:13: error: unknown module 'helpr'; did you mean 'helper'?",
        "workflows/bad.yaml:14: error: unknown step 'nope'; choose from a, b, c",
        "workflows/helper.yaml:11: error: step 'x' is not upstream of 'y'; add it to dependsOn",
    ]


@pytest.mark.parametrize(
    ("body", "said"),
    [
        ("{id: a, run: x, timeout: 30}", "30 needs a unit, such as 30s"),
        ("{id: a, run: x, timeout: soon}", "not a duration"),
        ("{id: a, run: x, idempotent: 1}", "expected true or false"),
        ("{id: a, run: x, retry: {maxAttempts: true, on: 1}}", "expected a whole number"),
        ("{id: a, run: x, retry: {maxAtempts: 2}}", "did you mean 'maxAttempts'"),
        ("{id: a, run: x, retry: {maxAttempts: 2}}", "retry can never apply"),
        ("{id: a, run: x, retry: {on: [OSError]}}", "exit code from 1 to 255"),
        ("{id: a, type: python, call: 'm:f', retry: {on: [1]}}", "fails with an exception"),
        ("{id: a, type: manual_approval, retry: {on: 1}}", "retry can never apply"),
        ("{id: a, type: pyton, call: 'm:f'}", "did you mean 'python'"),
        ("{id: a, call: 'm:f'}", "add type: python"),
        ("{id: a, type: python, call: 'm.py:f'}", "package.module:function"),
        ("{id: a}", "'run' is missing"),
        ("{run: x}", "'id' is missing"),
        ("{id: a/b, run: x}", "letters, digits"),
        ("{id: a, run: x, verify: {run: y, retry: {}}}", "a verify has no 'retry' of its own"),
        ("{id: a, run: x, verify: {run: y, settle: soon}}", "settle: "),
        ("{id: a, run: x, verify: {type: wait, duration: 1s}}", "cannot answer as a verify"),
        ("{id: a, run: x, verify: [y, '{{ output }}']}", "unknown name 'output'"),
        ("{id: a, run: x, verify: 'y {{ inputs.n }}'}", "a script is never templated"),
        ("{id: a, run: x, verify: 'grep {{ idempotencyKey }} log'}", "is never templated"),
        ("{id: a, run: x, compensate: 'refund {{ output.id }}'}", "{{ output.id }}"),
        ("{id: a, run: 'x {{ round }}', repeat: {until: output, max: 2}}", "env: {ROUND: "),
        ("{id: a, type: sql, connection: c, query: \"select '{{ vars.v }}'\"}", "never a template"),
        (
            "{id: a, run: x, verify: {type: sql, connection: c, query: 'x {{ idempotencyKey }}'}}",
            "never a template",
        ),
        ("{id: a, type: http, url: 'http://h/$ONWARD_IDEMPOTENCY_KEY'}", "no shell expands"),
        ("{id: a, type: manual_approval, verify: y}", "has no effect to verify"),
        ("{id: a, run: x, run: y}", "duplicate key 'run'"),
        ("{id: a, run: 'echo {{ inputs.n }}'}", 'env: {N: "{{ inputs.n }}"} and write "$N"'),
        ("{id: a, run: [echo, '{{ trigger.execution.error }}']}", "has no 'error'; it has id"),
        ("{id: a, run: [echo, '{{ inputs.nn }}']}", "did you mean 'n'"),
        ("{id: a, run: [echo, '{{ input.n }}']}", "did you mean 'inputs'"),
        ("{id: a, run: [echo, '{{ inputs.n | uper }}']}", "unknown filter 'uper'"),
        ("{id: a, run: [echo, '{{ inputs.n']}", "not a valid template"),
        ("{id: a, run: [echo, '{{ steps.a.output }}']}", "its own result"),
        ("{id: a, run: x, env: {N: {{ inputs.n }}}}", "needs quotes"),
        ("{id: a, run: x, when: '{{ inputs.n }} > 1'}", "one expression"),
        ("{id: a-b, run: x}, {id: c, run: x, when: steps.a-b.output}", "steps['a-b']"),
        ("{id: a, run: x}, {id: c, run: x, when: steps.a.outputs}", "did you mean 'output'"),
        ("{id: a, run: x}, {id: a, run: x}", "duplicate step id"),
        ("just text", "a step is a mapping"),
    ],
)
def test_a_mistake_in_a_step(project, body, said):
    project.write("workflows/w.yaml", f"name: w\ninputs: {{n: {{}}}}\nsteps: [{body}]")
    (problem,) = problems(project)
    assert problem.startswith("workflows/w.yaml:3: error: ")
    assert said in problem


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (b"", "the file is empty"),
        (b"- a\n", "a workflow is a mapping"),
        (b"name: w\nsteps:\n\t- id: a\n", "3: error: not valid YAML"),
        (b"name: w\ndescription: caf\xe9\n", "save the file as UTF-8"),
        (b"name: w\nsteps: !!python/object:os.system x\n", "not supported"),
        (b"name: w\nsteps: []", "at least one step"),
        (b"a: " + b"[" * 100_000, "64 levels"),
        (b"#" * 10_000_001, "limit of 10 MB"),
        (b"a: &a [*a]", "no anchor"),
        (
            b"a0: &a0 [x, x]\n"
            + b"".join(b"a%d: &a%d [*a%d, *a%d]\n" % (n + 1, n + 1, n, n) for n in range(40)),
            "each use of an alias",
        ),
        (b"name: w\nsteps:\n" + b"- {id: a, run: x}\n" * 10_001, "limit of 10,000 steps"),
        (
            b"name: w\nsteps: [{id: a, run: ['{{ " + b"1+" * 50_000 + b"1 }}']}]",
            "inside its braces",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_and_does_not_stop_the_others(project, content, said):
    project.workflow(step("a"))
    (project.folder / "workflows/w.yaml").write_bytes(content)
    assert said in "\n".join(problems(project))
    assert project.api.run("flow").status == "COMPLETED"


def test_running_a_broken_file_by_name_shows_what_is_wrong(project):
    project.write("workflows/other.yaml", "name: flow\nsteps: [")
    assert "workflows/other.yaml:" in project.cli("run", "flow", code=2).stderr
    assert not (project.folder / ".onward").exists()


def test_modules_may_not_form_a_cycle_or_share_a_name(project):
    project.workflow(module("m", "two"), name="one")
    project.workflow(module("m", "one"), name="two")
    project.write("workflows/copy.yaml", "{name: same, steps: [{id: a, run: x}]}")
    project.workflow(step("a"), name="same")
    said = "\n".join(problems(project))
    assert "modules call each other in a cycle" in said
    assert "also used in workflows/copy.yaml" in said


@pytest.mark.parametrize(
    ("levels", "width", "said"), [(16, 1, None), (17, 1, "limit of 16"), (15, 2, "10,000 steps")]
)
def test_modules_have_limits(project, levels, width, said):
    project.workflow(step("a"), name="m0")
    for level in range(1, levels + 1):
        project.workflow(
            *(module(f"s{n}", f"m{level - 1}") for n in range(width)), name=f"m{level}"
        )
    if said:
        assert said in "\n".join(problems(project))
    else:
        assert project.api.run(f"m{levels}").status == "COMPLETED"


def test_a_call_must_fit_the_inputs_of_its_module(project):
    inputs = {"n": {"type": "integer"}, "must": {"required": True}}
    project.workflow(step("a"), name="inner", inputs=inputs)
    project.workflow(module("m", "inner", **{"with": {"n": "many", "nn": 1}}))
    assert [problem.partition("error: ")[2] for problem in problems(project)] == [
        "module 'inner' requires the input 'must'; add it to 'with'",
        "with.n: expected a whole number, not 'many'",
        "module 'inner': unknown input 'nn'; did you mean 'n'?",
    ]


def test_a_retry_may_rely_on_the_mark_of_a_caller(project):
    project.workflow(step("a", retry={"maxAttempts": 2}), name="inner")
    project.workflow(module("m", "inner", idempotent=True))
    assert problems(project) == []


@pytest.mark.parametrize(
    ("steps", "recovery", "said"),
    [
        ([approval("ok", idempotent=True)], {}, "cannot be idempotent"),
        ([step("a")], resuming(), "no step is marked"),
        ([step("a", idempotent=True)], resuming("ABORT"), "ABORT"),
        ([step("a")], {"policy": "RESUME_FROM_START"}, "without autoResumeOnRestart"),
    ],
)
def test_a_mark_without_effect_is_a_warning(project, steps, recovery, said):
    project.workflow(*steps, recovery=recovery)
    (problem,) = project.cli("validate", "--json").json
    assert problem["severity"] == "warning"
    assert said in problem["message"]


def test_bad_settings_are_reported_with_their_line(project):
    project.write("onward.yaml", "stateDir: s\nmaxConcurentSteps: 2\n")
    assert problems(project) == [
        "onward.yaml:2: error: unknown key 'maxConcurentSteps'; did you mean 'maxConcurrentSteps'?"
    ]


def test_a_condition_is_pointed_to_when(project):
    project.workflow(step("a", condition="true"))
    (problem,) = project.api.validate()
    assert "is called 'when' here" in problem.message
