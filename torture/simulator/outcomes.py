"""What must be true of results and undos, however an execution came by them."""

import json

from torture.simulator.witness import UNDO
from torture.verdict import hold


class Outcomes:
    """A step is a pair: its execution's id, and its path."""

    def __init__(self, fleet, witness, ledger):
        self._fleet, self._witness, self._ledger = fleet, witness, ledger
        self._given = {}  # by the output of each attempt: the step that it read, and what it got
        self._started_at, self._completed_at = {}, {}
        self._unclear = {}  # unmarked steps cut off after their effect, and when that attempt began
        self._mended = set()  # executions whose loops a person has mended, which spares later steps

    def on_going_back(self):
        self._unclear.clear()

    def on_start(self, launch):
        if launch.is_question:
            return
        self._started_at[launch.attempt] = self._fleet.time
        if source := launch.job.env.get("SOURCE"):
            folder, slash, _ = launch.step.rpartition("/")
            self._given[json.dumps(launch.attempt)] = (
                folder + slash + source,
                launch.job.env["VALUE"],
            )
        if launch.step.startswith(UNDO):
            done_at = self._completed_at[launch.execution, launch.step.removeprefix(UNDO)]
            later = (at for (id, _), at in self._unclear.items() if id == launch.execution)
            hold(all(at < done_at for at in later), "it undid past a step that had its effect")

    def on_cut_off(self, launch):
        """Leaves out the steps that a retry may take off the record, and handlers."""
        is_lasting = launch.step.startswith("s") and "[" not in launch.step
        if is_lasting and not self._witness.node(launch.step)[0]:
            self._unclear[launch.execution, launch.step] = self._started_at[launch.attempt]

    def on_commit(self, rows):
        for kind, id, path, what, how in rows:
            is_answer = (kind, what) == ("event", "verify.answered") and how != "no_answer"
            if is_answer or (kind == "step" and how in ("COMPLETED", "SKIPPED")):
                self._unclear.pop((id, path), None)
            if (kind, how) == ("step", "COMPLETED"):
                self._completed_at[id, path] = self._fleet.time
            elif what == "step.resolved" and "[" in path:
                self._mended.add(id)
            elif what == "execution.retried" and self._witness.is_forcing:
                self._unclear = {step: at for step, at in self._unclear.items() if step[0] != id}
            elif what == "execution.completed" and id not in self._mended:
                self._check_sources(id)

    def _check_sources(self, id):
        steps = {step.path: step for step in self._ledger.steps_of(id).within(None)}
        for step in (step for step in steps.values() if step.output in self._given):
            source, value = self._given[step.output]
            is_current = steps[source].resolved_by or json.dumps(value) == steps[source].output
            hold(is_current, "a result was made from an output that is gone")
