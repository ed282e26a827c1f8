"""Workflow files as they were read, which can tell cheaply whether they are still so."""

import math
import os
import re
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePath
from typing import NamedTuple

from onward.definitions.folders import list_folder
from onward.definitions.problems import FailedRead, Finding, InvalidDefinition, Problem
from onward.definitions.scalars import as_typed
from onward.definitions.steps.control import modules_of
from onward.definitions.workflows.model import Workflow, parse_workflow
from onward.definitions.workflows.validate import validate_workflow
from onward.definitions.yaml_files import Document, parse_documents, read_content

_CLOCK_STEP_SECONDS = 2  # of the coarsest file system: two edits within it may get the same time
_REPARSE_SECONDS = 10  # how soon a file with mistakes is parsed again, even with no edit
_NAME = re.compile(r"""(?:^\ufeff?|\A\{\s*)["']?name["']?:\s*["']?([\w.-]+)""", re.M)
_SECRET_ENV = re.compile(rb"""^[^#\n]*\bsecretEnv["']?\s*:\s*["']?(\w+)""", re.M)


def webhook_variables_in(text: bytes) -> list[str]:
    """Finds the webhooks' secret variables in a file's text, which need not be valid."""
    return [name.decode() for name in _SECRET_ENV.findall(text)] if b"secretEnv" in text else []


@dataclass(frozen=True, eq=False)
class Entry:
    """One workflow of a file, with what can be known of it without the others."""

    file: "WorkflowFile"
    document: Document
    workflow: Workflow
    findings: list[Finding]  # from parsing it

    @cached_property
    def own_findings(self) -> list[Finding]:
        return [*self.findings, *validate_workflow(self.workflow)]

    @cached_property
    def modules(self) -> list[str]:
        return [name for _, step in self.workflow.placed() for name in modules_of(step)]

    @cached_property
    def follows(self) -> list[str]:
        """The workflows that its `after` triggers name, even if one of its triggers is invalid."""
        tree = self.document.tree
        triggers = tree.get("triggers") if isinstance(tree, dict) else None
        listed = triggers if isinstance(triggers, list) else []
        names = (as_typed(one.get("after")) for one in listed if isinstance(one, dict))
        return [name for name in names if isinstance(name, str)]


class WorkflowFile:
    """Reads and parses the file at `path`, which messages call `name`."""

    def __init__(self, path: str, name: str) -> None:
        self.path = path
        self.name = name
        self.entries: list[Entry] = []
        self.problems: list[Problem] = []
        """The reasons why the file has no entries."""
        self.identity: object = path
        """A value that is the same for each path that leads to the same file."""
        self._content: bytes | None = None
        self._reparse_at = math.inf
        self._stamp = self._read_stamp()
        try:
            self._content = read_content(path, name)
            self._parse(self._content)
        except InvalidDefinition as invalid:
            self.problems = invalid.problems
        except OSError as error:  # as when a step type's module or a time zone is opened
            self._content, self.entries = None, []
            self.problems = [FailedRead(name, 1, f"cannot be read: {error}")]
        except Exception as error:  # a plug-in's fault, which must spoil no other file
            self.entries, self.problems = [], [Problem(name, 1, f"cannot be parsed: {error!r}")]

    def is_current(self) -> bool:
        """Tells whether a new read would give the same. A failed one is always made again."""
        if time.monotonic() >= self._reparse_at and not self._has_same_mistakes():
            return False
        stamp = self._read_stamp()
        if stamp and stamp == self._stamp and self._content is not None:
            return True
        try:
            is_same = read_content(self.path, self.name) == self._content
        except InvalidDefinition as invalid:
            return self._content is None and invalid.problems == self.problems
        if is_same:
            self._stamp = stamp
        return is_same

    @cached_property
    def webhook_variables(self) -> list[str]:
        return webhook_variables_in(self._content or b"")

    @property
    def seeming_names(self) -> list[str]:
        """The names of its workflows, as guessed from the text of a file that cannot be parsed."""
        found = _NAME.findall((self._content or b"").decode(errors="replace"))
        return found or [PurePath(self.path).stem]

    def seems_to_define(self, name: str) -> bool:
        start = (self._content or b"")[:10_000].decode(errors="replace")
        return PurePath(self.path).stem == name or bool(
            re.search(rf"name:\s*[\"']?{re.escape(name)}(?![\w.-])", start)
        )

    def seems_to_have(self, trigger: str, name: str) -> bool:
        line = rf"""^[^#\n]*\b{trigger}["']?\s*:\s*["']?{re.escape(name)}(?![\w.-])"""
        return bool(re.search(line, (self._content or b"").decode(errors="replace"), re.M))

    def _read_stamp(self) -> tuple[int, ...] | None:
        """Returns a value that any later edit changes, or None if there is none yet."""
        try:
            status = os.stat(self.path)
        except OSError:
            return None
        self.identity = status.st_dev, status.st_ino
        if abs(time.time() - status.st_ctime) < _CLOCK_STEP_SECONDS:
            return None
        return status.st_dev, status.st_ino, status.st_ctime_ns, status.st_mtime_ns, status.st_size

    def _has_same_mistakes(self) -> bool:
        """A mistake can pass with no edit, as when a missing plug-in is installed."""
        again = WorkflowFile(self.path, self.name)
        is_same = [e.findings for e in again.entries] == [e.findings for e in self.entries]
        if is_same:
            self._reparse_at = again._reparse_at
        return is_same

    def _parse(self, content: bytes) -> None:
        for document in parse_documents(content, self.name):
            findings: list[Finding] = []
            workflow = parse_workflow(document.tree, findings)
            self.entries.append(Entry(self, document, workflow, findings))
        if any(entry.findings for entry in self.entries):
            self._reparse_at = time.monotonic() + _REPARSE_SECONDS
        if not self.entries:
            self.problems = [Problem(self.name, 1, "the file is empty")]


class Reading(NamedTuple):
    """What was found in `workflows/`. Two are equal if nothing changed between them."""

    files: dict[str, WorkflowFile]  # by path
    distinct: list[WorkflowFile]  # less those that links lead to a second time
    passed_over: list[Problem]
    failures: list[Problem]


def read_folder(project: Path, before: Reading | None = None) -> Reading:
    """Reads `workflows/`, and parses only the files that are not as they were `before`."""
    folder = project / "workflows"
    found, files, start = list_folder(folder, project), {}, len(str(folder))
    for path in found.files:
        file = before.files.get(path) if before else None
        if file is None or not file.is_current():
            file = WorkflowFile(path, f"workflows{path[start:]}")
        files[path] = file
    distinct = {file.identity: file for file in files.values()}
    return Reading(files, list(distinct.values()), found.passed_over, found.failures)
