"""A project's workflow files, as they were on disk at one moment."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from onward.definitions.problems import (
    FailedRead,
    Finding,
    Problem,
    errors_among,
    refusal,
)
from onward.definitions.settings.pools import unknown_pool
from onward.definitions.steps.control import modules_of
from onward.definitions.toposort import order, show_cycle
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.files import Entry, Reading, WorkflowFile, read_folder
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.plan import Plan
from onward.definitions.workflows.validate_modules import ModuleCalls
from onward.definitions.yaml_files import short_path
from onward.errors import NotFound, Refused, did_you_mean


def is_file_name(target: str) -> bool:
    return "/" in target or target.lower().endswith((".yaml", ".yml"))


class _Valid(NamedTuple):
    """A valid workflow, which holds for as long as all that it depends on is the same."""

    depends_on: list[tuple[Entry, int, bool, bool]]
    listed: Listed
    warnings: list[Problem]


class Catalog:
    """The workflows in `workflows/`, and in any `files` besides, which replace their namesakes.

    It never changes, so make a new one to see edits; given the one `before`, that costs little.
    It gives out only valid definitions, and a broken file spoils only the workflows that need it.
    """

    def __init__(
        self,
        project: Path,
        files: Iterable[Path] = (),
        reading: Reading | None = None,
        before: "Catalog | None" = None,
    ) -> None:
        self.reading = reading or read_folder(project)
        self.named = [WorkflowFile(str(file), short_path(file, project)) for file in files]
        self._project = project
        self._files = self.reading.distinct
        self._entries = [entry for file in self._files for entry in file.entries]
        if self.named:
            self._put_named_first()
        self._by_name: dict[str, list[Entry]] = {}
        for entry in self._entries:
            self._by_name.setdefault(entry.workflow.name, []).append(entry)
        self._by_name.pop("", None)
        known = before._valid.copy() if before else {}
        self._valid: dict[str, _Valid] = {n: v for n, v in known.items() if n in self._by_name}
        self._listed: dict[str, Listed] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    def listed(self, name: str) -> Listed:
        """Returns the workflow of that name, valid or not. Raises Refused if there is none."""
        if name not in self._listed:
            if name not in self._by_name:
                raise self._not_found(name)
            self._listed[name] = self._list(self._by_name[name][0])
        return self._listed[name]

    def plan(self, name: str) -> Plan:
        """Returns a workflow with its modules. Raises Refused if any is invalid or missing."""
        return self._plan_of(self.listed(name))

    def followers(self, name: str) -> list[Listed]:
        """Returns the workflows, valid or not, that have an `after` trigger for that one."""
        broken = (file for file in self._nameless if file.seems_to_have("after", name))
        unread = [listed for file in broken for listed in self._unread_in(file)[:1]]
        return [*map(self.listed, self._followers.get(name, ())), *unread]

    def files_for(self, name: str) -> list[WorkflowFile]:
        """Returns the files that have that workflow or, if none does, broken ones that seem to."""
        files = [entry.file for entry in self._by_name.get(name, ())]
        return files or [file for file in self._nameless if file.seems_to_define(name)]

    def definition(self, name: str) -> Definition:
        return self.plan(name).definition

    def plan_of_file(self) -> Plan:
        """Returns the workflow in the one file that was named."""
        (file,) = self.named
        if file.problems:
            raise refusal(file.problems)
        if file.entries[1:]:
            raise Refused(
                f"{file.path} holds several workflows; put it in workflows/ and run one by name"
            )
        return self._plan_of(self._list(file.entries[0]))

    @cached_property
    def listing(self) -> Listing:
        by_name = {name: self.listed(name) for name in sorted(self._by_name)}
        unread = {w.workflow.name: w for file in self._nameless for w in self._unread_in(file)}
        return Listing(by_name, self.problems(), self._failed_reads, unread)

    def problems(self, assets: Collection[str] | None = None) -> list[Problem]:
        """Returns the problems of the named files and their modules or, with none named, of all.

        Given the names of the project's `assets`, it also reports a trigger that names another.
        """
        entries = self._asked_about()
        found = {p for entry in self._reached(entries) for p in self._problems_of(entry)}
        for entry in entries if assets is not None else ():
            found.update(entry.document.problems(_unknown_assets(entry, assets or ())))
        for entry in entries:
            found.update(entry.document.problems(self._unknown_followed(entry)))
        found.update(problem for file in self.named or self._files for problem in file.problems)
        if not self.named:
            found.update(self.reading.passed_over, self.reading.failures)
        return sorted(found)

    def problems_with_vars(self, known: Collection[str]) -> list[Problem]:
        """Warns of each name under `vars` that is not `known`. Another installation may have it."""
        return self.problems_by(lambda workflow, _: _unknown_vars(workflow, known))

    def problems_with_queues(self, why: str) -> list[Problem]:
        """Returns the problem `why` for each step's `queue`, in a project that can have none."""
        return [
            problem
            for entry in self._reached(self._asked_about())
            for at, step in entry.workflow.bodies()
            if step.stated_queue
            for problem in entry.document.problems([Finding((*at, "queue"), why)])
        ]

    def problems_with_pools(self, known: Collection[str]) -> list[Problem]:
        return [
            problem
            for entry in self._reached(self._asked_about())
            for at, step in entry.workflow.bodies()
            if (pool := step.stated_pool) and pool not in known
            for problem in entry.document.problems(
                [Finding((*at, "pool"), unknown_pool(pool, known))]
            )
        ]

    def problems_by(self, check: Callable[[Workflow, bool], Iterable[Finding]]) -> list[Problem]:
        """Checks each workflow that is valid. The check is told if a caller names a queue."""
        entries = self._reached(self._asked_about())
        sending = (s for e in entries for _, s in e.workflow.placed() if s.stated_queue)
        sent = {module for step in sending for module in modules_of(step)}
        on_queue = set(self._reached([e for e in entries if e.workflow.name in sent]))
        return [
            problem
            for entry in entries
            if not errors_among(self._problems_of(entry))
            for problem in entry.document.problems(check(entry.workflow, entry in on_queue))
        ]

    def _put_named_first(self) -> None:
        named, listed = ({file.identity for file in files} for files in (self.named, self._files))
        outside = {e.workflow.name for e in self._asked_about() if e.file.identity not in listed}
        others = [file for file in self._files if file.identity not in named]
        self._files = [*self.named, *others]
        self._entries = self._asked_about()
        self._entries += [e for f in others for e in f.entries if e.workflow.name not in outside]

    def _asked_about(self) -> list[Entry]:
        return [entry for file in self.named or self._files for entry in file.entries]

    def _plan_of(self, listed: Listed) -> Plan:
        if listed.plan is None:
            raise refusal(listed.errors)
        return listed.plan

    def _list(self, root: Entry) -> Listed:
        name, entries = root.workflow.name, self._reached([root])
        depends_on = [
            (e, len(self._by_name.get(n, ())), self._module_calls.is_marked(n), n in self._circles)
            for e, n in ((e, e.workflow.name) for e in entries)
        ]
        if (valid := self._valid.get(name)) and valid.depends_on == depends_on:
            return valid.listed
        self._valid.pop(name, None)
        problems = [self._problems_of(entry) for entry in entries]
        files = tuple(dict.fromkeys(entry.file for entry in entries))
        if errors := errors_among(problem for some in problems for problem in some):
            missing = {m for entry in entries for m in entry.modules if m not in self._by_name}
            errors += [problem for module in missing for problem in self._hiding(module)]
            return Listed(root.workflow, root.file.name, None, sorted(set(errors)), files)
        definition = Definition(
            name,
            {entry.workflow.name: entry.document.tree for entry in entries},
            {entry.workflow.name: entry.workflow for entry in entries},
        )
        listed = Listed(root.workflow, root.file.name, Plan(definition), [], files)
        self._valid[name] = _Valid(depends_on, listed, problems[0])
        return listed

    def _reached(self, roots: list[Entry]) -> list[Entry]:
        reached, seen = list(roots), set(roots)
        for entry in reached:
            for name in entry.modules:
                for module in self._by_name.get(name, ())[:1]:
                    if module not in seen:
                        seen.add(module)
                        reached.append(module)
        return reached

    @cached_property
    def _module_calls(self) -> ModuleCalls:
        first = {name: entries[0] for name, entries in self._by_name.items()}
        called = {name: entry.modules for name, entry in first.items() if entry.modules}
        return ModuleCalls({name: entry.workflow for name, entry in first.items()}, called)

    @cached_property
    def _followers(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, (entry, *_) in self._by_name.items():
            for followed in dict.fromkeys(entry.follows):
                found.setdefault(followed, []).append(name)
        return found

    @cached_property
    def _circles(self) -> dict[str, list[str]]:
        """The workflows that `after` triggers would start without end, each with its circle."""
        return {name: circle for circle in order(self._followers)[1] for name in circle}

    def _unknown_followed(self, entry: Entry) -> Iterator[Finding]:
        for index, trigger in enumerate(entry.workflow.triggers):
            if (name := trigger.after) and name not in self._by_name:
                message = f"unknown workflow '{name}'{did_you_mean(name, self._by_name)}"
                yield Finding(("triggers", index, "after"), message, "warning")

    def _problems_of(self, entry: Entry) -> list[Problem]:
        workflow = entry.workflow
        valid = self._valid.get(workflow.name) if workflow.name in self._listed else None
        if valid and valid.listed.workflow is workflow:
            return valid.warnings
        findings = [*entry.own_findings, *self._module_calls.findings(workflow)]
        if other := next((e for e in self._by_name.get(workflow.name, ()) if e is not entry), None):
            message = f"the name '{workflow.name}' is also used in {other.file.name}; rename one"
            findings.append(Finding(("name",), message))
        if circle := self._circles.get(workflow.name):
            triggers = enumerate(workflow.triggers)
            index = next((index for index, one in triggers if one.after in circle), 0)
            message = f"workflows start each other in a circle: {show_cycle(circle)}; remove one"
            findings.append(Finding(("triggers", index, "after"), message))
        if entry.findings:
            # Warnings about a workflow with parts missing would be guesses.
            findings = [finding for finding in findings if finding.severity == "error"]
        return entry.document.problems(findings)

    @cached_property
    def _failed_reads(self) -> list[Problem]:
        unread = [p for file in self._files for p in file.problems if isinstance(p, FailedRead)]
        return [*self.reading.failures, *unread]

    @cached_property
    def _nameless(self) -> dict[WorkflowFile, list[Problem]]:
        unparsed = {file: file.problems for file in self._files if file.problems}
        unnamed = [entry for entry in self._entries if not entry.workflow.name]
        return unparsed | {entry.file: self._problems_of(entry) for entry in unnamed}

    def _unread_in(self, file: WorkflowFile) -> list[Listed]:
        names = (name for name in file.seeming_names if name not in self._by_name)
        problems = self._nameless[file]
        return [
            Listed(Workflow.model_construct(name=name), file.name, None, problems, (file,))
            for name in names
        ]

    def _hiding(self, name: str) -> list[Problem]:
        """Returns the problems of files that seem to hold this workflow, or may for all we know."""
        files = self._nameless
        likely = [p for file in files if file.seems_to_define(name) for p in files[file]]
        return likely or self._failed_reads

    def _not_found(self, name: str) -> Refused:
        if problems := self._hiding(name):
            return refusal(problems)
        hint = did_you_mean(name, self._by_name)
        if not self._by_name:
            hint = f"; {self._project / 'workflows'} has none (`onward init` makes a first one)"
        return NotFound(f"no workflow is named '{name}'{hint}")


def _unknown_assets(entry: Entry, assets: Collection[str]) -> list[Finding]:
    return [
        Finding(("triggers", index, "asset"), f"unknown asset '{name}'{did_you_mean(name, assets)}")
        for index, trigger in enumerate(entry.workflow.triggers)
        if (name := trigger.asset) and name not in assets
    ]


def _unknown_vars(workflow: Workflow, known: Collection[str]) -> Iterator[Finding]:
    for at, name in workflow.vars_used():
        if name is not None and name not in known:
            message = f"onward.yaml has no '{name}' under vars{did_you_mean(name, known)}"
            yield Finding(at, message, "warning")
