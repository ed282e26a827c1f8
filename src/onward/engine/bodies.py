"""Carrying messages between the rules and the bodies of flows."""

import json

from onward.core.attempts import Job, Launch, Receipt, Saying
from onward.engine.owned import OwnedExecutions
from onward.rules.executions.conversation import Conversation
from onward.rules.executions.state import ExecutionState
from onward.runners.protocol import Runner


class Bodies:
    """Starts, answers and ends bodies, each only after the commit of what it is told."""

    def __init__(self, runner: Runner, owned: OwnedExecutions) -> None:
        self._runner = runner
        self._owned = owned
        self._open: dict[str, tuple[ExecutionState, Conversation]] = {}

    def __len__(self) -> int:
        return len(self._open)

    def listen(self) -> None:
        for attempt, text in self._runner.heard():
            if talk := self._conversation(attempt):
                talk.heard.append(json.loads(text))

    def take(self, receipt: Receipt) -> bool:
        """Takes in a receipt if it is a body's, and tells whether it was."""
        if talk := self._conversation(receipt.attempt):
            talk.receipt = receipt
        return talk is not None

    def follow(self, states: list[ExecutionState]) -> None:
        """Does what the rules have decided in those executions. Call it once that is committed."""
        launches, sayings = list[Launch](), list[Saying]()
        for state in (state for state in states if self._is_owned(state)):
            for talk in state.conversations.values():
                if (attempt := talk.launch.attempt) not in self._open:
                    self._open[attempt] = state, talk
                    launches.append(self._runner.assign(talk.launch))
                    talk.launch = talk.launch._replace(job=Job())  # its history may be long
                sayings += (Saying(attempt, text) for text in talk.unsent)
                talk.unsent.clear()
        if launches:
            self._runner.launch(launches)
        if sayings := sayings + self._dismissals():
            self._runner.tell(sayings)

    def _dismissals(self) -> list[Saying]:
        unwanted = [
            attempt
            for attempt, (state, talk) in self._open.items()
            if not (self._is_owned(state) and talk in state.conversations.values())
        ]
        for attempt in unwanted:
            del self._open[attempt]
        return [Saying(attempt, "") for attempt in unwanted]

    def _conversation(self, attempt: str) -> Conversation | None:
        """Finds it, and has the rules look at its execution in the next turn."""
        if attempt not in self._open:
            return None
        state, talk = self._open[attempt]
        self._owned.due[state.record.id] = None
        return talk

    def _is_owned(self, state: ExecutionState) -> bool:
        return self._owned.states.get(state.record.id) is state
