"""Downloading a reply into an artifact, from the byte where an earlier attempt stopped."""

import re
from collections.abc import Iterator
from typing import Any

from httpx2 import Headers, RequestError, Response

from onward.actions.http import packing, replies
from onward.actions.http.client import Call, Client
from onward.actions.http.resumable_file import ResumableFile
from onward.definitions.steps.file_names import mistake_in_name
from onward.errors import StepFailed

_COMMIT_BYTES = 4 << 20


def download(client: Client, call: Call, name: str, identity: Any) -> dict[str, Any]:
    if why := mistake_in_name(name):
        raise StepFailed(f"download: {why}")
    others = {key: value for key, value in call.headers.items() if key.lower() != "accept-encoding"}
    call = call._replace(headers=others | {"Accept-Encoding": packing.accepted_encoding(name)})
    with ResumableFile(identity) as partial:
        summary = _rest(client, call, name, partial) if partial.place else None
        if summary is None:
            with client.send(call) as reply:
                summary = replies.summary(reply)
                if not reply.is_success:
                    _require_condition(call, reply)
                    return summary | {"file": None, "bytes": 0}
                if reply.status_code == 206:
                    raise replies.bad_reply(f"{call.name} answered with only a part of the file")
                _save_whole(call, reply, name, partial)
        return summary | {"file": partial.finish(name), "bytes": partial.size}


def _rest(client: Client, call: Call, name: str, partial: ResumableFile) -> dict[str, Any] | None:
    """Downloads the rest of a file, and returns the reply's status and headers.

    Returns None if the server cannot go on from where the file ends.
    """
    version = partial.place["version"]
    print(f"Going on from byte {partial.size:,}")
    while True:  # a server may send less than was asked for
        start = partial.size
        asked = call._replace(
            headers={**call.headers, "Range": f"bytes={start}-", "If-Range": version},
            expect=(*(call.expect or [200]), 206, 416),
        )
        with client.send(asked) as reply:
            headers = reply.headers
            if reply.status_code == 200:
                print("The file has changed, or the server sends no ranges: starting over")
                _save_whole(call, reply, name, partial)
                return replies.summary(reply)
            span = re.fullmatch(rf"bytes {start}-\d+/(\d+)", headers.get("Content-Range", ""))
            if reply.status_code != 206 or not span or not _is_version(headers, version):
                return None
            _save(reply.iter_bytes(), partial, version)
            if partial.size == int(span[1]):
                return replies.summary(reply) | {"status": 200}
            if not start < partial.size < int(span[1]):
                return None


def _save_whole(call: Call, reply: Response, name: str, partial: ResumableFile) -> None:
    _require_condition(call, reply)
    partial.start_over()
    version = _version_in(reply.headers) if call.method == "GET" else None
    _save(packing.file_in(reply, name), partial, version)


def _require_condition(call: Call, reply: Response) -> None:
    if call.condition:
        call.condition.require(replies.summary(reply), call.name)


def _save(chunks: Iterator[bytes], partial: ResumableFile, version: str | None) -> None:
    committed = partial.size
    try:
        for chunk in chunks:
            partial.write(chunk)
            if version and partial.size - committed >= _COMMIT_BYTES:
                partial.commit({"version": version})
                committed = partial.size
    except RequestError:
        if version and partial.size > committed:
            partial.commit({"version": version})
        raise


def _version_in(headers: Headers) -> str | None:
    """Returns the ETag or date that If-Range may hold, or None if the reply has none.

    It must change whenever a byte of the file does (RFC 9110, 13.1.5).
    """
    if _is_encoded(headers):
        return None
    if tag := headers.get("ETag"):
        return tag if tag.startswith('"') else None
    changed, now = (replies.http_date(headers.get(name, "")) for name in ("Last-Modified", "Date"))
    return headers["Last-Modified"] if changed and now and changed < now else None


def _is_version(headers: Headers, version: str) -> bool:
    """Tells whether a reply is of that version of the file, since not every server heeds If-Range.

    One that does must repeat its tag, but need not repeat its date.
    """
    said = headers.get("ETag") if version[0] == '"' else headers.get("Last-Modified", version)
    return said == version and not _is_encoded(headers)


def _is_encoded(headers: Headers) -> bool:
    return headers.get("Content-Encoding", "identity").lower() != "identity"
