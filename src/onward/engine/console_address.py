"""Where people reach the console, for the links in notifications."""

from contextlib import suppress
from pathlib import Path

DEFAULT_PORT = 8420


class ConsoleAddress:
    """Gives the setting `publicUrl` or, without one, the address that a server last had."""

    def __init__(self, state_dir: str, public_url: str | None) -> None:
        self._file = Path(state_dir, "address")
        self._public_url = public_url

    def read(self) -> str:
        last_served = self._file.read_text() if self._file.exists() else ""
        return (self._public_url or last_served or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")

    def note(self, address: str) -> None:
        with suppress(OSError):
            self._file.write_text(address)
