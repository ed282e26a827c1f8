"""Queueing the executions that triggers ask for."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from onward.core.clock import Clock
from onward.definitions.problems import InvalidDefinition
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.triggers import Trigger
from onward.engine import submission
from onward.engine.submission import Submission, Submitter
from onward.errors import Refused
from onward.ledger.ledger import Ledger
from onward.rules.records import ONWARD, Event, TriggerInfo


def work_of(inputs: Mapping[str, Any]) -> str:
    """Returns the same text for equal inputs, of which one occasion gets only one execution."""
    return json.dumps(inputs, sort_keys=True)


def _wanted_by(
    listed: Listed, trigger: Trigger, trigger_info: TriggerInfo, now: float
) -> Submission:
    if listed.plan is None:
        raise InvalidDefinition(listed.errors)
    takes_turns = trigger_info.takes_turns or trigger.on_overlap == "queue"
    return submission.bind(
        listed.plan, {}, trigger_info._replace(takes_turns=takes_turns), now, trigger
    )


@dataclass(frozen=True)
class Triggers:
    """Queues an execution for each trigger that fires, and audits why whenever it does not."""

    ledger: Ledger
    submitter: Submitter
    clock: Clock

    def fire(
        self, listed: Listed, trigger: Trigger, trigger_info: TriggerInfo, made: dict[str, str]
    ) -> str | None:
        """Fires in the caller's transaction, and returns the execution's id if there is one.

        `made` has the executions of this occasion, by their inputs.
        """
        try:
            wanted = _wanted_by(listed, trigger, trigger_info, self.clock.now())
            return self.submit_or_share(wanted, made, ONWARD)[0]
        except Refused as error:
            self.note_failure(listed, trigger_info.trigger, error)
            return None

    def submit_or_share(
        self, wanted: Submission, made: dict[str, str], actor: str
    ) -> tuple[str, bool]:
        """Returns the id of the occasion's execution with those inputs, and whether it is new."""
        if (inputs := work_of(wanted.inputs)) not in made:
            made[inputs], is_new = self._submit(wanted, actor)
            return made[inputs], is_new
        if wanted.tick:
            self.ledger.ticks.add(wanted.workflow, *wanted.tick, made[inputs])
        return made[inputs], False

    def note_failure(self, listed: Listed, trigger: str, why: object) -> None:
        name = listed.workflow.name
        message = f"The {trigger} trigger could not start '{name}': {why}"
        self.note(name, "trigger.failed", trigger, message)

    def fire_for_assets(self, listing: Listing, versions: Iterable[tuple[str, int]]) -> None:
        for asset, version in versions:
            payload = json.dumps({"asset": asset, "version": version})
            for listed in listing.unread.values():
                if listed.sources[0].seems_to_have("asset", asset):
                    self.note_failure(listed, "asset", InvalidDefinition(listed.errors))
            for listed in listing.triggered_by.get(asset, ()):
                made: dict[str, str] = {}
                for trigger in listed.workflow.triggers:
                    if trigger.asset == asset:
                        self.fire(listed, trigger, TriggerInfo("asset", payload=payload), made)

    def receive(self, listed: Listed, trigger_info: TriggerInfo) -> tuple[str, bool]:
        """Commits a webhook's execution, and returns its id and whether it is new."""
        (trigger,) = listed.workflow.triggers_of("webhook")
        assert trigger.webhook
        name, delivery = listed.workflow.name, trigger_info.delivery
        with self.ledger.transaction():
            sent = delivery and self.ledger.executions.with_delivery(name, delivery)
            if sent and (trigger.webhook.has_event_ids or sent.payload == trigger_info.payload):
                return sent.id, False  # even if the workflow is invalid by now
            wanted = _wanted_by(listed, trigger, trigger_info, self.clock.now())
            return self._submit(wanted, "webhook")

    def note_refusal(self, workflow: str, delivery: str | None, why: object) -> None:
        """Commits the record of a webhook that had the secret, and started nothing."""
        which = f"The webhook delivery '{delivery}'" if delivery else "A webhook"
        with self.ledger.transaction():
            message = f"{which} could not start '{workflow}': {why}"
            self.note(workflow, "trigger.failed", "webhook", message)

    def note(self, workflow: str | None, type: str, reason: str, message: str) -> None:
        event = Event(self.clock.now(), type, None, None, ONWARD, reason, message, None, workflow)
        self.ledger.audit.add(event, workflow or "workflows")

    def _submit(self, wanted: Submission, actor: str) -> tuple[str, bool]:
        record, is_new = self.submitter.submit(wanted, None, None, actor)
        id = record.id
        if not is_new:
            name = wanted.workflow
            message = f"'{name}' was not started, since execution {id} has the key '{wanted.key}'."
            self.note(name, "trigger.repeated", "key_exists", message)
        return id, is_new
