"""Making the views of steps, with no more of their outputs in memory than a fixed allowance."""

import json
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from onward.core.outputs import decode_output
from onward.core.paths import artifacts_folder
from onward.definitions.workflows.outline import Outline, PlannedStep
from onward.definitions.workflows.paths import UNDOS, is_within, items_in, undo_of, undone_by
from onward.ledger.backends.base import Database
from onward.ledger.steps import Steps
from onward.ledger.tables import Tables
from onward.project.views import Step, input_views, moment_or_none
from onward.rules.records import ExecutionRecord, StepRecord, StoredOutput
from onward.rules.transitions import Status, StepStatus

HELD_OUTPUT_BYTES = 16_000_000


class _StepWithStoredOutput(Step):
    """A step whose output is read from the ledger each time that it is asked for."""

    @property
    def output(self) -> Any:
        value = self.__dict__["output"]
        return decode_output(value()) if callable(value) else value

    @output.setter
    def output(self, value: Any) -> None:
        self.__dict__["output"] = value


class _OutputReader:
    """Reads outputs over a connection of its own, since a view outlives the one that made it."""

    def __init__(self, connect: Callable[[], Database], id: str) -> None:
        self._connect, self._id = connect, id
        self._steps: Steps | None = None
        self._lock = threading.Lock()

    def read(self, path: str, attempts: int, resets: int) -> str:
        with self._lock:
            if self._steps is None:
                self._steps = Steps(database := self._connect(), self._id)
                weakref.finalize(self, database.close)
            return self._steps.output(path, attempts, resets)


class _CallOutlines:
    """Finds the outline of each call that an execution's flows have made."""

    def __init__(self, stored: Steps, outline_of: Callable[[str], Outline]) -> None:
        self._stored = stored
        self._outline_of = cache(outline_of)
        self._hashes: dict[str, str] = {}

    def note(self, steps: Iterable[StepRecord]) -> None:
        self._hashes |= {step.path: step.definition for step in steps if step.definition}

    def find(self, path: str) -> Outline | None:
        if path not in self._hashes:
            self.note(self._stored.at([path]))
        return self._outline_of(self._hashes[path]) if path in self._hashes else None


