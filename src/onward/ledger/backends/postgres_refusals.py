"""Telling a connection that PostgreSQL refuses from an outage, in whatever language it speaks."""

import ctypes
import re
import selectors
import sys
import time
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.pq import PGconn, PollingStatus

# The classes of SQLSTATE for a wrong login, no such database, no right to it, and a bad option.
_FINAL = ("28", "3D", "42", "22")
_OF_A_POOL = "08P01"  # which PgBouncer gives for everything
# libpq and PgBouncer give their own reasons in English.
_FINAL_WORDS = re.compile(
    "authentication failed|does not exist|no password|invalid .* value|does not support SSL"
    "|certificate verify failed|does not match host name"
    "|pg_hba|no such (database|user)|login rejected|unsupported startup parameter|statement pooling"
)
_VERBOSE = 2
_PATIENCE_SECONDS = 2
_AWAITED = {
    PollingStatus.READING: selectors.EVENT_READ,
    PollingStatus.WRITING: selectors.EVENT_WRITE,
}


def is_final(said: str, parameters: dict[str, Any]) -> bool:
    """Tells whether a connection that has failed with those words will go on failing."""
    # Each try has a state, as with TLS and without. The failure is final only if all of them are.
    with suppress(AttributeError, OSError):  # another build of psycopg may keep libpq out of reach
        if states := _states(parameters) - {_OF_A_POOL}:
            return all(state.startswith(_FINAL) for state in states)
    return bool(_FINAL_WORDS.search(said))


def _states(parameters: dict[str, Any]) -> set[str]:
    """Connects once more, since libpq gives the SQLSTATE of that only in a verbose message."""
    # psycopg has no call for this, and documents `pgconn_ptr` as the way to make one.
    module = sys.modules[PGconn.__module__]
    libpq = module.impl.pq if hasattr(module, "impl") else ctypes.CDLL(module.__file__)
    set_verbosity = libpq.PQsetErrorVerbosity
    attempt = PGconn.connect_start(make_conninfo(**parameters).encode())
    set_verbosity(ctypes.c_void_p(attempt.pgconn_ptr), _VERBOSE)
    status, give_up_at = PollingStatus.WRITING, time.monotonic() + _PATIENCE_SECONDS
    with suppress(psycopg.Error):  # it has no socket
        while status in _AWAITED:
            with selectors.DefaultSelector() as selector:
                selector.register(attempt.socket, _AWAITED[status])
                if not selector.select(give_up_at - time.monotonic()):
                    break
            status = PollingStatus(attempt.connect_poll())
    said = attempt.error_message.decode(errors="replace")
    attempt.finish()
    return set(re.findall(r":  ([0-9A-Z]{5}): ", said))
