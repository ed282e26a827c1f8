"""Empty folders for steps. Most stay empty, and moving one costs far less than making one."""

import itertools
import os
from contextlib import suppress

from onward.core.disk import make_folders


class SpareFolders:
    def __init__(self, home: str, state_dir: str) -> None:
        self._state_dir = state_dir
        self._home = home
        self._spares: list[str] = []
        self._numbers = itertools.count()
        self._usual_mode = 0
        with suppress(OSError):
            os.mkdir(home)
            self._usual_mode = os.lstat(home).st_mode

    def provide(self, path: str) -> None:
        """Puts an empty folder at a path where nothing is yet."""
        with suppress(IndexError):
            spare = self._spares.pop()
            try:
                self._move(spare, path)
                return
            except OSError:
                self._spares.append(spare)
        make_folders(path, self._state_dir)

    def take_back_if_unused(self, path: str) -> bool:
        spare = f"{self._home}/{next(self._numbers)}"
        with suppress(OSError):
            if not os.listdir(path) and os.lstat(path).st_mode == self._usual_mode:
                os.rename(path, spare)
                self._spares.append(spare)
                return True
        return False

    def _move(self, folder: str, path: str) -> None:
        try:
            os.rename(folder, path)
        except FileNotFoundError:
            make_folders(os.path.dirname(path), self._state_dir)
            os.rename(folder, path)
