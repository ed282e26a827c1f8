"""What is done to the processes of one project."""

import os
import resource
import signal
import time
from contextlib import closing, contextmanager, suppress

import apsw
import psutil

TAG = "TORTURE_TAG"


class Mishaps:
    def __init__(self, folder, dice, clock_offset):
        self._folder, self._dice, self._clock_offset = folder, dice, clock_offset
        self.engine = None

    def choose(self):
        """Returns its name, or None if there was nobody to do it to."""
        dice = self._dice
        if dice.random() < 0.12:
            return dice.choice([self._fill_disk, self._lock_ledger, self._move_clock, self._tear])()
        number = dice.choice([signal.SIGKILL] * 3 + [signal.SIGTERM, signal.SIGSTOP])
        who = dice.choice(["engine", "keeper", "step", "engine and keeper", "all"])
        if not (victims := self.processes(who)):
            return None
        if number != signal.SIGTERM:
            _send(victims, signal.SIGSTOP)  # so that none lives to see another die
        if number == signal.SIGSTOP:
            time.sleep(dice.random() / 3)
        ending = dice.choice([signal.SIGCONT, signal.SIGKILL])
        last = ending if number == signal.SIGSTOP else number
        _send(victims, last)
        return f"{number.name}{'' if last == number else f', then {last.name},'} to {who}"

    def processes(self, who):
        found = {"engine": [], "keeper": [], "step": []}
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid == self.engine.pid and process.status() != psutil.STATUS_ZOMBIE:
                    found["engine"].append(process)
                elif process.environ().get(TAG) == str(self._folder):
                    is_keeper = "onward.runners.keeper" in process.cmdline()
                    found["keeper" if is_keeper else "step"].append(process)
        if who == "step":
            return self._dice.sample(found["step"], min(1, len(found["step"])))
        return [p for kind in found if who == "all" or kind in who for p in found[kind]]

    def has_half_started_child(self):
        """Until its `exec`, a dead engine's child holds the lock that shows that engine alive."""
        ours, locks = psutil.Process().cmdline(), f"{self._folder}/.onward/ledger.db-engines/"
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                is_copy = process.cmdline() == ours
                if is_copy and any(file.path.startswith(locks) for file in process.open_files()):
                    return True
        return False

    def kill_all(self):
        while victims := self.processes("all"):
            _send(victims, signal.SIGSTOP)
            _send(victims, signal.SIGKILL)

    def _fill_disk(self):
        """No file can grow, for them or for what they start meanwhile."""
        _limit_files(self.processes("engine and keeper"), 1)
        time.sleep(self._dice.random())
        for _ in range(2):  # one may have been starting just then
            _limit_files(self.processes("all"), resource.RLIM_INFINITY)
        return "a full disk"

    def _lock_ledger(self):
        with self._ledger() as ledger:
            ledger.execute("BEGIN IMMEDIATE")
            time.sleep(self._dice.random())
        return "a locked ledger"

    @contextmanager
    def _ledger(self):
        with closing(apsw.Connection(str(self._folder / ".onward/ledger.db"))) as ledger:
            ledger.set_busy_timeout(60_000)
            yield ledger

    def _move_clock(self):
        self._clock_offset.value = self._dice.choice([-86400, 86400])
        time.sleep(self._dice.random() / 2)
        if self._dice.random() < 0.5:
            self.kill_all()
        self._clock_offset.value = 0
        return "a jump of the clock"

    def _tear(self):
        self.kill_all()
        for journal in self._folder.rglob("*.receipts"):
            os.truncate(journal, max(0, journal.stat().st_size - self._dice.randint(1, 150)))
        return "SIGKILL to all, and a torn receipt"


def _send(processes, number):
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _limit_files(processes, size):
    for process in processes:
        with suppress(psutil.Error):
            process.rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
