"""Finding text that is used as a number or as true or false: `"9" > 10` would quietly be true."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import minijinja

from onward.definitions.scalars import describe
from onward.definitions.templates.operands import Operand
from onward.definitions.templates.undefined_names import unwatched

_NUMBER = re.compile(r"[-+]?(?:\d{1,30}|\d{0,30}(\.\d+))")
_COMPACT_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d)*")
_TRUTHS = {"true": True, "false": False}
_LITERAL = re.compile(r"-?\d[\w.]*")
_PART = r"""(?:\.\w+|\[["'][^"']*["']\]|\[\d+\])"""
_PATH = re.compile(rf"(?:inputs|steps|item){_PART}+|(?:output|previous){_PART}*")
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_RELATIONS = _ORDERINGS | {"==": operator.eq, "!=": operator.ne}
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
    def __init__(self, text: str, operand: Operand | None, meant: Any) -> None:
        is_truth = isinstance(meant, bool)
        kind, reader = ("true or false", "fromjson") if is_truth else ("a number", "float")
        if operand is None:
            advice = f"convert it with | {reader} first"
        elif operand.is_quoted:
            advice = "leave out its quotes"
        elif re.search(r"[~+]", operand.source):  # a filter would take only its last part
            advice = f"convert each part with | {reader}"
        else:
            advice = f"write ({operand.source} | {reader})"
        name = operand.source if operand else describe(text)
        super().__init__(f"{name} is text, not {kind}; {advice}")


class Judge:
    """Takes the reports of a template's copy, and corrects each answer that text has made wrong.

    A template may allow for either type, so a mistake counts only if the copy's result differs.
    """

    def __init__(self, operands: Sequence[Operand]) -> None:
        self._operands, self._values, self._is_wrong = operands, dict[int, Any](), False
        self.mistake: MistakenText | None = None

    def operand(self, index: int, value: Any) -> Any:
        """Returns the value to go on with. Raises MistakenText where no answer can be right."""
        self._values[index], right = value, self._operands[index]
        if right.operator in ("and", "not"):
            if isinstance(value, str) and not right.is_quoted and _meaning(value) is False:
                self.mistake = self.mistake or MistakenText(value, right, False)
                return False
        elif not right.is_first:
            left, before = self._operands[index - 1], self._values[index - 1]
            _refuse_beside_literal(before, left, right)
            _refuse_beside_literal(value, right, left)
            if mistake := _mistake(right.operator, before, value, left, right):
                if right.operator == "*":
                    raise mistake
                self.mistake, self._is_wrong = self.mistake or mistake, True
        return value

    def answer(self, answer: bool) -> bool:
        is_wrong, self._is_wrong = self._is_wrong, False
        return answer != is_wrong


def _refuse_beside_literal(value: Any, operand: Operand, other: Operand) -> None:
    """Refuses `steps.count.output > 100`, the usual slip, whatever the text is today."""
    if not isinstance(value, str) or operand.operator in ("in", "not in"):
        return
    terms = map(str.strip, operand.source.split("+"))
    if _LITERAL.fullmatch(other.source) and any(map(_PATH.fullmatch, terms)):
        raise MistakenText(value, operand, 0)


def _mistake(
    sign: str, a: Any, b: Any, left: Operand | None = None, right: Operand | None = None
) -> MistakenText | None:
    """Returns why the operator's answer is wrong, if text has made it so."""
    if sign in ("in", "not in"):
        return _missed_member(a, unwatched(b), left)
    if isinstance(a, str) and isinstance(b, str):
        is_unquoted = left and right and not (left.is_quoted or right.is_quoted)
        return MistakenText(a, left, 0) if is_unquoted and _is_misordered(sign, a, b) else None
    text, operand, other = (a, left, b) if isinstance(a, str) else (b, right, a)
    if not isinstance(text, str) or not isinstance(other, int | float):
        return None
    if isinstance(meant := _meaning(text), str):
        is_wrong = sign in _ORDERINGS
    else:
        is_padding = sign == "*" and operand is not None and operand.is_quoted
        is_same_kind = isinstance(meant, bool) == isinstance(other, bool)
        is_wrong = is_same_kind and not is_padding and _would_differ(sign, a, b)
    return MistakenText(text, operand, other) if is_wrong else None


def _missed_member(value: Any, members: Any, operand: Operand | None) -> MistakenText | None:
    """Finds a value that is missing from a list only because one of the two is text."""
    if not isinstance(value, str | int | float) or not isinstance(members, list | tuple | Mapping):
        return None
    twin = _meaning(value) if isinstance(value, str) else str(value).lower()
    if twin is value or twin not in members or value in members:
        return None
    if isinstance(value, str):
        return MistakenText(value, operand, twin)
    return MistakenText(twin, None, value)


def _is_misordered(sign: str, a: str, b: str) -> bool:
    """Tells whether two texts spell numbers, whose order is not that of the alphabet."""
    if sign not in _ORDERINGS or _COMPACT_DATE.fullmatch(a) or _COMPACT_DATE.fullmatch(b):
        return False
    return {type(_meaning(a)), type(_meaning(b))} <= {int, float} and _would_differ(sign, a, b)


def _meaning(value: Any) -> Any:
    """Returns the number, or true or false, that a text spells. Anything else stays as it is."""
    if not isinstance(value, str):
        return value
    if number := _NUMBER.fullmatch(value.strip()):
        return float(value) if number[1] else int(value)
    return _TRUTHS.get(value.strip().lower(), value)


def _would_differ(sign: str, a: Any, b: Any) -> bool:
    return bool(_answer(sign, a, b) != _answer(sign, _meaning(a), _meaning(b)))


def _answer(sign: str, a: Any, b: Any) -> Any:
    if sign in _RELATIONS and type(a) is type(b) and isinstance(a, str | int | float):
        return _RELATIONS[sign](a, b)  # the same answer, without compiling an expression
    return _PLAIN.eval_expr(f"a {sign} b", a=a, b=b)


def _compare(sign: str, a: Any, b: Any) -> Any:
    if mistake := _mistake(sign, a, b):
        raise mistake
    return _answer(sign, a, b)


def _has_parity(name: str, value: Any) -> Any:
    if isinstance(value, str) and _PLAIN.eval_expr(f"a is {name}", a=_meaning(value)):
        raise MistakenText(value, None, 0)
    return _PLAIN.eval_expr(f"a is {name}", a=value)


TESTS: dict[str, Callable[..., Any]] = {
    name: partial(_compare, sign) for sign, names in _TEST_NAMES.items() for name in (sign, *names)
} | {name: partial(_has_parity, name) for name in ("odd", "even")}
"""MiniJinja's tests that compare, as in `selectattr('total', 'gt', 100)`, each judged first."""
