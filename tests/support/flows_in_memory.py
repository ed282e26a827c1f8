"""An execution of flows that only the rules work on. A body is the real replay."""

import json
from contextlib import suppress

from in_memory import Run

from onward.core.attempts import Outcome, Receipt
from onward.definitions.workflows.calls import call_definition
from onward.definitions.workflows.plan import Plan
from onward.errors import in_words
from onward.flows import current
from onward.flows.body import Body


class _Blocked(BaseException):
    """Unwinds a body that waits for its engine."""


def flow(id="f", **keys):
    return {"id": id, "type": "flow", "call": "shop:main", **keys}


class FlowRun(Run):
    """Every flow in it has that one function as its body. With None, no body is heard."""

    def __init__(self, body, *steps, **keys):
        self.body, self._talks = body, {}
        super().__init__(*steps or [flow()], **keys)

    def plan_call(self, wish):
        return Plan(call_definition(wish.step, lambda _: self.modules))

    def advance(self, seconds=0):
        super().advance(seconds)
        while self.record.owner and self.body and self._run_bodies():
            super().advance()

    def _run_bodies(self):
        return [talk for talk in self.state.conversations.values() if self._has_news(talk)]

    def _has_news(self, talk):
        """Runs a body from the top, as far as its answers take it."""
        if talk in self._talks and not talk.unsent:
            return False
        answers, said = self._talks.setdefault(talk, ([], []))
        answers += talk.unsent
        talk.unsent.clear()
        given, left, known = talk.launch.job.arguments, iter(answers), len(said)
        said.clear()

        def receive():
            if (answer := next(left, None)) is None:
                raise _Blocked
            return answer

        with suppress(_Blocked):
            body = Body(given["history"], said.append, receive)
            try:
                value = current.run_body(body, self.body, given["arguments"])
                talk.receipt = Receipt("", Outcome.COMPLETED, self.now, json.dumps(value))
            except Exception as error:
                talk.receipt = Receipt("", Outcome.FAILED, self.now, error=in_words(error))
        talk.heard += map(json.loads, said[known:])
        return True
