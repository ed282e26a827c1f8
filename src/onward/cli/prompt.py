"""Asking an approval's question on the terminal, without holding up the engine."""

import select
import sys
import termios
from pathlib import Path

from onward.cli.options import project_at
from onward.cli.output import say
from onward.errors import Refused
from onward.project.views import Execution, innermost


class Prompt:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._asked: tuple[str, int] | None = None
        self._is_put_off = False

    def is_wanted(self) -> bool:
        return not self._is_put_off

    def poll(self, execution: Execution) -> None:
        waits = execution.status == "AWAITING_APPROVAL"
        step = innermost(execution.steps, "AWAITING_APPROVAL")[0] if waits else None
        question = (step.id, step.attempts) if step else None
        if step and question != self._asked:
            # What was typed before the question was shown is no answer to it.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
            say(f"\n{step.message}")
            if any(field.required for field in step.fields):
                self._is_put_off = True  # the command that takes its fields is shown
                return
            self._ask(step.id)
        self._asked = question
        if step and select.select([sys.stdin], [], [], 0)[0]:
            self._answer(execution.id, step.id, sys.stdin.readline())

    def _ask(self, step: str) -> None:
        say(f"Approve '{step}'? Type yes, no or later; 'yes: why' adds a comment.")

    def _answer(self, id: str, step: str, line: str) -> None:
        word, _, comment = line.strip().partition(":")
        project, word = project_at(self._folder), word.strip().lower()
        answers = {
            "y": project.approve,
            "yes": project.approve,
            "n": project.reject,
            "no": project.reject,
        }
        if not line or word in ("l", "later"):
            self._is_put_off = True
            return
        if word not in answers:
            self._ask(step)
            return
        try:
            answers[word](id, step, comment=comment.strip() or None, detach=True)
        except Refused as error:
            say(str(error))
