"""Liveness on one host: a process is alive while it holds the lock on its file.

The system drops a lock when its holder dies and at no other time, so a frozen process, a sleeping
laptop or a jumping clock declares nobody dead.
"""

import fcntl
import os
from contextlib import suppress


def hold(path: str) -> int:
    """Makes a file that is locked from the moment it can be seen. Returns its descriptor."""
    folder, name = os.path.split(path)
    unseen = f"{folder}/.{name}"
    with suppress(FileExistsError):
        os.mkdir(folder, 0o700)  # not its parents, which are missing only if they were moved
    descriptor = os.open(unseen, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o600)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.rename(unseen, path)
    return descriptor


def take(path: str, *, wait: bool = False) -> int | None:
    """Takes a lock that many may want. Returns its descriptor, or None if another has it."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def is_held(path: str) -> bool:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return False
    try:
        # Shared, so that two who ask at once do not take each other for the holder.
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def names_in(folder: str) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if not name.startswith(".")]
    except FileNotFoundError:
        return []
