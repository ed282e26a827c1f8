"""One run of a flow's body, which replays the calls on record and asks its engine for the rest.

The body sends a message for each new call, and whenever it has to wait. The engine only answers
the call that it waits for. If the engine has no more use for the body, it ends its process.
"""

import hashlib
import json
import os
from _thread import get_ident
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onward.errors import OnwardError, StepFailed, in_words
from onward.flows import current
from onward.flows.values import as_json

COMPLETED, FAILED = "completed", "failed"

Answer = Sequence[str]
"""COMPLETED and the JSON of a call's output, or FAILED and what went wrong."""
Recorded = tuple[str, Answer | None]
"""A call's digest, and its answer if that was sent along."""

_SHOWN_CHARACTERS = 10_000  # the engine cuts a message further, once secrets are masked


class Body:
    def __init__(
        self,
        history: Sequence[Recorded],
        send: Callable[[str], None],
        receive: Callable[[], str],
    ) -> None:
        self._history = history
        self._send, self._receive = send, receive
        self._answers: list[Answer | None] = []
        self._told: set[int] = set()  # the calls whose failure the body has been given
        self._caught: list[int] = []  # the failures that it has been given since its last new call
        self._again: list[tuple[int, Mapping[str, Any], Any]] = []
        """Unanswered calls as they are now, with their arguments if those may have changed."""
        self._thread, self._process = get_ident(), os.getpid()
        self.has_begun = False
        self._misuse: OnwardError | None = None

    def run(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Returns or raises as the function does, once all the calls that it started are over."""
        self.has_begun = True
        try:
            value = function(**arguments)
        except (Exception, SystemExit) as error:
            if not isinstance(error, SystemExit) or error.code:
                self._finish(f"it raised {in_words(error)}")
                raise
            value = None  # an exit that tells of success is a return
        self._finish("it returned")
        if self._misuse:
            raise self._misuse
        for number, answer in enumerate(self._answers):
            if answer and answer[0] == FAILED and number not in self._told:
                raise StepFailed(f"{answer[1]}; its flow never asked for its result")
        as_json(value, "the flow's result")
        return value

    def start(
        self,
        name: str,
        step: Mapping[str, Any],
        arguments: Any,
        *,
        waits: bool,
        identity: Any = None,
    ) -> int:
        """Makes a call, and returns its number. If it `waits`, ask for its result next.

        A replay knows a call by what it runs and by its arguments, or else by that `identity`.
        """
        self._require_own_thread(name)
        runs, what = step.get("call") or step.get("module") or name, f"an argument of {name}()"
        text = as_json(arguments if identity is None else identity, what)
        # Digests are stored, so no release may work them out in another way.
        digest = hashlib.sha256(f"{name} {step['type']} {runs} {text}".encode()).hexdigest()[:32]
        if (number := len(self._answers)) < len(self._history):
            its_digest, answer = self._history[number]
            if its_digest != digest:
                shown = json.dumps(arguments, ensure_ascii=False)[:_SHOWN_CHARACTERS]
                self._stop_as_changed(f"it calls {runs} with {shown}")
            if answer is None and step["type"] == "python":
                self._again.append((number, step, None if identity is None else arguments))
            self._answers.append(answer)
            return number
        if identity is not None:
            as_json(arguments, what)
        call = {"name": name, "digest": digest, "step": step, "arguments": arguments}
        caught, self._caught = self._caught, []
        self._say(call=call, caught=caught, awaits=number if waits else None)
        self._answers.append(json.loads(self._receive()) if waits else None)
        return number

    def result(self, number: int) -> Any:
        self._require_own_thread("result")
        outcome, text = self._answer(number)
        if outcome == COMPLETED:
            return json.loads(text)
        self._told.add(number)
        self._caught.append(number)
        raise StepFailed(text)

    def _answer(self, number: int) -> Answer:
        if (answer := self._answers[number]) is None:
            self._say(awaits=number)
            answer = self._answers[number] = json.loads(self._receive())
        return answer

    def _finish(self, how: str) -> None:
        if len(self._answers) < len(self._history):
            self._stop_as_changed(f"{how} before that")
        for number in range(len(self._answers)):
            self._answer(number)

    def _stop_as_changed(self, instead: str) -> None:
        self._say(changed=instead)
        while True:
            self._receive()

    def _say(self, **message: Any) -> None:
        again, self._again = self._again, []
        self._send(json.dumps({"matched": len(self._answers), "again": again, **message}))

    def _require_own_thread(self, name: str) -> None:
        if os.getpid() != self._process:
            current.refuse_in_other_process(name)
        if get_ident() != self._thread:
            self._misuse = OnwardError(
                f"{name}() was called on a thread, where its order could not be replayed; "
                "use .start() in the flow itself to run steps side by side"
            )
            raise self._misuse
