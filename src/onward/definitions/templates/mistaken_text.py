"""Refusing text that is used as a number or as true or false: `"9" > 10` would quietly be true."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import minijinja

from onward.definitions.scalars import describe
from onward.definitions.templates.operands import ORDERINGS, Operand
from onward.definitions.templates.tags import STRING
from onward.definitions.templates.undefined_names import unwatched

_NUMBER = re.compile(r"[-+]?\d{1,30}(\.\d+)?")
_TRUTHS = {"true": True, "false": False}
_PART = r"""(?:\.\w+|\[["'][^"']*["']\]|\[\d+\])"""
_PATH = re.compile(rf"(?:inputs|steps|item){_PART}+|(?:output|previous){_PART}*")
_PLAIN = minijinja.Environment()
_TEST_NAMES = {
    "==": ("eq", "equalto"),
    "!=": ("ne",),
    "<": ("lt", "lessthan"),
    "<=": ("le",),
    ">": ("gt", "greaterthan"),
    ">=": ("ge",),
    "in": (),
    "is divisibleby": ("divisibleby",),
}


class MistakenText(ValueError):
    def __init__(self, text: str, source: str | None, meant: Any) -> None:
        is_truth = isinstance(meant, bool)
        kind, reader = ("true or false", "fromjson") if is_truth else ("a number", "float")
        if source is None:
            advice = f"convert it with | {reader} first"
        elif re.fullmatch(STRING, source):
            advice = "leave out its quotes"
        else:
            advice = f"write ({source} | {reader})"
        super().__init__(f"{source or describe(text)} is text, not {kind}; {advice}")


def judge_of(operands: Sequence[Operand]) -> Callable[[int, Any], Any]:
    """Returns the function that a reporting copy calls. It raises MistakenText."""
    values, spelt_both_ways = dict[int, Any](), _spelt_both_ways(operands)

    def judge(index: int, value: Any) -> Any:
        values[index], (source, operator, is_first) = value, operands[index]
        if operator in ("and", "not"):
            if isinstance(value, str) and _meaning(value) is False:
                raise MistakenText(value, source, False)
        elif not is_first and source not in spelt_both_ways:
            _judge(operator, values[index - 1], value, operands[index - 1].source, source)
        return value

    return judge


def _spelt_both_ways(operands: Sequence[Operand]) -> set[str]:
    """Returns the literals of a template that allows for either type: `a == 1 or a == '1'`."""
    sources = {operand.source for operand in operands if operand.operator in ("==", "!=")}
    quoted = (source for source in sources if re.fullmatch(STRING, source))
    return {one for text in quoted if text[1:-1] in sources for one in (text, text[1:-1])}


def _meaning(value: Any) -> Any:
    """Returns the number, or true or false, that a text spells. Anything else stays as it is."""
    if not isinstance(value, str):
        return value
    if number := _NUMBER.fullmatch(value.strip()):
        return float(value) if number[1] else int(value)
    return _TRUTHS.get(value.strip().lower(), value)


def _judge(operator: str, a: Any, b: Any, a_source: str | None, b_source: str | None) -> None:
    if operator in ("in", "not in"):
        _judge_member(a, unwatched(b), a_source)
        return
    sides = ((a, a_source, b, b_source), (b, b_source, a, a_source))
    for text, source, other, other_source in (side for side in sides if isinstance(side[0], str)):
        is_quoted = any(re.fullmatch(STRING, one or "") for one in (source, other_source))
        if isinstance(other, str):  # of two texts, only the order is in doubt: "9" > "10"
            are_numbers = {type(_meaning(a)), type(_meaning(b))} <= {int, float}
            is_wrong = operator in ORDERINGS and are_numbers and not is_quoted
            is_wrong = is_wrong and _would_differ(operator, a, b)
        elif not isinstance(other, int | float):
            is_wrong = False
        elif _PATH.fullmatch(source or "") and _NUMBER.fullmatch(other_source or ""):
            is_wrong = True  # whatever the text is today
        elif isinstance(meant := _meaning(text), str):
            is_wrong = operator in ORDERINGS
        else:
            is_padding = operator == "*" and is_quoted
            is_same_kind = isinstance(meant, bool) == isinstance(other, bool)
            is_wrong = is_same_kind and not is_padding and _would_differ(operator, a, b)
        if is_wrong:
            raise MistakenText(text, source, other)


def _judge_member(value: Any, members: Any, source: str | None) -> None:
    """Refuses a value that is missing from a list only because one of the two is text."""
    if not isinstance(value, str | int | float) or not isinstance(members, list | tuple | Mapping):
        return
    if value in members:
        return
    if not isinstance(value, str):
        if (text := str(value).lower()) in members:
            raise MistakenText(text, None, value)
    elif (meant := _meaning(value)) in members:
        raise MistakenText(value, source, meant)


def _would_differ(operator: str, a: Any, b: Any) -> bool:
    """Tells whether the answer changes if each text is taken for what it spells."""
    return bool(_answer(operator, a, b) != _answer(operator, _meaning(a), _meaning(b)))


def _answer(operator: str, a: Any, b: Any) -> Any:
    return _PLAIN.eval_expr(f"a {operator} b", a=a, b=b)


def _compare(operator: str, a: Any, b: Any) -> Any:
    _judge(operator, a, b, None, None)
    return _answer(operator, a, b)


def _has_parity(name: str, value: Any) -> Any:
    if isinstance(value, str) and _PLAIN.eval_expr(f"a is {name}", a=_meaning(value)):
        raise MistakenText(value, None, 0)
    return _PLAIN.eval_expr(f"a is {name}", a=value)


TESTS: dict[str, Callable[..., Any]] = {
    name: partial(_compare, operator)
    for operator, names in _TEST_NAMES.items()
    for name in (operator, *names)
} | {name: partial(_has_parity, name) for name in ("odd", "even")}
"""MiniJinja's tests that compare, as in `selectattr('total', 'gt', 100)`, each judged first."""
