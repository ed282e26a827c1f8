"""What has to be so whenever an execution resumes by itself, or an asset gets a new sync."""

from torture.verdict import hold


class Consent:
    def __init__(self, files, fleet, ledger):
        self._files, self._fleet, self._ledger = files, fleet, ledger
        self._edits_at = {}  # by execution: how many edits its file had had at its interruption
        self._lacks_files = {}  # by execution: whether all artifacts were gone by then
        self._half_loaded = {}  # by asset: its workflow's execution that began and did not complete

    def on_going_back(self):
        self._edits_at.clear()
        self._lacks_files.clear()

    def on_start(self, launch):
        if launch.asset and self._ledger.record_of(launch.execution).workflow == "load":
            last = self._half_loaded.setdefault(launch.asset, launch.execution)
            hold(last == launch.execution, "2: a sync repeated an unsafe workflow")

    def on_commit(self, rows):
        for _, id, _, type, _ in (row for row in rows if row[0] == "event"):
            if type == "execution.interrupted":
                self._edits_at[id] = self._files.edits
                self._lacks_files[id] = not self._fleet.has_artifacts
            elif type == "execution.auto_resume":
                self._check_resume(self._ledger.record_of(id))
            elif type == "execution.completed":
                self._half_loaded = {a: its for a, its in self._half_loaded.items() if its != id}
            elif type == "asset.resumed":
                self._half_loaded.clear()

    def _check_resume(self, record):
        if record.is_command_sync:
            return
        plan = self._files.plan(record.workflow)
        recovery = plan.workflow.recovery
        is_wanted = recovery.auto_resume_on_restart and recovery.policy != "ABORT"
        hold(is_wanted, "it resumed without its workflow's consent")
        is_listed = record.trigger in ("manual", *recovery.also_resume)
        hold(is_listed, "it resumed although its trigger rules that out")
        steps = list(self._ledger.steps_of(record.id).within(None))
        hold(all(step.status != "AWAITING_APPROVAL" for step in steps), "it resumed at an approval")
        has_files = any(step.status == "COMPLETED" and step.artifacts != "[]" for step in steps)
        hold(not (has_files and self._lacks_files.get(record.id)), "it resumed without its files")
        is_seen = self._edits_at.get(record.id) == self._files.edits
        if is_seen and recovery.on_definition_change == "stop":
            is_same = record.definition == plan.definition.hash
            hold(is_same, "it resumed after its workflow had changed")
