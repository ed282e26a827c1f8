"""Templates: what they refer to, and what they expand to."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import minijinja

from onward.definitions.problems import Location
from onward.definitions.scalars import Scalar, describe
from onward.definitions.templates import date_filters
from onward.definitions.templates.mistaken_text import TESTS, Judge, MistakenText
from onward.definitions.templates.operands import ANSWER, OPERAND, reporting_copy
from onward.definitions.templates.tags import STRING, TAG, tags_in
from onward.definitions.templates.undefined_names import Absent, unwatched, watched

MAX_CODE_CHARACTERS = 4000  # the compiler recurses, and a long enough chain overflows its stack
MAX_RESULT_CHARACTERS = 10_000_000
MAPPING_METHODS = ("get", "items", "keys", "values")  # which `inputs.NAME` or `vars.NAME` may mean
_TOO_LARGE = "the result is over the limit of 10 MB"
_FUEL = 2_000_000

_MEMBER = r"""\s*(?:\.\s*(\w+)|\[\s*["']([^"']*)["']\s*\])"""
_REFERENCE = re.compile(
    rf"{STRING}|(?<![\w.])([^\W\d]\w*)(?!\w|\s*=[^=])(?:{_MEMBER})?(?:{_MEMBER})?", re.S
)
_INSERTION = re.compile(rf"\{{\{{-?\s*\w+{_MEMBER}\s*(?:\|\s*urlencode\s*)?-?\}}\}}")
_END_OF_CAPTURE = re.compile(r"\{%[-+]?\s*end(?:set|filter|macro|call|block)")
_FILTER = re.compile(rf"{STRING}|\|\s*(\w+)", re.S)
_MAY_TEST = re.compile(r"\b(is|select|reject)")
_EXPECTS_ABSENCE = re.compile(r"\b(default|defined|undefined|in)\b|\|\s*d\b|map\(\s*.d.\s*[,)]")
_LOOP = re.compile(r"\bfor\b[^%]*?\bin\b")
_NAMES_A_TEST = re.compile(r".(d|default|(un)?defined|in).")  # as in selectattr('a', 'defined')
_NO_NUMBER = re.compile("invalid float literal|cannot parse float from empty string")
_SCOPE_NAMES = {"inputs", "steps", "execution", "trigger", "item", "secrets", "vars"}
_BUILT_IN = {"range", "dict", "namespace", "loop"}


class TemplateError(ValueError):
    pass


class Reference(NamedTuple):
    """The first three names of `steps.price.output.total`; those not written are None."""

    root: str
    name: str | None
    member: str | None


def as_text(value: Any) -> str:
    """Text stays as it is, and anything else is written as JSON."""
    return value if isinstance(value, str) else _to_json(value)


def _to_json(value: Any) -> str:
    read = 0

    def as_plain(part: Any) -> Any:
        """Reads a mapping that is not in memory, but no more of them than a result can hold."""
        nonlocal read
        if isinstance(part := unwatched(part), dict) or not isinstance(part, Mapping):
            return part
        if (read := read + len(repr(part := dict(part)))) > 2 * MAX_RESULT_CHARACTERS:
            raise TemplateError(_TOO_LARGE)
        return part

    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=as_plain)
    except TemplateError:
        raise
    except (TypeError, ValueError):
        raise TemplateError(
            "the result is not text, a finite number, a list or a mapping"
        ) from None


def _from_json(text: Any) -> Any:
    from pydantic_core import from_json  # unlike `json`, it refuses NaN and half a character

    if not isinstance(text, str):
        raise ValueError(f"fromjson takes text, not {describe(unwatched(text))}")
    try:
        return from_json(text.removeprefix("\ufeff"), allow_inf_nan=False)
    except ValueError as error:
        raise ValueError(f"fromjson: {describe(text)} is not JSON ({error})") from None


def _environment(
    write: Callable[[Any], str], fuel: int = _FUEL, tests: Mapping[str, Any] | None = None
) -> minijinja.Environment:
    return minijinja.Environment(
        undefined_behavior="strict",
        fuel=fuel,
        debug=False,
        keep_trailing_newline=True,
        finalizer=lambda value: write(unwatched(value)),
        filters=date_filters.FILTERS | {"fromjson": _from_json},
        tests=tests,
        # Templates have no comments, so that the shell's ${#name} is only text.
        comment_start_string="{\0",
        comment_end_string="\0}",
    )


_ENVIRONMENT = _environment(as_text)
_JUDGING = _environment(as_text, 8 * _FUEL, TESTS)  # a report of an operand takes fuel too


def is_template(value: Any) -> bool:
    return isinstance(value, str) and ("{{" in value or "{%" in value)


def templates_in(value: Any, at: Location) -> Iterator[tuple[Location, str]]:
    if isinstance(value, dict):
        for key, item in value.items():
            if item:  # most keys of a step are not given
                yield from templates_in(item, (*at, key))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from templates_in(item, (*at, index))
    elif is_template(value):
        yield at, value


@lru_cache(maxsize=4096)
def references(template: str) -> tuple[Reference, ...]:
    """Returns the outside names that a template uses. Raises TemplateError if it is invalid."""
    code = " ".join(tags_in(template))
    if len(code) > MAX_CODE_CHARACTERS:
        raise TemplateError(f"over the limit of {MAX_CODE_CHARACTERS} characters inside its braces")
    try:
        roots = _ENVIRONMENT.undeclared_variables_in_str(template) - _BUILT_IN
    except minijinja.TemplateError as error:
        hint = "text that only looks like a template goes between {% raw %} and {% endraw %}"
        raise TemplateError(f"not a valid template: {error.detail}; {hint}") from None
    roots |= _SCOPE_NAMES  # the library overlooks a name that is sliced
    for name in filter(None, _FILTER.findall(code)):
        if not _ENVIRONMENT.eval_expr("name is filter", name=name):
            raise TemplateError(f"unknown filter '{name}'")
    return tuple(
        Reference(root, name or quoted_name or None, member or quoted_member or None)
        for root, name, quoted_name, member, quoted_member in _REFERENCE.findall(code)
        if root in roots
    )


def tags_using(template: str, wanted: Reference) -> list[str]:
    """Returns the tags of a template, with their braces, that use those three names."""
    return [
        tag
        for tag in tags_in(template)
        if any((m[0], m[1] + m[2], m[3] + m[4]) == wanted for m in _REFERENCE.findall(tag))
    ]


def is_expression_over(text: str, root: str) -> bool:
    """Tells whether the text is a valid expression that uses that name, and only known names."""
    try:
        roots = {reference.root for reference in references(f"{{{{ {text} }}}}")}
    except TemplateError:
        return False
    return root in roots and roots <= _SCOPE_NAMES


def only_inserts(template: str, root: str, name: str | None = None) -> bool:
    """Tells whether a template does nothing with `root.name` but put it in, perhaps URL-encoded.

    With no `name`, this must hold of every name under `root`.
    """
    tags = tags_in(template)
    for tag in tags:
        found = (m for m in _REFERENCE.findall(tag) if m[0] == root)
        is_used = any(name is None or m[1] + m[2] in (name, "") for m in found)
        if is_used and (not _INSERTION.fullmatch(tag) or any(map(_END_OF_CAPTURE.match, tags))):
            return False
    return True


def render(value: Any, scope: Mapping[str, Any], field: str = "", *, is_text: bool = False) -> Any:
    """Expands every template in a value, once. One whole `{{ }}` keeps its type."""
    try:
        result = _render(value, scope)
    except TemplateError as error:
        raise TemplateError(f"{field}: {error}" if field else error) from None
    return as_text(result) if is_text and result is not None else result


def render_escaped(template: str, scope: Mapping[str, Any], escape: Callable[[Any], str]) -> str:
    """Expands a template into text, in which `escape` writes each value that is put in."""
    absent: list[Absent] = []
    names = {name: watched(value, name, absent) for name, value in scope.items()}
    with _explained(template, absent):
        text = _environment(escape).render_str(template, **names)
        # Strict mode lets a misspelt name through filters such as `map` and `selectattr`.
        if absent and not _expects_absence(template):
            raise TemplateError(absent[-1])
        _refuse_mistaken_text(template, names)
    return text


@lru_cache(maxsize=256)
def _expects_absence(template: str) -> bool:
    """Tells whether a template asks if a name is there. A loop's `in` and mere text do not."""
    code = " ".join(TAG.findall(template))
    code = re.sub(STRING, lambda text: text[0] if _NAMES_A_TEST.fullmatch(text[0]) else "", code)
    return bool(_EXPECTS_ABSENCE.search(_LOOP.sub("", code)))


