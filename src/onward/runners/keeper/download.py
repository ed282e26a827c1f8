"""Bringing a step's artifacts to this host.

For each artifacts folder, a note names the attempts whose work it holds. That tells a folder that
is up to date from one that a later attempt, on another host, has replaced.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from onward.core import paths
from onward.core.attempts import ArtifactRef
from onward.core.bucket_layout import ExecutionObjects, ManifestEntry
from onward.core.disk import flush_parents, flush_tree, make_folders, remove_tree
from onward.errors import NotFound


def note_holder(folder: str, attempt: str, *, is_added: bool = False) -> None:
    note = paths.holder_file(folder, attempt)
    _make_parent(note, folder)
    with open(note, "a" if is_added else "w") as file:
        file.write(f"{attempt}\n")


def forget_holder(folder: str, attempt: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(paths.holder_file(folder, attempt))


def is_here(folder: str, need: ArtifactRef) -> bool:
    holders = _holders(folder, need.attempt)
    is_held = need.attempt in holders or _name_of(need) in holders
    is_right = is_held or not (holders or need.has_files)
    return is_right and os.path.isdir(paths.artifacts_folder(folder, need.step))


def fetch(stored: ExecutionObjects, folder: str, need: ArtifactRef) -> Iterator[None]:
    """Yields after each request. The folder appears whole, or not at all. Raises NotFound."""
    if is_here(folder, need):
        return
    note = paths.holder_file(folder, need.attempt)
    target, partial = paths.artifacts_folder(folder, need.step), f"{note}.partial"
    _make_parent(note, folder)
    with _locked(f"{note}.lock"):
        if is_here(folder, need):
            return
        entries = stored.manifest(need.attempt) if need.has_files else []
        if entries is None:
            raise NotFound(f"the artifacts of '{need.step}' are not in {stored.bucket}")
        remove_tree(partial)
        os.mkdir(partial)
        try:
            yield from _fill(partial, stored, need, entries)
            flush_tree(partial)
            forget_holder(folder, need.attempt)
            remove_tree(target)
            _make_parent(target, folder)
            os.rename(partial, target)
        finally:
            remove_tree(partial)
        flush_parents(target, folder)
        note_holder(folder, _name_of(need))


def _name_of(need: ArtifactRef) -> str:
    """An empty folder must not pass for files that a lost host may yet upload."""
    return need.attempt if need.has_files else f"{need.attempt}:empty"


def _fill(
    top: str, stored: ExecutionObjects, need: ArtifactRef, entries: list[ManifestEntry]
) -> Iterator[None]:
    folders = {""}
    for index, entry in enumerate(entries):
        path = f"{top}/{entry.path}"
        # Only into a folder made here, and never over anything, so no name or link leads out.
        if os.path.dirname(entry.path) not in folders:
            raise NotFound(f"the artifacts of '{need.step}' in {stored.bucket} are damaged")
        if entry.kind == "folder":
            os.mkdir(path)
            folders.add(entry.path)
        elif entry.kind == "link":
            os.symlink(entry.target, path)
        else:
            flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
            with open(os.open(path, flags, 0o777 if entry.is_executable else 0o666), "wb") as file:
                key = stored.file_key(need.attempt, index)
                for piece in stored.bucket.read(key, 0, entry.size):
                    file.write(piece)
                    yield


def _make_parent(path: str, folder: str) -> None:
    make_folders(os.path.dirname(path), paths.state_folder_of(folder))


def _holders(folder: str, attempt: str) -> list[str]:
    with suppress(FileNotFoundError), open(paths.holder_file(folder, attempt)) as file:
        return file.read().split()
    return []


@contextmanager
def _locked(path: str) -> Iterator[None]:
    with open(path, "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield
