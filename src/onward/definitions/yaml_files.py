"""Parsing YAML files into trees that remember their lines.

The tree is built from the parser's events, so depth and size are bounded while it grows, and no
stock resolver gets to turn `no` or `12:30` into something else.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from onward.definitions.problems import (
    FailedRead,
    Finding,
    InvalidDefinition,
    Location,
    Problem,
    Unreadable,
)
from onward.definitions.scalars import as_typed, is_null, unquoted

MAX_FILE_BYTES = 10_000_000
MAX_VALUES = 1_000_000
MAX_DEPTH = 64

_NO_FILE = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG)
_STRING_TAGS = ("!", "tag:yaml.org,2002:str")
_SYNTAX_HINTS = {
    "mapping values are not allowed": "quote a value that holds ': ', and check the indentation",
    "cannot start any token": "remove tabs and Markdown fences; quote a value starting with % @ `",
    "nesting depth": f"the limit is {MAX_DEPTH} levels",
    "tab character": "indent with spaces, not tabs",
    "did not find expected key": 'check the indentation; quote a value that starts with {{ or "',
    "unknown escape character": "use single quotes around text with backslashes",
}


class _Mapping(dict[str, Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


class _Sequence(list[Any]):
    __slots__ = ("lines",)
    lines: dict[str | int, int]


@dataclass(frozen=True)
class Document:
    """One parsed YAML document, which can tell the line of each value in its tree."""

    file: str
    line: int
    tree: Any
    duplicates: tuple[Problem, ...] = ()

    def line_of(self, location: Location) -> int:
        """Returns the line of the value at that location, or of the nearest one around it."""
        value, line = self.tree, self.line
        for part in location:
            if part not in getattr(value, "lines", ()):
                break
            value, line = value[part], value.lines[part]
        return line

    def problems(self, findings: Iterable[Finding]) -> list[Problem]:
        return [
            *self.duplicates,
            *(Problem(self.file, self.line_of(at), *rest) for at, *rest in findings),
        ]


def short_path(path: Path, project: Path) -> str:
    return "." if path == project else str(path).removeprefix(f"{str(project).rstrip('/')}/")


def read_documents(path: Path, project: Path) -> list[Document]:
    """Returns a file's documents, less empty ones. Raises InvalidDefinition if it is not YAML."""
    file = short_path(path, project)
    return parse_documents(read_content(str(path), file), file)


def is_there(path: str, file: str) -> bool:
    """Tells whether anything has that name. Raises Unreadable if the system cannot say."""
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError as error:
        raise failed_read(error, path, file) from None
    return True


def read_content(path: str, file: str) -> bytes:
    """Reads the file at `path`, which messages call `file`, up to one byte past the limit."""
    try:
        with open(path, "rb", opener=_open_at_once) as stream:
            status = os.fstat(stream.fileno())
            if not stat.S_ISREG(status.st_mode):
                raise InvalidDefinition([Problem(file, 1, "this is not a plain file")])
            return stream.read(MAX_FILE_BYTES + 1 if status.st_size > MAX_FILE_BYTES else -1)
    except OSError as error:
        raise failed_read(error, path, file) from None


