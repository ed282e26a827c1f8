"""Refusing a query that writes, before it runs. The database refuses it too, but only then."""

import re

_NOT_CODE = re.compile(r"""--[^\n]*|/\*.*?(?:\*/|\Z)|'[^']*'|"[^"]*"|(\$\w*\$).*?(?:\1|\Z)""", re.S)
_WRITES = re.compile(r"\b(?:into|delete\s+from|update\s+(?:\S+\s+){1,4}?set)\b", re.I)
_READS = ("select", "with", "values", "table", "from")


def why_not_read_only(query: str) -> str | None:
    code = _NOT_CODE.sub(lambda found: " " if found[0][0] in "-/" else " x ", query)
    if ";" in code.strip().rstrip("; \n"):
        return "a query must be one read-only statement, and this has several"
    first = re.search(r"\w+", code)
    if first is None:
        return "the query is empty"
    if first[0].lower() not in _READS:
        return f"a query must be read-only, and this starts with {first[0].upper()}; use SELECT"
    if writes := _WRITES.search(code):
        return f"a query must be read-only, and this has {writes[0].split()[0].upper()}"
    return None
