"""Keeping an interpreter as a process of its own would be when a step's function is called.

That is as its module's import left it. What mere use changes, such as the state of `random`, is
put back. After any other change the interpreter is spent, and runs no other step.
"""

import _thread
import atexit
import os
import resource
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from onward.runners.interpreter.imports import watch_imports
from onward.runners.interpreter.settings import environment, settings
from onward.runners.interpreter.variable_reads import noting_reads

_SET_ON_FIRST_USE = (
    ("tempfile", "tempdir"),
    ("asyncio.events", "_event_loop_policy"),
    ("urllib.request", "_opener"),
)
_GENERATORS: dict[str, Callable[[Any], Any]] = {
    "random": lambda random: random.getstate(),
    "numpy.random": lambda random: (random.get_state()[1].tobytes(), *random.get_state()[2:]),
}


class ProcessState:
    def __init__(self, set_up: Callable[[], None], after_own_import: Callable[[], None]) -> None:
        """`set_up` is called now and after each library's import. What it changes is accepted."""
        self._set_up, self._after_own_import = set_up, after_own_import
        set_up()
        self._is_spent = self._has_imported_late = False
        self._variables: dict[bytes, bytes] = {}
        self._exit_handlers = _exit_handlers()
        self._children = _work_of_children()
        self._first_values: dict[tuple[str, str], Any] = {}
        self._generators: dict[str, Any] = {}  # the state of each, before a step has used it
        self._seeded: set[str] = set()
        del sys.modules["resource"]  # so that limits are read only if a step imports it too
        self._accept()
        watch_imports(self._importing_library, self._importing_own, self._spend)

    def begin(self, variables: dict[bytes, bytes]) -> None:
        """Puts an attempt's variables in the environment, in place of the last one's."""
        actual, expected = environment(), self._expected["environment"]
        for name in self._variables.keys() - variables.keys():
            os.unsetenv(name)
            actual.pop(name, None)
            expected.pop(name, None)
        for name, value in variables.items():
            if actual.get(name) != value:
                os.putenv(name, value)
        actual.update(variables)
        expected.update(variables)
        self._variables, self._has_imported_late = variables, False

    @contextmanager
    def importing_step(self) -> Iterator[None]:
        """Accepts what the step's module sets up, unless that is for this attempt alone."""
        with noting_reads() as reads:
            yield
        self._is_spent = any(map(reads.include, self._variables))
        self._has_imported_late = False
        self._first_values = {place: _value_at(place) for place in _SET_ON_FIRST_USE}
        self._seeded = set(self._used_generators())
        self._generators |= {name: _generator(name) for name in self._seeded}
        self._accept()

    def restore(self) -> bool:
        """Readies the process for another step. Returns False if that cannot be done."""
        with suppress(Exception):  # a step can break whatever is looked at here
            return not (self._is_spent or self._has_changed() or self._has_left()) and self._reset()
        return False

    def _accept(self) -> None:
        self._expected = _reading()
        self._note_generators()

    def _note_generators(self) -> None:
        for name in _GENERATORS.keys() & sys.modules.keys() - self._generators.keys():
            with suppress(Exception):
                self._generators[name] = _generator(name)

    def _has_changed(self) -> bool:
        return settings() != self._expected

    @contextmanager
    def _importing_library(self) -> Iterator[None]:
        """Accepts what a library sets up as it loads, or a step that loads one is never warm."""
        before, exit_handlers = _reading(), _exit_handlers()
        try:
            yield
        finally:
            self._set_up()
            self._exit_handlers += _exit_handlers() - exit_handlers
            self._note_generators()
            try:
                for name, value in _reading().items():
                    if name not in before or value != before[name]:
                        self._is_spent |= before.get(name) != self._expected.get(name)
                        self._expected[name] = value
            except Exception:
                self._is_spent = True

    @contextmanager
    def _importing_own(self) -> Iterator[None]:
        self._has_imported_late = True
        with noting_reads() as reads:
            yield
        self._is_spent |= any(map(reads.include, self._variables))
        self._after_own_import()

    def _spend(self) -> None:
        self._is_spent = True

    def _has_left(self) -> bool:
        """Tells whether there are exit handlers, threads or processes, which end with a step."""
        if _thread._count() or _exit_handlers() != self._exit_handlers:
            return True
        with suppress(ChildProcessError):
            os.waitpid(-1, os.WNOHANG)
            return True
        before, self._children = self._children, _work_of_children()
        return self._children != before and _shares_session()

    def _reset(self) -> bool:
        used = self._used_generators()
        filled = [at for at in _SET_ON_FIRST_USE if _value_at(at) is not self._first_values.get(at)]
        # What an import has set would be set again in a new process, but not in this one.
        if (self._has_imported_late and (used or filled)) or self._seeded.intersection(used):
            return False
        modules = sys.modules
        for name in used:
            modules[name].seed()
            self._generators[name] = _generator(name)
        for module, name in filled:
            setattr(modules[module], name, self._first_values.get((module, name)))
        if "decimal" in modules:
            modules["decimal"].getcontext().clear_flags()
        if "warnings" in modules:
            modules["warnings"]._filters_mutated()  # so that each step is warned afresh
        return True

    def _used_generators(self) -> list[str]:
        return [name for name, state in self._generators.items() if _generator(name) != state]


def _reading() -> dict[str, Any]:
    with suppress(Exception):
        return settings()
    return {}


def _generator(name: str) -> Any:
    return _GENERATORS[name](sys.modules[name])


def _value_at(place: tuple[str, str]) -> Any:
    return getattr(sys.modules.get(place[0]), place[1], None)


def _exit_handlers() -> int:
    """Counts them, without the one that `weakref` adds for any temporary folder."""
    finalize = getattr(sys.modules.get("weakref"), "finalize", None)
    return atexit._ncallbacks() - getattr(finalize, "_registered_with_atexit", 0)


def _work_of_children() -> int:
    return resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt


def _shares_session() -> bool:
    """Looks for what a child that has ended left in the background. It may say yes in vain."""
    if sys.platform != "linux":
        return True
    own = os.getpid()
    for pid in (int(name) for name in os.listdir("/proc") if name.isdigit()):
        with suppress(OSError):
            if pid != own and os.getsid(pid) == own:
                return True
    return False
