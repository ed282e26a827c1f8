"""A process that the keeper started, and the output that comes from it."""

import os
import select
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from onward.runners.keeper.processes import MARK, SessionLeader

_CHUNK_BYTES = 1 << 16
_PIPE_CHUNKS = 32  # more than a pipe can hold
_EXIT_POLL_SECONDS = 0.005

Sink = Callable[[bytes], None]


class Child:
    def __init__(
        self, argv: Sequence[str], env: Mapping[str, str], cwd: str, pass_fds: Sequence[int] = ()
    ) -> None:
        self.process = subprocess.Popen(
            argv,
            env=env,
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            bufsize=0,
            pass_fds=pass_fds,
            start_new_session=True,
        )
        assert self.process.stdout and self.process.stderr
        self.leader = SessionLeader(self.process.pid, time.time(), env[MARK])
        self._pipes = (self.process.stdout, self.process.stderr)
        self.stdout, self.stderr = (pipe.fileno() for pipe in self._pipes)
        self._poll = select.poll()
        self._open: set[int] = set()
        self.listen_to(self.stdout)
        self.listen_to(self.stderr)
        self._exit = _exit_descriptor(self.process.pid)
        if self._exit is not None:
            self._poll.register(self._exit, select.POLLIN)

    def listen_to(self, descriptor: int) -> None:
        self._poll.register(descriptor, select.POLLIN)
        self._open.add(descriptor)

    def pump(self, sinks: Mapping[int, Sink], seconds: float) -> bool:
        """Waits until there is output or the process ends. Returns whether there was output."""
        if self._exit is None and not self._open & {self.stdout, self.stderr}:
            seconds = min(seconds, _EXIT_POLL_SECONDS)
        was_heard = False
        for descriptor, _ in self._poll.poll(max(seconds, 0) * 1000):
            data = os.read(descriptor, _CHUNK_BYTES) if descriptor != self._exit else b""
            if data:
                sinks[descriptor](data)
                was_heard = True
            else:
                self._poll.unregister(descriptor)
                self._open.discard(descriptor)
        return was_heard

    def drain(self, sinks: Mapping[int, Sink]) -> None:
        """Takes what is in the pipes now. Something left behind may keep them open for ever."""
        for _ in range(_PIPE_CHUNKS):
            if not self.pump(sinks, 0):
                return

    @property
    def has_exited(self) -> bool:
        return self.process.poll() is not None

    @property
    def has_left_processes(self) -> bool:
        try:
            os.killpg(self.process.pid, 0)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def close(self) -> None:
        for pipe in self._pipes:
            pipe.close()
        if self._exit is not None:
            os.close(self._exit)


def _exit_descriptor(pid: int) -> int | None:
    """Opens a descriptor that becomes readable when the process ends, if the system can."""
    if hasattr(os, "pidfd_open"):
        with suppress(OSError):
            return os.pidfd_open(pid)
    return None
