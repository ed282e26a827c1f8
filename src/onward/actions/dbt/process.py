"""Running dbt, and reading its structured events."""

import json
import os
import re
import subprocess
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

_KEPT_LINES = 50
_MISSING = re.compile(
    r"no such table|not found: (table|dataset)|table_or_view_not_found|invalid object name"
    r"|no files found|\b(relation|table|object|schema)\b(?!.* column ).{0,300}? does not exist",
    re.I,
)


class Event(NamedTuple):
    name: str
    level: str
    message: str
    node: str  # its id, if the event is about one
    data: Mapping[str, Any]

    @property
    def is_general(self) -> bool:
        """Tells whether it is about the run as a whole, as the events of hooks are."""
        return not self.node or self.node.startswith("operation.")


class Dbt:
    """One run of dbt. What it says of no node is kept, to explain a failure of the whole."""

    def __init__(self, base: Sequence[str], words: Sequence[str], env: Mapping[str, str]) -> None:
        # Only `debug` has the events that begin and end a node. Several runs may share the target
        # folder, and none may tear the manifest that a parse is about to read.
        flags = ["--log-format", "json", "--log-level", "debug", "--no-write-json"]
        self._argv, self._env = [base[0], *words, *base[1:], *flags], os.environ | env
        self._said: deque[str] = deque(maxlen=_KEPT_LINES)
        self._error = self._no_start = ""
        self.code = 0

    @property
    def said(self) -> str:
        return "".join(f"{line}\n" for line in self._said)

    @property
    def complaint(self) -> str:
        # What was printed last explains an exit, but not a signal.
        why = self._error or (self._said[-1] if self._said and self.code > 0 else "")
        ended = f"exit code {self.code}" if self.code >= 0 else f"signal {-self.code}"
        return self._no_start or f"dbt ended with {ended}: {one_line(why)}".removesuffix(": ")

    def events(self) -> Iterator[Event]:
        """Starts dbt, and yields its events as they come, until it has ended."""
        try:
            process = subprocess.Popen(
                self._argv, env=self._env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
            )
        except OSError as error:
            self.code, self._no_start = 127, f"could not start: {self._argv[0]}: {error.strerror}"
            return
        with process:
            try:
                for event in map(_event, process.stdout or ()):
                    self._note(event)
                    yield event
            except BaseException:
                process.kill()
                raise
        self.code = process.returncode

    def _note(self, event: Event) -> None:
        if event.is_general and event.level != "debug" and event.message.strip():
            self._said.append(event.message)
            if event.name in ("MainEncounteredError", "RunResultError"):
                self._error = event.message


def _event(line: bytes) -> Event:
    try:
        event = json.loads(line)
        info, data = event["info"], event["data"]
        node = data.get("node_info", {}).get("unique_id", "")
        return Event(info["name"], info["level"], info["msg"], node, data)
    except (ValueError, TypeError, KeyError):  # printed by a Python model, or in a crash
        return Event("", "info", line.decode(errors="replace").rstrip(), "", {})


def one_line(text: str) -> str:
    return " ".join(text.split())[:500]


def tells_of_missing(error: str) -> bool:
    """Tells whether a database's error is that a table or a file is not there."""
    return bool(_MISSING.search(one_line(error)))


def tell(part: int, **news: Any) -> None:
    print(json.dumps({"part": part, **news}))


def answered(answer: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the end of a check that has that answer."""
    return {"outcome": "completed", "output": json.dumps(answer)}
