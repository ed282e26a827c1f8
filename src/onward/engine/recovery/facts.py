"""What recovery and retries need to know of the files on disk."""

import json
from pathlib import Path

from onward.core.attempts import ArtifactRef
from onward.core.bucket_layout import ExecutionObjects
from onward.core.paths import execution_folder
from onward.definitions.problems import Unreadable
from onward.definitions.settings.model import Settings
from onward.definitions.workflows.definition import Definition
from onward.definitions.workflows.live_catalog import workflows_of
from onward.definitions.workflows.plan import Plan
from onward.engine.bucket_access import BRIEF_SECONDS
from onward.engine.call_plans import with_newer_calls
from onward.errors import BucketError, Refused
from onward.rules.executions.artifact_deps import artifact_ref_of
from onward.rules.executions.recovery import Facts
from onward.rules.executions.state import ExecutionState
from onward.rules.records import ExecutionRecord
from onward.runners.keeper.download import forget_holder, is_here
from onward.runners.protocol import Runner


class FactsUnavailable(Exception):
    """A fact cannot be had just now, which says nothing about what it is."""


class FactFinder:
    """Finds out what has become of an execution's workflow file and artifacts.

    It reads each workflow file once, so make a new one for each round of decisions.
    """

    def __init__(self, project: Path, state_dir: str, settings: Settings, runner: Runner) -> None:
        self._project = project
        self._state_dir = state_dir
        self._runner = runner
        self._bucket = settings.open_bucket(BRIEF_SECONDS)
        self._outage: BucketError | None = None  # met once a round, since that takes time
        self._hashes: dict[tuple[str | None, str], str | None] = {}
        self._unread: dict[tuple[str | None, str], str] = {}

    def facts(self, state: ExecutionState) -> Facts:
        """Raises BucketError while the bucket cannot say what it has."""
        return Facts(self._hash(state.record), self._missing_artifacts(state))

    def for_decision(self, state: ExecutionState) -> Facts:
        """Raises FactsUnavailable in an outage, but not for an execution that never resumes."""
        may_resume = state.plan.workflow.recovery.auto_resume_on_restart
        try:
            facts = self.facts(state) if may_resume else Facts(None, [])
        except BucketError as error:
            raise FactsUnavailable(str(error)) from None
        if may_resume and (why := self._unread.get((state.record.file, state.record.workflow))):
            raise FactsUnavailable(why)  # which is no sign that the file has changed
        return facts

    def latest(self, record: ExecutionRecord) -> Definition:
        """Returns its definition as the file is now. Raises Refused if that is invalid or gone."""
        if record.is_command_sync:
            raise Refused("a sync has no file of its own; `onward assets sync` starts a new one")
        if not record.has_file:
            raise Refused("it was run from Python, and its function always runs as it is now")
        file = self._project / record.file if record.file else None
        definition = workflows_of(self._project).plan(record.workflow, file).definition
        if definition.name != record.workflow:
            raise Refused(f"{record.file} now holds '{definition.name}', not '{record.workflow}'")
        return definition

    def latest_plan(self, state: ExecutionState) -> Plan:
        """Returns the plan for `retry --latest`, with the modules that its flows have called."""
        if state.plan.has_flows:
            state.unfold()
        return with_newer_calls(
            self._project, self.latest(state.record), state.plan.called.values()
        )

    def _hash(self, record: ExecutionRecord) -> str | None:
        if not record.has_file:
            return record.definition
        source = (record.file, record.workflow)
        if source not in self._hashes:
            try:
                self._hashes[source] = self.latest(record).hash
            except Refused as error:
                self._hashes[source] = None
                if isinstance(error, Unreadable):
                    self._unread[source] = str(error)
        return self._hashes[source]

    def _missing_artifacts(self, state: ExecutionState) -> list[str]:
        uid, missing, needs = state.record.uid, list[str](), dict[str, ArtifactRef]()
        for step in state.window.with_artifacts():
            files, sizes = json.loads(step.artifacts), json.loads(step.sizes or "[]")
            if not self._runner.has_artifacts(uid, step.path, files, sizes):
                missing.append(step.path)
            if step.stored_by:
                needs[step.path] = artifact_ref_of(uid, step)
        if self._bucket is None:
            return missing
        folder = execution_folder(self._state_dir, uid)
        for path in needs.keys() & missing:
            if is_here(folder, needs[path]):  # only in part, so it has to be fetched again
                forget_holder(folder, needs[path].attempt)
        away = {path: need for path, need in needs.items() if not is_here(folder, need)}
        in_bucket = self._stored_attempts(ExecutionObjects(self._bucket, uid)) if away else set()
        lost = [path for path, need in away.items() if need.attempt not in in_bucket]
        return [path for path in missing if path not in needs] + lost

    def _stored_attempts(self, stored: ExecutionObjects) -> set[str]:
        if self._outage is None:
            try:
                return stored.attempts_with("manifests")
            except BucketError as error:
                self._outage = error
        raise self._outage.with_traceback(None)
