"""Making `in (:ids)` search a list, which would otherwise be bound as one piece of JSON text."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onward.definitions.steps.sql_statements import tokens_of

_LIKE_A_LIST = re.compile(r"""\s*(\[\s*([-\d"'].*)?\]|\d+(\s*[,\n]\s*\d+)+)\s*""", re.S)
_BEFORE_A_ROW = ("(", "select", "values")
_BEFORE_A_TEST = ("where", "and", "or", "not", "on", "having", "when", "select", "(", ",")
_COLUMN = re.compile(r'\w+|"[^"]+"')
_NO_LIST = (
    ":{0} is text, and no list; make it one with the filter fromjson or split, "
    "or write = :{0} to compare with the text"
)
_QUERIES = ("select", "with", "from")


def with_lists_spread(
    query: str, database: str, given: Mapping[str, Any]
) -> tuple[str, dict[str, Any]]:
    """Returns the query with a parameter for each member of a list after IN, and all the values.

    It raises ValueError for a value that would quietly match nothing there.
    """
    tokens, values = list(tokens_of(query, database)), dict(given)
    texts = [text for _, text in tokens]
    places = [at for at, (kind, _) in enumerate(tokens) if kind not in ("blank", "comment")]
    code = [*(texts[at].lower() for at in places), ""]
    prefix = "_" * (1 + max(map(len, given), default=0))  # longer than any name of the user's
    for index, at in enumerate(places):
        name = texts[at][1:]
        if tokens[at][0] != "parameter" or name not in given:
            continue
        value, is_bare = given[name], code[index - 1] == "in"
        if not (is_bare and isinstance(value, list)) and not _is_member(code, index):
            continue
        is_alone = is_bare or (code[index - 2 : index], code[index + 1]) == (["in", "("], ")")
        if _is_in_position(code, index - 1 - (not is_bare)):
            continue
        if why := _mistake(name, value, is_alone):
            raise ValueError(why)
        meant = _members_in(value) if isinstance(value, str) and is_alone else []
        column = _column_before(code, index - 2) if meant else None
        if meant and not column and _LIKE_A_LIST.fullmatch(value):
            raise ValueError(_NO_LIST.format(name))
        if column:
            message, *members_meant = (f"{prefix}{len(values) + n}" for n in range(1 + len(meant)))
            values |= {
                message: _NO_LIST.format(name),
                **dict(zip(members_meant, meant, strict=True)),
            }
            operand = "".join(texts[places[part]] for part in column)
            guard = _guard(operand, members_meant, message, database)
            texts[places[column[0]]] = f" (case {guard} else {texts[places[column[0]]]}"
            texts[places[index + 1]] = ") end)"
        if not isinstance(value, list):
            continue
        members = {f"{prefix}{len(values) + n}": member for n, member in enumerate(value)}
        values |= members
        first, last = (index, index) if is_bare else (index - 1, index + 1)
        spread = f" ({', '.join(f':{member}' for member in members)})"
        if not members and database == "postgres":  # which has no empty list, but has such an array
            is_negated = code[first - 2] == "not"
            first -= 1 + is_negated
            spread = " <> all('{}')" if is_negated else " = any('{}')"
        elif not members:
            spread = " (select null where false)"
        for place in places[first : last + 1]:
            texts[place] = ""
        texts[at] = spread
    return "".join(texts), values


def refusal_in(error: str) -> str | None:
    """Returns the words of a guard, from the database's error that it has caused."""
    found = re.search(r":(\w+) is text, and no list;", error)
    return found and _NO_LIST.format(found[1])


def _members_in(text: str) -> list[str]:
    """Returns the members of the list that a text may have been meant as."""
    if not (_LIKE_A_LIST.fullmatch(text) or re.search(r",\S|\n.", text)):  # but not Doe, Jo
        return []
    with suppress(ValueError, RecursionError):
        if isinstance(members := json.loads(text), list):
            return [str(member) for member in members]
    return [bare for part in re.split(r"[,\n]", text) if (bare := part.strip(" \t\r[]'\""))]


def _column_before(code: list[str], at: int) -> range | None:
    """Returns where the left side of the IN at that index is, if it is just a column's name."""
    end = at - (code[at - 1] == "not")
    start = end - 1
    while start > 1 and code[start - 1] == ".":
        start -= 2
    is_column = all(map(_COLUMN.fullmatch, code[start:end:2])) and code[start - 1] in _BEFORE_A_TEST
    return range(start, end) if is_column else None


def _guard(column: str, members: list[str], message: str, database: str) -> str:
    """Returns a branch of a CASE that fails the statement at a row that holds one of the members.

    Text such as 1,5 may be a list or a size. With no such row, to take it for one value loses none.
    """
    text, listed = f"cast({column} as text)", ", ".join(f":{member}" for member in members)
    if database == "sqlite":  # whose casts never fail
        found = f"{text} in ({listed}) or {column} in ({listed})"
        return f"when {found} then json_extract('{{}}', :{message} || {text})"
    return f"when {text} in ({listed}) then cast(:{message} || {text} as boolean)"


def _is_in_position(code: list[str], at: int) -> bool:
    """Tells whether the IN at that index is the one of `position(part in whole)`."""
    return code[max(at - 3, 0) : at - 1] == ["position", "("]


def _is_member(code: list[str], index: int) -> bool:
    """Tells whether a parameter is one of the values that an IN searches."""
    start = index
    while start > 0 and code[start - 1] in _BEFORE_A_ROW:
        start -= 1
    if start < index and code[start - 1] == "in" and code[index + 1] == ")":
        return True
    if code[index - 1] not in ("(", ",") or code[index + 1] not in (")", ","):
        return False
    depth = 0
    for at in range(index - 1, 0, -1):
        depth += {")": 1, "(": -1}.get(code[at], 0)
        if depth < 0:
            return code[at - 1] == "in" and code[at + 1] not in _QUERIES
    return False


def _mistake(name: str, value: Any, is_alone: bool) -> str | None:
    if isinstance(value, list) and not is_alone:
        return f":{name} is a list, so it must stand alone, as in (:{name}); join lists in 'with'"
    members = value if isinstance(value, list) else [value]
    if any(isinstance(member, list | dict) for member in members):
        return (
            f":{name} must be a list of plain values after IN; "
            "take one column of rows with | map(attribute='id') | list"
        )
    return None
