"""A `${VAR}` in a definition is stored as written, and read from the environment at launch."""

import re
from collections.abc import Iterable, Mapping

_REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
SHORTEST_SECRET = 4


class MissingVariable(ValueError):
    pass


def expand(text: str, environment: Mapping[str, str]) -> str:
    try:
        return _REFERENCE.sub(lambda found: environment[found[1]], text)
    except KeyError as error:
        raise MissingVariable(f"${{{error.args[0]}}} is not set in the environment") from None


def names_in(templates: Iterable[str]) -> set[str]:
    return {name for template in templates for name in _REFERENCE.findall(template)}


def conceal(text: str, templates: Iterable[str], environment: Mapping[str, str]) -> str:
    """Puts back `${VAR}` wherever the value of one that the templates name has been echoed."""
    values = {environment.get(name, ""): name for name in names_in(templates)}
    for value in sorted(values, key=len, reverse=True):
        if len(value) >= SHORTEST_SECRET:
            text = text.replace(value, f"${{{values[value]}}}")
    return text
