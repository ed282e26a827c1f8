"""A process that the keeper started, and the output that comes from it."""

import os
import select
import signal
from contextlib import suppress
from functools import partial

from onward.runners.keeper.log import Log
from onward.runners.keeper.loop import Loop, Task
from onward.runners.keeper.processes import SessionLeader
from onward.runners.keeper.spawn import Spawned

_CHUNK_BYTES = 1 << 16
_PIPE_CHUNKS = 32  # more than a pipe can hold


class Child:
    """A process in the keeper's loop. Its output goes to `log`, and its end wakes `task`."""

    def __init__(self, loop: Loop, spawned: Spawned) -> None:
        self.pid = spawned.pid
        self.leader = SessionLeader(spawned.pid, spawned.at, spawned.mark)
        self.log: Log | None = None
        self.task: Task | None = None
        self.code: int | None = None
        self._loop = loop
        self._stdout, self._pipes = spawned.stdout, [spawned.stdout, spawned.stderr]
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

    def kill(self) -> None:
        """Kills it with its process group, unless it has ended and its id may be another's."""
        if self.code is None:
            with suppress(OSError):
                os.killpg(self.pid, signal.SIGKILL)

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
