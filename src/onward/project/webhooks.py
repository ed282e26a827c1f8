"""Receiving a webhook: whose it is, whether its sender has the secret, and its execution."""

import hmac
import json
import os
from typing import Any

from onward.definitions.problems import InvalidDefinition
from onward.engine.triggers.intake import Intake
from onward.engine.workspace import Workspace
from onward.errors import NotFound, OnwardError
from onward.rules.records import TriggerInfo


class WebhookUnavailable(OnwardError):
    """A workflow file is invalid. That is not the sender's fault, so it should send again."""


class Webhook:
    """The webhook of one workflow. Its secret is read from the environment, and never given out."""

    def __init__(self, workspace: Workspace, workflow: str, intake: Intake) -> None:
        catalog = workspace.workflows.for_name(workflow, is_watched=True)
        listed = catalog.listed(workflow) if workflow in catalog else None
        if listed is None and catalog.listing.has_unread_files:
            raise WebhookUnavailable(
                "a workflow file cannot be read, and may be the one of that name"
            )
        if listed is None or len(listed.workflow.credentials) != 1:
            raise NotFound("no valid workflow of that name has a webhook")
        self._intake = intake
        self._listed = listed
        self._secret = os.fsencode(os.environ.get(listed.workflow.credentials[0], ""))

    def admits(self, token: bytes | None, signature: str, body: bytes) -> bool:
        """Tells whether the sender gave the secret, or signed the body with it."""
        expected = f"sha256={hmac.new(self._secret, body, 'sha256').hexdigest()}"
        has_secret = token is not None and hmac.compare_digest(token, self._secret)
        is_signed = hmac.compare_digest(signature.encode(), expected.encode())
        return bool(self._secret) and (has_secret or is_signed)

    def receive(self, payload: str, delivery: str | None) -> tuple[str, bool]:
        """Commits the execution for a payload, and returns its id and whether it is new."""
        trigger = TriggerInfo("webhook", None, payload, delivery and f"hook:{delivery}")
        try:
            return self._intake.receive(self._listed, trigger)
        except InvalidDefinition as error:
            raise WebhookUnavailable(str(error)) from None


def encode_payload(body: Any, event: str | None) -> str:
    """Gives the form that the ledger stores. Raises ValueError for a number that JSON lacks."""
    return json.dumps({"body": body, "event": event}, allow_nan=False)
