"""The route of webhooks. Each is committed to the ledger before it is acknowledged."""

from dataclasses import dataclass
from typing import Annotated
from urllib.parse import unquote_to_bytes

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from pydantic_core import from_json

from onward.project.views import View
from onward.project.webhooks import WebhookUnavailable, encode_payload
from onward.web.api.replies import Key, reply
from onward.web.auth import Bearer, ThisApp, unauthorized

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
    bearer: Bearer,
    body: Annotated[bytes, Depends(_body)],
    idempotency_key: Key = None,
    x_github_delivery: Key = None,
    x_github_event: Key = None,
    x_hub_signature_256: Annotated[str, Header()] = "",
) -> Response:
    """Takes the webhook's secret as a bearer token, or a signature of the body made with it."""
    token = bearer.credentials.encode("latin-1") if bearer else None  # as headers are decoded
    try:
        webhook = app.server.webhook(name)
        if not webhook.admits(token, x_hub_signature_256, body):
            raise unauthorized("the secret or signature is missing or wrong")
        if x_github_event == "ping":
            return reply(Accepted(None, False))
        payload = _payload(body, x_github_event)
        id, is_new = webhook.receive(payload, idempotency_key or x_github_delivery)
    except WebhookUnavailable as error:
        # The fault is not the sender's, and after a 4xx it would give up.
        raise HTTPException(503, str(error), {"Retry-After": "60"}) from None
    return reply(Accepted(id, not is_new), 202 if is_new else 200)


def _payload(body: bytes, event: str | None) -> str:
    if body.startswith(_FORM):
        body = unquote_to_bytes(body.removeprefix(_FORM).replace(b"+", b" "))
    try:
        data = from_json(body.decode("utf-8-sig").strip() or "null")
        return encode_payload(data, event)
    except ValueError as error:
        raise HTTPException(400, f"the body is not JSON: {error}") from None
