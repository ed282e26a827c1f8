"""The bodies of fake flows. Each is the real replay, run from the top whenever it has news."""

import random
from collections import Counter
from contextlib import suppress
from unittest.mock import patch

from onward.actions import agent
from onward.core.attempts import Outcome, Receipt
from onward.errors import StepFailed
from onward.flows.body import Body
from torture.simulator.projects import CALLS
from torture.verdict import hold


class _Blocked(BaseException):
    """Unwinds a body that waits for its engine."""


class Bodies:
    def __init__(self, dice, fleet, witness):
        self._dice, self._fleet, self._witness = dice, fleet, witness
        self.edition = 0  # of every flow's code, on which the arguments of its last call depend

    def advance(self, process, trouble):
        launch, said, answers = process.launch, [], iter(process.answers)
        process.edition = self.edition if process.edition is None else process.edition

        def receive():
            if (answer := next(answers, None)) is None:
                raise _Blocked
            return answer

        body, receipt = Body(launch.job.arguments["history"], said.append, receive), None
        try:
            with suppress(_Blocked):
                program = self._agent if "agent" in launch.job.call else self._program
                body.run(program, {"body": body, "process": process})
                receipt = Receipt(launch.attempt, Outcome.COMPLETED, self._fleet.time, "1")
        except StepFailed as error:
            receipt = Receipt(launch.attempt, Outcome.FAILED, self._fleet.time, error=str(error))
        self._fleet.say(process, said[process.said :])
        process.said = len(said)
        if self._dice.random() < trouble / 5:
            receipt = Receipt(launch.attempt, Outcome.IN_DOUBT, error="was killed")
        if receipt:
            self._fleet.end(process, receipt)

    def _program(self, body, process):
        launch = process.launch
        dice = random.Random(launch.job.call + launch.uid)
        started, counts = [], dict.fromkeys(CALLS, -1)
        for left in reversed(range(dice.randint(1, 4))):
            name = dice.choice([*CALLS, "checked", "pair", "pair"])
            counts[name] += 1
            arguments = {} if "module" in CALLS[name] else {"n": 0 if left else process.edition}
            waits, catches = dice.random() < 0.6, dice.random() < 0.4
            number = body.start(name, CALLS[name], arguments, waits=waits)
            step = launch.execution, f"{launch.step}/{name}[{counts[name]}]"
            started.append((number, step, arguments, catches))
            if waits:
                self._collect(body, *started.pop())
        for call in started:
            self._collect(body, *call)

    def _agent(self, body, process):
        """Runs the real agent. Each attempt of a turn gets another answer from the model."""
        launch, counts = process.launch, Counter()

        def call(name, step, arguments, identity=None):
            number = body.start(name, step, arguments, waits=True, identity=identity)
            own = launch.execution, f"{launch.step}/{name}[{counts[name]}]"
            counts[name] += 1
            result = self._collect(body, number, own, arguments, catches=False)
            return _reply(random.Random(str(result))) if name == "turn" else result

        with patch.object(agent.controls, "call", call):
            agent.run(**launch.job.arguments["arguments"])

    def _collect(self, body, number, step, arguments, catches):
        try:
            result = body.result(number)
        except StepFailed:
            self._witness.on_telling(*step)
            if not catches:
                raise
        else:
            self._witness.on_telling(*step)
            made_with = self._witness.arguments.get(str(result), arguments)
            hold(made_with == arguments, "a flow got the result of another call")
            return result


def _reply(dice):
    calls = [{"id": "c", "name": "pair", "arguments": "{}"}] * dice.choice([0, 0, 0, 1, 2])
    tokens = {"input": 1, "output": 1}
    return {"text": "Done", "toolCalls": calls, "message": {}, "model": "m", "tokens": tokens}
