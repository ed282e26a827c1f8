"""Starting an asset's sync, as an execution like any other."""

from onward.definitions.assets.compile import refuse_key
from onward.definitions.assets.graph import Sync
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Plan
from onward.engine import submission
from onward.engine.services import Services
from onward.engine.submission import Submission
from onward.rules.executions.end_execution import finish
from onward.rules.executions.state import ExecutionState
from onward.rules.records import COMMAND_SYNC, ONWARD, Ending
from onward.rules.transitions import FINISHED, Status
from onward.rules.triggers import TriggerInfo


def begin_sync(
    services: Services, owner: str | None, asset: str, sync: Sync, previous: str | None
) -> ExecutionState:
    """Raises Refused, having changed nothing, if its workflow cannot be run."""
    if sync.workflow is None:
        wanted = Submission(
            COMMAND_SYNC + asset, _plan(sync), {}, None, TriggerInfo("asset"), is_command_sync=True
        )
    else:
        wanted = submission.prepare(
            services.project, sync.workflow, sync.inputs, TriggerInfo("asset")
        )
        refuse_key(wanted.plan.workflow)
    submission.check_queues(services, wanted.plan)
    if previous:
        _retire(services, previous)
    return submission.create(services, wanted._replace(asset=asset), None, owner, ONWARD)


def _retire(services: Services, id: str) -> None:
    """An asset has at most one unfinished sync."""
    record = services.ledger.executions.get(id)
    if record and record.status not in FINISHED:
        with services.editing(id) as state:
            finish(
                state,
                Ending(Status.CANCELLED, "replaced", "Replaced by a new sync."),
                services.now(),
            )


def _plan(sync: Sync) -> Plan:
    steps = [
        {
            "id": stage.id,
            "type": "sync_stage",
            "args": list(stage.args),
            "env": dict(stage.env),
            "timeout": f"{stage.timeout_seconds:f}s",
            "idempotent": "true",
            **({"queue": sync.queue} if sync.queue else {}),
        }
        for stage in sync.stages
    ]
    return Plan(Definition.from_trees("sync", {"sync": {"name": "sync", "steps": steps}}))
