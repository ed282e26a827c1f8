"""Seeing one attempt through, from its launch to its receipt."""

import errno
import math
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

from onward.core import paths
from onward.core.attempts import AttemptNumber, Kill, Kind, Launch, Outcome, Receipt, attempt_id
from onward.core.disk import flush_parents, flush_tree, remove_tree
from onward.core.outputs import (
    discard_output_file,
    output_from_file,
    output_from_stdout,
    take_output_file,
)
from onward.core.variables import MissingVariable
from onward.runners.keeper.child import Child, Sink
from onward.runners.keeper.fence import has_lapsed
from onward.runners.keeper.interpreter_pool import Interpreter
from onward.runners.keeper.log import Log
from onward.runners.keeper.processes import GRACE_SECONDS, MARK, end_processes
from onward.runners.keeper.rebase_paths import job_here, output_there
from onward.runners.keeper.secrets import has_secrets, revealed, shown_as
from onward.runners.keeper.shared import KeeperState
from onward.runners.keeper.timeout import TICK_SECONDS, Watched, watch

if TYPE_CHECKING:
    from onward.core.masking import Mask

_MAX_ERROR_CHARACTERS = 1000
_LINGER_SECONDS = 1.0  # for a `tee` or an exit handler to finish before it is ended
_LEASE_LOST = "as its host had lost touch with the others"
_SHUTDOWN_SIGNALS = (signal.SIGTERM, signal.SIGHUP)

C = TypeVar("C", bound=Child)


