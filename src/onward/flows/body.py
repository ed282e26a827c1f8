"""One run of a flow's body, which replays the calls on record and asks its engine for the rest.

The body sends a message for each new call, and whenever it has to wait. The engine only answers
the call that it waits for. If the engine has no more use for the body, it ends its process.
"""

import hashlib
import json
from _thread import get_ident
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onward.errors import OnwardError, StepFailed, in_words
from onward.flows.values import as_json

COMPLETED, FAILED = "completed", "failed"

Answer = Sequence[str]
"""One of those two words, and then the JSON of a call's output, or what went wrong."""
Recorded = tuple[str, str, Answer | None]
"""A call's name, the digest of its arguments, and its answer if that was sent along."""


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
        self._caught: list[int] = []  # those since its last new call
        self._thread = get_ident()
        self._misuse: OnwardError | None = None

    def run(self, function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
        """Returns or raises as the function does, once all the calls that it started are over."""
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

    def start(self, name: str, step: Mapping[str, Any], arguments: Any, *, waits: bool) -> int:
        """Makes a call, and returns its number. If it `waits`, ask for its result next."""
        self._require_own_thread(name)
        digest = hashlib.sha256(as_json(arguments, f"an argument of {name}()").encode()).hexdigest()
        if (number := len(self._answers)) < len(self._history):
            was, its_digest, answer = self._history[number]
            if (was, its_digest) != (name, digest[:32]):
                shown = json.dumps(arguments, ensure_ascii=False)[:200]
                self._stop_as_changed(f"it calls {name} with {shown}")
            self._answers.append(answer)
            return number
        call = {"name": name, "digest": digest[:32], "step": step, "arguments": arguments}
        caught, self._caught = self._caught, []
        self._say(call=call, caught=caught, awaits=number if waits else None)
        self._answers.append(json.loads(self._receive()) if waits else None)
        return number

    def result(self, number: int) -> Any:
        self._require_own_thread("result")
        word, text = self._answer(number)
        if word == COMPLETED:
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
        self._send(json.dumps({"matched": len(self._answers), **message}))

    def _require_own_thread(self, name: str) -> None:
        if get_ident() != self._thread:
            self._misuse = OnwardError(
                f"{name}() was called on a thread, where its order could not be replayed; "
                "use .start() in the flow itself to run steps side by side"
            )
            raise self._misuse
