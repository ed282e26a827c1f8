"""What an engine asks of a runner, and what it hears back.

Receipts outlive the release that wrote them: fields may be added, with defaults, never changed.
"""

from collections.abc import Mapping, Sequence
from enum import StrEnum
from typing import Any, NamedTuple

MAX_OUTPUT_BYTES = 1 << 20
MAX_OUTPUT_DEPTH = 100


class Job(NamedTuple):
    """What a step runs: a program, or a Python function in a warm interpreter."""

    argv: Sequence[str] = ()
    call: str = ""
    arguments: Mapping[str, Any] = {}
    env: Mapping[str, str] = {}
    is_isolated: bool = False  # it inherits next to no environment, and `env` may hold ${VAR}
    is_trusted: bool = False  # it is Onward's own code, so nothing is withheld from it
    is_script: bool = False  # the last of `argv` is a script, and the rest its shell
    cwd: str = ""  # relative to the project's folder; `env_file` and `python` to `cwd`
    env_file: str = ""
    python: str = ""  # a virtual environment or an interpreter
    together: str = ""  # jobs with the same value here can be the parts of one batch


class NotStarted(Exception):
    """Says why a job cannot start. Nothing of it has run."""


class Kind(StrEnum):
    """What a launch is for."""

    ATTEMPT = "attempt"  # a step's own work
    VERIFY = "verify"  # a question to a step's `verify`
    CHECK = "check"  # of an asset; it only reads, so it is never recorded or adopted
    BODY = "body"  # of a flow; it has no side effects, so it is not recorded either


class AttemptNumber(NamedTuple):
    """Which launch of a step it is. Each kind counts from 1."""

    kind: Kind
    nth: int

    def __str__(self) -> str:
        return f"{self.kind} {self.nth}"

    @property
    def stored(self) -> int:
        """The form in ledgers, ids, file names and JSON, where a verify counts down from -1."""
        return -self.nth if self.kind is Kind.VERIFY else self.nth

    @classmethod
    def from_stored(cls, number: int) -> "AttemptNumber":
        return cls(Kind.VERIFY if number < 0 else Kind.ATTEMPT, abs(number))


def attempt_id(mark: str, number: AttemptNumber) -> str:
    return f"{mark}-{number.stored}"


class ArtifactRef(NamedTuple):
    """The artifacts of a step, as one attempt left them."""

    step: str
    attempt: str
    has_files: bool  # if so, a host that lacks them has to get them from the bucket


class Launch(NamedTuple):
    """All that a keeper needs to run an attempt, a question, an asset's check or a flow's body.

    Attempts and questions are in the ledger before they are sent. A check belongs to no execution.
    """

    execution: str
    uid: str
    step: str
    number: AttemptNumber
    mark: str
    job: Job
    idempotency_key: str
    timeout_seconds: float | None
    resets: int = 0
    keep_artifacts_folder: bool = False
    asset: str | None = None
    withheld: Sequence[str] = ()  # variables of the engine that it does not inherit
    secrets: Mapping[str, str] = {}  # by variable, what stands in for its value in the job
    attempts_before: int = 0
    freezes_at_end: bool = False  # for a drill: its keeper stops short of the receipt, to be killed
    is_repeatable: bool = False  # another host may start its step again without asking a person
    queue: str | None = None  # whose workers run it
    folder: str = ""  # the execution's folder, as paths in the job and in the output spell it
    needs: Mapping[str, Sequence[ArtifactRef]] = {}  # see rules/executions/artifact_deps.py
    bucket: Mapping[str, Any] = {}  # the `backend` setting, if it names one
    keeper: str = ""  # its runner assigns `keeper` and `fence`
    fence: Sequence[str] = ()  # the file and the term of the lease that it runs under
    isolated: Sequence[str] = ()  # all workflows' secrets, of which it inherits only its own
    secrets_dir: str = ""  # the setting of the host that runs it
    env_files: Sequence[Sequence[str]] = ()  # each `cwd` and `envFile` that may hold a secret
    pool: str | None = None  # in which it holds a place
    batch: str = ""  # the id of the batch that it is a part of
    batch_size: int = 1  # for its runner to fill in

    @classmethod
    def of_check(cls, mark: str, job: Job, timeout_seconds: float, asset: str | None) -> "Launch":
        return cls(
            "", "", "", AttemptNumber(Kind.CHECK, 1), mark, job, "", timeout_seconds, asset=asset
        )

    @property
    def is_check(self) -> bool:
        return self.number.kind is Kind.CHECK

    @property
    def is_recorded(self) -> bool:
        return self.number.kind in (Kind.ATTEMPT, Kind.VERIFY)

    @property
    def is_question(self) -> bool:
        return self.number.kind is Kind.VERIFY

    @property
    def record(self) -> "Attempt":
        return Attempt(self.execution, self.step, self.number, self.mark, self.keeper)

    @property
    def attempt(self) -> str:
        return attempt_id(self.mark, self.number)