class AttemptRun:
    """Runs one attempt. It owns the attempt's processes, log and folders until the receipt.

    By the time there is a receipt, those processes are gone and the files are on disk.
    """

    _may_have_effects = True

    def __init__(self, launch: Launch, shared: KeeperState) -> None:
        self._launch = launch
        self._shared = shared
        self._folder = paths.execution_folder(shared.state_dir, launch.uid)
        self._artifacts = paths.artifacts_folder(self._folder, launch.step)
        self._checkpoint = paths.checkpoint_folder(self._folder, launch.mark, launch.resets)
        self._output = paths.output_file(shared.state_dir, launch.attempt)
        self._log = Log(paths.log_file(self._folder, launch.step, launch.number))
        self._stop_request = shared.files.stop_request(launch.attempt)
        self._deadline, self._has_lapsed = math.inf, False
        self._mask: Mask | None = None
        if has_secrets(launch) and (shown := shown_as(launch, shared.env)):
            from onward.core import masking

            self._mask = masking.Mask(shown)
            self._log.mask_with(self._mask)

    def run(self) -> Receipt:
        """Returns once its processes are gone and its files are safe on disk."""
        try:
            receipt = self._run()
        finally:
            self._log.close(self._shared.state_dir)
        if receipt.outcome != Outcome.COMPLETED:
            discard_output_file(self._output)
        if receipt.outcome == Outcome.FAILED and self._shared.is_shutting_down():
            receipt = self._receipt(Outcome.IN_DOUBT, f"ended in a shutdown ({receipt.error})")
        if receipt.never_started:
            return receipt._replace(at=time.time())  # its folder may be a later attempt's by now
        files = self._keep_artifacts()
        return receipt._replace(
            artifacts=files,
            sizes=[os.lstat(f"{self._artifacts}/{file}").st_size for file in files],
            lost_log_bytes=self._log.lost_bytes,
            at=time.time(),
        )

    def tidy(self, receipt: Receipt) -> None:
        """Removes the checkpoint. Until the receipt is safe, a next attempt may need that."""
        if receipt.outcome == Outcome.COMPLETED and not self._launch.is_question:
            self._shared.folders.take_back(self._checkpoint)

    def _run(self) -> Receipt:
        job = job_here(self._launch.job, self._launch.folder, self._folder)
        self._launch = self._launch._replace(job=job)
        try:
            if self._launch.secrets and not self._is_fenced_out():
                self._launch = self._launch._replace(job=revealed(self._launch, self._shared.env))
            while not self._is_unwanted():
                if self._is_fenced_out():
                    receipt = self._receipt(Outcome.STOPPED, f"was not started, {_LEASE_LOST}")
                    return receipt._replace(is_harmless=True)
                if self._prepare() and not self._is_fenced_out():
                    self._deadline = time.monotonic() + (self._launch.timeout_seconds or math.inf)
                    return self._call() if self._launch.job.call else self._command()
                time.sleep(TICK_SECONDS)
        except (NotStarted, MissingVariable) as error:
            return self._receipt(Outcome.FAILED, f"could not start: {error}")
        return self._receipt(Outcome.STOPPED, "was stopped before it started")

    def _is_unwanted(self) -> bool:
        return os.path.exists(self._stop_request)

    def _is_fenced_out(self) -> bool:
        self._has_lapsed = self._has_lapsed or has_lapsed(self._launch.fence)
        return self._has_lapsed

    def _prepare(self) -> bool:
        """Returns False while the disk is full, which is no reason to fail a step."""
        launch, folders = self._launch, self._shared.folders
        try:
            if launch.attempts_before:
                earlier = (
                    AttemptNumber(Kind.ATTEMPT, n + 1) for n in range(launch.attempts_before)
                )
                end_processes([attempt_id(launch.mark, number) for number in earlier])
            if launch.attempts_before and not launch.is_question:
                remove_tree(self._artifacts)
                remove_tree(paths.checkpoint_folder(self._folder, launch.mark, launch.resets - 1))
            if not (launch.is_question and os.path.isdir(self._artifacts)):
                folders.provide(self._artifacts)
            if not launch.attempts_before or not os.path.isdir(self._checkpoint):
                folders.provide(self._checkpoint)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT):
                return False
            raise NotStarted(error) from None
        return True

    def _variables(self) -> dict[str, str]:
        launch = self._launch
        of_sync = {
            "ONWARD_ASSET": launch.asset or "",
            "NAGI_EXECUTION_ID": launch.execution,
            "TRACEPARENT": f"00-{launch.uid:0>32}-{launch.mark[:16]}-01",
        }
        return (of_sync if launch.asset else {}) | {
            "ONWARD_EXECUTION_ID": launch.execution,
            "ONWARD_STEP_ID": launch.step,
            "ONWARD_ATTEMPT": str(launch.attempts_before + (not launch.is_question)),
            "ONWARD_IDEMPOTENCY_KEY": launch.idempotency_key,
            "ONWARD_ARTIFACTS": self._artifacts,
            "ONWARD_CHECKPOINT": self._checkpoint,
            "ONWARD_OUTPUT": self._output,
            MARK: launch.attempt,
        }

    def _command(self) -> Receipt:
        job, shared = self._launch.job, self._shared
        child = _started(
            lambda: Child(
                job.argv, shared.env_for(self._launch) | self._variables(), shared.project
            )
        )
        sinks = self._begin(child)
        cut_short = self._watch(child, sinks, lambda: child.has_exited)
        is_clean = not cut_short and child.process.returncode == 0
        self._end(
            child,
            sinks,
            linger=not cut_short,
            hunt=bool(cut_short) or (not is_clean and self._may_have_effects),
        )
        self._log.end()
        if not is_clean:
            return cut_short or self._bad_exit(child.process.returncode)
        return self._completed(output_from_stdout(self._log.stdout))

    def _call(self) -> Receipt:
        job = self._launch.job
        interpreter = _started(
            lambda: self._shared.interpreters.take(self._shared.env_for(self._launch))
        )
        sinks = self._begin(interpreter) | {interpreter.channel: interpreter.hear}
        interpreter.ask({"call": job.call, "arguments": job.arguments, "env": self._variables()})
        cut_short = self._watch(
            interpreter, sinks, lambda: interpreter.has_replied or interpreter.has_exited
        )
        interpreter.drain(sinks)
        reply: dict[str, Any] = (
            interpreter.reply() if interpreter.has_replied and not cut_short else {}
        )
        self._release(interpreter, sinks, reply)
        if "stale" in reply:
            return self._call()
        if "output" in reply:
            return self._completed(reply["output"])
        if "error" in reply:
            return self._receipt(Outcome.FAILED, reply["error"])._replace(**reply["details"])
        return cut_short or self._bad_exit(interpreter.process.returncode)

    def _release(
        self, interpreter: Interpreter, sinks: Mapping[int, Sink], reply: dict[str, Any]
    ) -> None:
        if reply.get("spent") is False:
            self._shared.interpreters.put_back(interpreter)
        else:
            interpreter.dismiss()
            self._end(interpreter, sinks, linger=bool(reply), hunt="error" in reply or not reply)

    def _begin(self, child: Child) -> dict[int, Sink]:
        with suppress(OSError):
            self._shared.journal.started(self._launch.attempt, child.leader)
        return {child.stdout: self._log.from_stdout, child.stderr: self._log.from_stderr}

    def _watch(
        self, child: Child, sinks: Mapping[int, Sink], is_over: Callable[[], bool]
    ) -> Receipt | None:
        """Returns a receipt only if the attempt has to be cut short."""
        watched = watch(
            child, sinks, self._deadline, is_over, lambda: self._must_yield() or self._is_unwanted()
        )
        if watched is Watched.ENDED:
            return None
        if watched is Watched.TIMED_OUT:
            seconds = round(self._launch.timeout_seconds or 0, 3)
            return self._receipt(Outcome.FAILED, f"timed out after {seconds:g}s")._replace(
                killed=Kill.TIMEOUT
            )
        if self._must_yield():
            self._kill(child)
            return self._receipt(Outcome.STOPPED, f"was stopped, {_LEASE_LOST}")._replace(
                killed=Kill.LEASE
            )
        return self._receipt(Outcome.STOPPED, "was stopped")._replace(killed=Kill.STOP)

    def _must_yield(self) -> bool:
        return self._launch.is_repeatable and self._is_fenced_out()

    def _kill(self, child: Child) -> None:
        """Kills with no grace, since another host may be about to start its step again."""
        end_processes([self._launch.attempt], [child.leader])

    def _end(self, child: Child, sinks: Mapping[int, Sink], *, linger: bool, hunt: bool) -> None:
        """Ends what is left in its process group or, with `hunt`, anywhere."""
        until = time.monotonic() + (_LINGER_SECONDS if linger else 0)
        while (
            is_left := not child.has_exited or child.has_left_processes
        ) and time.monotonic() < until:
            child.pump(sinks, 0.01)
        if is_left or hunt:
            arguments = ([self._launch.attempt], [child.leader], GRACE_SECONDS)
            hunter = threading.Thread(target=end_processes, args=arguments)
            hunter.start()
            while hunter.is_alive():  # a process that cannot write its last words cannot end
                child.pump(sinks, 0.005)
                if self._must_yield():
                    self._kill(child)
            if child.has_left_processes:
                with suppress(OSError):
                    os.killpg(child.process.pid, signal.SIGKILL)
        child.process.wait()
        child.drain(sinks)
        child.close()

    def _completed(self, output: str | None) -> Receipt:
        try:
            if (written := take_output_file(self._output)).strip():
                output = output_from_file(written)
        except ValueError as error:
            return self._receipt(Outcome.FAILED, str(error))
        if output and self._mask and self._launch.secrets:
            output = self._mask.on_json(output)
        output = output and output_there(output, self._launch.folder, self._folder)
        return Receipt(self._launch.attempt, Outcome.COMPLETED, output=output)

    def _bad_exit(self, code: int) -> Receipt:
        if code < 0:
            name = next(
                (known.name for known in signal.Signals if known == -code), f"signal {-code}"
            )
            outcome = Outcome.IN_DOUBT if -code in _SHUTDOWN_SIGNALS else Outcome.FAILED
            return self._receipt(outcome, f"was killed by {name}")
        error = f"exit code {code}: {self._log.last_complaint}".removesuffix(": ")
        return self._receipt(Outcome.FAILED, error)._replace(causes=[code])

    def _keep_artifacts(self) -> list[str]:
        may_go = not self._launch.keep_artifacts_folder
        if may_go and self._shared.folders.take_back_if_unused(self._artifacts):
            return []
        if not os.path.isdir(self._artifacts):
            return []
        files = flush_tree(self._artifacts)
        flush_parents(self._artifacts, self._shared.state_dir)
        return files

    def _concealed(self, text: str) -> str:
        return self._mask.on_text(text) if self._mask else text

    def _receipt(self, outcome: Outcome, error: str) -> Receipt:
        storable = self._concealed(error).encode(errors="replace").decode().replace("\0", "")
        return Receipt(self._launch.attempt, outcome, error=storable[:_MAX_ERROR_CHARACTERS])


class NotStarted(Exception):
    pass


def _started(start: Callable[[], C]) -> C:
    try:
        return start()
    except OSError as error:
        if error.errno == errno.E2BIG:
            raise NotStarted("an argument or env value is too long; pass it as a file") from None
        raise NotStarted(f"{error.filename or 'it'}: {error.strerror}") from None
    except MissingVariable:
        raise
    except ValueError as error:
        raise NotStarted(f"an argument or env value cannot be passed ({error})") from None
