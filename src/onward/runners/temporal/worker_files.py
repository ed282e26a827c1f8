"""What becomes of a worker's logs and artifacts when there is no bucket to take them."""

import json
import os
from contextlib import suppress

from onward.core import paths
from onward.core.attempts import Attempt, Launch, Outcome, Receipt
from onward.core.disk import flush_path, has_files
from onward.runners.keeper.log import Log
from onward.runners.temporal.payloads import Result
from onward.runners.temporal.warning import warn

_TAIL_BYTES = 256 << 10
_NEEDS_BUCKET = "files pass between machines only through a bucket: set backend in onward.yaml"


def with_files(state: str, launch: Launch, receipt: Receipt) -> Result:
    """Adds the end of the attempt's log to its result, on the worker."""
    if launch.bucket:
        return Result(receipt)
    folder = paths.execution_folder(state, launch.uid)
    uses_artifacts = f"/{launch.uid}/artifacts/" in json.dumps(launch.job)
    if receipt.outcome == Outcome.FAILED and uses_artifacts and folder != launch.folder:
        receipt = receipt._replace(error=f"{receipt.error} ({_NEEDS_BUCKET})")
    return Result(receipt, _tail(paths.log_file(folder, launch.step, launch.number)), launch.uid)


def bring_home(state: str, attempt: Attempt, result: Result, *, warns: bool) -> None:
    """Writes the log from a result on the engine's host, unless the worker shares its folder."""
    if not result.uid:
        return
    folder, text = paths.execution_folder(state, result.uid), result.log
    artifacts = paths.artifacts_folder(folder, attempt.step)
    if not has_files(artifacts, result.receipt.artifacts, result.receipt.sizes):
        if warns:
            step = f"step '{attempt.step}' of {attempt.execution}"
            warn(f"The artifacts of {step} stay on its worker; {_NEEDS_BUCKET}.")
        text += f"\n[onward: its artifacts stay on the worker; {_NEEDS_BUCKET}]\n".encode()
    if not os.path.exists(path := paths.log_file(folder, attempt.step, attempt.number)):
        # Several processes may be told at once, so each writes a whole file and renames it.
        draft = Log(draft_path := f"{path}.{os.urandom(4).hex()}", state)
        draft.from_stderr(text)
        draft.close()
        with suppress(OSError):
            os.replace(draft_path, path)
            flush_path(os.path.dirname(path))


def _tail(path: str) -> bytes:
    try:
        with open(path, "rb") as log:
            skipped = log.seek(max(0, os.fstat(log.fileno()).st_size - _TAIL_BYTES))
            note = f"[onward: the first {skipped} bytes stay on the worker; {_NEEDS_BUCKET}]\n"
            return (note.encode() if skipped else b"") + log.read(_TAIL_BYTES)
    except OSError:
        return b""
