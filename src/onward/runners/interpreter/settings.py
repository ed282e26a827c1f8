"""The settings that a whole process shares, read so that two readings can be compared."""

import os
import sys
from collections.abc import Callable
from typing import Any

_SIGNALS = range(1, 32)
_LIMITS = range(9)  # the numbers that every system has
_OFTEN_PATCHED = (
    *("builtins", "sys", "time", "datetime", "json", "warnings", "logging"),
    *("socket", "ssl", "subprocess", "threading"),
)


def settings() -> dict[str, Any]:
    """Reads those that a module changes only once it is imported, so a plain step pays little."""
    modules = sys.modules
    os.umask(umask := os.umask(0o077))
    found: dict[str, Any] = {
        "process": (umask, os.getcwd(), os.geteuid(), os.getpriority(os.PRIO_PROCESS, 0)),
        "descriptors": (os.fstat(0).st_ino, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "files": _open_files(),  # one that is left open may hold a lock, or lines yet to be written
        "streams": (_stream(sys.stdin), _stream(sys.stdout), _stream(sys.stderr)),
        "imports": (sys.path[:], sys.argv[:], sys.meta_path[:], sys.path_hooks[:]),
        "bounds": (sys.getrecursionlimit(), sys.get_int_max_str_digits(), sys.getswitchinterval()),
        "hooks": (sys.gettrace(), sys.getprofile()),
        "environment": environment().copy(),
    }
    for name in _OF_MODULES.keys() & modules.keys():
        found[name] = _OF_MODULES[name](modules[name])
    for name in _OFTEN_PATCHED:
        if name in modules:
            found[f"{name}.*"] = [*vars(modules[name]).values()]
    return found


def environment() -> dict[bytes, bytes]:
    """Returns what is behind `os.environ`, which itself takes 50 times as long to compare."""
    variables: dict[bytes, bytes] = vars(os.environ)["_data"]
    return variables


def _open_files() -> list[str]:
    return [
        name
        for name in os.listdir("/dev/fd")
        if int(name) > 2 and os.path.isfile(f"/dev/fd/{name}")
    ]


def _stream(stream: Any) -> Any:
    try:
        return stream.closed, stream.encoding, stream.errors, stream.line_buffering
    except AttributeError:
        return None


def _logging(logging: Any) -> Any:
    def of_handler(handler: Any) -> Any:
        stream = getattr(handler, "stream", None)
        return handler, handler.level, handler.formatter, handler.filters[:], stream

    root = logging.root
    return [root.manager.disable, dict(logging._nameToLevel), logging.Formatter.converter] + [
        (
            log,
            log.level,
            log.propagate,
            log.disabled,
            log.filters[:],
            *map(of_handler, log.handlers),
        )
        for log in (root, *root.manager.loggerDict.values())
        if isinstance(log, logging.Logger)
        and (log.level or log.handlers or log.filters or log.disabled or not log.propagate)
    ]


def _signals(signal: Any) -> Any:
    plain = signal._signal  # which does not make an enum of each answer
    timer = plain.getitimer(plain.ITIMER_REAL)
    return [*map(plain.getsignal, _SIGNALS)], plain.pthread_sigmask(plain.SIG_BLOCK, ()), timer


def _decimal(decimal: Any) -> Any:
    return [
        (c.prec, c.rounding, c.Emin, c.Emax, c.capitals, c.clamp, c.traps.copy())
        for c in (decimal.getcontext(), decimal.DefaultContext)
    ]


_OF_MODULES: dict[str, Callable[[Any], Any]] = {
    "_contextvars": lambda module: [
        item for item in module.copy_context().items() if item[0].name != "decimal_context"
    ],
    "calendar": lambda calendar: calendar.firstweekday(),
    "csv": lambda csv: (csv.field_size_limit(), csv.list_dialects()),
    "decimal": _decimal,
    "faulthandler": lambda faulthandler: faulthandler.is_enabled(),
    "gc": lambda gc: (gc.isenabled(), gc.get_threshold()),
    "locale": lambda locale: locale.setlocale(locale.LC_ALL),
    "logging": _logging,
    "multiprocessing": lambda package: package.get_start_method(allow_none=True),
    "numpy": lambda numpy: (numpy.geterr(), numpy.get_printoptions()),
    "resource": lambda resource: [*map(resource.getrlimit, _LIMITS)],
    "signal": _signals,
    "socket": lambda socket: socket.getdefaulttimeout(),
    "sqlite3": lambda sqlite3: (dict(sqlite3.adapters), dict(sqlite3.converters)),
    "tracemalloc": lambda tracemalloc: tracemalloc.is_tracing(),
    "warnings": lambda warnings: warnings.filters[:],
}
