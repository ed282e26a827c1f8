"""Noting the signals that ask an engine to stop or to cancel, for its loop to heed."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Signals:
    told_to_stop: bool = False
    interrupts: int = 0

    def note(self, number: int, _: object) -> None:
        if number == signal.SIGINT:
            self.interrupts += 1
        else:
            self.told_to_stop = True


@contextmanager
def noting_signals() -> Iterator[Signals]:
    signals = Signals()
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        numbers.append(signal.SIGHUP)
    if threading.current_thread() is not threading.main_thread():
        numbers = []
    before = {number: signal.signal(number, signals.note) for number in numbers}
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler or signal.SIG_DFL)
