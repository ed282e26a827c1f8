"""Reading the files that hold a step's variables: an env file, and the files of secrets.

An env file has python-dotenv's syntax. That library would read `${VAR}` from this process, with the
secrets that the step may not see, and pass over a line or a variable that it cannot make out.
No message here quotes a file's content.
"""

import codecs
import os
import re
import stat
from collections.abc import Iterator, Mapping

_MAX_BYTES = 1 << 20
_USUAL_NAME = re.compile("[A-Z][A-Z_]*[A-Z0-9]")
# Before Python 3.11.5, a possessive repeat of a group can match wrongly. An atomic group does not.
_BLANK = re.compile(r"(?>(?:\s+|(?:export[^\S\n]+)?#.*)*)")
_ENTRY = re.compile(
    r"""
    (?>(?:export[^\S\n]+)?) (?: '(?P<quoted_name>[^']+)' | (?!')(?P<name>[^=\#\s]++) ) [^\S\n]*
    (?: =[^\S\n]*+ (?:
        '(?P<single>(?>(?:\\[\s\S]|[^'\\]++)*))' | "(?P<double>(?>(?:\\[\s\S]|[^"\\]++)*))"
        | (?!['"]) (?P<plain>(?>(?:(?<!\s)\#|[^\#\n]++)*))
    ) )?
    [^\S\n]* (?:\#.*)? (?:\n|\Z)
    """,
    re.VERBOSE,
)
_ESCAPES = dict(zip("\\'\"abfnrtv", "\\'\"\a\b\f\n\r\t\v", strict=True))
_REFERENCE = re.compile(r"\$\{([^}:]{0,255})(?::-([^}]{0,4096}))?\}")


def read_env_file(
    path: str, inherited: Mapping[str, str], fixed: Mapping[str, str] = {}
) -> dict[str, str]:
    """Raises OSError, or ValueError with the line that is wrong. What is `fixed` always wins."""
    values: dict[str, str | None] = {}  # a name with no `=` has none
    room = _MAX_BYTES

    def value_of(reference: re.Match[str]) -> str:
        nonlocal room
        name, default = reference.groups()
        value = (values[name] or "") if name in values else inherited.get(name, default)
        if (value := fixed.get(name, value)) is None:
            shown = name if _USUAL_NAME.fullmatch(name) else "…"  # or it may be part of a password
            raise ValueError(
                f"line {line} has a ${{{shown}}} that is not set, or is another workflow's secret"
            )
        if (room := room - len(value)) < 0:
            raise ValueError(f"by line {line}, its values are over the limit of 1 MiB")
        return value

    for line, name, written in entries_of(path):  # noqa: B007
        values[name] = written and _REFERENCE.sub(value_of, written)
    return {name: value for name, value in {**values, **fixed}.items() if value is not None}


def entries_of(path: str) -> Iterator[tuple[int, str, str | None]]:
    """Yields the line, name and value of each variable, with its `${VAR}`s as written."""
    text = re.sub("\r\n?", "\n", _text_of(path))
    start = end = 0
    line = 1
    while (blank := _BLANK.match(text, end)) and blank.end() < len(text):
        line, start = line + text.count("\n", start, blank.end()), blank.end()
        if not (entry := _ENTRY.match(text, start)):
            raise ValueError(f"line {line} is not NAME=value, or has a quote out of place")
        end = entry.end()
        yield line, entry["name"] or entry["quoted_name"], _value_in(entry)


def _value_in(entry: re.Match[str]) -> str | None:
    if entry["single"] is not None:
        return re.sub(r"\\([\\'])", r"\1", entry["single"])
    if entry["double"] is not None:
        return re.sub(r"\\(.)", lambda pair: _ESCAPES.get(pair[1], pair[0]), entry["double"])
    return entry["plain"] and entry["plain"].rstrip()


def read_secret(path: str) -> str:
    """Returns a file's text, less the line end that an editor or `echo` adds."""
    return _text_of(path).removesuffix("\n").removesuffix("\r")


def _text_of(path: str) -> str:
    mode = os.stat(path).st_mode
    if not (stat.S_ISREG(mode) or path == os.devnull):  # a pipe would hold up every other step
        raise ValueError("it is not a plain file")
    with open(path, "rb") as file:
        content = file.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise ValueError("it is over the limit of 1 MiB")
    if b"\0" in content:
        raise ValueError("it is not plain text; save it as UTF-8")
    return os.fsdecode(content.removeprefix(codecs.BOM_UTF8))
