"""The user's own source files: who may import them, and whether they have been edited."""

import os
import sys
import time
from importlib import machinery
from types import CodeType, FrameType, ModuleType

_CLOCK_TICK_NANOSECONDS = 10_000_000  # file times lag the clock by up to this much
_STANDARD = os.path.dirname(os.__file__) + "/"
_ONWARD = __file__.rsplit("/", 3)[0] + "/"
_LIBRARIES = (_STANDARD, os.path.realpath(_STANDARD) + "/", _ONWARD, "<", "built-in", "frozen")
# Other parts of `importlib`, such as `metadata`, are libraries like any other.
_MACHINERY = (
    *("importlib._bootstrap", "importlib.util", "_frozen_importlib"),
    "onward.runners.interpreter.imports",
)


def is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES) or "/site-packages/" in file or "/dist-packages/" in file


class ProjectFinder(machinery.FileFinder):
    """Finds the project's modules, but never for Onward, nor in place of what a library needs."""

    def __init__(self, project: str, step: CodeType) -> None:
        """`step` is the code that imports and calls on behalf of the user."""
        super().__init__(
            project,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )
        self._step = step

    def find_spec(self, name: str, target: ModuleType | None = None) -> machinery.ModuleSpec | None:
        spec = super().find_spec(name, target)
        return spec if spec and self._may_import(name, sys._getframe(1)) else None

    def _may_import(self, name: str, frame: FrameType | None) -> bool:
        while frame and frame.f_code is not self._step:
            file = frame.f_code.co_filename
            if not _is_import_machinery(frame):
                if not is_library(file):
                    return True
                if file.startswith(_ONWARD) or name in sys.stdlib_module_names:
                    return False
            frame = frame.f_back
        return True


def _is_import_machinery(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module == "importlib" or module.startswith(_MACHINERY)


class Sources:
    """The files of the user's own modules, so that edited code never runs from memory."""

    def __init__(self, links: dict[str, str]) -> None:
        """`links` has the folders of `sys.path` that lie behind a link, with where that led."""
        self._links = links
        self._began_at = 0
        self._seen = set(sys.modules)
        self._versions: dict[str, tuple[int, int] | None] = {}

    def begin(self) -> None:
        self._began_at = time.time_ns()

    def note_imports(self) -> None:
        """Call it soon after an import, since a deploy may move a link in the file's path."""
        if len(sys.modules) == len(self._seen) and next(reversed(sys.modules)) in self._seen:
            return
        for name in sys.modules.keys() - self._seen:
            file = getattr(sys.modules[name], "__dict__", {}).get("__file__")
            if isinstance(file, str) and not is_library(file):
                version = _version_of(file)
                # A file that changed while the step ran may be newer than what was imported.
                is_sure = version[0] < self._began_at - _CLOCK_TICK_NANOSECONDS
                self._versions[file] = version if is_sure else None
        self._seen = set(sys.modules)

    def have_changed(self) -> bool:
        if any(os.path.realpath(link) != target for link, target in self._links.items()):
            return True
        return any(_version_of(file) != version for file, version in self._versions.items())


def _version_of(file: str) -> tuple[int, int]:
    try:
        status = os.stat(file)
    except OSError:
        return 0, 0
    return status.st_ctime_ns, status.st_ino
