"""How other threads end an engine's wait."""

import socket
from contextlib import suppress


class Wakeup:
    def __init__(self) -> None:
        self._heard, self._rung = socket.socketpair()
        self._heard.setblocking(False)
        self._rung.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):  # it has been rung enough, or nobody listens any more
            self._rung.send(b".")

    def fileno(self) -> int:
        return self._heard.fileno()

    def silence(self) -> None:
        with suppress(OSError):
            self._heard.recv(1 << 16)

    def close(self) -> None:
        self._heard.close()
        self._rung.close()
