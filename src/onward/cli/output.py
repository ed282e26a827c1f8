"""Writing to the terminal. Users' text is shown as text, never as markup or control codes."""

import json
import os
import re
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, TextIO

from onward.project.json_pieces import json_pieces
from onward.project.text import format_duration
from onward.project.views import View

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_COLOURS = {
    "COMPLETED": 32,
    "READY": 32,
    "DRIFTED": 33,
    "ERROR": 31,
    "RUNNING": 36,
    "FAILED": 31,
    "INTERRUPTED": 33,
    "AWAITING_APPROVAL": 35,
}


def inert(text: str) -> str:
    return _CONTROLS.sub(lambda found: repr(found[0])[1:-1], text)


def one_line(text: str, limit: int = 100) -> str:
    text = " ".join(text[: limit * 4].split())
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def first_few(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def say(text: str = "") -> None:
    """Progress and advice. A reader that has gone away must not take an engine with it."""
    with suppress(OSError):
        print(end="", flush=True)  # in a log of both streams, advice follows what it is about
    try:
        print(f"{inert(text)}\n", end="", file=sys.stderr, flush=True)  # in one write
    except OSError:
        silence(sys.stderr)


def silence(stream: TextIO) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def print_text(text: str) -> None:
    print(inert(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_views(value: View | Iterable[View]) -> None:
    sys.stdout.writelines(json_pieces(value, indent=2))
    print()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [list(header), *([inert(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(line[column]) for line in lines) for column in range(len(header))]
    is_coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR")
    for line in lines:
        cells = [cell.ljust(width) for cell, width in zip(line, widths, strict=True)]
        if is_coloured:
            cells = [_coloured(cell) for cell in cells]
        print("  ".join(cells).rstrip())


def _coloured(cell: str) -> str:
    colour = _COLOURS.get(cell.strip())
    return f"\x1b[{colour}m{cell}\x1b[0m" if colour else cell


def local_time(at: datetime | None) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(at.timestamp())) if at else ""


def took(started: datetime | None, finished: datetime | None, status: str) -> str:
    if started is None or (finished is None and status != "RUNNING"):
        return ""
    return format_duration(max(0, ((finished or datetime.now(UTC)) - started).total_seconds()))