def _open_at_once(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a named pipe would wait for ever


def failed_read(error: OSError, path: str, file: str) -> InvalidDefinition:
    """Explains an error, as Unreadable unless it shows that there is no file to be read."""
    if error.errno not in _NO_FILE:
        return Unreadable([FailedRead(file, 1, f"cannot be read: {error.strerror}")])
    why = "it is a link that leads nowhere" if os.path.islink(path) else error.strerror
    return InvalidDefinition([Problem(file, 1, f"cannot be read: {why}")])


def parse_documents(content: bytes, file: str) -> list[Document]:
    if len(content) > MAX_FILE_BYTES:
        raise InvalidDefinition([Problem(file, 1, "the file is over the limit of 10 MB")])
    try:
        return list(_Builder(file, yaml.parse(content, Loader=yaml.CSafeLoader)).documents())
    except yaml.reader.ReaderError as error:
        line = content.count(b"\n", 0, error.position) + 1
        message = f"this is not UTF-8 text ({error.reason}); save the file as UTF-8"
    except yaml.MarkedYAMLError as error:
        line, message = _explain(error, content)
    raise InvalidDefinition([Problem(file, line, message)])


def _explain(error: yaml.MarkedYAMLError, content: bytes) -> tuple[int, str]:
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    message = f"not valid YAML: {error.problem}"
    if error.context_mark and error.context_mark.line + 1 != line:
        message += f" {error.context} from line {error.context_mark.line + 1}"
    hints = [hint for symptom, hint in _SYNTAX_HINTS.items() if symptom in message]
    if b"\xc2\xa0" in content:
        hints = ["the file has no-break spaces (U+00A0); replace them with plain ones"]
    return line, "; ".join([message, *hints])


class _Builder:
    def __init__(self, file: str, events: Iterable[yaml.Event]) -> None:
        self._file = file
        self._events = iter(events)
        self._anchors: dict[str, tuple[Any, int, int, int]] = {}
        self._duplicates: list[Problem] = []
        self._values = self._characters = self._deepest = 0

    def documents(self) -> Iterator[Document]:
        for event in self._events:
            if isinstance(event, yaml.NodeEvent):
                tree = self._value(event, depth=0)
                if not is_null(tree):
                    yield Document(self._file, _line(event), tree, tuple(self._duplicates))
                self._duplicates.clear()

    def _value(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise self._error(event, f"no anchor &{event.anchor} above; quote it if it is text")
            value, values, characters, height = self._anchors[event.anchor]
            self._grow(event, values, characters, depth + height)
            return value
        if event.tag and event.tag not in _STRING_TAGS:
            raise self._error(
                event, f"the tag {event.tag} is not supported; quote it if it is text"
            )
        values, characters, deepest = self._values, self._characters, self._deepest
        self._deepest = 0
        if isinstance(event, yaml.ScalarEvent):
            self._grow(event, 1, len(event.value), depth)
            value = self._scalar(event)
        else:
            self._grow(event, 1, 0, depth)
            is_mapping = isinstance(event, yaml.MappingStartEvent)
            value = self._mapping(depth + 1) if is_mapping else self._sequence(depth + 1)
        if event.anchor:
            size = (self._values - values, self._characters - characters, self._deepest - depth)
            self._anchors[event.anchor] = (value, *size)
        self._deepest = max(deepest, self._deepest)
        return value

    def _scalar(self, event: yaml.ScalarEvent) -> Any:
        if "\0" in event.value:
            raise self._error(event, "text cannot hold a NUL character")
        if event.tag == "!" and not event.style:
            raise self._error(event, "YAML drops a leading '!'; quote this value")
        return event.value if event.style or event.tag else unquoted(event.value)

    def _sequence(self, depth: int) -> _Sequence:
        items = _Sequence()
        items.lines = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            items.lines[len(items)] = _line(event)
            items.append(self._value(event, depth))
        return items

    def _mapping(self, depth: int) -> _Mapping:
        mapping = _Mapping()
        mapping.lines = {}
        merged: list[_Mapping] = []
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = as_typed(self._value(event, depth))
            if not isinstance(key, str):
                raise self._error(event, 'a value that starts with {{ needs quotes: "{{ ... }}"')
            value = self._value(next(self._events), depth)
            if key == "<<":
                merged += value if isinstance(value, list) else [value]
                if not all(isinstance(source, _Mapping) for source in merged):
                    raise self._error(event, "'<<' takes a mapping, or a list of them")
            elif key in mapping:
                message = f"duplicate key '{key}', first on line {mapping.lines[key]}; remove one"
                message += ", or put --- between two documents" * (depth == 1)
                self._duplicates.append(Problem(self._file, _line(event), message))
            else:
                mapping[key], mapping.lines[key] = value, _line(event)
        for source in merged:
            for key in [key for key in source if key not in mapping]:
                mapping[key], mapping.lines[key] = source[key], source.lines[key]
        return mapping

    def _grow(self, event: yaml.Event, values: int, characters: int, depth: int) -> None:
        self._values += values
        self._characters += characters
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise self._error(event, f"nested deeper than the limit of {MAX_DEPTH} levels")
        if self._values > MAX_VALUES or self._characters > MAX_FILE_BYTES:
            limit = f"{MAX_VALUES:,} values or 10 MB"
            raise self._error(event, f"over the limit of {limit}, counting each use of an alias")

    def _error(self, event: yaml.Event, message: str) -> InvalidDefinition:
        return InvalidDefinition([Problem(self._file, _line(event), message)])


def _line(event: yaml.Event) -> int:
    return event.start_mark.line + 1 if event.start_mark else 1
