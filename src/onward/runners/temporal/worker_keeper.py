"""A worker's own keeper, which is driven from one thread and asked from another."""

import os
import queue
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from onward.core.attempts import Attempt, Launch, Outcome, Receipt
from onward.core.disk import remove_tree
from onward.runners.keeper.journal import JournalReader
from onward.runners.keeper.processes import Quarry, end_processes
from onward.runners.liveness import locks
from onward.runners.local import NO_RECEIPT, LocalRunner

_LOOK_SECONDS = 0.1
_TIDY_SECONDS = 60
_CLEAR_SECONDS = 2
_JOURNAL = ".receipts"
_UNTOLD = "untold-"  # the file `untold-ATTEMPT` holds its step's name until its end is told


def name_of(launch: Launch) -> str:
    what = "The verify of step" if launch.is_question else "Step"
    return f"{what} '{launch.step}' of {launch.execution}"


def ending_of(receipt: Receipt) -> str | None:
    return "completed" if receipt.outcome == Outcome.COMPLETED else receipt.error


class WorkerKeeper:
    def __init__(
        self, project: str, state: str, secrets_dir: str | None, tell: Callable[[str], None]
    ) -> None:
        self.state = state
        self._tell = tell
        self._workers = f"{state}/workers"
        name = os.urandom(8).hex()
        self.folder = f"{self._workers}/{name}.files"
        self._lock = locks.hold(f"{self._workers}/{name}")
        os.mkdir(self.folder)
        self.runner = LocalRunner(project, state, f"{self.folder}/keepers", secrets_dir=secrets_dir)
        self._asked: queue.SimpleQueue[tuple[Launch, Sequence[str], Future[Receipt]]]
        self._asked = queue.SimpleQueue()
        self._unwanted: set[str] = set()
        self._running: dict[str, tuple[Attempt, Future[Receipt]]] = {}
        self._next_tidy = self._next_clearing = 0.0

    def run(self, launch: Launch, fence: Sequence[str]) -> Future[Receipt]:
        """Asks for a launch. Any thread may call this, or `stop`."""
        receipt = Future[Receipt]()
        receipt.set_running_or_notify_cancel()
        self._asked.put((launch, fence, receipt))
        self.runner.wakeup.ring()
        return receipt

    def stop(self, attempt: str) -> None:
        self._unwanted.add(attempt)

    def forget(self, attempt: str) -> None:
        """Notes that an attempt's end has been told, so that no later worker tells it again."""
        with suppress(OSError):
            os.unlink(f"{self.folder}/{_UNTOLD}{attempt}")

    def turn(self) -> None:
        runner, running = self.runner, self._running
        receipts = runner.wait(_LOOK_SECONDS)
        while not self._asked.empty():
            self._launch(*self._asked.get())
        heard = {receipt.attempt for receipt in receipts}
        unheard = [attempt for id, (attempt, _) in running.items() if id not in heard]
        runner.stop(attempt for attempt in unheard if attempt.id in self._unwanted)
        for receipt in [*receipts, *runner.observe(unheard)]:
            running.pop(receipt.attempt)[1].set_result(receipt)
        self._unwanted.intersection_update(running)
        if time.monotonic() >= self._next_tidy:
            self._next_tidy = time.monotonic() + _TIDY_SECONDS
            runner.tidy(lambda: {attempt.keeper for attempt, _ in running.values()})
        if time.monotonic() >= self._next_clearing:
            self._next_clearing = time.monotonic() + _CLEAR_SECONDS
            self._clear_away_dead_workers()

    def close(self) -> None:
        self.runner.close()
        os.close(self._lock)
        self._clear_away_dead_workers()

    def _launch(self, launch: Launch, fence: Sequence[str], receipt: Future[Receipt]) -> None:
        self.runner.withhold(launch.withheld)
        try:
            launch = self.runner.assign(launch, fence)
        except OSError as error:
            cause = f"its worker cannot start a keeper ({error})"
            receipt.set_result(Receipt.of_no_start(launch.attempt, cause))
        else:
            self._running[launch.attempt] = (launch.record, receipt)
            with suppress(OSError):
                Path(self.folder, _UNTOLD + launch.attempt).write_text(name_of(launch), "utf-8")
            self.runner.launch([launch])

    def _clear_away_dead_workers(self) -> None:
        """Removes dead workers' files once their keepers are gone, and kills any steps left."""
        for name in (name for name in locks.names_in(self._workers) if "." not in name):
            lock = f"{self._workers}/{name}"
            keepers = f"{lock}.files/keepers"
            if locks.is_held(lock):
                continue
            journals = [f"{keepers}/{n}" for n in locks.names_in(keepers) if n.endswith(_JOURNAL)]
            if any(map(locks.is_held, journals)):
                continue
            receipts: dict[str, Receipt] = {}
            for journal in map(JournalReader, journals):
                journal.catch_up()
                receipts |= {id: unsent[0] for id, unsent in journal.unsent.items()}
                receipts |= journal.receipts
                if left := journal.leaders.keys() - journal.receipts.keys():
                    leaders = [journal.leaders[attempt] for attempt in left]
                    end_processes(Quarry(self.state, left, leaders))
            with suppress(OSError):
                self._tell_the_untold(Path(f"{lock}.files"), receipts)
                remove_tree(f"{lock}.files")
                os.unlink(lock)

    def _tell_the_untold(self, folder: Path, receipts: dict[str, Receipt]) -> None:
        for file in sorted(folder.glob(f"{_UNTOLD}*")):
            receipt = receipts.get(file.name.removeprefix(_UNTOLD))
            ending = ending_of(receipt) if receipt else NO_RECEIPT
            name = file.read_text("utf-8", "replace")
            self._tell(f"{name}: {ending}. Its worker had stopped, so its engine may not know.")
            file.unlink()
