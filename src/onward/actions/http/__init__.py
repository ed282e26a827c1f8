"""This package does the work of an `http` step: one request, a download, or every page of a list.

It never repeats a request that failed; that is for the step's `retry`. A download or a list keeps
its progress in the step's checkpoint, so that a later attempt can go on from there.
"""

from base64 import b64encode
from contextlib import closing
from typing import Any

from onward.actions.http import downloads, pagination, replies, urls
from onward.actions.http.client import Call, Client
from onward.actions.http.condition import Condition
from onward.actions.http.next_page import PageWalk
from onward.core.context import context
from onward.errors import StepFailed


def run(
    *,
    method: str,
    url: list[Any],
    query: dict[str, Any],
    headers: dict[str, Any],
    json_: Any,
    form: dict[str, Any] | None,
    basic_auth: dict[str, Any] | None,
    expect: list[int],
    paginate: dict[str, Any] | None,
    download: str | None,
    silence_seconds: float | None,
    file: str | None = None,
    files: dict[str, Any] | None = None,
    succeed_if: dict[str, Any] | None = None,
) -> dict[str, Any]:
    written = urls.join_pieces(url)
    target = urls.with_query(urls.parse(written, "url"), query)
    if basic_auth:
        headers = headers | {"Authorization": _basic(**basic_auth)}
    key = context().idempotency_key
    condition = Condition(**succeed_if) if succeed_if else None
    name = f"{method} {written}"
    call = Call(name, method, target, headers, key, json_, form, expect, file, files, condition)
    identity = [method, str(target), headers, json_, form]
    with closing(Client(target, silence_seconds)) as client:
        if paginate:
            return pagination.paginate(client, call, PageWalk(**paginate), identity)
        if download is not None:
            return downloads.download(client, call, download, identity)
        with client.send(call) as reply:
            output = replies.summary(reply) | {"body": replies.body(reply, call.name)}
    if condition:
        condition.require(output, call.name)
    return output


def _basic(user: Any, password: Any) -> str:
    if user is None or password is None:
        raise StepFailed(f"basicAuth.{'user' if user is None else 'password'} is null")
    if ":" in (user := urls.as_text(user)):
        raise StepFailed("basicAuth.user: a name cannot hold ':'")
    return f"Basic {b64encode(f'{user}:{urls.as_text(password)}'.encode()).decode()}"
