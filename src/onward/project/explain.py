"""What a crash in each step of a workflow would lead to."""

from dataclasses import dataclass

from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.listing import Listing
from onward.definitions.workflows.model import Workflow
from onward.project.views import View
from onward.rules.executions.explain import forecast

_WORDS = {
    "resumes": "resumes",
    "starts_over": "starts over",
    "verifies": "asks verify, then resumes",
    "tolerates": "leaves the item in doubt, and resumes",
    "finishes": "finishes",
    "waits": "goes on waiting",
}


@dataclass(frozen=True)
class Forecast(View):
    step: str
    if_engine_dies: str
    if_machine_dies: str
    reason: str | None
    change: str | None
    queue: str | None = None  # the machine is then its worker's

    @property
    def in_words(self) -> tuple[str, ...]:
        fates = self.if_engine_dies, self.if_machine_dies
        return tuple(_WORDS.get(fate, f"stops: {self.reason}") for fate in fates)


def explain(definition: Definition, listing: Listing) -> list[Forecast]:
    return [
        Forecast(node.path, *fate, node.queue if node.is_process else None)
        for node, fate in forecast(definition, _origins(definition.workflow, listing))
    ]


def _origins(workflow: Workflow, listing: Listing) -> list[str]:
    """Returns the types of its triggers, and of those of every workflow that it comes after."""
    triggers, seen = list(workflow.triggers), {workflow.name}
    for trigger in triggers:
        if (name := trigger.after) and name in listing.by_name and name not in seen:
            seen.add(name)
            triggers += listing.by_name[name].workflow.triggers
    return list(dict.fromkeys(trigger.type for trigger in triggers))
