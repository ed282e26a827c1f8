"""The work that the rules leave to the engine: running step types' code, and reading files."""

import json
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, TypeVar

from onward.core.attempts import Outcome, Receipt
from onward.definitions.templates.render import TemplateError
from onward.definitions.workflows.node import Node
from onward.definitions.workflows.plan import Plan
from onward.errors import Refused, in_words
from onward.rules.executions.loop_items import encode_items
from onward.rules.executions.preparation import (
    MakeCall,
    MakeJob,
    MakeQuestion,
    NotYet,
    Preparation,
    Preparing,
    Question,
    ReadRows,
    TakePlace,
)
from onward.rules.executions.state import ExecutionState

T = TypeVar("T")


class Preparer:
    """Runs a rule that starts steps, and gives it each job and each file that it asks for."""

    def __init__(
        self,
        read_rows: Callable[[ReadRows], Iterable[Any]],
        take_place: Callable[[TakePlace], bool],
        plan_call: Callable[[MakeCall], Plan],
    ) -> None:
        self._plan_call = plan_call
        self._take_place = take_place
        self._read_rows = read_rows

    def run(self, rule: Preparing[T]) -> T:
        while True:
            try:
                preparation = next(rule)
            except StopIteration as end:
                result: T = end.value
                return result
            try:
                preparation.outcome = self._outcome(preparation)
            except (Refused, TemplateError, NotYet) as error:
                preparation.outcome = error
            except (Exception, SystemExit) as error:  # a plug-in may raise anything
                if isinstance(preparation, TakePlace):
                    raise  # the ledger's trouble is no fault of the step
                preparation.outcome = Refused(f"it could not be prepared: {in_words(error)}")

    def _outcome(self, preparation: Preparation) -> Any:
        match preparation:
            case MakeJob(step=step, scope=scope):
                return step.job(scope)
            case MakeQuestion(step=step, scope=scope):
                assert step.verify
                job = step.verify.body.job(scope)
                job = job._replace(env={**step.rendered_env(scope), **job.env})
                return Question(job, step.verify.body.spends_key())
            case TakePlace():
                return self._take_place(preparation)
            case MakeCall():
                return self._plan_call(preparation)
            case ReadRows(room=room, count=count):
                preparation.rest = preparation.rest or encode_items(
                    self._read_rows(preparation), room
                )
                return list(islice(preparation.rest, count))


def receipts_for(state: ExecutionState, receipts: Mapping[str, Receipt]) -> dict[Node, Receipt]:
    """Returns the receipts of an execution's running steps, in the form that the rules take.

    Which part of a verify's output is its answer is for its step type to say.
    """
    ended = state.ended(receipts)
    for node, receipt in ended.items():
        has_output = receipt.outcome == Outcome.COMPLETED and receipt.output is not None
        if node.verify and state.step(node).is_asking and has_output:
            try:
                said = node.verify.answer_part(json.loads(receipt.output or ""))
                ended[node] = receipt._replace(output=json.dumps(said, allow_nan=False))
            except (Exception, SystemExit) as error:
                ended[node] = receipt._replace(outcome=Outcome.FAILED, error=in_words(error))
    return ended
