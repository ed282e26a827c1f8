"""Making sure that what was written survives a power cut."""

import errno
import fcntl
import itertools
import os
import sys
from collections.abc import Iterable
from contextlib import suppress

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


def flush(descriptor: int) -> None:
    if sys.platform == "darwin":
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)  # fsync there stops at the drive's cache
    else:
        os.fdatasync(descriptor)


def flush_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        flush(descriptor)
    finally:
        os.close(descriptor)


def flush_parents(path: str, top: str) -> None:
    """Flushes each folder from the file's up to `top`. A new file is safe only when they are."""
    while len(path) > len(top):
        path = os.path.dirname(path)
        flush_path(path)


def flush_tree(folder: str) -> list[str]:
    """Flushes a folder and all that is in it. Returns its files' paths, relative to it."""
    found = []
    for parent, _, names in os.walk(folder):
        for name in names:
            path = f"{parent}/{name}"
            found.append(path[len(folder) + 1 :])
            if os.path.isfile(path) and not os.path.islink(path):
                with suppress(PermissionError):
                    flush_path(path)
        flush_path(parent)
    return sorted(found)


def has_files(folder: str, files: Iterable[str], sizes: Iterable[int]) -> bool:
    """Tells whether each file is there, and no smaller than its size if that is given."""
    least = itertools.chain(sizes, itertools.repeat(0))
    try:
        return all(os.lstat(f"{folder}/{file}").st_size >= next(least) for file in files)
    except OSError:
        return False


def identity_of(path: str | int) -> str:
    """Returns an id that a file keeps when renamed and a copy lacks, or "" if the file is gone."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_dev}:{status.st_ino}"


def make_folders(path: str, top: str) -> None:
    """Makes a folder and its parents below `top`. If that has been moved, it is not made anew."""
    try:
        os.mkdir(path)
    except FileExistsError:
        pass
    except FileNotFoundError:
        if len(parent := os.path.dirname(path)) <= len(top):
            raise
        make_folders(parent, top)
        with suppress(FileExistsError):
            os.mkdir(path)


def discard_file(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def remove_tree(folder: str) -> None:
    """Removes a folder if it is there, even where a step has made folders in it read-only."""
    import shutil

    if not os.path.isdir(folder) or os.path.islink(folder):
        with suppress(FileNotFoundError):
            os.unlink(folder)
        return
    os.chmod(folder, 0o700)
    for parent, folders, _ in os.walk(folder):
        for path in (f"{parent}/{name}" for name in folders):
            if not os.path.islink(path):
                os.chmod(path, 0o700)
    shutil.rmtree(folder)
