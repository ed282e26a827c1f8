"""A copy of a template that reports its operands, since MiniJinja has no hook for operators."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from onward.definitions.templates.tags import STRING, with_tags_changed

OPERAND = "_operand"
"""The function that the copy calls with each operand's index and value."""

ANSWER = "_answer"
"""The function through which the copy passes the answer of each comparison."""

_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=", "in", "not in")
_LOOSEST_FIRST = (
    (",", ":", "=", "if", "else", "or", "recursive"),
    ("and",),
    ("not",),
    _COMPARISONS,
    ("+", "-", "~", "/", "%"),
    ("*",),
)
_REPORTED = {*_COMPARISONS, "and", "not", "*"}
_INSIDE = re.compile(r"(\{\{[-+]?|\{%[-+]?\s*(?:for\b.*?\bin\b|\w*))(.*?)(?=[-+]?[%}]\}\Z)", re.S)
_NOT_IN = re.compile(r"not\s+in")
_SIGN = r"(?:(?<=\*)\s*-\s*)?"  # a minus after a star is no subtraction
_WORD = rf"{_SIGN}(?:\d[\d_.]*[eE][-+]\d+|\.?\w+)"
_TOKEN = re.compile(rf"{STRING}|not\s+in\b|is\s+(?:not\s+)?\w+|{_WORD}|[<>=!]=|\*\*|\s+|.", re.S)


class Operand(NamedTuple):
    """One side of an operator, as it was written."""

    source: str
    operator: str
    is_first: bool  # if not, its other side is the operand before it
    is_quoted: bool


class _Part(NamedTuple):
    source: str
    copy: str


@lru_cache(maxsize=4096)
def reporting_copy(template: str) -> tuple[str, tuple[Operand, ...]]:
    """Returns the copy of a valid template, and the operands that it reports."""
    operands: list[Operand] = []

    def copy_inside(found: re.Match[str]) -> str:
        return found[1] + _up_to_bracket(iter(_TOKEN.findall(found[2])), operands).copy

    copy = with_tags_changed(template, lambda tag: _INSIDE.sub(copy_inside, tag, count=1))
    return copy, tuple(operands)


def _up_to_bracket(tokens: Iterator[str], operands: list[Operand]) -> _Part:
    """Takes the tokens up to and including the bracket that closes them."""
    parts, closing = list[_Part](), ""
    for token in tokens:
        if token in (")", "]", "}"):
            closing = token
            break
        inner = _up_to_bracket(tokens, operands) if token in ("(", "[", "{") else _Part("", "")
        parts.append(_Part(token + inner.source, token + inner.copy))
    return _Part(_source(parts) + closing, _copy(parts, 0, operands) + closing)


def _copy(parts: list[_Part], level: int, operands: list[Operand]) -> str:
    if level == len(_LOOSEST_FIRST):
        return "".join(part.copy for part in parts)
    sides, operators = [list[_Part]()], list[str]()
    for part in parts:
        if (word := "not in" if _NOT_IN.fullmatch(part.source) else part.source) in _LOOSEST_FIRST[
            level
        ]:
            operators.append(word)
            sides.append([])
        else:
            sides[-1].append(part)
    copies = [_copy(side, level + 1, operands) for side in sides]
    if operators and operators[0] in _REPORTED:
        before = len(operands)
        for place, side in enumerate(sides):
            if source := _source(side).strip():
                copies[place] = f" {OPERAND}({len(operands)}, {copies[place]}) "
                operator = operators[max(place - 1, 0)]
                is_quoted = bool(re.fullmatch(STRING, source))
                operands.append(Operand(source, operator, len(operands) == before, is_quoted))
    whole = "".join(copy + after for copy, after in zip(copies, [*operators, ""], strict=True))
    return f" {ANSWER}({whole}) " if operators and operators[0] in _COMPARISONS else whole


def _source(parts: list[_Part]) -> str:
    return "".join(part.source for part in parts)
