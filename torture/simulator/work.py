"""What the fake processes do: steps, their `verify`, and assets' checks and syncs."""

import json

from onward.core.attempts import Kind, Outcome, Receipt
from torture.simulator.bodies import Bodies
from torture.simulator.projects import HARMLESS, NOTE

_TIMED_OUT = "timed out"
_BROKE_OFF = "its download broke off"
_NO_FOLDER = "cwd: it does not exist"


def _is_step(launch):
    return launch.number.kind is Kind.ATTEMPT and not (launch.asset or launch.step == NOTE)


class Work:
    def __init__(self, dice, fleet, witness, outcomes, warehouse, storage):
        self._dice, self._fleet, self._witness, self._warehouse = dice, fleet, witness, warehouse
        self._outcomes, self._storage = outcomes, storage
        self.trouble = 0
        self.bodies = Bodies(dice, fleet, witness)

    def advance(self, process):
        """It has its effect, or ends, or both."""
        launch, dice = process.launch, self._dice
        if launch.number.kind is Kind.BODY:
            self.bodies.advance(process, self.trouble)
            return
        if launch.job.together and not self._has_its_turn(process):
            return
        goes_wrong = dice.random() < self.trouble
        may_not_start = process.is_unwanted and not (process.has_had_effect or launch.job.together)
        if may_not_start and dice.random() < 0.2:
            if _is_step(launch):
                self._witness.suspect.discard((launch.execution, launch.step))
            self._fleet.end(process, Receipt.of_early_stop(launch.attempt))
            return
        if process.is_unwanted and dice.random() < 0.8:
            ending = Outcome.STOPPED, None, "was stopped"
        elif goes_wrong and dice.random() < 0.2:
            ending = Outcome.IN_DOUBT, None, "was killed by SIGTERM"
        elif launch.is_check:
            ending = self._check(launch, goes_wrong)
        elif launch.is_question:
            ending = self._answer(launch, goes_wrong)
        elif not (ending := self._step(process, goes_wrong)):
            return
        outcome, output, error, *causes = ending
        receipt = Receipt(launch.attempt, outcome, self._fleet.time, output, error, causes)
        if error == _NO_FOLDER:
            receipt = Receipt.of_no_start(launch.attempt, error, self._fleet.time)
        is_step = _is_step(launch)
        if is_step and error == _BROKE_OFF:
            receipt = receipt._replace(is_harmless=True, made_progress=True)
        if is_step and outcome == Outcome.COMPLETED:
            receipt = self._storage.leave_files(launch, receipt)
        if is_step and error == _TIMED_OUT:
            receipt = receipt._replace(is_cut_short=True)
        if is_step and process.has_had_effect and outcome != Outcome.COMPLETED:
            self._end_badly(launch, outcome != Outcome.FAILED or receipt.is_cut_short)
        is_heard = process.keeper.is_alive and launch.attempt not in self._witness.lost
        if is_step and outcome == Outcome.COMPLETED and is_heard:
            self._witness.results[launch.execution, launch.step] = output
        if is_step:
            self._witness.ended_at[launch.execution, launch.step] = self._fleet.time
        self._fleet.end(process, receipt)

    def on_kill(self, process):
        if _is_step(launch := process.launch):
            if process.has_had_effect:
                self._end_badly(launch, True)
            self._witness.ended_at[launch.execution, launch.step] = self._fleet.time

    def _end_badly(self, launch, is_cut_short):
        self._witness.on_bad_end(launch, is_cut_short)
        if is_cut_short:
            self._outcomes.on_cut_off(launch)

    def _has_its_turn(self, part):
        """Leaves a part out if its batch is not whole, or one that it builds on has gone wrong."""
        launch, fleet = part.launch, self._fleet
        parts = fleet.batches.get(launch.batch, [part] * launch.attempts_before)
        before = [p for p in parts if self._warehouse.comes_before(p.launch, launch)]
        unbuilt = [other for other in before if other.outcome != Outcome.COMPLETED]
        if len(parts) < launch.batch_size or any(
            p not in fleet.processes.values() for p in unbuilt
        ):
            fleet.end(part, Receipt.of_left_out(launch.attempt, "was left out"))
            return False
        return not unbuilt

    def _step(self, process, goes_wrong):
        launch, warehouse = process.launch, self._warehouse
        if launch.step == NOTE:
            return Outcome.COMPLETED, "null", None
        if goes_wrong and not process.has_had_effect and (luck := self._dice.random()) < 0.5:
            if not launch.asset and self._witness.node(launch.step)[0] is False:
                self._witness.suspect.discard((launch.execution, launch.step))
            why = _NO_FOLDER if luck < 0.15 and not launch.asset else "could not connect"
            why = _BROKE_OFF if luck > 0.45 else why
            return Outcome.FAILED, None, why, HARMLESS, "Harmless"
        if not process.has_had_effect:
            process.has_had_effect = True
            self._witness.on_effect(launch)
            if launch.asset and launch.step == "run":
                warehouse.tables[launch.asset] = {("half", 0)}
                warehouse.being_read[launch.asset] = warehouse.inputs(launch.asset)
            if self.trouble and self._dice.random() < 0.4:
                return None
        if goes_wrong:
            return Outcome.FAILED, None, self._dice.choice(["exit code 1", _TIMED_OUT]), 1
        if launch.asset and launch.step == "grant":
            warehouse.granted.add(launch.asset)
        if launch.asset and (launch.step == "post" or launch.job.together):
            warehouse.tables[launch.asset] = warehouse.being_read[launch.asset]
        return Outcome.COMPLETED, json.dumps(launch.attempt), None

    def _answer(self, launch, goes_wrong):
        if goes_wrong:
            return self._dice.choice(
                [(Outcome.FAILED, None, "no", 1), (Outcome.COMPLETED, "7", None)]
            )
        if not (is_done := launch.idempotency_key in self._witness.effects):
            self._witness.suspect.discard((launch.execution, launch.step))
        return Outcome.COMPLETED, json.dumps(is_done), None

    def _check(self, launch, goes_wrong):
        if goes_wrong and self._dice.random() < 0.3:
            return Outcome.FAILED, None, "could not start"
        if launch.job.argv == ["version"]:
            return Outcome.COMPLETED, f'"{self._warehouse.sources[launch.asset]}"', None
        is_grant = launch.job.argv == ["granted"]
        if launch.asset in (self._warehouse.granted if is_grant else self._warehouse.tables):
            return Outcome.COMPLETED, '""', None
        return Outcome.FAILED, None, "exit code 1", 1
