"""What a retry would do, told before anything is changed."""

from onward.engine.recovery.facts import FactFinder, latest_plan
from onward.engine.services import Services
from onward.project.views import RetryPreview
from onward.rules.executions.manual_retry import may_still_run, plan_retry, unanswered


def preview_retry(services: Services, id: str, start: str | None, latest: bool) -> RetryPreview:
    state = services.ledger.load(id)
    planned = plan_retry(state, start, latest_plan(services, id) if latest else None)
    facts = FactFinder(services).facts(state)
    missing = [node.path for node in facts.missing_artifacts if node.path not in planned.resets]
    return RetryPreview(
        keeps=tuple(planned.keeps),
        runs=tuple(planned.runs),
        repeats=tuple(planned.repeats),
        verifies=tuple(planned.verifies),
        waits_for=tuple(planned.waits_for),
        missing_artifacts=tuple(missing),
        definition_changed=facts.definition != state.record.definition,
        revision=state.record.revision,
        unconfirmed=tuple(may_still_run(state, planned, services.ledger.relays.unconfirmed(id))),
        unanswered=tuple(unanswered(state, planned)),
    )
