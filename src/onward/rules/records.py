"""What the ledger holds. Times are seconds since 1970; fields marked JSON hold its text."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import quote

from onward.core.attempts import AttemptNumber, Kind
from onward.definitions.workflows.paths import MAIN
from onward.rules.transitions import DONE, FINISHED, Status, StepStatus

ONWARD = "onward"
"""The actor of whatever no person asked for."""

COMMAND_SYNC = "sync:"
"""Before an asset's name, this names the workflow of a sync that is a list of commands."""
LEFT_OUT = "left_out"
"""Why a sync is cancelled that its batch has ended without. That counts as no failure."""

FUNCTION = "function:"
"""Before a function's name, this stands for the file of a flow that was run from Python."""

STILL_TO_RESOLVE = "is resolved. Still to resolve or retry:"
"""The words of a resolve's remark, by which it is found again in a stored message."""


def generated_id(uid: str) -> str:
    """Returns the id of an execution for which nobody has chosen one."""
    return uid[:12]


class TriggerInfo(NamedTuple):
    trigger: str
    scheduled_at: str | None = None  # with the offset of its schedule's zone
    payload: str | None = None  # JSON: a webhook's body and event, or an asset and its version
    delivery: str | None = None  # the sender's name for its request, which may come again
    takes_turns: bool = False  # it stays queued while its workflow has another live execution
    origin: str | None = None  # after another execution: the trigger that began their chain
    backfill_limit: int | None = None  # of a backfill: how many of its executions may be live


class PendingRetry(NamedTuple):
    """A retry that waits for unfinished undos."""

    actor: str
    start: str | None
    force: bool


class Ending(NamedTuple):
    """How an execution ends, and why."""

    status: Status
    reason: str
    message: str
    actor: str = ONWARD


@dataclass(slots=True)
class ExecutionRecord:
    """An execution, without its steps."""

    id: str
    uid: str  # random, unlike an id that a person chose; names its folder and seeds its keys
    workflow: str
    file: str | None  # if it was run by file, not by name
    definition: str
    key: str | None
    trigger: str
    inputs: str  # JSON
    created_at: float
    asset: str | None = None  # whose sync it is
    scheduled_at: str | None = None  # this and the next three are as in TriggerInfo
    payload: str | None = None
    delivery: str | None = None
    takes_turns: bool = False
    status: Status = Status.QUEUED
    reason: str | None = None
    message: str | None = None
    outputs: str | None = None  # JSON
    auto_resumes: int = 0
    owner: str | None = None
    claim: int = 0  # rises with each change of owner
    revision: int = 0  # rises with each write
    due_at: float | None = None  # the first deadline of an approval that no engine holds
    started_at: float | None = None
    finished_at: float | None = None
    phase: str = MAIN
    ending: Ending | None = None  # how it ends once its handlers have run
    folder: str | None = None  # with a bucket: where it began, which is how all hosts name it
    went_back: bool = False  # the ledger went back in time, and nobody has taken it up since
    free_resumes: int = 0  # those of `auto_resumes` that do not count toward its limit
    stopped_in_order: bool = False  # its engine was last told to stop, and left nothing in doubt
    is_expected_to_resume: bool = False  # as its last interruption's notification has it
    vars: str | None = None  # JSON, if its templates use any
    deadline: float | None = None  # from its workflow's `timeout`
    origin: str | None = None  # this and the next are as in TriggerInfo
    backfill_limit: int | None = None
    concurrency: int | None = None  # the limit that its workflow sets
    is_admitted: bool = False  # it counts toward those two limits, even while it is queued
    pool: str | None = None  # of its steps that name none, if it is a sync
    pending_retry: PendingRetry | None = None
    dismissed_at: float | None = None  # a person has said that it needs nobody, as it stands
    is_command_sync: bool = False  # a sync that is a list of commands, and has no workflow file
    before_remark: str | None = None  # `message`, before a resolve added what is left to decide

    @property
    def has_stopped(self) -> bool:
        return self.status in FINISHED or self.status == Status.INTERRUPTED

    @property
    def is_cancelled(self) -> bool:
        """Tells whether it has been cancelled, even if its `finally` steps are yet to run."""
        return Status.CANCELLED in (self.status, (self.ending or self).status)

    @property
    def is_cancelling(self) -> bool:
        """Tells whether it has been cancelled, and is going through its undos or `finally`."""
        return self.is_cancelled and not self.has_stopped

    @property
    def trigger_info(self) -> TriggerInfo:
        return TriggerInfo._make(getattr(self, name) for name in TriggerInfo._fields)

    @property
    def has_file(self) -> bool:
        return not (self.is_command_sync or (self.file or "").startswith(FUNCTION))

    @property
    def is_limited(self) -> bool:
        """Tells whether it may have to wait for other executions of its workflow."""
        return self.concurrency is not None or self.backfill_limit is not None

    @property
    def is_undecided(self) -> bool:
        return self.status == Status.INTERRUPTED and self.reason is None


class Doubt(NamedTuple):
    """An attempt that stopped short, and that the step's `verify` has not cleared."""

    status: StepStatus  # how it ended
    since: float
    key: str
    resets: int  # which names its checkpoint
    inputs: str | None = None  # their digest, noted before a reset that may change them
    cut_off: int = 0  # questions that were lost to a crash
    is_unanswered: bool = False  # only a person has it asked again
    is_forced: bool = False  # a person wants it run even with no answer
    is_last: bool = False  # no attempt is to follow, so after a no the step has failed
    renews_key: bool = False  # a person wants it to run with a new key, after a no or by force

    def renewed(self, is_forced: bool) -> "Doubt":
        return self._replace(cut_off=0, is_unanswered=False, is_forced=is_forced, is_last=False)


