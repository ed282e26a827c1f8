"""Webhooks: each is committed to the ledger before it is acknowledged."""

import hmac
import json
import os
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from pydantic_core import from_json

from onward.definitions.problems import InvalidDefinition
from onward.engine.triggers.fire import receive
from onward.errors import NotFound
from onward.project.views import View
from onward.rules.triggers import TriggerInfo
from onward.web.api.replies import Key, reply
from onward.web.auth import Bearer, ThisApp, ThisWorld, is_same, unauthorized

router = APIRouter(tags=["webhooks"])

_FORM = b"payload="  # how GitHub sends its JSON unless it is told otherwise


@dataclass(frozen=True)
class Accepted(View):
    id: str | None
    duplicate: bool


async def _body(request: Request) -> bytes:
    return await request.body()


@router.post(
    "/hooks/{name}",
    status_code=202,
    response_model=Accepted,
    responses={200: {"model": Accepted, "description": "It came before, or is GitHub's ping"}},
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
)
def receive_webhook(
    name: str,
    app: ThisApp,
    services: ThisWorld,
    bearer: Bearer,
    body: Annotated[bytes, Depends(_body)],
    idempotency_key: Key = None,
    x_github_delivery: Key = None,
    x_github_event: Key = None,
    x_hub_signature_256: Annotated[str, Header()] = "",
) -> Response:
    """Takes the webhook's secret as a bearer token, or a signature of the body made with it."""
    listing = app.workspace.workflows.get()
    if (listed := listing.by_name.get(name)) is None and listing.has_unread_files:
        raise _try_later("a workflow file cannot be read, and may be the one of that name")
    if listed is None or len(listed.workflow.credentials) != 1:
        raise NotFound("no valid workflow of that name has a webhook")
    secret = os.fsencode(os.environ.get(listed.workflow.credentials[0], ""))
    signature = f"sha256={hmac.new(secret, body, 'sha256').hexdigest()}"
    has_secret = bearer and is_same(bearer.credentials, secret.decode("latin-1"))  # as headers are
    if not secret or not (has_secret or is_same(x_hub_signature_256, signature)):
        raise unauthorized("the secret or signature is missing or wrong")
    if x_github_event == "ping":
        return reply(Accepted(None, False))
    delivery = idempotency_key or x_github_delivery
    cause = TriggerInfo(
        "webhook", None, _payload(body, x_github_event), delivery and f"hook:{delivery}"
    )
    try:
        id, is_new = receive(services, listed, cause)
    except InvalidDefinition as error:
        raise _try_later(str(error)) from None
    return reply(Accepted(id, not is_new), 202 if is_new else 200)


def _try_later(detail: str) -> HTTPException:
    """The fault is not the sender's, and after a 4xx it would give up."""
    return HTTPException(503, detail, {"Retry-After": "60"})


def _payload(body: bytes, event: str | None) -> str:
    if body.startswith(_FORM):
        body = unquote_to_bytes(body.removeprefix(_FORM).replace(b"+", b" "))
    try:
        data = from_json(body.decode("utf-8-sig").strip() or "null")
        return json.dumps({"body": data, "event": event}, allow_nan=False)
    except ValueError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