class Attempt(NamedTuple):
    """An attempt whose end the ledger has not seen yet."""

    execution: str
    step: str
    number: AttemptNumber
    mark: str
    keeper: str

    @property
    def id(self) -> str:
        return attempt_id(self.mark, self.number)


def step_folder(path: str) -> str:
    """Names the folder of a step's logs and artifacts. A loop's holds one for each item."""
    return path.replace("[", "/").replace("]", "")


class Outcome(StrEnum):
    COMPLETED = "completed"
    FAILED = "failed"
    STOPPED = "stopped"  # because Onward asked
    IN_DOUBT = "in_doubt"  # cut off by a shutdown, or gone without a receipt


class Saying(NamedTuple):
    """A message from a flow's body to its engine, or back."""

    attempt: str
    text: str


class Kill(StrEnum):
    """Why Onward signalled an attempt's processes. A receipt holds it as plain text."""

    TIMEOUT = "timeout"
    STOP = "stop"  # it was asked to, as by a cancel
    LEASE = "lease"  # another host may be about to start its step again
    LEFT_BEHIND = "left_behind"  # they outlived their attempt, which is this or an earlier one
    KEEPER_LOST = "keeper_lost"  # nobody could watch them any more


class Receipt(NamedTuple):
    """How an attempt ended."""

    attempt: str
    outcome: Outcome
    at: float | None = None
    output: str | None = None  # JSON; None on a completed step means it was too large to keep
    error: str | None = None
    causes: Sequence[int | str] = ()  # the exit code or exception classes, for `retry.on`
    artifacts: Sequence[str] = ()
    is_harmless: bool = False  # it failed or was stopped, and certainly had no effect
    retry_after_seconds: float | None = None
    is_unconfirmed: bool = False  # its host or worker is out of reach, so it may still run
    is_stored: bool = False  # it left artifacts, and the bucket has them
    sizes: Sequence[int] = ()  # of each of its artifacts, in bytes; older receipts have none
    killed: str | None = None  # a `Kill`, if Onward found processes to signal
    lost_log_bytes: int = 0  # which could not be written to its log, as on a full disk
    could_not_start: bool = False  # it failed before any of its job ran
    is_cut_short: bool = False  # it failed for want of a reply, or after its job had succeeded
    made_progress: bool = False  # it failed, but the next attempt will have less to do
    is_left_out: bool = False  # its batch ended without it, through no fault of its own

    @classmethod
    def of_left_out(cls, attempt: str, why: str) -> "Receipt":
        return cls(attempt, Outcome.STOPPED, error=why, is_left_out=True)

    @classmethod
    def of_no_start(cls, attempt: str, why: str, at: float | None = None) -> "Receipt":
        error = f"could not start: {why}"
        return cls(attempt, Outcome.FAILED, at, error=error, is_harmless=True, could_not_start=True)

    @classmethod
    def of_early_stop(cls, attempt: str, why: str = "was stopped before it started") -> "Receipt":
        return cls(attempt, Outcome.STOPPED, error=why, is_harmless=True)

    @property
    def never_started(self) -> bool:
        """Tells whether a lapsed lease or a request to stop kept its process from starting."""
        return self.outcome == Outcome.STOPPED and self.is_harmless
