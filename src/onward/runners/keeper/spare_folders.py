"""Empty folders for steps. Most stay empty, and moving one costs far less than making one."""

import itertools
import os
from contextlib import suppress

from onward.core.disk import remove_tree


class SpareFolders:
    def __init__(self, home: str) -> None:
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
                _move(spare, path)
                return
            except OSError:
                self._spares.append(spare)
        os.makedirs(path, exist_ok=True)

    def take_back_if_unused(self, path: str) -> bool:
        spare = f"{self._home}/{next(self._numbers)}"
        with suppress(OSError):
            if not os.listdir(path) and os.lstat(path).st_mode == self._usual_mode:
                os.rename(path, spare)
                self._spares.append(spare)
                return True
        return False

    def take_back(self, path: str) -> None:
        """Removes the folder, and all in it."""
        if not self.take_back_if_unused(path):
            with suppress(OSError):
                remove_tree(path)


def _move(folder: str, path: str) -> None:
    try:
        os.rename(folder, path)
    except FileNotFoundError:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.rename(folder, path)
