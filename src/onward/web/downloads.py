"""Reading logs and artifacts from the bucket, or from disk, where a step may have left anything."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple
from urllib.parse import quote

from fastapi.responses import StreamingResponse

from onward.core.attempts import attempt_id
from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import artifacts_folder, execution_folder, log_file
from onward.definitions.workflows.plan import Node
from onward.engine.services import Services
from onward.errors import NotFound
from onward.rules.executions.artifact_deps import need_of
from onward.rules.executions.state import ExecutionState, mark_of
from onward.runners.keeper.download import is_here

_CHUNK_BYTES = 1 << 18
_TIMEOUT_SECONDS = 20
_NO_FILE = "there is no such file in this execution"


class Content(NamedTuple):
    size: int
    read: Callable[[int, int], Iterator[bytes]]  # between two offsets; call it once


def log_of(services: Services, uid: str, step: str, number: int) -> Content:
    folder = _folder_of(services, uid)
    with suppress(NotFound):
        return _on_disk(_open_within(folder, log_file(folder, step, number)))
    attempt, stored = attempt_id(mark_of(uid, step), number), _stored(services, uid)
    if stored and (segments := stored.segments(attempt)):
        return Content(segments[-1].end, partial(stored.read, segments))
    return Content(0, lambda *_: iter(()))  # it has printed nothing


def artifact_of(services: Services, state: ExecutionState, node: Node, file: str) -> Content:
    folder, need = _folder_of(services, state.record.uid), need_of(state, node)
    stored = _stored(services, state.record.uid) if need.is_stored else None
    if stored is None or is_here(folder, need):
        with suppress(NotFound):
            return _on_disk(_open_within(folder, f"{artifacts_folder(folder, node.path)}/{file}"))
    if stored:
        entries = {e.path: (i, e) for i, e in enumerate(stored.manifest(need.attempt) or ())}
        if file in entries and (target := entries[file][1].target):
            file = os.path.normpath(os.path.join(os.path.dirname(file), target))
        if file in entries and entries[file][1].kind == "file":
            index, entry = entries[file]
            key = stored.file_key(need.attempt, index)
            return Content(entry.size, partial(stored.bucket.read, key))
    raise NotFound(_NO_FILE)


def _folder_of(services: Services, uid: str) -> str:
    return execution_folder(os.path.realpath(services.state_dir), uid)


def _stored(services: Services, uid: str) -> ExecutionObjects | None:
    bucket = services.settings.open_bucket(_TIMEOUT_SECONDS)
    return ExecutionObjects(bucket, uid) if bucket else None


def _on_disk(file: BinaryIO) -> Content:
    def read(start: int, end: int) -> Iterator[bytes]:
        with file:
            left = end - file.seek(start)  # a log may still grow
            while left and (chunk := file.read(min(left, _CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk

    return Content(os.fstat(file.fileno()).st_size, read)


def _open_within(folder: str, path: str) -> BinaryIO:
    """Only a plain file, and by no link that leads out of the folder, even one made just now."""
    try:
        *parents, name = Path(path).resolve().relative_to(folder).parts
        parent = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            for part in parents:
                inner = os.open(part, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
                os.close(parent)
                parent = inner
            descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
        finally:
            os.close(parent)
        if stat.S_ISREG(os.fstat(descriptor).st_mode):
            return open(descriptor, "rb")
        os.close(descriptor)
    except (OSError, ValueError, RuntimeError):
        pass
    raise NotFound(_NO_FILE)


def download(content: Content, name: str, offset: int = 0) -> StreamingResponse:
    start = min(offset, content.size)
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "Content-Length": str(content.size - start),
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    chunks = content.read(start, content.size)
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")
