"""Receiving a webhook: whose it is, whether its sender has the secret, and its execution."""

import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any, NamedTuple

from onward.definitions.problems import InvalidDefinition, Problem
from onward.definitions.workflows.catalog import Catalog
from onward.definitions.workflows.listing import Listed
from onward.engine.triggers.fire import Triggers
from onward.engine.triggers.intake import Intake
from onward.engine.workspace import Workspace
from onward.errors import LedgerHeld, NotFound, OnwardError, Refused
from onward.rules.records import TriggerInfo
from onward.rules.webhook_schemes import SCHEMES, WINDOW_SECONDS, Delivery
from onward.rules.webhook_schemes import Handshake as Handshake


class WebhookUnavailable(OnwardError):
    """A workflow file is invalid. That is not the sender's fault, so it should send again."""


class Unproven(OnwardError):
    """The sender has not shown that it has the secret now."""

    def __init__(self, why: str, challenge: str) -> None:
        super().__init__(why)
        self.challenge = challenge


class Unparsed(OnwardError):
    """The body is not JSON."""


class TooLarge(OnwardError):
    """The body is over `maxWebhookBytes`."""


class Received(NamedTuple):
    id: str | None  # of the execution
    is_new: bool
    is_quiet: bool  # whether the sender must get a 200 with no body but a handshake's
    handshake: Handshake | None = None


class Webhooks:
    """The webhooks of a server. Their secrets are read from the environment, and never given out.

    A sender may never send again, so whatever is refused to one that has the secret is audited.
    """

    def __init__(
        self, workspace: Workspace, opening: Callable[[], AbstractContextManager[Triggers]]
    ) -> None:
        self._workspace = workspace
        self._opening = opening
        self._intake = Intake(opening)
        self._last_variables: dict[str, str] = {}  # by workflow, for when its file is broken

    def receive(self, name: str, headers: Mapping[str, str], body: bytes | None) -> Received:
        """Commits the execution for a request, whose `body` is None if it was too long to read."""
        catalog = self._workspace.workflows.for_name(name, is_watched=True)
        listed = catalog.listed(name) if name in catalog else None
        stated = [t.webhook for t in listed.workflow.triggers if t.webhook] if listed else []
        if webhook := stated[0] if len(stated) == 1 else None:
            self._last_variables[name] = webhook.secret_env
            readings = [SCHEMES[webhook.scheme](headers, body or b"", _secret(webhook.secret_env))]
        else:
            variables = [] if listed and listed.plan else self._likely_variables(catalog, name)
            readings = [
                scheme(headers, body or b"", _secret(variable))
                for variable in variables
                for scheme in SCHEMES.values()
            ]
        limit = self._workspace.settings.max_webhook_bytes
        if body is None or len(body) > limit:
            why = f"the body is over the limit of {limit:,} bytes, which maxWebhookBytes sets"
            self._audit(name, readings, why)
            raise TooLarge(why)
        if listed and webhook:
            return self._take(listed, readings[0])
        if not readings and (listed or not catalog.listing.has_unread_files):
            raise NotFound("no valid workflow of that name has a webhook")
        self._audit(name, readings, InvalidDefinition(_errors_of(catalog, name)))
        raise WebhookUnavailable("a workflow file cannot be read, and may be the one of that name")

    def _take(self, listed: Listed, delivery: Delivery) -> Received:
        name = listed.workflow.name
        if (handshake := delivery.handshake()) is not None:
            return Received(None, False, delivery.reads_replies, handshake)
        if not delivery.is_authentic:
            raise Unproven("the secret or signature is missing or wrong", delivery.challenge)
        if (off := abs(delivery.seconds_off(time.time()))) > WINDOW_SECONDS:
            why = f"its signed time is {off:,} s from the server's, and may be {WINDOW_SECONDS} s"
            self._audit(name, [delivery], f"{why}; it is a replay, or a clock is wrong")
            raise Unproven(why, delivery.challenge)
        try:
            data = delivery.data()
            payload = json.dumps({"body": data, "event": delivery.event(data)}, allow_nan=False)
        except ValueError as error:
            self._audit(name, [delivery], why := f"the body is not JSON: {error}")
            raise Unparsed(why) from None
        id = delivery.id(data)
        try:
            taken = self._intake.receive(
                listed, TriggerInfo("webhook", None, payload, id and f"hook:{id}")
            )
        except (Refused, LedgerHeld) as error:
            self._audit(name, [delivery], error)
            if isinstance(error, InvalidDefinition):
                raise WebhookUnavailable(str(error)) from None
            raise
        return Received(*taken, delivery.reads_replies)

    def _likely_variables(self, catalog: Catalog, name: str) -> list[str]:
        """Finds the variables that may hold a broken workflow's secret, to audit a refusal."""
        files = catalog.files_for(name)
        variables = [variable for file in files for variable in file.webhook_variables]
        if name in self._last_variables and (name in catalog or catalog.listing.has_unread_files):
            variables.append(self._last_variables[name])
        return list(dict.fromkeys(variables))

    def _audit(self, name: str, readings: list[Delivery], why: object) -> None:
        """Audits a refusal if the request is authentic, in any of these ways to read it."""
        if delivery := next((one for one in readings if one.is_authentic), None):
            data: Any = None
            with suppress(ValueError):
                data = delivery.data()
            with self._opening() as triggers:
                triggers.note_refusal(name, delivery.id(data), why)


def _secret(variable: str) -> bytes:
    return os.fsencode(os.environ.get(variable, ""))


def _errors_of(catalog: Catalog, name: str) -> list[Problem]:
    if name in catalog:
        return catalog.listed(name).errors
    errors, files = catalog.listing.errors, {file.name for file in catalog.files_for(name)}
    return [error for error in errors if error.file in files] or errors
