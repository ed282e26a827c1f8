"""What the fake processes do: steps, their `verify`, and assets' checks and syncs."""

import json

from onward.core.attempts import Kind, Outcome, Receipt
from torture.simulator.bodies import Bodies
from torture.simulator.projects import HARMLESS, NOTE

_TIMED_OUT = "timed out"
_NO_FOLDER = "cwd: it does not exist"


class Warehouse:
    """Each table holds the version of each source that it was built from."""

    def __init__(self, graph):
        self._assets = graph.assets if graph else {}
        self.sources = {name: 0 for name, asset in self._assets.items() if asset.version}
        self.built = [name for name, asset in self._assets.items() if asset.entries]
        self.tables, self.being_read = {}, {}

    def inputs(self, name):
        return {item for up in self._assets[name].upstreams for item in self._content(up)}

    def _content(self, name):
        if name in self.sources:
            return {(name, self.sources[name])}
        return self.tables.get(name, set()) if name in self.built else self.inputs(name)

    @property
    def is_up_to_date(self):
        return all(self.tables.get(name) == self.inputs(name) for name in self.built)


class Work:
    def __init__(self, dice, host, witness, warehouse):
        self._dice, self._host, self._witness, self._warehouse = dice, host, witness, warehouse
        self.trouble = 0.25
        self.bodies = Bodies(dice, host, witness)

    def advance(self, process):
        """It has its effect, or ends, or both."""
        launch, dice = process.launch, self._dice
        if launch.number.kind is Kind.BODY:
            self.bodies.advance(process, self.trouble)
            return
        goes_wrong = dice.random() < self.trouble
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
        receipt = Receipt(launch.attempt, outcome, self._host.time, output, error, causes)
        if error == _NO_FOLDER:
            receipt = Receipt.of_no_start(launch.attempt, error, self._host.time)
        is_step = not (launch.asset or launch.is_question or launch.step == NOTE)
        if is_step and error == _TIMED_OUT:
            receipt = receipt._replace(is_cut_short=True)
        if is_step and process.has_had_effect and outcome != Outcome.COMPLETED:
            self._witness.on_bad_end(launch, outcome != Outcome.FAILED or receipt.is_cut_short)
        if is_step and outcome == Outcome.COMPLETED and process.keeper.is_alive:
            self._witness.results[launch.execution, launch.step] = output
        if is_step:
            self._witness.ended_at[launch.execution, launch.step] = self._host.time
        self._host.end(process, receipt)

    def _step(self, process, goes_wrong):
        launch, warehouse = process.launch, self._warehouse
        if launch.step == NOTE:
            return Outcome.COMPLETED, "null", None
        if goes_wrong and not process.has_had_effect and (luck := self._dice.random()) < 0.5:
            if not launch.asset and self._witness.node(launch.step)[0] is False:
                self._witness.suspect.discard((launch.execution, launch.step))
            why = _NO_FOLDER if luck < 0.15 and not launch.asset else "could not connect"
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
            return Outcome.FAILED, None, self._dice.choice(["exit code 1"] * 2 + [_TIMED_OUT]), 1
        if launch.asset and launch.step == "post":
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
        if launch.asset in self._warehouse.tables:
            return Outcome.COMPLETED, '""', None
        return Outcome.FAILED, None, "exit code 1", 1
