"""A project's workflow files, as they are on disk now."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from onward.definitions.problems import Finding, InvalidDefinition, Problem, errors_among
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.model import Workflow, parse_workflow
from onward.definitions.workflows.plan import Plan
from onward.definitions.workflows.validate import validate_workflow
from onward.definitions.workflows.validate_modules import Calls, calls_of
from onward.definitions.yaml_files import Document, read_documents, short_path, yaml_files
from onward.errors import NotFound, Refused, did_you_mean


@dataclass(frozen=True, eq=False)
class _Entry:
    path: Path
    document: Document
    workflow: Workflow
    findings: list[Finding]


def is_file_name(target: str) -> bool:
    return "/" in target or target.lower().endswith((".yaml", ".yml"))


class Catalog:
    """The workflows in `workflows/`, and in any `files` besides, which replace their namesakes.

    It parses the files when it is built, so make a new one to see edits. It gives out only valid
    definitions, and a broken file spoils only the workflows that need it.
    """

    def __init__(self, project: Path, files: Iterable[Path] = ()) -> None:
        self._project = project
        self._unreadable: dict[Path, list[Problem]] = {}
        self._files = list(files)
        named = {file.resolve() for file in self._files}
        listed = {path.resolve(): path for path in yaml_files(project / "workflows")}
        self._entries = [entry for file in self._files for entry in self._read(file)]
        outside = {
            entry.workflow.name for entry in self._entries if entry.path.resolve() not in listed
        }
        for real, path in listed.items():
            if real not in named:
                self._entries += [e for e in self._read(path) if e.workflow.name not in outside]
        self._by_name: dict[str, list[_Entry]] = {}
        for entry in self._entries:
            self._by_name.setdefault(entry.workflow.name, []).append(entry)
        self._by_name.pop("", None)

    def definition(self, name: str) -> Definition:
        """Returns a workflow with its modules. Raises Refused if any is invalid or missing."""
        if name not in self._by_name:
            raise self._not_found(name)
        return self._definition(self._by_name[name][0])

    def definition_in(self, file: Path) -> Definition:
        if file in self._unreadable:
            raise InvalidDefinition(self._unreadable[file])
        first, *others = [entry for entry in self._entries if entry.path == file]
        if others:
            raise Refused(
                f"{file} holds several workflows; put it in workflows/ and run one by name"
            )
        return self._definition(first)

    def listing(self) -> Listing:
        by_name = {}
        for name, (entry, *_) in sorted(self._by_name.items()):
            try:
                plan, errors = Plan(self._definition(entry)), []
            except InvalidDefinition as invalid:
                plan, errors = None, invalid.problems
            by_name[name] = Listed(entry.workflow, entry.document.file, plan, errors)
        return Listing(by_name, self.problems())

    def problems(self, assets: Collection[str] | None = None) -> list[Problem]:
        """Returns the problems of the named files and their modules or, with none named, of all.

        Given the names of the project's `assets`, it also reports a trigger that names another.
        """
        entries = [entry for entry in self._entries if self._is_asked_about(entry.path)]
        found = {p for entry in self._reached(entries) for p in self._problems_of(entry)}
        for entry in entries if assets is not None else ():
            found.update(entry.document.problems(_unknown_assets(entry.workflow, assets or ())))
        for path, problems in self._unreadable.items():
            if self._is_asked_about(path):
                found.update(problems)
        return sorted(found)

    def problems_with_queues(self, why: str) -> list[Problem]:
        """Returns the problem `why` for each step's `queue`, in a project that can have none."""
        entries = [entry for entry in self._entries if self._is_asked_about(entry.path)]
        return [
            problem
            for entry in self._reached(entries)
            for at, step in entry.workflow.placed()
            if step.stated_queue
            for problem in entry.document.problems([Finding((*at, "queue"), why)])
        ]

    def _is_asked_about(self, path: Path) -> bool:
        return path in self._files or not self._files

    def _read(self, path: Path) -> list[_Entry]:
        try:
            documents = read_documents(path, self._project)
        except InvalidDefinition as invalid:
            self._unreadable[path] = invalid.problems
            return []
        if not documents:
            self._unreadable[path] = [
                Problem(short_path(path, self._project), 1, "the file is empty")
            ]
        entries = []
        for document in documents:
            findings: list[Finding] = []
            entries.append(
                _Entry(path, document, parse_workflow(document.tree, findings), findings)
            )
        return entries

    def _definition(self, root: _Entry) -> Definition:
        entries = self._reached([root])
        if errors := errors_among(p for entry in entries for p in self._problems_of(entry)):
            missing = {s.module for e in entries for _, s in calls_of(e.workflow)} - set(
                self._by_name
            )
            raise InvalidDefinition([*errors, *(p for name in missing for p in self._hiding(name))])
        return Definition(
            root.workflow.name,
            {entry.workflow.name: entry.document.tree for entry in entries},
            {entry.workflow.name: entry.workflow for entry in entries},
        )

    def _reached(self, roots: list[_Entry]) -> list[_Entry]:
        reached, seen = list(roots), set(roots)
        for entry in reached:
            for _, step in calls_of(entry.workflow):
                for module in self._by_name.get(step.module, ())[:1]:
                    if module not in seen:
                        seen.add(module)
                        reached.append(module)
        return reached

    @cached_property
    def _calls(self) -> Calls:
        return Calls({name: entries[0].workflow for name, entries in self._by_name.items()})

    def _problems_of(self, entry: _Entry) -> list[Problem]:
        workflow = entry.workflow
        findings = [*entry.findings, *validate_workflow(workflow), *self._calls.findings(workflow)]
        if other := next((e for e in self._by_name.get(workflow.name, ()) if e is not entry), None):
            message = (
                f"the name '{workflow.name}' is also used in {other.document.file}; rename one"
            )
            findings.append(Finding(("name",), message))
        if entry.findings:
            # Warnings about a workflow with parts missing would be guesses.
            findings = [finding for finding in findings if finding.severity == "error"]
        return entry.document.problems(findings)

    def _hiding(self, name: str) -> list[Problem]:
        """Returns the problems of files that seem to hold this workflow, but give no name."""
        nameless = {e.path: self._problems_of(e) for e in self._entries if not e.workflow.name}
        files = self._unreadable | nameless
        return [p for path in files if _seems_to_define(path, name) for p in files[path]]

    def _not_found(self, name: str) -> Refused:
        if problems := self._hiding(name):
            return InvalidDefinition(problems)
        hint = did_you_mean(name, self._by_name)
        if not self._by_name:
            hint = f"; {self._project / 'workflows'} has none (`onward init` makes a first one)"
        return NotFound(f"no workflow is named '{name}'{hint}")


class DefinitionFinder:
    """Finds definitions by name or by file. It keeps what it read, so a new one sees edits."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._catalogs: dict[Path | None, Catalog] = {}

    def find(self, name: str, file: Path | None) -> Definition:
        """Returns the definition in `file` or, with no file, of `name`, or raises Refused."""
        if file not in self._catalogs:
            self._catalogs[file] = Catalog(self._project, [file] if file else [])
        catalog = self._catalogs[file]
        return catalog.definition_in(file) if file else catalog.definition(name)


def _unknown_assets(workflow: Workflow, assets: Collection[str]) -> list[Finding]:
    return [
        Finding(("triggers", index, "asset"), f"unknown asset '{name}'{did_you_mean(name, assets)}")
        for index, trigger in enumerate(workflow.triggers)
        if (name := trigger.asset) and name not in assets
    ]


def _seems_to_define(path: Path, name: str) -> bool:
    try:
        with path.open(errors="replace") as file:
            start = file.read(10_000)
    except OSError:
        start = ""
    return path.stem == name or bool(
        re.search(rf"name:\s*[\"']?{re.escape(name)}(?![\w.-])", start)
    )
