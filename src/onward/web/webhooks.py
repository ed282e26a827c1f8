"""The route of webhooks. Each is committed to the ledger before it is acknowledged."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.responses import PlainTextResponse

from onward.project.views import View
from onward.project.webhooks import Received, TooLarge, Unparsed, Unproven, WebhookUnavailable
from onward.web.api.replies import Key, reply
from onward.web.auth import Bearer, ThisApp
from onward.web.middleware import IS_UNREAD

router = APIRouter(tags=["webhooks"])


@dataclass(frozen=True)
class Accepted(View):
    id: str | None
    duplicate: bool


async def _body(request: Request) -> bytes | None:
    return None if request.scope[IS_UNREAD] else await request.body()


async def _common_headers(
    bearer: Bearer,
    idempotency_key: Key = None,
    x_github_delivery: Key = None,
    x_github_event: Key = None,
    x_hub_signature_256: Annotated[str, Header()] = "",
) -> None:
    """Has the headers of the default scheme validated, and shown in the OpenAPI document."""


@router.post(
    "/hooks/{name}",
    status_code=202,
    response_model=Accepted,
    responses={200: {"model": Accepted, "description": "It came before, or is a handshake"}},
    dependencies=[Depends(_common_headers)],
    openapi_extra={"requestBody": {"content": {"application/json": {"schema": {}}}}},
)
def receive_webhook(
    name: str, request: Request, app: ThisApp, body: Annotated[bytes | None, Depends(_body)]
) -> Response:
    """Takes the webhook's secret, or a signature made with it, in the form that its scheme has."""
    try:
        return _reply(app.server.webhooks.receive(name, request.headers, body))
    except Unparsed as error:
        raise HTTPException(400, str(error)) from None
    except Unproven as error:
        raise HTTPException(401, str(error), {"WWW-Authenticate": error.challenge}) from None
    except TooLarge as error:
        raise HTTPException(413, str(error)) from None
    except WebhookUnavailable as error:
        # The fault is not the sender's, and after a 4xx it would give up.
        raise HTTPException(503, str(error), {"Retry-After": "60"}) from None


def _reply(received: Received) -> Response:
    id, is_new, is_quiet, handshake = received
    if is_quiet:
        return PlainTextResponse(handshake.text if handshake else "")
    if handshake is None:
        return reply(Accepted(id, not is_new), 202 if is_new else 200)
    response = reply(Accepted(None, False))
    response.headers.update(dict(handshake.headers))
    return response
