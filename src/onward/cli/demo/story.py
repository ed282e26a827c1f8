"""The tour. It runs the real commands in a scratch project, and prints what they print."""

import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onward.errors import OnwardError
from onward.project.crash import crashable_command

_ID = "today"


def tell() -> None:
    with tempfile.TemporaryDirectory(prefix="onward-demo-") as scratch:
        project = Path(scratch, "digest")
        shutil.copytree(Path(__file__).with_name("project"), project)
        _Tour(project).tell()


class _Tour:
    def __init__(self, project: Path) -> None:
        self._project = project

    def tell(self) -> None:
        _heading("A daily digest in three modules. Two are safe to repeat; the delivery is not.")
        print((self._project / "workflows/digest.yaml").read_text(), end="")

        _heading("1. It runs, and every process is killed in the middle of the report.")
        self._crash_in("report/write", "run", "digest", "--id", _ID)
        self._onward("list")

        _heading("2. The report is idempotent, so it resumes by itself. Next kill: the delivery.")
        self._crash_in("deliver/send", "recover")

        _heading("3. The digest may or may not have gone out. Onward stops, and says why.")
        self._onward("recover")

        _heading("4. A person looks, sees that it did not go out, and retries.")
        print(f"Digests in the mailbox: {self._read('mailbox.txt').count(' orders')}")
        self._onward("retry", _ID)
        print(f"\nThe mailbox now holds:\n{self._read('mailbox.txt')}", end="")

        _heading("5. Every decision is in the audit log.")
        self._onward("audit")
        counts = Counter(self._read("started.txt").split())
        print(
            "\nStarts, as the steps counted them:", ", ".join(f"{s} {n}" for s, n in counts.items())
        )
        _heading("Your turn: `onward init`, then `onward run hello`.")

    def _onward(self, *words: str) -> None:
        with self._started(words) as process:
            if process.wait():
                raise OnwardError(f"`onward {words[0]}` exited with {process.returncode}")

    def _crash_in(self, step: str, *words: str) -> None:
        hold = self._project / f"hold-{step.partition('/')[0]}"
        hold.touch()
        with self._started(words) as process:
            while step not in self._read("started.txt").split():
                if process.poll() is not None:
                    raise OnwardError(f"`onward {words[0]}` ended before it reached {step}")
                time.sleep(0.02)
            time.sleep(0.3)  # only so that its progress is on the screen
        print(f"*** SIGKILL to the engine, its keeper and the interpreter, during {step}")
        hold.unlink()

    @contextmanager
    def _started(self, words: tuple[str, ...]) -> Iterator["subprocess.Popen[bytes]"]:
        print(f"$ onward {' '.join(words)}", flush=True)
        with crashable_command(self._project, words) as process:
            yield process

    def _read(self, name: str) -> str:
        file = self._project / name
        return file.read_text() if file.exists() else ""


def _heading(text: str) -> None:
    print(f"\n\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)
