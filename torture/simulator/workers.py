"""Fake workers, and the server that holds their queue and keeps each attempt's result."""

from onward.core.attempts import Outcome, Receipt
from torture.simulator.fleet import Host, Keeper

QUEUE = "q"
_KEEPER = f"queue:{QUEUE}"


class Workers:
    """They outlive every engine and host. What a lost one does is never heard of."""

    def __init__(self, fleet):
        self._fleet = fleet
        self._keeper = fleet.keepers[_KEEPER] = Keeper(_KEEPER, Host("@workers", is_gone=True))
        self.results = self._keeper.journal

    def start(self, launch):
        if launch.attempt not in self.results:  # or somebody has given it up already
            self._fleet.start(launch, self._keeper)

    def give_up_if_unknown(self, attempt):
        if attempt not in self._fleet.processes:
            self.results.setdefault(attempt, Receipt(attempt, Outcome.IN_DOUBT, error="unknown"))

    def lose_one(self, dice):
        """It dies or is cut off. Either way, a step that may be repeated is killed in time."""
        theirs = [p for p in self._fleet.processes.values() if p.keeper is self._keeper]
        for process in dice.sample(theirs, min(1, len(theirs))):
            process.keeper = Keeper("lost", self._keeper.host, is_alive=False)
            if process.launch.is_repeatable or dice.random() < 0.5:
                self._fleet.fence_off(process)
            lost = Receipt(process.launch.attempt, Outcome.IN_DOUBT, error="lost its worker")
            self._keeper.write(lost._replace(is_unconfirmed=True))

    def forget(self):
        """Stands for the tickets, by which an engine refuses results that its ledger forgot."""
        for process in self._fleet.processes_on(self._keeper.host):
            del self._fleet.processes[process.launch.attempt]
        self.results.clear()


class Queues:
    """Stands in for `QueueRunner`."""

    def __init__(self, fleet, workers):
        self._fleet, self._workers, self._awaited = fleet, workers, []

    def has(self, keeper):
        return keeper == _KEEPER

    def assign(self, launch):
        return launch._replace(keeper=_KEEPER)

    def launch(self, launch):
        self._awaited.append(launch.attempt)
        self._fleet.gap()
        self._workers.start(launch)

    def receipts(self):
        return self._take(self._awaited)

    def observe(self, attempts):
        for attempt in attempts:
            self._workers.give_up_if_unknown(attempt.id)
        return self._take([attempt.id for attempt in attempts])

    def stop(self, attempts):
        for process in filter(None, (self._fleet.processes.get(a.id) for a in attempts)):
            process.is_unwanted = True

    def report_waits(self, _held, _tell):
        pass

    def tidy(self):
        pass

    def close(self):
        pass

    def _take(self, ids):
        results = self._workers.results
        self._awaited = [id for id in self._awaited if id not in ids or id not in results]
        return [results[id] for id in ids if id in results]
