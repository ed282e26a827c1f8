"""The keeper's pool of warm interpreters."""

import time
from collections.abc import Callable
from typing import Any

from onward.core.attempts import Job
from onward.runners.interpreter import messages
from onward.runners.keeper.channel import Channel
from onward.runners.keeper.child import Child
from onward.runners.keeper.loop import Loop, Task, Waiting
from onward.runners.keeper.spawn import Spawned, own_python, spawn_interpreter
from onward.runners.keeper.surroundings import ProjectFolder, Surroundings

_MAX_IDLE = 16
_PATIENCE_SECONDS = 0.02  # about half of what it takes to start one
_SLOW_START_SECONDS = 0.5

Purpose = tuple[str, Surroundings]
"""The module whose functions an interpreter runs, or none so far, and where."""


class Interpreter(Child):
    def __init__(self, loop: Loop, spawned: Spawned, purpose: Purpose) -> None:
        super().__init__(loop, spawned)
        self.purpose = purpose
        self.reply: dict[str, Any] = {}
        self.expected_at = time.monotonic() + _SLOW_START_SECONDS
        """When it was ready, or until when it is taken to be starting."""
        self.is_ready = False
        self.on_saying: Callable[[str], None] = lambda _: None
        self._received = bytearray()
        self._channel = Channel(loop, spawned.channel, self._hear)

    def ask(self, job: Job, variables: dict[bytes, bytes], history: Any = None) -> None:
        """With a `history`, the job's function is a flow's body."""
        self.reply = {}
        self.tell((job.call, job.arguments, variables, history))

    def tell(self, message: Any) -> None:
        self._channel.send(messages.packed(message))

    def drain(self) -> None:
        super().drain()
        if not self.is_ready:
            self._channel.attend()

    def close(self) -> None:
        """Closing its channel tells it to exit, as any Python program does."""
        self._channel.close()
        super().close()

    def _hear(self, data: bytes) -> None:
        if data and not self.is_ready:
            self.is_ready, self.expected_at = True, time.monotonic()
            data = data.removeprefix(messages.READY)
        self._received += data
        try:
            while "says" in ((reply := messages.unpacked(self._received)) or ()):
                del self._received[: messages.size_of_first(self._received)]
                self.on_saying(reply["says"])
        except Exception:
            reply = ()
        if reply is not None:
            self._received.clear()
            self.reply = reply if isinstance(reply, dict) else {"garbled": True}
            self._loop.wake(self.task)


class _Crew:
    """The interpreters of one purpose, and the attempts that wait for one."""

    def __init__(self) -> None:
        self.idle: list[Interpreter] = []
        self.busy: set[Interpreter] = set()
        self.waiting: dict[Task, None] = {}
        self._most = 1

    def may_grow(self, waited_since: float) -> bool:
        """Quick steps take turns sooner than a new one starts. For slow ones, the crew doubles."""
        if not self.busy:
            return True
        if len(self.busy) >= self._most:
            waited_since = max(waited_since, *(one.expected_at for one in self.busy))
        if time.monotonic() < waited_since + _PATIENCE_SECONDS:
            return False
        if len(self.busy) >= self._most:
            self._most = 2 * len(self.busy)
        return True


class Interpreters:
    def __init__(self, loop: Loop, project: ProjectFolder) -> None:
        self._loop = loop
        self._project = project
        self._crews: dict[Purpose, _Crew] = {}
        self._idle: dict[Interpreter, None] = {}  # the longest idle first
        self._blank: Interpreter | None = None

    def take_in(self, first: Spawned, inode: int) -> None:
        """Keeps one that began ahead of need, for a step with no surroundings of its own."""
        self._blank = Interpreter(self._loop, first, ("", Surroundings(first.folder, inode)))

    def take(self, purpose: Purpose) -> Waiting[Interpreter]:
        """Raises OSError or ValueError if one has to be started, and cannot be."""
        asked_at, task = time.monotonic(), self._loop.current
        while True:
            crew = self._crews.get(purpose) or self._crews.setdefault(purpose, _Crew())
            if crew.idle:
                del self._idle[interpreter := crew.idle.pop()]
            elif crew.may_grow(asked_at):
                interpreter = self._new(purpose)
            else:
                crew.waiting[task] = None
                yield _PATIENCE_SECONDS
                crew.waiting.pop(task, None)
                continue
            if interpreter.code is None:
                crew.busy.add(interpreter)
                return interpreter
            interpreter.close()

    def put_back(self, interpreter: Interpreter) -> None:
        interpreter.log = interpreter.task = None
        self._crews[interpreter.purpose].idle.append(interpreter)
        self._idle[interpreter] = None
        self.strike_off(interpreter)
        if len(self._idle) > _MAX_IDLE:
            del self._idle[oldest := next(iter(self._idle))]
            self._crews[oldest.purpose].idle.remove(oldest)
            self.strike_off(oldest)
            oldest.close()

    def strike_off(self, interpreter: Interpreter) -> None:
        """Notes that it is busy no more, so that no attempt waits for it."""
        if crew := self._crews.get(interpreter.purpose):
            crew.busy.discard(interpreter)
            if crew.waiting:
                del crew.waiting[task := next(iter(crew.waiting))]
                self._loop.wake(task)
            elif not (crew.idle or crew.busy):
                del self._crews[interpreter.purpose]

    def _new(self, purpose: Purpose) -> Interpreter:
        blank, self._blank = self._blank, None
        if blank and blank.purpose[1] == purpose[1]:
            blank.purpose = purpose
            return blank
        if blank:
            blank.close()
        env = self._project.environment_in(around := purpose[1])
        python = around.python or own_python(self._project.path, around.project)
        spawned = spawn_interpreter(python, around.project, around.folder, env)
        return Interpreter(self._loop, spawned, purpose)
