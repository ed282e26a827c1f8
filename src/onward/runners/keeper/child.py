"""A process that the keeper started, and the output that comes from it."""

import errno
import os
import select
import signal
import time
from collections.abc import Mapping, Sequence
from functools import partial

from onward.runners.keeper.log import Log
from onward.runners.keeper.loop import Loop, Task
from onward.runners.keeper.processes import MARK, SessionLeader

_CHUNK_BYTES = 1 << 16
_PIPE_CHUNKS = 32  # more than a pipe can hold
_IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
_MARK = MARK.encode()
CHANNEL = 3


class Child:
    """A process in a session of its own. Its output goes to `log`, and its end wakes `task`."""

    def __init__(
        self,
        loop: Loop,
        argv: Sequence[str],
        env: Mapping[bytes, bytes],
        folder: str,
        channel: int | None = None,
    ) -> None:
        """Raises OSError or ValueError. It finds `channel` as its descriptor `CHANNEL`."""
        self.log: Log | None = None
        self.task: Task | None = None
        self.code: int | None = None
        self._loop = loop
        ends: list[int] = []
        try:
            ends += os.pipe()
            ends += os.pipe()
            passed = [ends[1], ends[3]] if channel is None else [ends[1], ends[3], channel]
            self.pid = _spawn(argv, env, folder, passed)
        except BaseException:
            for end in ends[::2]:
                os.close(end)
            raise
        finally:
            for end in ends[1::2]:
                os.close(end)
        self.leader = SessionLeader(self.pid, time.time(), env[_MARK].decode())
        self._stdout, self._pipes = ends[0], ends[::2]
        self._poll = select.poll()
        for pipe in self._pipes:
            self._poll.register(pipe, select.POLLIN)
            loop.listen(pipe, partial(self._read, pipe))
        loop.await_exit(self.pid, self._note_exit)

    def drain(self) -> None:
        """Takes what is in the pipes now. Something left behind may keep them open for ever."""
        for _ in range(_PIPE_CHUNKS):
            if not (self._pipes and (ready := self._poll.poll(0))):
                return
            for pipe, _ in ready:
                self._read(pipe)

    @property
    def has_left_processes(self) -> bool:
        try:
            os.killpg(self.pid, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def close(self) -> None:
        for pipe in self._pipes[:]:
            self._close(pipe)

    def _read(self, pipe: int) -> None:
        if not (data := os.read(pipe, _CHUNK_BYTES)):
            self._close(pipe)
        elif self.log:
            (self.log.from_stdout if pipe == self._stdout else self.log.from_stderr)(data)

    def _close(self, pipe: int) -> None:
        self._pipes.remove(pipe)
        self._poll.unregister(pipe)
        self._loop.forget(pipe)
        os.close(pipe)

    def _note_exit(self, code: int) -> None:
        self.code = code
        self._loop.wake(self.task)


def _spawn(argv: Sequence[str], env: Mapping[bytes, bytes], folder: str, passed: list[int]) -> int:
    """Its standard input is the keeper's own, which is empty."""
    os.chdir(folder)  # `posix_spawn` cannot, and the keeper itself names no relative path
    copies = [(os.POSIX_SPAWN_DUP2, ours, theirs) for theirs, ours in enumerate(passed, 1)]
    program = argv[0] if "/" in argv[0] else _on_path(argv[0], env)
    return os.posix_spawn(
        program, [*argv], env, file_actions=copies, setsid=True, setsigdef=_IGNORED_BY_PYTHON
    )


def _on_path(name: str, env: Mapping[bytes, bytes]) -> str:
    failure = errno.ENOENT
    for folder in os.fsdecode(env.get(b"PATH", os.defpath)).split(":"):
        if os.access(path := f"{folder or '.'}/{name}", os.F_OK):
            if os.access(path, os.X_OK) and not os.path.isdir(path):
                return path
            failure = errno.EACCES
    raise OSError(failure, os.strerror(failure), name)
