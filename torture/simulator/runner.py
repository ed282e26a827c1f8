"""What one engine has of its fake host: a runner, a view of who is alive, and the lead."""

from collections import Counter

from onward.core.attempts import Kind, Outcome, Receipt
from onward.engine.hosts.leases import host_of
from onward.errors import LeaseLapsed
from torture.simulator.fleet import Keeper


class Runner:
    """Stands in for `LocalRunner`."""

    withheld = ()

    def __init__(self, fleet, host):
        self._fleet, self._host = fleet, host
        self._keeper, self._awaited, self._bodies = None, set(), set()

    def fence_for(self, launch):
        if not self._fleet.is_shared:
            return ()
        if self._host.term is None:
            raise LeaseLapsed("this host's lease has run out")
        return "", self._host.term

    def assign(self, launch, fence):
        if self._keeper is None:
            name = f"keeper-{len(self._fleet.keepers)}{self._host.name}"
            self._keeper = self._fleet.keepers[name] = Keeper(name, self._host)
        return launch._replace(keeper=self._keeper.name, fence=fence)

    def launch(self, launches):
        fleet, keeper = self._fleet, self._keeper
        launches = [one for one in launches if keeper and one.keeper == keeper.name]
        self._awaited.update(launch.attempt for launch in launches)
        self._bodies.update(one.attempt for one in launches if one.number.kind is Kind.BODY)
        sizes = Counter(launch.batch for launch in launches if launch.batch)
        for launch in launches:
            fleet.gap()
            if not keeper.is_alive:
                continue
            has_lapsed = launch.fence and launch.fence[1] != self._host.term
            if has_lapsed or (launch.is_recorded and fleet.refuses()):
                keeper.write(Receipt.of_early_stop(launch.attempt))
            else:
                fleet.start(launch._replace(batch_size=sizes[launch.batch] or 1), keeper)

    def wait(self, _seconds):
        if (keeper := self._keeper) is None:
            return []
        receipts, keeper.unread = keeper.unread, []
        self._awaited.difference_update(receipt.attempt for receipt in receipts)
        self._bodies.difference_update(receipt.attempt for receipt in receipts)
        if not keeper.is_alive:
            receipts += (Receipt(id, Outcome.IN_DOUBT, error="lost") for id in sorted(self._bodies))
            self.close()
        return receipts

    def tell(self, sayings):
        for attempt, text in sayings:
            if not text:
                self._fleet.processes.pop(attempt, None)
            elif process := self._fleet.processes.get(attempt):
                process.answers.append(text)

    def heard(self):
        heard = self._keeper.heard[:] if self._keeper else []
        if heard:
            self._keeper.heard.clear()
        return heard

    def observe(self, attempts, _grace_seconds=0):
        receipts, processes = [], self._fleet.processes
        for attempt in (attempt for attempt in attempts if attempt.id not in self._awaited):
            keeper = self._fleet.keepers[attempt.keeper]
            assert keeper.host is self._host, "it read the journal of another host"
            may_yet_get_it = keeper.has_engine and keeper is not self._keeper
            if attempt.id in keeper.journal:
                receipts.append(keeper.journal[attempt.id])
            elif not keeper.is_alive or not (attempt.id in processes or may_yet_get_it):
                processes.pop(attempt.id, None)
                receipts.append(Receipt(attempt.id, Outcome.IN_DOUBT, error="was cut off"))
        return receipts

    def stop(self, attempts):
        for process in filter(None, (self._fleet.processes.get(a.id) for a in attempts)):
            process.is_unwanted = True

    def close(self):
        if self._keeper:
            self._keeper.has_engine = False
        self.tell([(body, "") for body in self._bodies])
        self._bodies = set()
        self._keeper, self._awaited = None, set()

    def keepers(self):
        return [name for name, keeper in self._fleet.keepers.items() if keeper.host is self._host]

    def has_journal(self, keeper):
        return self._fleet.keepers[keeper].host is self._host

    def has_artifacts(self, *_):
        return self._fleet.has_artifacts

    def stalled(self):
        return None

    def withdraw(self, _attempts):
        pass

    def withhold(self, _variables):
        pass

    def tidy(self, _keepers_in_use):
        pass


class LiveEngines:
    """Knows the truth about the engines of its own host, and of the others only their leases."""

    def __init__(self, fleet, host, own):
        self._fleet, self._host, self.own = fleet, host, own

    def is_here(self, engine):
        return not self._fleet.is_shared or host_of(engine) == self._host.name

    def is_alive(self, engine):
        if self.is_here(engine):
            return engine in self._fleet.engines
        return host_of(engine) in self._fleet.live_hosts()


class Leader:
    """Stands in for the file lock of a single host."""

    def __init__(self, fleet, host, name):
        self._fleet, self._host, self._name = fleet, host, name

    @property
    def is_leading(self):
        return self._host.leader == self._name

    def still_leads(self):
        return self.is_leading

    def take_lead(self):
        if self._host.leader not in self._fleet.engines:
            self._host.leader = self._name
        return self.is_leading