class StepViews:
    """Makes the views of one execution's steps. Call it in the transaction that read them."""

    def __init__(
        self, ledger: Tables, record: ExecutionRecord, allowance: float | None = None
    ) -> None:
        self.stored = ledger.steps_of(record.id)
        self._calls = _CallOutlines(self.stored, ledger.definitions.outline)
        self.outline = ledger.definitions.outline(record.definition).with_calls(self._calls.find)
        self.folder = ledger.folder_of(record.uid)
        self._later = _OutputReader(ledger.database.another, record.id)
        self._allowance = allowance or HELD_OUTPUT_BYTES

    def at(self, paths: Sequence[str]) -> list[Step]:
        """Returns the steps at these paths, which the execution is known to have."""
        found = {step.path: step for step in self.stored.at(paths)}
        return self.of([found.get(path) or StepRecord(path) for path in paths])

    def find(self, path: str) -> StepRecord:
        """Returns a step's record. Raises NotFound, with a suggestion, if there is no such step."""
        items = list(items_in(path))
        found = {step.path: step for step in self.stored.at([*items, path])}
        is_listed = all(item in found and _is_listed(found[item]) for item in items)
        if undone_by(path):
            is_listed = path in found and found[path].added_to is not None
        if not (is_listed and self.outline.like(path)):
            raise self.outline.no_step(path)
        return found.get(path) or StepRecord(path)

    def changed_since(self, revision: int) -> list[StepRecord]:
        """Returns the steps whose views may differ from those at that revision."""
        changed = self.stored.changed_since(revision)
        if revision >= 0:  # a step shows when it was undone, and a flow how many calls it has
            shown = {undone_by(step.path) or step.added_to for step in changed}
            shown -= {None, *(step.path for step in changed)}
            changed += self.stored.at(map(str, shown))
        return changed

    def inside(self, path: str | None) -> list[str]:
        """Returns the paths of the steps in a module or among the undos or, given None, on top."""
        if path is None:
            return [top for top in self.outline.top if top != UNDOS or self.inside(top)]
        if (like := self.outline.like(path)) and like.takes_steps:
            return [step.path for step in self.stored.added_to(path)]
        return self.outline.inside(path)

    def of(self, steps: Iterable[StepRecord]) -> list[Step]:
        """Leaves out the steps that only an earlier definition had."""
        self._calls.note(steps := list(steps))
        known = [(step, like) for step in steps if (like := self.outline.like(step.path))]
        held = {step.path: step for step, _ in known if self._may_hold(step)}
        texts = dict(zip(held, self.stored.outputs(held.values()), strict=True))
        undos = self.stored.at(undo_of(step.path) for step, like in known if like.has_undo)
        undone = {
            undone_by(u.path): u.finished_at for u in undos if u.status == StepStatus.COMPLETED
        }
        return [
            self._view(step, like, texts.pop(step.path, None), undone.get(step.path))
            for step, like in known
        ]

    def _may_hold(self, step: StepRecord) -> bool:
        if isinstance(step.output, StoredOutput):
            if step.output.size > self._allowance:
                return False
            self._allowance -= step.output.size
        return True

    def _view(
        self, step: StepRecord, like: PlannedStep, output: str | None, undone_at: float | None
    ) -> Step:
        folder = "" if step.artifacts == "[]" else artifacts_folder(self.folder, step.path)
        queue = like.queue if like.is_process else None
        read = partial(self._later.read, step.path, step.attempts, step.resets)
        return (Step if output else _StepWithStoredOutput)(
            id=step.path,
            type=like.type,
            idempotent=like.idempotent,
            has_verify=like.has_verify,
            status=step.status.value,
            attempts=step.attempts,
            output=(None if output == "null" else decode_output(output)) if output else read,
            error=step.error,
            message=_message(step, like, queue),
            artifacts=tuple(f"{folder}/{file}" for file in json.loads(step.artifacts))
            if folder
            else (),
            idempotency_key=step.idempotency_key,
            due_at=moment_or_none(step.due_at),
            started_at=moment_or_none(step.started_at),
            finished_at=moment_or_none(step.finished_at),
            phase=like.phase,
            item=json.loads(step.item) if step.item else None,
            item_count=self.stored.count(step.path) if like.is_loop else None,
            queue=queue,
            call_count=self.stored.count_added(step.path) if like.is_flow else None,
            awaited_pool=step.pool,
            resolved_by=step.resolved_by,
            undone_at=moment_or_none(undone_at),
            fields=input_views(like.answer_fields),
        )


def _is_listed(step: StepRecord) -> bool:
    return step.position is not None or step.added_to is not None


def _message(step: StepRecord, like: PlannedStep, queue: str | None) -> str | None:
    message = step.message
    if step.status == StepStatus.COMPLETED and step.output is None and not like.is_loop:
        message = "its output is over 1 MiB, and was not kept"
    elif step.doubt and step.status in (StepStatus.PENDING, StepStatus.RUNNING):
        message = f"its verify is {'being asked' if step.is_asking else 'asked first'}"
    if step.pool:
        return f"waits for a place in the pool '{step.pool}'"
    if queue and step.status == StepStatus.RUNNING:
        where = f"on a worker of the queue '{queue}', or waiting for one"
        return f"{message}, {where}" if message else where
    return message


def with_open_groups(
    record: ExecutionRecord, steps: list[Step], running: Iterable[Step]
) -> list[Step]:
    """An open module or loop in which nothing runs shows what its execution is waiting for."""
    if record.status not in (Status.INTERRUPTED, Status.AWAITING_APPROVAL):
        return steps
    paths = [step.id for step in running if step.status == StepStatus.RUNNING and not step.is_group]
    return [
        replace(step, status=record.status.value)
        if step.status == StepStatus.RUNNING
        and step.is_group
        and not any(is_within(path, step.id) for path in paths)
        else step
        for step in steps
    ]
