"""Seeing a flow's body through. It has no effects, so it is never recorded, and never adopted."""

import time

from onward.core.attempts import Job, Kill, Launch, Outcome, Receipt
from onward.runners.keeper.attempt import AttemptRun
from onward.runners.keeper.child import Child
from onward.runners.keeper.interpreter_pool import Interpreter
from onward.runners.keeper.loop import Waiting
from onward.runners.keeper.shared import KeeperState


class BodyRun(AttemptRun):
    """Passes messages between the body and its engine, and ends the body with that engine."""

    _may_have_effects = False

    def __init__(self, launch: Launch, shared: KeeperState) -> None:
        # Its arguments keep the stand-ins of secrets, since the calls that it makes are stored.
        self._given = launch.job.arguments
        super().__init__(launch._replace(job=launch.job._replace(arguments={})), shared)
        self._task = shared.loop.current
        self._is_dismissed = False

    def run(self) -> Waiting[Receipt]:
        self._shared.listeners[self._id] = self._hear
        try:
            receipt = yield from self._run()
        finally:
            del self._shared.listeners[self._id]
        yield from self._close_log()
        return receipt._replace(at=time.time())

    def _hear(self, answer: str) -> None:
        """An empty answer dismisses the body."""
        if not answer:
            self._is_dismissed = True
            self._loop.wake(self._task)
        elif isinstance(self._child, Interpreter):
            self._child.tell(answer)

    def _ask(self, interpreter: Interpreter, job: Job, variables: dict[bytes, bytes]) -> None:
        def pass_on(text: str) -> None:
            self._shared.say(self._id, self._setup.with_stand_ins(text))

        interpreter.on_saying = pass_on
        arguments, history = self._given["arguments"], self._given["history"]
        if history:
            self._log.note(f"the flow runs again from the top, past {len(history):,} calls")
        interpreter.ask(job._replace(arguments=arguments), variables, history)

    def _end(self, child: Child, *, linger: bool, hunt: bool) -> Waiting[None]:
        if self._killed is Kill.STOP:  # searching for what it may have left takes far longer
            child.kill()
            linger, hunt = True, False
        yield from super()._end(child, linger=linger, hunt=hunt)

    def _is_unwanted(self) -> bool:
        return self._is_dismissed or not self._shared.has_engine

    def _is_fenced_out(self) -> bool:
        return False

    def _prepare(self) -> Waiting[bool]:
        yield from ()
        return True

    def _bad_exit(self, code: int, why: str | None = None) -> Receipt:
        return super()._bad_exit(code, why)._replace(outcome=Outcome.IN_DOUBT)