def _render(value: Any, scope: Mapping[str, Any]) -> Any:
    if isinstance(value, dict):
        return {key: _render(item, scope) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_render(item, scope) for item in value]
    if isinstance(value, Scalar):
        return value.value
    return _expand(value, scope) if is_template(value) else value


def as_expression(text: str) -> str:
    """Returns one expression inside `{{ }}`, whether or not it was written with them."""
    if not is_template(text):
        return f"{{{{ {text} }}}}"
    if whole_expression(text.strip()) is None:
        raise ValueError("must be one expression; move all of it inside the {{ }}")
    return text.strip()


def whole_expression(template: str) -> str | None:
    """Returns the code inside a template that is one whole `{{ }}`, or None for any other."""
    text = template.strip() if template.endswith("\n") else template
    if text.startswith("{{") and text.endswith("}}") and TAG.fullmatch(text):
        return text[2:-2].removeprefix("-").removesuffix("-")
    return None


def _expand(template: str, scope: Mapping[str, Any]) -> Any:
    absent: list[Absent] = []
    names = {
        root: watched(scope[root], root, absent)
        for root in {reference.root for reference in references(template)}
        if root in scope
    } | {date_filters.ZONE: scope.get(date_filters.ZONE)}
    with _explained(template, absent):
        if (expression := whole_expression(template)) is None:
            result = text = _ENVIRONMENT.render_str(template, **names)
        else:
            # Evaluating alone would give None for something undefined.
            pair = f"[({expression}) is defined, ({expression})]"
            defined, value = _ENVIRONMENT.eval_expr(pair, **names)
            if not defined:
                raise TemplateError(absent[-1] if absent else _why_undefined(expression, names))
            text = _to_json(value)
            result = json.loads(text)
        # Strict mode lets an undefined name through a list, a mapping or `tojson` as null.
        if absent and not _expects_absence(template):
            distinct = {(one.place, one.key): one for one in reversed(absent)}.values()
            for one in (one for one in distinct if not _is_optional(one, template)):
                raise TemplateError(one)
        if len(text) > MAX_RESULT_CHARACTERS:
            raise TemplateError(_TOO_LARGE)
        _refuse_mistaken_text(template, names)
    return result


