"""Fake hosts: their one clock, their leases, their keepers and those keepers' processes.

No host freezes whole, and a lapse stops steps whether or not their keeper lives. The manual lists
both as limits.
"""

import math
from dataclasses import dataclass, field

from onward.core.attempts import Kill, Launch, Outcome, Receipt, Saying

LEASE_SECONDS, _FENCE_SECONDS = 2, 1.5


@dataclass(eq=False)
class Host:
    name: str  # it ends the names of its engines and keepers, and is empty if it is the only one
    is_cut_off: bool = False  # no renewal gets through, though its engines may still commit
    is_gone: bool = False  # for good, with its disk
    renewed_at: float = -math.inf
    term: str | None = None
    leader: str | None = None


@dataclass(eq=False)
class Keeper:
    name: str
    host: Host
    is_alive: bool = True
    has_engine: bool = True
    journal: dict = field(default_factory=dict)
    unread: list = field(default_factory=list)
    heard: list = field(default_factory=list)

    def write(self, receipt):
        if self.is_alive:
            self.journal[receipt.attempt] = receipt
            self.unread.append(receipt)


@dataclass(eq=False)
class Process:
    launch: Launch
    keeper: Keeper
    has_had_effect: bool = False
    is_unwanted: bool = False
    outcome: Outcome | None = None
    answers: list = field(default_factory=list)  # this and the next two are of a flow's body
    said: int = 0
    edition: int | None = None


class Fleet:
    def __init__(self, size, gap, on_start, on_kill, refuses):
        """`gap` is called wherever others may get a turn, or the caller may die."""
        self.gap, self._on_start, self.refuses, self._on_kill = gap, on_start, refuses, on_kill
        self.is_shared = size > 1
        self.hosts = [Host(f"@{n}" * self.is_shared) for n in range(size)]
        self.keepers, self.processes = {}, {}
        self.batches = {}  # the parts of each that have started, by its id
        self.engines = {}  # the host of each live engine and command, by name
        self.time = 1000.0
        self.has_artifacts = True  # until the disk that holds them is emptied
        self._names = size

    def let_pass(self, seconds):
        self.time += seconds
        self.renew_leases()

    def renew_leases(self):
        """Renews the lease of each host that can, and fences off the others in time."""
        renewing = [host for name, host in self.engines.items() if name.startswith("engine")]
        for host in self.hosts if self.is_shared else ():
            if host in renewing and not host.is_cut_off:
                host.renewed_at, host.term = self.time, host.term or self._new_name()
            elif host.term and self.time >= host.renewed_at + _FENCE_SECONDS:
                host.term = None
                for process in self.processes_on(host):
                    if process.launch.fence and (
                        process.launch.is_repeatable or process.launch.batch
                    ):
                        self.fence_off(process)

    def live_hosts(self):
        return {host.name for host in self.hosts if self.time < host.renewed_at + LEASE_SECONDS}

    def hosts_left(self):
        return [host for host in self.hosts if not host.is_gone]

    def processes_on(self, host):
        return [process for process in self.processes.values() if process.keeper.host is host]

    def start(self, launch, keeper):
        self._on_start(launch)
        self.processes[launch.attempt] = process = Process(launch, keeper)
        if launch.batch:
            self.batches.setdefault(launch.batch, []).append(process)

    def end(self, process, receipt):
        process.outcome = receipt.outcome
        del self.processes[process.launch.attempt]
        process.keeper.write(receipt)

    def say(self, process, texts):
        process.keeper.heard += (Saying(process.launch.attempt, text) for text in texts)

    def lose_power(self, host):
        for process in self.processes_on(host):
            del self.processes[process.launch.attempt]
        for keeper in self.keepers.values():
            keeper.is_alive &= keeper.host is not host

    def replace(self, host):
        host.is_gone = True
        self.hosts.append(Host(f"@{self._new_name()}"))

    def fence_off(self, process):
        self._on_kill(process)
        receipt = Receipt(process.launch.attempt, Outcome.STOPPED, self.time, error="was stopped")
        self.end(process, receipt._replace(killed=Kill.LEASE))

    def _new_name(self):
        self._names += 1
        return str(self._names)
