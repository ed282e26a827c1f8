"""Making `in (:ids)` search a list, which would otherwise be bound as one piece of JSON text."""

import re
from collections.abc import Mapping
from typing import Any

from onward.definitions.scalars import describe
from onward.definitions.steps.sql_statements import tokens_of

_LIKE_A_LIST = re.compile(r"""\s*(\[\s*([-\d"'].*)?\]|\d+(\s*[,\n]\s*\d+)+)\s*""", re.S)
_BEFORE_A_ROW = ("(", "select", "values")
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
        if why := _mistake(name, value, is_alone):
            raise ValueError(why)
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
    if isinstance(value, str) and is_alone and _LIKE_A_LIST.fullmatch(value):
        return (
            f":{name} is the text {describe(value)}, and no list; make it one with the filter "
            f"fromjson or split, or write = :{name} to compare with the text"
        )
    if isinstance(value, list) and not is_alone:
        return f":{name} is a list, so it must stand alone, as in (:{name}); join lists in 'with'"
    members = value if isinstance(value, list) else [value]
    if any(isinstance(member, list | dict) for member in members):
        return (
            f":{name} must be a list of plain values after IN; "
            "take one column of rows with | map(attribute='id') | list"
        )
    return None