def _is_optional(one: Absent, template: str) -> bool:
    """Tells whether it is a key of rows that a loop picks, sorts or tests them by."""
    code, key = " ".join(TAG.findall(template)), re.escape(str(one.key))
    in_filter = rf"""[(,=]\s*["'](\w+\.)*{key}(\.\w+)*["']\s*[,)]"""
    is_asked = re.search(rf"""{in_filter}|\b{key}(["']\])?\s+is\b""", code)
    return bool(is_asked and "[]" in one.place and _LOOP.search(code)) and not one.is_misspelt


def _refuse_mistaken_text(template: str, names: dict[str, Any]) -> None:
    """Raises MistakenText if a template gives a wrong result because it mistakes some text."""
    copy, operands = reporting_copy(template)
    if not operands and not any(map(_MAY_TEST.search, tags_in(template))):
        return
    judge, corrected = Judge(operands), None
    try:
        reports = {OPERAND: judge.operand, ANSWER: judge.answer}
        corrected = _JUDGING.render_str(copy, **names, **reports)
    except MistakenText:
        raise
    except Exception:  # a correction, or an undefined value reported as null, can lead anywhere
        pass
    if judge.mistake and corrected != _ENVIRONMENT.render_str(template, **names):
        raise judge.mistake


def _why_undefined(expression: str, names: dict[str, Any]) -> str:
    output = re.match(r"\s*(steps\S*?\.output)[.\[]", expression)
    if output and isinstance(_peek(output[1], names), str):
        return f"{output[1]} is text; to give JSON, a command writes it to the file $ONWARD_OUTPUT"
    body = re.match(r"\s*(steps\S*?\.output\.body)[.\[]", expression)
    if body and isinstance(_peek(body[1], names), str):
        return f"{body[1]} is text, since the reply's Content-Type is not JSON"
    return "it has no value"


def _peek(path: str, names: dict[str, Any]) -> Any:
    try:
        return _ENVIRONMENT.eval_expr(path, **names)
    except minijinja.TemplateError:
        return None


@contextmanager
def _explained(template: str, absent: list[Absent]) -> Iterator[None]:
    try:
        yield
    except minijinja.TemplateError as error:
        if error.kind == "OutOfFuel":
            cause = "it is over the limit on the work that a template may do"
        elif error.kind == "UndefinedError" and absent:
            cause = str(absent[-1])
        elif _NO_NUMBER.fullmatch(error.detail or ""):
            cause = "the text is not a number; if it only has spaces around it, put | trim first"
        else:
            cause = error.detail or error.message.partition(" (in <")[0]
    except Exception as error:  # whatever a method that it calls may raise
        cause = str(error)
    else:
        return
    shown = template.strip()
    raise TemplateError(f"{shown if len(shown) <= 80 else shown[:77] + '...'}: {cause}")
