"""The body of a request. Files are read while they are sent, so none has to fit in memory."""

import mimetypes
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import urlencode

from onward.actions.http import urls
from onward.errors import StepFailed

_ANY_BYTES = "application/octet-stream"


def from_form(form: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Returns the body's type, and the arguments of a request that has it."""
    return "application/x-www-form-urlencoded", {"content": urlencode(urls.pairs(form, "form"))}


def from_file(path: str, opened: ExitStack) -> tuple[str, dict[str, Any]]:
    return _type_of(path), {"content": _open("file", path, opened)}


def from_parts(
    form: Mapping[str, Any], files: Mapping[str, Any], opened: ExitStack
) -> tuple[None, dict[str, Any]]:
    """Its type is left to the request, which chooses the boundary between the parts."""
    parts: list[Any] = [(name, (None, text)) for name, text in urls.pairs(form, "form")]
    for name, paths in files.items():
        for path in paths if isinstance(paths, list) and paths else [paths]:
            file = _open(f"files.{name}", path, opened)
            parts.append((name, (Path(path).name, file, _type_of(path))))
    return None, {"files": parts}


def _open(field: str, path: Any, opened: ExitStack) -> BinaryIO:
    if not (isinstance(path, str) and path):
        raise StepFailed(f"{field}: expected a path, not {path!r:.80}", is_harmless=True)
    try:
        if not Path(path).exists() or Path(path).is_file():  # a pipe has no length, and may block
            return opened.enter_context(Path(path).open("rb"))
        why = "it is not a regular file"
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", None) or str(error)
    raise StepFailed(f"{field}: cannot read {Path(path).absolute()}: {why}", is_harmless=True)


def _type_of(path: str) -> str:
    kind, packing = mimetypes.guess_type(f"file{''.join(Path(path).suffixes)}")
    return {None: kind, "gzip": "application/gzip"}.get(packing) or _ANY_BYTES
