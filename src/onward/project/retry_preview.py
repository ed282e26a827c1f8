"""What a retry would do, told before anything is changed."""

from onward.engine.services import Services
from onward.project.rare_views import RetryPreview
from onward.rules.executions.manual_retry import in_doubt, may_still_run, plan_retry, unanswered


def preview_retry(
    services: Services,
    id: str,
    *,
    start: str | None = None,
    latest: bool = False,
    new_key: bool = False,
) -> RetryPreview:
    ledger, finder = services.ledger, services.fact_finder()
    plan = finder.latest_plan(ledger.load(id)) if latest else None
    with ledger.transaction(writes=False):
        planned = plan_retry(state := ledger.load(id), start, plan, new_key=new_key)
    facts = finder.facts(state)
    missing = [path for path in facts.missing_artifacts if path not in planned.resets]
    return RetryPreview(
        keeps=tuple(planned.keeps),
        runs=tuple(planned.runs),
        repeats=tuple(planned.repeats),
        verifies=tuple(planned.verifies),
        waits_for=tuple(planned.waits_for),
        missing_artifacts=tuple(missing),
        definition_changed=facts.definition != state.record.definition,
        revision=state.record.revision,
        unconfirmed=tuple(may_still_run(state, planned, ledger.relays.unconfirmed(id))),
        unanswered=tuple(unanswered(state, planned)),
        undos=tuple(planned.settles),
        handled=tuple(planned.handled),
        in_doubt=tuple(in_doubt(state, planned)),
        new_keys=tuple(planned.new_keys),
    )
