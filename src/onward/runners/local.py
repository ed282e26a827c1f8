"""Runs steps on this host, under keepers."""

import math
import os
import select
import signal
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from onward.core import paths
from onward.core.attempts import Attempt, Kill, Launch, Outcome, Receipt, Saying
from onward.core.disk import discard_file, has_files, remove_tree
from onward.runners.keeper.fence import uptime
from onward.runners.keeper.journal import JournalReader
from onward.runners.keeper.processes import Quarry, end_processes, is_frozen_keeper
from onward.runners.keeper_client import KeeperClient, start_resending
from onward.runners.liveness import locks
from onward.runners.wakeup import Wakeup

NO_RECEIPT = "was cut off, and left no receipt"
_NOT_REACHED = "was left out, as its batch was cut off before it"
_RESEND_SECONDS = 3
_FROZEN_SECONDS = 2  # for which a keeper counts as frozen after it was seen so


class LocalRunner:
    """Sends launches to a keeper of its own, and reads the journals of all others on this host.

    It calls an attempt lost only once that attempt's processes are gone.
    """

    def __init__(
        self, project: str, state: str, keepers: str, host: str = "", secrets_dir: str | None = None
    ) -> None:
        """`host` ends the names of its keepers, where other hosts see them."""
        self.wakeup = Wakeup()
        self._host = host
        self._secrets_dir = secrets_dir or ""
        self._project = project
        # A link to the project may be moved to another release, while these stay where they are.
        self._state = os.path.realpath(state)
        self._keepers = os.path.realpath(keepers)
        self._client: KeeperClient | None = None
        self._heard: list[Saying] = []
        self._withheld: list[str] = []
        self._resend_at: dict[str, float] = {}  # by keeper
        self._journals: dict[str, JournalReader] = {}
        self._frozen: tuple[int, float] | None = None  # another's keeper, and when it was seen so

    def assign(self, launch: Launch, fence: Sequence[str] = ()) -> Launch:
        if self._client is None:
            name = os.urandom(8).hex() + self._host
            self._client = KeeperClient(self._project, self._state, self._keepers, name)
        return launch._replace(
            keeper=self._client.name,
            fence=fence,
            withheld=self._withheld,
            secrets_dir=self._secrets_dir,
        )

    def launch(self, launches: Collection[Launch]) -> None:
        if self._client:  # any for an earlier keeper are found to be lost
            self._client.send([launch for launch in launches if launch.keeper == self._client.name])

    def tell(self, sayings: Collection[Saying]) -> None:
        if self._client:
            self._client.tell(sayings)

    def heard(self) -> list[Saying]:
        heard, self._heard = self._heard, []
        return heard

    @property
    def withheld(self) -> Sequence[str]:
        return self._withheld

    def withhold(self, variables: Iterable[str]) -> None:
        self._withheld = sorted({*self._withheld, *variables})

    def wait(self, seconds: float) -> list[Receipt]:
        poll = select.poll()
        poll.register(self.wakeup, select.POLLIN)
        if client := self._client:
            poll.register(client, select.POLLIN | (select.POLLOUT if client.unsent else 0))
        ready = dict(poll.poll(seconds * 1000))
        if self.wakeup.fileno() in ready:
            self.wakeup.silence()
        if client is None:
            return []
        receipts = []
        if client.fileno() in ready:
            client.send_more()
            receipts = client.receive()
        else:
            client.note_silence()
        self._heard, client.heard = self._heard + client.heard, []
        if not client.is_up or client.is_worn:
            ended = Outcome.STOPPED if client.is_up else Outcome.IN_DOUBT
            receipts += (Receipt(body, ended, error="lost its keeper") for body in client.bodies)
            self._dismiss_keeper()  # its attempts are now observed as any other keeper's are
        return receipts

    def observe(self, attempts: Iterable[Attempt], grace_seconds: float = 0) -> list[Receipt]:
        by_keeper: dict[str, list[Attempt]] = {}
        for attempt in attempts:
            if not (self._client and attempt.id in self._client.awaited):
                by_keeper.setdefault(attempt.keeper, []).append(attempt)
        receipts, lost, leaders = [], [], []
        for keeper, theirs in by_keeper.items():
            # In this order: a keeper that was dead before the reading wrote nothing after it.
            is_alive = locks.is_held(self._files(keeper).journal)
            journal = self._journal_of(keeper)
            for attempt in theirs:
                if attempt.id in journal.receipts:
                    receipts.append(journal.receipts[attempt.id])
                elif attempt.id in journal.unsent:
                    if not is_alive:
                        receipts += self._resend(attempt, journal)
                elif not is_alive or self._never_got(attempt, journal):
                    lost.append(attempt)
                    if not is_alive and attempt.id in journal.leaders:
                        leaders.append(journal.leaders[attempt.id])
            if is_alive:
                due = (
                    journal.due.get(a.id, math.inf) for a in theirs if a.id not in journal.receipts
                )
                self._look_after(journal, must_act=min(due, default=math.inf) < uptime())
        killed = None
        if lost:
            quarry = Quarry(self._state, [attempt.id for attempt in lost], leaders)
            killed = Kill.KEEPER_LOST if end_processes(quarry, grace_seconds) else None
        for attempt in lost:
            discard_file(paths.output_file(self._state, attempt.id))
            discard_file(paths.script_file(self._state, attempt.id))
        return receipts + [
            Receipt.of_left_out(a.id, _NOT_REACHED)
            if a.id in self._journals[a.keeper].unbegun
            else Receipt(a.id, Outcome.IN_DOUBT, error=NO_RECEIPT, killed=killed)
            for a in lost
        ]

    def stop(self, attempts: Iterable[Attempt]) -> None:
        keepers = set()
        for attempt in attempts:
            keepers.add(attempt.keeper)
            with suppress(OSError):  # it is asked again until the attempt has ended
                Path(self._files(attempt.keeper).stop_request(attempt.id)).touch()
        for keeper in keepers:
            with suppress(OSError):
                if locks.is_held(self._files(keeper).journal):
                    self._look_after(self._journal_of(keeper), must_act=True)

    def withdraw(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            if self.has_journal(attempt.keeper):
                Path(self._files(attempt.keeper).withdrawal(attempt.id)).touch()

    def stalled(self) -> str | None:
        client, frozen = self._client, self._frozen
        if client and client.is_stalled:
            return f"the keeper (process {client.pid}) does not respond"
        if frozen and time.monotonic() < frozen[1] + _FROZEN_SECONDS:
            return f"the keeper of an earlier engine (process {frozen[0]}) is stopped"
        return None

    def has_artifacts(
        self, uid: str, step: str, files: Iterable[str], sizes: Iterable[int] = ()
    ) -> bool:
        folder = paths.artifacts_folder(paths.execution_folder(self._state, uid), step)
        return has_files(folder, files, sizes)

    def tidy(self, keepers_in_use: Callable[[], set[str]]) -> None:
        files = {name: name.partition(".")[0] for name in locks.names_in(self._keepers)}
        dead = {k for k in set(files.values()) if not locks.is_held(self._files(k).journal)}
        unused = dead - keepers_in_use() if dead else dead
        for name in (name for name, keeper in files.items() if keeper in unused):
            with suppress(OSError):
                remove_tree(f"{self._keepers}/{name}")
        self._journals.clear()

    def has_journal(self, keeper: str) -> bool:
        return os.path.exists(self._files(keeper).journal)

    def keepers(self) -> set[str]:
        """Returns the keepers that have left files on this host."""
        return {name.partition(".")[0] for name in locks.names_in(self._keepers)}

    def close(self) -> None:
        self._dismiss_keeper()
        self.wakeup.close()

    def _dismiss_keeper(self) -> None:
        if self._client:
            self._client.close()
            self._client = None

    def _journal_of(self, keeper: str) -> JournalReader:
        journal = self._journals.setdefault(keeper, JournalReader(self._files(keeper).journal))
        journal.catch_up()
        return journal

    def _look_after(self, journal: JournalReader, *, must_act: bool) -> None:
        """Notes a live keeper that is frozen, or wakes it if it has a step to end."""
        if journal.keeper and is_frozen_keeper(journal.keeper):
            self._frozen = None if must_act else (journal.keeper, time.monotonic())
            if must_act:
                with suppress(OSError):
                    os.kill(journal.keeper, signal.SIGCONT)

    def _resend(self, attempt: Attempt, journal: JournalReader) -> list[Receipt]:
        """Has the files uploaded of an attempt that ended, but whose keeper then died."""
        files = self._files(attempt.keeper)
        if os.path.exists(files.stop_request(attempt.id)):
            return [journal.unsent[attempt.id][0]]
        if time.monotonic() >= self._resend_at.get(attempt.keeper, 0):
            self._resend_at[attempt.keeper] = time.monotonic() + _RESEND_SECONDS
            with suppress(OSError):
                start_resending(files.journal)
        return []

    def _never_got(self, attempt: Attempt, journal: JournalReader) -> bool:
        """Tells whether a live keeper does not run it, and never will."""
        if self._client and self._client.name == attempt.keeper:
            return attempt.id not in journal.leaders
        return journal.running_at_close is not None and attempt.id not in journal.running_at_close

    def _files(self, keeper: str) -> paths.KeeperFiles:
        return paths.KeeperFiles(self._keepers, keeper)
