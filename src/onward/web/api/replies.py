"""The parts that the API's routes share: bodies, paging, JSON and downloads."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import Header, Query, Request, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from onward.errors import Refused, did_you_mean
from onward.project.downloads import Content
from onward.project.json_pieces import json_pieces
from onward.project.paging import Page
from onward.project.views import View

Limit = Annotated[int, Query(ge=1, le=1000)]
Cursor = Annotated[int | None, Query(ge=0, le=2**53, description="From the Link header.")]
Key = Annotated[str | None, Header(min_length=1, max_length=255)]

LIMIT = 100
_CHUNK_CHARACTERS = 1 << 20
_LOST_PLUS = re.compile(r"(:\d\d(?:\.\d+)?) (?=\d\d(:?\d\d)?$)")
BYTES: dict[int | str, dict[str, Any]] = {200: {"content": {"application/octet-stream": {}}}}


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, alias_generator=to_camel)


async def refuse_unknown_parameters(request: Request) -> None:
    """If it were ignored, `POST …/retry?from=a` would retry something else."""
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known:
            hint = did_you_mean(name, known) or "; this route takes none"
            raise Refused(f"unknown query parameter '{name}'{hint}")


def with_plus(time: str | None) -> str | None:
    """The + of an offset arrives as a space, unless it was sent as %2B."""
    return time and _LOST_PLUS.sub(r"\1+", time)


def reply(value: View | Sequence[View], status: int = 200) -> Response:
    """Sends a short reply whole, and streams a long one."""
    chunks = _joined(json_pieces(value))
    if len(first := next(chunks)) < _CHUNK_CHARACTERS:
        return Response(first, status, media_type="application/json")
    return StreamingResponse(chain([first], chunks), status, media_type="application/json")


def _joined(pieces: Iterator[str]) -> Iterator[str]:
    chunk, size = [], 0
    for piece in pieces:
        chunk.append(piece)
        if (size := size + len(piece)) >= _CHUNK_CHARACTERS:
            yield "".join(chunk)
            chunk, size = [], 0
    yield "".join(chunk)


def next_url(request: Request, cursor: int | None) -> str | None:
    kept = [pair for pair in request.query_params.multi_items() if pair[0] != "cursor"]
    query = urlencode([*kept, ("cursor", cursor)])
    return None if cursor is None else f"{quote(request.scope['path'])}?{query}"


def linked(request: Request, response: Response, cursor: int | None) -> Response:
    if url := next_url(request, cursor):
        response.headers["Link"] = f'<{url}>; rel="next"'
    return response


def paged(request: Request, page: Page[Any]) -> Response:
    return linked(request, reply(page.items), page.cursor)


def download(content: Content, name: str, offset: int = 0) -> StreamingResponse:
    start = min(offset, content.size)
    name = quote(name, safe="", errors="replace")
    headers = {
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "Content-Length": str(content.size - start),
        "Content-Security-Policy": "default-src 'none'; sandbox",
    }
    chunks = content.read(start, content.size)
    return StreamingResponse(chunks, headers=headers, media_type="application/octet-stream")
