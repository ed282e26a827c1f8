"""Seeing one attempt through, from its launch to its receipt."""

import errno
import math
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from onward.core import paths
from onward.core.attempts import (
    AttemptNumber,
    Job,
    Kill,
    Kind,
    Launch,
    NotStarted,
    Outcome,
    Receipt,
    attempt_id,
)
from onward.core.disk import NO_SPACE, discard_file, flush_parents, flush_tree, remove_tree
from onward.core.outputs import (
    output_from_file,
    output_from_stdout,
    take_output_file,
)
from onward.core.scripts import flaw_behind
from onward.core.variables import MissingVariable
from onward.runners.keeper.child import Child
from onward.runners.keeper.fence import has_lapsed
from onward.runners.keeper.interpreter_pool import Interpreter
from onward.runners.keeper.job_setup import JobSetup
from onward.runners.keeper.log import Log
from onward.runners.keeper.loop import TICK_SECONDS, Waiting, sleep
from onward.runners.keeper.part import Part
from onward.runners.keeper.processes import GRACE_SECONDS, Hunt, Quarry, process_mark
from onward.runners.keeper.rebase_paths import job_here, output_there
from onward.runners.keeper.shared import KeeperState
from onward.runners.keeper.spawn import MARK
from onward.runners.keeper.surroundings import encoded
from onward.runners.keeper.timeout import watch

_MAX_ERROR_CHARACTERS = 1000
_CANNOT_RUN = (126, 127)  # a shell's exit codes
_LINGER_SECONDS = 1.0  # for a `tee` or an exit handler to finish before it is ended
_SPACE_SECONDS = 600  # for room to mark the gap at the end of a log
_LEASE_LOST = (
    "as its host's lease ran out: the host slept or lost touch, "
    "and cannot tell whether another has taken the step over"
)
_STATE_LOST = "the state folder has been moved or removed"
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP)


