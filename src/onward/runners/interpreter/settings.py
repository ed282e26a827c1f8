"""The settings that a whole process shares, read so that two readings can be compared."""

import gc
import os
import resource
import sys
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

# Their public faces take longer to import, and to ask, than all the rest.
_signal: Any = __import__("_signal")
_locale: Any = __import__("_locale")

_SIGNALS = range(1, 32)
_LIMITS = sorted({value for name, value in vars(resource).items() if name.startswith("RLIMIT_")})
_OFTEN_PATCHED = (
    *("builtins", "sys", "os", "time", "datetime", "json", "warnings", "logging"),
    *("socket", "ssl", "subprocess", "threading"),
)


def settings() -> dict[str, Any]:
    modules = sys.modules
    os.umask(umask := os.umask(0o077))
    return {
        "process": (umask, os.getcwd(), os.geteuid(), os.getpriority(os.PRIO_PROCESS, 0)),
        "limits": [*map(resource.getrlimit, _LIMITS)],
        "handlers": [*map(_signal.getsignal, _SIGNALS)],
        "signals": (_signal.pthread_sigmask(0, ()), _signal.getitimer(_signal.ITIMER_REAL)),
        "descriptors": (os.fstat(0).st_ino, os.fstat(1).st_ino, os.fstat(2).st_ino),
        "streams": (_stream(sys.stdin), _stream(sys.stdout), _stream(sys.stderr)),
        "imports": (sys.path[:], sys.argv[:], sys.meta_path[:], sys.path_hooks[:]),
        "bounds": (sys.getrecursionlimit(), sys.get_int_max_str_digits(), sys.getswitchinterval()),
        "hooks": (sys.gettrace(), sys.getprofile(), gc.isenabled(), gc.get_threshold()),
        "locale": _locale.setlocale(_locale.LC_ALL),
        "context": [item for item in copy_context().items() if item[0].name != "decimal_context"],
        **{name: read(modules[name]) for name, read in _OF_MODULES.items() if name in modules},
    }


def namespaces() -> dict[str, dict[Any, Any]]:
    """Returns the environment, and the globals of standard modules that programs assign to."""
    modules = sys.modules
    found = {f"{name}.*": vars(modules[name]) for name in _OFTEN_PATCHED if name in modules}
    return found | {"environment": environment()}


def environment() -> dict[bytes, bytes]:
    """Returns what is behind `os.environ`, which itself takes 50 times as long to compare."""
    variables: dict[bytes, bytes] = vars(os.environ)["_data"]
    return variables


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


def _decimal(decimal: Any) -> Any:
    return [
        (c.prec, c.rounding, c.Emin, c.Emax, c.capitals, c.clamp, c.traps.copy())
        for c in (decimal.getcontext(), decimal.DefaultContext)
    ]


_OF_MODULES: dict[str, Callable[[Any], Any]] = {
    "calendar": lambda calendar: calendar.firstweekday(),
    "csv": lambda csv: (csv.field_size_limit(), csv.list_dialects()),
    "decimal": _decimal,
    "faulthandler": lambda faulthandler: faulthandler.is_enabled(),
    "logging": _logging,
    "multiprocessing": lambda package: package.get_start_method(allow_none=True),
    "numpy": lambda numpy: (numpy.geterr(), numpy.get_printoptions()),
    "socket": lambda socket: socket.getdefaulttimeout(),
    "sqlite3": lambda sqlite3: (dict(sqlite3.adapters), dict(sqlite3.converters)),
    "tracemalloc": lambda tracemalloc: tracemalloc.is_tracing(),
    "warnings": lambda warnings: warnings.filters[:],
}
