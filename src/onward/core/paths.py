"""Where an execution's files are, in the state folder."""

from typing import NamedTuple

from onward.core.attempts import AttemptNumber, Kind, step_folder


def execution_folder(state_dir: str, uid: str) -> str:
    return f"{state_dir}/executions/{uid}"


def state_folder_of(folder: str) -> str:
    return folder.rsplit("/", 2)[0]


def artifacts_folder(folder: str, step: str) -> str:
    return f"{folder}/artifacts/{step_folder(step)}"


def log_file(folder: str, step: str, number: AttemptNumber) -> str:
    name = f"verify-{number.nth}" if number.kind is Kind.VERIFY else number.nth
    return f"{folder}/logs/{step_folder(step)}/{name}.log"


def holder_file(folder: str, attempt: str) -> str:
    """Names the file, one per step, that lists the attempts whose work is in its artifacts."""
    return f"{folder}/holders/{attempt.partition('-')[0]}"


def checkpoint_folder(folder: str, mark: str, resets: int) -> str:
    return f"{folder}/checkpoint-{mark}-{resets}"


def script_file(state_dir: str, attempt: str) -> str:
    return f"{state_dir}/script-{attempt}"


def output_file(state_dir: str, attempt: str) -> str:
    """Names $ONWARD_OUTPUT. It may hold a secret, so whoever finds the attempt dead removes it."""
    return f"{state_dir}/output-{attempt}"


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
        """Names the file that asks for a stop. Any process can make it, and it outlasts them."""
        return f"{self.folder}/{self.keeper}.stop-{attempt}"

    def withdrawal(self, attempt: str) -> str:
        """Names the file that asks a keeper to leave out a part of a batch that has not begun."""
        return f"{self.folder}/{self.keeper}.withdraw-{attempt}"