class AttemptRun:
    """Runs one attempt. It owns the attempt's processes, log and folders until the receipt.

    By the time there is a receipt, those processes are gone and the files are on disk.
    """

    _may_have_effects = True

    def __init__(self, launch: Launch, shared: KeeperState) -> None:
        self._launch = launch
        self._shared = shared
        self._loop = shared.loop
        self._id = launch.attempt
        self._folder = paths.execution_folder(shared.state_dir, launch.uid)
        self._artifacts = paths.artifacts_folder(self._folder, launch.step)
        self._checkpoint = paths.checkpoint_folder(self._folder, launch.mark, launch.resets)
        self._output = paths.output_file(shared.state_dir, self._id)
        self._log = Log(paths.log_file(self._folder, launch.step, launch.number), shared.state_dir)
        self._child: Child | None = None
        self._killed: Kill | None = None
        self._has_lapsed = False
        self._setup = JobSetup(shared.project, paths.script_file(shared.state_dir, self._id))
        self.part: Part | None = None
        """Its place in a batch, whose process then does its work."""
        self.leftover: str | None = None
        """Its checkpoint, if that is to be removed. Until the receipt is safe, it may be needed."""

    def run(self) -> Waiting[Receipt]:
        """Returns once its processes are gone and its files are safe on disk."""
        receipt = yield from self._run()
        yield from self._close_log()
        self._setup.remove_script()
        if receipt.outcome != Outcome.COMPLETED:
            discard_file(self._output)
        has_failed = receipt.outcome == Outcome.FAILED and not receipt.could_not_start
        if has_failed and self._shared.is_shutting_down():
            receipt = self._receipt(Outcome.IN_DOUBT, f"ended in a shutdown ({receipt.error})")
        # The folder of one that never started may be a later attempt's by now.
        if not receipt.never_started:
            receipt = yield from self._with_artifacts(receipt)
        is_done = receipt.outcome == Outcome.COMPLETED and not self._launch.is_question
        if is_done and not self._shared.folders.take_back_if_unused(self._checkpoint):
            self.leftover = self._checkpoint
        lost = self._log.lost_bytes
        return receipt._replace(at=time.time(), killed=self._killed, lost_log_bytes=lost)

    def abandon(self) -> Waiting[None]:
        """Ends its processes and lets go of its files, after `run` has raised."""
        self.leftover = None
        discard_file(self._output)
        self._setup.remove_script()
        if isinstance(child := self._child, Interpreter):
            self._shared.interpreters.strike_off(child)
        try:
            if child:
                child.close()
                child.kill()
            yield from self._hunt([self._id], child, 0)
        finally:
            self._log.close()

    def _run(self) -> Waiting[Receipt]:
        launch = self._launch
        if (job := job_here(launch.job, launch.folder, self._folder)) is not launch.job:
            self._launch = launch._replace(job=job)
        try:
            while not self._is_unwanted():
                if self._is_fenced_out():
                    return Receipt.of_early_stop(self._id, f"was not started, {_LEASE_LOST}")
                if not (yield from self._prepare()):
                    yield from sleep(TICK_SECONDS)
                elif self.part:
                    receipt = yield from self.part.await_receipt(self._log)
                    self._killed = Kill(receipt.killed) if receipt.killed else None
                    return receipt
                elif ended := (yield from self._call() if job.call else self._command()):
                    return ended
        except (NotStarted, MissingVariable) as error:
            return Receipt.of_no_start(self._id, self._storable(str(error)))
        return Receipt.of_early_stop(self._id)

    def _is_unwanted(self) -> bool:
        return os.access(self._shared.files.stop_request(self._id), os.F_OK)

    def _is_fenced_out(self) -> bool:
        self._has_lapsed = self._has_lapsed or has_lapsed(self._launch.fence)
        return self._has_lapsed

    def _must_yield(self) -> bool:
        return self._launch.is_repeatable and self._is_fenced_out()

    def _prepare(self) -> Waiting[bool]:
        """Returns False while the disk is full, which is no reason to fail a step."""
        launch, folders = self._launch, self._shared.folders
        if self._shared.has_lost_state():
            raise NotStarted(_STATE_LOST)
        try:
            if launch.attempts_before:
                numbers = (
                    AttemptNumber(Kind.ATTEMPT, n + 1) for n in range(launch.attempts_before)
                )
                yield from self._hunt([attempt_id(launch.mark, n) for n in numbers], None, 0)
            # A first attempt may find the files of one that a restored ledger has forgotten.
            if not launch.is_question and (
                launch.attempts_before or os.access(self._artifacts, os.F_OK)
            ):
                yield from self._loop.aside(self._clear_folders)
            if not (launch.is_question and os.path.isdir(self._artifacts)):
                folders.provide(self._artifacts)
            if not launch.attempts_before or not os.path.isdir(self._checkpoint):
                folders.provide(self._checkpoint)
        except OSError as error:
            if error.errno in NO_SPACE:
                return False
            raise NotStarted(error) from None
        return True

    def _clear_folders(self) -> None:
        launch = self._launch
        remove_tree(self._artifacts)
        remove_tree(paths.checkpoint_folder(self._folder, launch.mark, launch.resets - 1))

    def _variables(self) -> dict[str, str]:
        launch = self._launch
        variables = {
            "ONWARD_EXECUTION_ID": launch.execution,
            "ONWARD_STEP_ID": launch.step,
            "ONWARD_ATTEMPT": str(launch.attempts_before + (not launch.is_question)),
            "ONWARD_IDEMPOTENCY_KEY": launch.idempotency_key,
            "ONWARD_ARTIFACTS": self._artifacts,
            "ONWARD_CHECKPOINT": self._checkpoint,
            "ONWARD_OUTPUT": self._output,
            MARK: process_mark(self._id, self._shared.state_identity),
        }
        if launch.asset:
            variables["ONWARD_ASSET"] = launch.asset
            variables["NAGI_EXECUTION_ID"] = launch.execution
            variables["TRACEPARENT"] = f"00-{launch.uid:0>32}-{launch.mark[:16]}-01"
        return variables

    def _command(self) -> Waiting[Receipt | None]:
        """Like `_call`, it returns None if nothing has run, and all is to be checked again."""
        if self._is_fenced_out():
            return None
        try:
            job, around = self._setup.settle(self._launch, self._log)
            spawned = self._setup.spawn(job, around, self._variables(), self._log)
        except (OSError, ValueError) as error:
            raise _not_started(error) from None
        child = Child(self._loop, spawned)
        self._begin(child)
        cut_short = yield from self._watch(lambda: child.code is not None)
        must_hunt = bool(cut_short) or (child.code != 0 and self._may_have_effects)
        yield from self._end(child, linger=not cut_short, hunt=must_hunt)
        self._log.end()
        if child.code in _CANNOT_RUN and not cut_short:
            search_path = self._shared.project.search_path_in(around)
            words, complaint = " ".join(job.argv), self._log.last_complaint
            return self._bad_exit(
                child.code, flaw_behind(complaint, words, around.folder, search_path)
            )
        if cut_short or child.code:
            return cut_short or self._bad_exit(child.code or 0)
        return self._completed(output_from_stdout(self._log.stdout))

    def _call(self) -> Waiting[Receipt | None]:
        pool = self._shared.interpreters
        try:
            variables = encoded(self._variables())
            job, around = self._setup.settle(self._launch, self._log)
            interpreter = yield from pool.take((job.call.partition(":")[0], around))
        except (OSError, ValueError) as error:
            raise _not_started(error) from None
        if self._is_fenced_out() or self._is_unwanted():  # it may have waited for its turn
            pool.put_back(interpreter)
            return None
        self._begin(interpreter)
        self._ask(interpreter, job, variables)
        cut_short = yield from self._watch(
            lambda: bool(interpreter.reply) or interpreter.code is not None
        )
        interpreter.drain()
        reply: dict[str, Any] = {} if cut_short else interpreter.reply
        if reply.get("spent") is False:
            self._child = None
            pool.put_back(interpreter)
        else:
            pool.strike_off(interpreter)
            must_hunt = "error" in reply or not reply
            yield from self._end(interpreter, linger=bool(reply), hunt=must_hunt)
        if job.python and not (interpreter.is_ready or cut_short) and (interpreter.code or 0) >= 0:
            raise NotStarted(f"python: {around.python} does not run as Python 3.11 or later")
        if "stale" in reply:
            return None
        if "output" in reply:
            return self._completed(reply["output"])
        if "error" in reply:
            return self._receipt(Outcome.FAILED, reply["error"])._replace(**reply["details"])
        ended = cut_short or self._bad_exit(interpreter.code or 0)
        # With no reply, the function has neither returned nor raised.
        return ended._replace(is_cut_short=ended.is_cut_short or interpreter.is_ready)

    def _ask(self, interpreter: Interpreter, job: Job, variables: dict[bytes, bytes]) -> None:
        interpreter.ask(job, variables)

    def _begin(self, child: Child) -> None:
        self._child, child.log, child.task = child, self._log, self._loop.current
        if self._launch.is_recorded:
            with suppress(OSError):
                self._shared.journal.started(self._id, child.leader, self._launch.timeout_seconds)

    def _watch(self, is_over: Callable[[], bool]) -> Waiting[Receipt | None]:
        """Returns a receipt only if the attempt has to be cut short."""
        seconds = self._launch.timeout_seconds
        if (cause := (yield from watch(seconds, is_over, self._cause_to_stop))) is None:
            return None
        self._killed = cause
        if cause is Kill.TIMEOUT:
            return self._timed_out(seconds)
        why = f", {_LEASE_LOST}" if cause is Kill.LEASE else ""
        return self._receipt(Outcome.STOPPED, f"was stopped{why}")

    def _cause_to_stop(self) -> Kill | None:
        return Kill.LEASE if self._must_yield() else Kill.STOP if self._is_unwanted() else None

    def _end(self, child: Child, *, linger: bool, hunt: bool) -> Waiting[None]:
        """Ends what is left in its process group or, with `hunt`, anywhere."""
        until = time.monotonic() + (_LINGER_SECONDS if linger else 0)
        while (
            is_left := child.code is None or child.has_left_processes
        ) and time.monotonic() < until:
            yield 0.01
        if is_left or hunt:
            yield from self._hunt([self._id], child, GRACE_SECONDS)
            if child.has_left_processes:
                with suppress(OSError):
                    os.killpg(child.pid, signal.SIGKILL)
        while child.code is None:
            yield math.inf
        child.drain()
        child.close()
        self._child = None

    def _hunt(self, attempts: list[str], child: Child | None, grace: float) -> Waiting[None]:
        leaders = [child.leader] if child else []
        hunt = Hunt(Quarry(self._shared.state_dir, attempts, leaders), grace)
        while True:
            if self._must_yield():
                hunt.kill_at = 0  # another host may be about to start its step again
            if not (pause := (yield from self._loop.aside(hunt.go_round))):
                break
            yield pause
        if hunt.has_found:
            self._killed = self._killed or Kill.LEFT_BEHIND

    def _completed(self, output: str | None) -> Receipt:
        try:
            if (written := take_output_file(self._output)).strip():
                output = output_from_file(written)
        except ValueError as error:
            return self._cut_short(str(error))
        if output and self._launch.secrets:
            output = self._setup.masked_json(output)
        output = output and output_there(output, self._launch.folder, self._folder)
        return Receipt(self._id, Outcome.COMPLETED, output=output)

    def _bad_exit(self, code: int, why: str | None = None) -> Receipt:
        if code < 0:
            name = next(
                (known.name for known in signal.Signals if known == -code), f"signal {-code}"
            )
            if -code in _SHUTDOWN_SIGNALS:
                return self._receipt(Outcome.IN_DOUBT, f"was killed by {name}")
            return self._cut_short(f"was killed by {name}")
        error = f"exit code {code}: {why or self._log.last_complaint}".removesuffix(": ")
        return self._receipt(Outcome.FAILED, error)._replace(causes=[code])

    def _close_log(self) -> Waiting[None]:
        self._log.end()
        if not self._log.is_at_rest:
            yield from self._loop.aside(self._log.close)
            if self._log.waits_for_space:
                self._loop.start(self._mark_gap_later())

    def _mark_gap_later(self) -> Waiting[None]:
        until = time.monotonic() + _SPACE_SECONDS
        while self._log.waits_for_space and time.monotonic() < until:
            yield from sleep(TICK_SECONDS)
            yield from self._loop.aside(self._log.close)

    def _with_artifacts(self, receipt: Receipt) -> Waiting[Receipt]:
        if self._shared.has_lost_state():
            why = f"it ran to its end, but {_STATE_LOST}, and its files may be lost"
            is_completed = receipt.outcome == Outcome.COMPLETED
            return self._cut_short(why) if is_completed else receipt
        may_go = not self._launch.keep_artifacts_folder
        if may_go and self._shared.folders.take_back_if_unused(self._artifacts):
            return receipt
        files, sizes = yield from self._loop.aside(self._flush_artifacts)
        return receipt._replace(artifacts=files, sizes=sizes)

    def _flush_artifacts(self) -> tuple[list[str], list[int]]:
        if not os.path.isdir(self._artifacts):
            return [], []
        files = flush_tree(self._artifacts)
        flush_parents(self._artifacts, self._shared.state_dir)
        return files, [os.lstat(f"{self._artifacts}/{file}").st_size for file in files]

    def _receipt(self, outcome: Outcome, error: str) -> Receipt:
        error = self._storable(self._setup.without_env_files(error))
        return Receipt(self._id, outcome, error=error)

    def _cut_short(self, error: str) -> Receipt:
        return self._receipt(Outcome.FAILED, error)._replace(is_cut_short=True)

    def _timed_out(self, seconds: float | None) -> Receipt:
        return self._cut_short(f"timed out after {round(seconds or 0, 3):g}s")

    def _storable(self, error: str) -> str:
        text = self._setup.masked(error).encode(errors="replace").decode().replace("\0", "")
        return text[:_MAX_ERROR_CHARACTERS]


def unwatched(attempt: str, error: Exception) -> Receipt:
    """Returns the receipt for an attempt whose `run` has raised."""
    cause = f"could not be watched to its end ({error!r})"
    return Receipt(attempt, Outcome.IN_DOUBT, error=cause)


def _not_started(error: OSError | ValueError) -> NotStarted:
    if isinstance(error, MissingVariable):
        return NotStarted(error)
    if not isinstance(error, OSError):
        return NotStarted(f"an argument or env value cannot be passed ({error})")
    if error.errno == errno.E2BIG:
        return NotStarted("an argument or env value is too long; pass it as a file")
    return NotStarted(f"{error.filename or 'it'}: {error.strerror}")
