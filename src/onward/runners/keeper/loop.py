"""The keeper's one loop. It waits for descriptors, children and times, and resumes its tasks.

A task is a generator that yields how many seconds it may be left alone. It can be resumed sooner,
so it checks for itself whether what it waits for has come.
"""

import heapq
import itertools
import math
import os
import queue
import select
import signal
import threading
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Generic, TypeVar

T = TypeVar("T")
Waiting = Generator[float, None, T]

TICK_SECONDS = 0.1
"""How often a task looks for what cannot wake it, such as a request to stop."""


class Task:
    __slots__ = ("steps", "timer")

    def __init__(self, steps: Waiting[None]) -> None:
        self.steps = steps
        self.timer = 0  # the number of the one that counts


class Errand(Generic[T]):
    """Work that blocks, and so is done on a thread."""

    def __init__(self, work: Callable[[], T], task: Task) -> None:
        self.task = task
        self.is_done = False
        self._work = work
        self._error: BaseException | None = None

    def run(self) -> None:
        try:
            self._result = self._work()
        except BaseException as error:
            self._error = error

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._result


class Loop:
    """Runs tasks one at a time. A task must let no error out."""

    def __init__(self) -> None:
        self.tasks: set[Task] = set()
        self.current: Task
        self._ready: dict[Task, None] = {}
        self._timers: list[tuple[float, int, Task]] = []
        self._numbers = itertools.count(1)
        self._poll = select.poll()
        self._listeners: dict[int, Callable[[], None]] = {}
        self._on_exit: dict[int, Callable[[int], None]] = {}
        self._to_do: queue.SimpleQueue[Errand[Any]] = queue.SimpleQueue()
        self._done: list[Errand[Any]] = []
        self._idle_threads = 0
        self._heard, self._bell = os.pipe()
        os.set_blocking(self._bell, False)
        self.listen(self._heard, self._answer_bell)
        signal.set_wakeup_fd(self._bell, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        signal.raise_signal(signal.SIGCHLD)  # for a child that has ended already

    def start(self, steps: Waiting[None]) -> None:
        self.tasks.add(task := Task(steps))
        self._ready[task] = None

    def wake(self, task: Task | None) -> None:
        if task in self.tasks:
            self._ready[task] = None

    def listen(
        self, descriptor: int, listener: Callable[[], None], events: int = select.POLLIN
    ) -> None:
        self._poll.register(descriptor, events)
        self._listeners[descriptor] = listener

    def forget(self, descriptor: int) -> None:
        if self._listeners.pop(descriptor, None):
            self._poll.unregister(descriptor)

    def await_exit(self, pid: int, listener: Callable[[int], None]) -> None:
        self._on_exit[pid] = listener

    def turn(self) -> None:
        """Waits for something to happen, and runs the tasks that it concerns."""
        timers, ready = self._timers, self._ready
        while timers and timers[0][1] != timers[0][2].timer:
            heapq.heappop(timers)
        seconds = 0 if ready else max(0, timers[0][0] - time.monotonic()) if timers else None
        for descriptor, _ in self._poll.poll(seconds and seconds * 1000):
            self._listeners[descriptor]()
        now = time.monotonic()
        while timers and timers[0][0] <= now:
            _, number, task = heapq.heappop(timers)
            if number == task.timer:
                ready[task] = None
        self._ready = {}
        for task in ready:
            self._resume(task)

    def send_errand(self, work: Callable[[], T]) -> Errand[T] | None:
        """Has a thread do it, and then wake the current task. Gives None if none can be started."""
        if self._idle_threads:
            self._idle_threads -= 1
        else:
            try:
                threading.Thread(target=self._run_errands, daemon=True).start()
            except (RuntimeError, MemoryError):
                return None
        self._to_do.put(errand := Errand(work, self.current))
        return errand

    def aside(self, work: Callable[[], T]) -> Waiting[T]:
        """Does work that blocks for a moment: on a thread or, if there is none to be had, here."""
        if (errand := self.send_errand(work)) is None:
            return work()
        while not errand.is_done:
            yield math.inf
        return errand.result()

    def _resume(self, task: Task) -> None:
        self.current, task.timer = task, 0
        if (seconds := next(task.steps, None)) is None:
            self.tasks.discard(task)
        elif seconds != math.inf:
            task.timer = next(self._numbers)
            heapq.heappush(self._timers, (time.monotonic() + seconds, task.timer, task))

    def _run_errands(self) -> None:
        while True:
            errand = self._to_do.get()
            errand.run()
            self._done.append(errand)
            with suppress(BlockingIOError):
                os.write(self._bell, b"\0")

    def _answer_bell(self) -> None:
        rings = os.read(self._heard, 1 << 16)
        while self._done:
            errand = self._done.pop()
            errand.is_done = True
            self._idle_threads += 1
            self.wake(errand.task)
        while signal.SIGCHLD in rings and self._on_exit:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                break
            if listener := self._on_exit.pop(pid, None):
                listener(os.waitstatus_to_exitcode(status))


def sleep(seconds: float) -> Waiting[None]:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        yield left
