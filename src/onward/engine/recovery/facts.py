"""What recovery and retries need to know of the files on disk."""

import json

from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import execution_folder
from onward.definitions.workflows.catalog import DefinitionFinder
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.plan import Node, Plan
from onward.engine.bucket_files import BRIEF_SECONDS
from onward.engine.services import Services
from onward.errors import BucketError, Refused
from onward.rules.executions.artifact_deps import need_of
from onward.rules.executions.recovery import Facts
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord
from onward.rules.transitions import StepStatus
from onward.runners.keeper.download import forget_holder, is_here


def latest_plan(services: Services, id: str) -> Plan:
    return Plan(FactFinder(services).latest(services.ledger.load(id).record))


class FactFinder:
    """Reads each workflow file once, so make a new one for each round of decisions."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._bucket = services.settings.open_bucket(BRIEF_SECONDS)
        self._outage: BucketError | None = None  # met once a round, since that takes time
        self._definitions = DefinitionFinder(services.project)
        self._hashes: dict[tuple[str | None, str], str | None] = {}

    def facts(self, state: ExecutionState) -> Facts:
        """Raises BucketError while the bucket cannot say what it has."""
        return Facts(self._hash(state.record), self._missing_artifacts(state))

    def for_decision(self, state: ExecutionState) -> Facts:
        """One that never resumes need not wait for the bucket."""
        may_resume = state.plan.workflow.recovery.auto_resume_on_restart
        return self.facts(state) if may_resume else Facts(None, [])

    def latest(self, record: ExecutionRecord) -> Definition:
        """Raises Refused if it is invalid or gone."""
        if record.is_command_sync:
            raise Refused("a sync has no file of its own; `onward assets sync` starts a new one")
        file = self._services.project / record.file if record.file else None
        definition = self._definitions.find(record.workflow, file)
        if definition.name != record.workflow:
            raise Refused(f"{record.file} now holds '{definition.name}', not '{record.workflow}'")
        return definition

    def _hash(self, record: ExecutionRecord) -> str | None:
        if record.is_command_sync:
            return record.definition
        source = (record.file, record.workflow)
        if source not in self._hashes:
            try:
                self._hashes[source] = self.latest(record).hash
            except Refused:
                self._hashes[source] = None
        return self._hashes[source]

    def _missing_artifacts(self, state: ExecutionState) -> list[Node]:
        has, uid = self._services.runner.has_artifacts, state.record.uid
        completed = state.having(StepStatus.COMPLETED)
        missing = [
            n for n in completed if not has(uid, n.path, json.loads(state.step(n).artifacts))
        ]
        if self._bucket is None:
            return missing
        folder = execution_folder(self._services.state_dir, uid)
        needs = {n: need_of(state, n) for n in completed if state.step(n).stored_by}
        for node in needs.keys() & missing:
            if is_here(folder, needs[node]):  # only in part, so it has to be fetched again
                forget_holder(folder, needs[node].attempt)
        away = {node: need for node, need in needs.items() if not is_here(folder, need)}
        in_bucket = self._stored_attempts(ExecutionObjects(self._bucket, uid)) if away else set()
        lost = [node for node, need in away.items() if need.attempt not in in_bucket]
        return [node for node in missing if node not in needs] + lost

    def _stored_attempts(self, stored: ExecutionObjects) -> set[str]:
        if self._outage is None:
            try:
                return stored.attempts_with("manifests")
            except BucketError as error:
                self._outage = error
        raise self._outage.with_traceback(None)
