"""Where an execution's files are, in the state folder."""

from typing import NamedTuple

from onward.core.attempts import step_folder


def execution_folder(state: str, uid: str) -> str:
    return f"{state}/executions/{uid}"


def artifacts_folder(folder: str, step: str) -> str:
    return f"{folder}/artifacts/{step_folder(step)}"


def log_file(folder: str, step: str, number: int) -> str:
    return f"{folder}/logs/{step_folder(step)}/{'verify' * (number < 0)}{number}.log"


def holder_file(folder: str, attempt: str) -> str:
    """One for all the attempts of a step."""
    return f"{folder}/holders/{attempt.partition('-')[0]}"


def checkpoint_folder(folder: str, mark: str, resets: int) -> str:
    return f"{folder}/checkpoint-{mark}-{resets}"


def output_file(state: str, attempt: str) -> str:
    """It may hold a secret, so whoever finds the attempt dead must be able to remove it."""
    return f"{state}/output-{attempt}"


class KeeperFiles(NamedTuple):
    folder: str
    keeper: str

    @property
    def journal(self) -> str:
        """Its receipts. The keeper holds a lock on this file for as long as it lives."""
        return f"{self.folder}/{self.keeper}.receipts"

    @property
    def spares(self) -> str:
        return f"{self.folder}/{self.keeper}.spares"

    def stop_request(self, attempt: str) -> str:
        """A file, so that any process can ask, and the asking outlasts it."""
        return f"{self.folder}/{self.keeper}.stop-{attempt}"
