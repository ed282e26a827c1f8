"""Starting an asset's sync, as an execution like any other."""

from collections.abc import Iterable
from pathlib import Path

from onward.definitions.assets.compile import refuse_key
from onward.definitions.assets.graph import Sync
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Plan
from onward.engine import submission
from onward.engine.assets.gate import SyncGate
from onward.engine.submission import Submission, Submitter
from onward.ledger.ledger import Ledger
from onward.rules.assets.guardrails import sync_facts
from onward.rules.assets.records import AssetRecord, Suspension, SyncEnd, SyncFacts
from onward.rules.executions.end_execution import finish
from onward.rules.executions.start import claim
from onward.rules.executions.state import ExecutionState
from onward.rules.records import COMMAND_SYNC, LEFT_OUT, ONWARD, Ending, TriggerInfo
from onward.rules.transitions import FINISHED, Status
from onward.runners.protocol import Runner

_REPLACED = Ending(Status.CANCELLED, "replaced", "Replaced by a new sync.")


class Syncs:
    """Creates one engine's syncs, and keeps those that the gate holds until they may start.

    An asset has at most one unfinished sync: a new one cancels the one before.
    """

    def __init__(
        self, project: Path, ledger: Ledger, submitter: Submitter, gate: SyncGate, owner: str
    ) -> None:
        self._project = project
        self._ledger = ledger
        self._submitter = submitter
        self._gate = gate
        self._owner = owner
        self.held: dict[str, int | str] = {}
        """The syncs that wait, each with its batch or else its own id. A batch starts together."""
        self._openings_seen = 0

    @property
    def may_have_news(self) -> bool:
        return bool(self.held) and self._gate.openings != self._openings_seen

    def begin(
        self, asset: str, sync: Sync, batch: int | None, previous: str | None, now: float
    ) -> ExecutionState:
        """Returns a new sync, for the caller to save. It is owned unless the gate holds it.

        Raises Refused, having changed nothing, if its workflow cannot be run.
        """
        wanted = self._wanted(asset, sync)
        self._submitter.require_runnable(wanted.plan)
        record = self._ledger.executions.get(previous) if previous else None
        if record and record.status not in FINISHED:
            with self._ledger.editing(record.id) as state:
                finish(state, _REPLACED, now)
        owner = None if self._gate.holds_new_syncs else self._owner
        begun = self._submitter.create(
            wanted._replace(asset=asset, pool=sync.pool), None, owner, ONWARD
        )
        if owner is None:
            self.held[begun.record.id] = batch or begun.record.id
        return begun

    def drop_unqueued(self) -> None:
        """Stops holding those that were cancelled, or claimed from the queue, meanwhile."""
        records = filter(None, map(self._ledger.executions.get, self.held))
        self.held = {r.id: self.held[r.id] for r in records if r.status == Status.QUEUED}

    def claim_released(self, now: float) -> list[ExecutionState]:
        self._openings_seen = self._gate.openings
        waiting = {batch for id, batch in self.held.items() if not self._gate.may_start(id)}
        syncs = [self._ledger.load(id) for id, batch in self.held.items() if batch not in waiting]
        for state in syncs:
            claim(state, self._owner, now)
            del self.held[state.record.id]
        return syncs

    def committed(self) -> None:
        self._gate.note_change()

    def forget(self) -> None:
        self.held = {}

    def _wanted(self, asset: str, sync: Sync) -> Submission:
        trigger = TriggerInfo("asset")
        if sync.workflow is None:
            name = COMMAND_SYNC + asset
            return Submission(name, _plan(sync), {}, None, trigger, is_command_sync=True)
        wanted = submission.prepare(self._project, sync.workflow, sync.inputs, trigger)
        refuse_key(wanted.plan.workflow)
        return wanted


def withdraw_unstarted(ledger: Ledger, record: AssetRecord, actor: str, now: float) -> None:
    """Cancels an asset's sync if that has not started, as a halt does."""
    sync = ledger.executions.get(record.sync) if record.sync else None
    if sync and sync.status == Status.QUEUED and sync.started_at is None:
        with ledger.editing(sync.id) as state:
            why = "Its asset was halted before it started."
            reason = LEFT_OUT if state.is_part else "requested"
            finish(state, Ending(Status.CANCELLED, reason, why, actor), now)


def withdraw_halted(ledger: Ledger, runner: Runner, records: Iterable[AssetRecord]) -> None:
    """Keeps a batch that runs from beginning on any of these assets that is halted."""
    for record in records:
        if record.suspension == Suspension.HALT and record.sync and record.is_syncing:
            runner.withdraw(ledger.executions.open_attempts(record.sync))


def facts_of_sync(ledger: Ledger, record: AssetRecord) -> SyncFacts | None:
    """Returns how an asset's sync stands, unless the asset has already taken that in."""
    execution = ledger.executions.get(record.sync) if record.sync else None
    if execution is None or execution.claim == record.settled_claim:
        return None
    if execution.is_command_sync and execution.status == Status.COMPLETED:
        return SyncFacts(execution.claim, SyncEnd.COMPLETED)  # the common case needs no steps
    return sync_facts(ledger.load(execution.id))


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
            **({"part": stage.part} if stage.part else {}),
        }
        for stage in sync.stages
    ]
    return Plan(Definition.from_trees("sync", {"sync": {"name": "sync", "steps": steps}}))