class StoredOutput(NamedTuple):
    """Stands in for a long output, which stays in the ledger until it is needed."""

    size: int
    read: Callable[[], str]


@dataclass(slots=True)
class StepRecord:
    """A step of an execution, as its latest attempt left it."""

    path: str
    status: StepStatus = StepStatus.PENDING
    attempts: int = 0
    failures: int = 0  # counted against `retry.maxAttempts`
    resets: int = 0  # each gives an empty checkpoint folder
    generation: int = 0  # each gives a new idempotency key
    in_flight: bool = False  # it was running when its engine died or was told to stop
    inputs: str | None = None  # JSON: those of a module, a flow's job, or an event's name
    output: str | StoredOutput | None = None  # JSON; None, once completed, if too large to keep
    error: str | None = None
    message: str | None = None  # what an approval asks
    artifacts: str = "[]"  # JSON, relative to its artifacts folder
    idempotency_key: str | None = None
    due_at: float | None = None  # the end of a retry delay or a wait, or a deadline
    started_at: float | None = None
    finished_at: float | None = None
    is_listed: bool = False  # of a loop: its items have been worked out
    item: str | None = None  # JSON; this and the next two are of a loop's item
    position: int | None = None  # None once its loop no longer has it
    is_tolerated: bool = False  # it went wrong, and its loop or its dependants went on
    skips_dependents: bool = False  # it was skipped, and so is all that depends only on such steps
    rounds: int = 0  # of a step with `repeat`
    added_to: str | None = None  # the step that it was added to, while that has it
    rank: int | None = None  # its place among the steps that were added to that one
    definition: str | None = None  # this and the next two are of a flow's call
    digest: str | None = None  # of its arguments, which are its `item`
    is_final: bool = False  # its flow has gone on past its failure
    bodies: int = 0  # of a flow: how many have been started
    awaits: int | None = None  # of a flow whose body was let go: the call that it waits for
    unmatched_from: int | None = None  # of a flow: the first call that its body has yet to replay
    renewals: int = 0  # each gives a new idempotency key, even if that is a template
    is_unclear: bool = False  # it stopped short in a way that leaves open whether it had its effect
    pool: str | None = None  # in whose line it waits
    waits_since: float | None = None
    questions: int = 0  # to its `verify`
    resolved_by: str | None = None  # the person on whose word it has ended
    stored_by: AttemptNumber | None = None  # the attempt or question whose artifacts the bucket has
    doubt: Doubt | None = None
    sizes: str | None = None  # JSON, of its artifacts in bytes
    lacks_output: bool = False  # its verify completed it without the output that others use
    key_is_spent: bool = False  # it had completed with that key, and a reset has made it due again
    owes_undo: bool = False  # a reset has taken away the result that its `compensate` would need

    @property
    def output_text(self) -> str:
        return (
            self.output.read() if isinstance(self.output, StoredOutput) else self.output or "null"
        )

    @property
    def output_size(self) -> int:
        return self.output.size if isinstance(self.output, StoredOutput) else len(self.output or "")

    @property
    def is_quiet(self) -> bool:
        """Tells whether it is simply done or yet to start, so that no rule has to look at it."""
        is_marked = (
            self.is_tolerated
            or self.in_flight
            or self.doubt
            or self.pool
            or self.due_at is not None
        )
        return (self.status in DONE or self.status == StepStatus.PENDING) and not is_marked

    @property
    def is_asking(self) -> bool:
        return self.doubt is not None and self.status == StepStatus.RUNNING

    @property
    def last_attempt(self) -> AttemptNumber:
        return AttemptNumber(Kind.ATTEMPT, self.attempts)

    @property
    def number(self) -> AttemptNumber:
        """The attempt or question that runs."""
        return AttemptNumber(Kind.VERIFY, self.questions) if self.is_asking else self.last_attempt


class SentEvent(NamedTuple):
    """An event that was sent to an execution. `Event` is a line of the audit log."""

    number: int
    name: str
    at: float
    data: str | StoredOutput  # JSON
    key: str | None = None  # its sender's name for it, as it may come again


class Pause(NamedTuple):
    workflow: str
    since: float
    until: float | None
    reason: str | None
    actor: str

    def covers(self, at: float) -> bool:
        return self.since <= at and (self.until is None or at < self.until)


class AttemptRecord(NamedTuple):
    step: str
    number: AttemptNumber
    started_at: float
    finished_at: float | None
    outcome: str | None
    error: str | None


class Event(NamedTuple):
    """A line of the audit log."""

    at: float
    type: str
    execution: str | None
    step: str | None
    actor: str
    reason: str
    message: str
    asset: str | None = None
    workflow: str | None = None


class Outlook(NamedTuple):
    """What the notification of an interruption says will come of it."""

    words: str
    is_routine: bool = False  # a stop in good order, which `notify.quietRestarts` leaves untold
    is_alarm: bool = False  # it needs a person after all, so those who were told hear again


class NotificationRecord(NamedTuple):
    number: int
    at: float
    type: str
    execution: str | None
    asset: str | None
    subject: str
    reason: str
    message: str

    @property
    def link(self) -> str:
        """The page of the console that it is about."""
        if self.execution:
            return f"/executions/{quote(self.execution)}"
        if self.asset:
            return f"/assets/{quote(self.asset)}"
        if self.type.startswith(("schedule.", "trigger.", "workflow.")):
            return f"/workflows/{quote(self.subject)}"
        pages = {"workflows.invalid": "/workflows", "resources.invalid": "/assets"}
        pages |= {"engine.trouble": "/", "ledger.went_back": "/"}
        return pages.get(self.type, "/inbox")
