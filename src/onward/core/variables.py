"""A `${VAR}` in a definition is stored as written, and read from the environment at launch."""

import re
from collections.abc import Iterable, Mapping

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
_WITH_DEFAULT = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")
SHORTEST_SECRET = 4
ALWAYS_PASSED = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR")
"""The variables that even an isolated process inherits."""


class MissingVariable(ValueError):
    pass


def expand(text: str, environment: Mapping[str, str]) -> str:
    try:
        return _REFERENCE.sub(lambda found: environment[found[1]], text)
    except KeyError as error:
        raise MissingVariable(f"${{{error.args[0]}}} is not set in the environment") from None


def expand_with_defaults(text: str, environment: Mapping[str, str]) -> str:
    """Also takes `${VAR:-default}`, whose default stands for a variable that is unset or empty."""

    def value(found: re.Match[str]) -> str:
        return (
            expand(found[0], environment)
            if found[2] is None
            else environment.get(found[1]) or found[2]
        )

    return _WITH_DEFAULT.sub(value, text)


def names_in(templates: Iterable[str]) -> set[str]:
    return {name for template in templates for name in _REFERENCE.findall(template)}


def conceal(text: str, templates: Iterable[str], environment: Mapping[str, str]) -> str:
    """Puts back `${VAR}` wherever the value of one that the templates name has been echoed."""
    values = {environment.get(name, ""): name for name in names_in(templates)}
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST_SECRET:
            text = text.replace(value, f"${{{values[value]}}}")
    return text
