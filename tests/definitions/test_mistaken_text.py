"""Text that a template takes for a number, or for true or false, gives no wrong answer."""

import minijinja
import pytest

from onward.definitions.templates.operands import ANSWER, OPERAND, reporting_copy
from onward.definitions.templates.render import TemplateError, render, render_escaped

ROWS = [{"total": "90", "code": 404, "in": 1}, {"total": "150", "code": "n/a", "in": 2}]
INPUTS = {"n": 10, "two": 2, "yes": True, "rows": ROWS, "numbers": [1, 2], "day": "20250301"}
OUTPUTS = {"two": "2", "ten": " 10", "no": "false", "empty": "", "word": "many"}
SCOPE = {
    "inputs": INPUTS,
    "steps": {id: {"output": output} for id, output in OUTPUTS.items()},
    "vars": {"limit": "9", "least": "10", "year": "2026", "half": ".5"},
    "item": "2",
}


@pytest.mark.parametrize(
    ("code", "said"),
    [
        ("steps.two.output in [1, 2, 3]", r"write \(steps.two.output \| float\)"),
        ("steps.two.output not  in (1, 2)", "steps.two.output is text"),
        ("steps.ten.output in range(11)", "steps.ten.output is text"),
        ("item in inputs.numbers", "item is text"),
        ("inputs.two in ['1', '2']", "'2' is text"),
        ("inputs.two in {'2': 'b'}", "'2' is text"),
        ("inputs.two == '2'", "leave out its quotes"),
        ("item != inputs.two", "item is text"),
        ("inputs.n > vars.limit", "vars.limit is text"),
        ("vars.least > vars.limit", "vars.least is text"),
        ("1 < inputs.n > vars.limit", "vars.limit is text"),
        ("steps.empty.output > inputs.n", "steps.empty.output is text"),
        ("steps.word.output == 0", "steps.word.output is text"),
        ("steps.two.output | trim > 10", "trim is text"),
        ("{'a': [1 if (item) > 10 else 2]}", r"\(item\) is text"),
        ("item * inputs.n", "item is text"),
        ("item * -1", "item is text"),
        ("vars.half * 2", "vars.half is text"),
        ("item > 10 and inputs.n * 1e-3 < 1", "item is text"),
        ("steps.word.output == 1_000", "steps.word.output is text"),
        ("item == 2 or vars.limit == '2'", "item is text"),
        ("item != '' and item > 10", "item is text"),
        ("item ~ '0' > 100", "convert each part"),
        ("steps.two.output + steps.two.output > 10", "convert each part"),
        ("item is gt 10", "'2' is text"),
        ("item is even", "'2' is text"),
        ("item is divisibleby(2)", "'2' is text"),
        ("inputs.rows | selectattr('total', '>', 100) | list", "'90' is text"),
        ("inputs.rows | rejectattr('total', 'in', [90]) | list", "'90' is text"),
        ("steps.no.output == false", r"write \(steps.no.output \| fromjson\)"),
        ("inputs.yes == 'true'", "not true or false"),
        ("not steps.no.output", "not true or false"),
        ("steps.no.output and inputs.yes", "not true or false"),
        ("steps.ten.output | int", r"put \| trim first"),
        ("steps.empty.output | float", "the text is not a number"),
    ],
)
def test_it_is_refused(code, said):
    with pytest.raises(TemplateError, match=said):
        render(f"{{{{ {code} }}}}", SCOPE)


@pytest.mark.parametrize(
    "template",
    [
        "{% for row in inputs.rows if row.total > 100 %}x{% endfor %}",
        "{% for r in inputs.rows -%}{%- if r.in and r.total > 100 -%}x{% endif %}{% endfor %}",
        "{% set large = item > 10 %}{{ large }}",
        "{% macro is_large(n) %}{{ n > 10 }}{% endmacro %}{{ is_large(item) }}",
    ],
)
def test_it_is_refused_in_a_statement_and_in_a_report(template):
    for expand in render, lambda *given: render_escaped(*given, str):
        with pytest.raises(TemplateError, match="is text, not a number"):
            expand(template, SCOPE)


RIGHT = [
    ("{{ steps.two.output | int in [1, 2] }}", True),
    ("{{ steps.ten.output | trim | float > vars.limit | float }}", True),
    ("{{ item in ['1', '2'] and item in [2, '2'] and item not in [3] }}", True),
    ("{{ item is number and item > 10 }}", False),
    ("{{ item == 2 or item == '2' }}", True),
    ("{{ inputs.yes == 'true' or inputs.yes == true }}", True),
    ("{{ inputs.day >= '2026' or inputs.day >= vars.year }}", False),
    ("{{ inputs.rows | selectattr('total', 'ge', '2') | list | length }}", 1),
    ("{{ item in inputs.numbers or item | int in inputs.numbers }}", True),
    ("{{ steps.no.output and steps.no.output != 'false' }}", False),
    ("{{ not steps.no.output or steps.no.output == 'false' }}", True),
    ("{{ inputs.yes and 'false' or 'true' }}", "false"),
    ("{{ 2 in steps.two.output and inputs.n *-1e-1 < 0 }}", True),
    ("{{ item < vars.limit }}", True),
    ("{{ item == none or item == true }}", False),
    ("{{ '0' * inputs.two ~ item }}", "002"),
    ("{{ -inputs.two * -1 + 2 ** 3 * 2 // 4 }}", 6),
    ("{{ not steps.empty.output }}", True),
    ("{{ steps.no.output or 'unknown' }}", "false"),
    ("{{ not (steps.no.output | fromjson) }}", True),
    ("{{ 'a > 1' if item is not none and inputs.numbers[0:1] != [] }}", "a > 1"),
    ("{{ inputs.rows | selectattr('code', 'eq', 404) | map(attribute='in') | list }}", [1]),
    ("{% for item in inputs.numbers if item > 1 %}{{ item }}{% endfor %}", "2"),
    ("{% raw %}{{ item > 10 }}{% endraw %} {{ 1 < 2 -}} .", "{{ item > 10 }} true."),
]


@pytest.mark.parametrize(("template", "value"), RIGHT)
def test_a_right_answer_stands(template, value):
    assert render(template, SCOPE) == value


@pytest.mark.parametrize("template", [template for template, _ in RIGHT])
def test_the_copy_that_is_judged_means_the_same(template):
    plain = minijinja.Environment(filters={"fromjson": "true".__eq__})
    copy, _ = reporting_copy(template)
    reported = plain.render_str(copy, **SCOPE, **{OPERAND: lambda _, value: value, ANSWER: bool})
    assert reported == plain.render_str(template, **SCOPE)


def test_a_branch_on_such_text_fails_and_is_not_skipped(project):
    few = {"id": "few", "run": "touch few", "when": "steps.count.output in [1, 2, 3]"}
    project.workflow({"id": "count", "run": "echo 2"}, few)
    assert "steps.count.output is text" in project.cli("run", "flow", code=1).stderr
