"""Queueing the executions that triggers ask for."""

import json
from collections.abc import Iterable
from typing import Any

from onward.definitions.problems import InvalidDefinition
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.triggers import Trigger
from onward.engine import submission
from onward.engine.services import Services
from onward.engine.submission import Submission
from onward.errors import Refused
from onward.rules.records import ONWARD, Event
from onward.rules.triggers import TriggerInfo


def wanted_by(
    listed: Listed, trigger: Trigger, trigger_info: TriggerInfo, now: float
) -> Submission:
    if listed.plan is None:
        raise InvalidDefinition(listed.errors)
    takes_turns = trigger_info.takes_turns or trigger.on_overlap == "queue"
    return submission.bind(
        listed.plan, {}, trigger_info._replace(takes_turns=takes_turns), now, trigger
    )


def note(services: Services, workflow: str, type: str, reason: str, message: str) -> None:
    services.ledger.audit.add(
        Event(services.now(), type, None, None, ONWARD, reason, message), workflow
    )


def fire(
    services: Services, listed: Listed, trigger: Trigger, trigger_info: TriggerInfo, made: list[Any]
) -> None:
    """Call it in a transaction. `made` has the inputs that this same occasion has started."""
    name = listed.workflow.name
    try:
        wanted = wanted_by(listed, trigger, trigger_info, services.now())
        if wanted.inputs in made:
            return
        made.append(wanted.inputs)
        id, is_new = submission.submit(services, wanted, None, None, ONWARD)
    except Refused as error:
        message = f"The {trigger_info.trigger} trigger could not start '{name}': {error}"
        note(services, name, "trigger.failed", trigger_info.trigger, message)
        return
    if not is_new:
        _note_repeat(services, wanted, id)


def _note_repeat(services: Services, wanted: Submission, id: str) -> None:
    name = wanted.workflow
    message = f"'{name}' was not started, since execution {id} has the key '{wanted.key}'."
    note(services, name, "trigger.repeated", "key_exists", message)


def fire_for_assets(
    services: Services, listing: Listing, versions: Iterable[tuple[str, int]]
) -> None:
    for asset, version in versions:
        trigger_info = TriggerInfo(
            "asset", payload=json.dumps({"asset": asset, "version": version})
        )
        for listed in listing.triggered_by.get(asset, ()):
            made: list[Any] = []
            for trigger in listed.workflow.triggers:
                if trigger.asset == asset:
                    fire(services, listed, trigger, trigger_info, made)


def receive(services: Services, listed: Listed, trigger_info: TriggerInfo) -> tuple[str, bool]:
    """A webhook's execution, committed, and whether it is new."""
    (trigger,) = listed.workflow.triggers_of("webhook")
    name, ledger = listed.workflow.name, services.ledger
    try:
        with ledger.transaction():
            sent = trigger_info.delivery and ledger.executions.with_delivery(
                name, trigger_info.delivery
            )
            if (
                sent and sent.payload == trigger_info.payload
            ):  # even if the workflow is invalid by now
                return sent.id, False
            wanted = wanted_by(listed, trigger, trigger_info, services.now())
            id, is_new = submission.submit(services, wanted, None, None, "webhook")
            if not is_new:
                _note_repeat(services, wanted, id)
            return id, is_new
    except Refused as error:
        with ledger.transaction():
            message = f"A webhook could not start '{name}': {error}"
            note(services, name, "trigger.failed", "webhook", message)
        raise
