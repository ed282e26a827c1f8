"""A socket in the keeper's loop. Whoever is at its other end cannot make the keeper wait."""

import os
import select
from collections.abc import Callable

from onward.runners.keeper.loop import Loop


class Channel:
    def __init__(self, loop: Loop, descriptor: int, hear: Callable[[bytes], None]) -> None:
        """`hear` is given what comes, and at the end an empty piece."""
        self._loop = loop
        self._descriptor = descriptor
        self._hear = hear
        self._unsent = bytearray()
        self._is_open, self._is_full = True, False
        os.set_blocking(descriptor, False)
        loop.listen(descriptor, self.attend)

    def send(self, data: bytes) -> None:
        if self._is_open:
            self._unsent += data
            self._write()

    def attend(self) -> None:
        if not self._is_open:
            return
        if self._unsent:
            self._write()
        try:
            data = os.read(self._descriptor, 1 << 16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        if not data:
            self.close()
        self._hear(data)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self._loop.forget(self._descriptor)
            os.close(self._descriptor)

    def _write(self) -> None:
        try:
            del self._unsent[: os.write(self._descriptor, self._unsent)]
        except BlockingIOError:
            pass
        except OSError:
            self._unsent.clear()  # the other end is gone, which the next read tells
        if self._is_full != bool(self._unsent):
            self._is_full = not self._is_full
            events = select.POLLIN | select.POLLOUT * self._is_full
            self._loop.listen(self._descriptor, self.attend, events)
