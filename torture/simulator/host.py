"""A fake host: its clock, its keepers and their processes, and a runner for each engine."""

from dataclasses import dataclass, field

from onward.core.attempts import Kind, Launch, Outcome, Receipt, Saying


@dataclass(eq=False)
class Keeper:
    name: str
    is_alive: bool = True
    has_engine: bool = True
    journal: dict = field(default_factory=dict)
    unread: list = field(default_factory=list)
    heard: list = field(default_factory=list)


@dataclass(eq=False)
class Process:
    launch: Launch
    keeper: Keeper
    has_had_effect: bool = False
    is_unwanted: bool = False
    answers: list = field(default_factory=list)  # this and the next two are of a flow's body
    said: int = 0
    edition: int | None = None


class Host:
    def __init__(self, gap, on_start, has_lapsed):
        """`gap` is called wherever others may get a turn, or the caller may die."""
        self.gap, self.on_start, self.has_lapsed = gap, on_start, has_lapsed
        self.time = 1000.0
        self.keepers, self.processes, self.engines = {}, {}, set()
        self.leader = None

    def end(self, process, receipt):
        del self.processes[process.launch.attempt]
        if process.keeper.is_alive:
            process.keeper.journal[receipt.attempt] = receipt
            process.keeper.unread.append(receipt)

    def say(self, process, texts):
        process.keeper.heard += (Saying(process.launch.attempt, text) for text in texts)

    def lose_power(self):
        self.processes.clear()
        for keeper in self.keepers.values():
            keeper.is_alive = False


class Runner:
    def __init__(self, host):
        self._host, self._keeper, self._awaited = host, None, set()
        self._bodies = set()

    def assign(self, launch):
        if self._keeper is None:
            name = f"keeper-{len(self._host.keepers)}"
            self._keeper = self._host.keepers[name] = Keeper(name)
        return launch._replace(keeper=self._keeper.name)

    def launch(self, launches):
        launches = [one for one in launches if self._keeper and one.keeper == self._keeper.name]
        self._awaited.update(launch.attempt for launch in launches)
        self._bodies.update(one.attempt for one in launches if one.number.kind is Kind.BODY)
        for launch in launches:
            self._host.gap()
            if self._keeper.is_alive and launch.is_recorded and self._host.has_lapsed():
                receipt = Receipt(launch.attempt, Outcome.STOPPED, error="no", is_harmless=True)
                self._keeper.journal[receipt.attempt] = receipt
                self._keeper.unread.append(receipt)
            elif self._keeper.is_alive:
                self._host.on_start(launch)
                self._host.processes[launch.attempt] = Process(launch, self._keeper)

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
                self._host.processes.pop(attempt, None)
            elif process := self._host.processes.get(attempt):
                process.answers.append(text)

    def heard(self):
        heard = self._keeper.heard[:] if self._keeper else []
        if heard:
            self._keeper.heard.clear()
        return heard

    def observe(self, attempts, _grace_seconds=0):
        receipts, processes = [], self._host.processes
        for attempt in (attempt for attempt in attempts if attempt.id not in self._awaited):
            keeper = self._host.keepers[attempt.keeper]
            may_yet_get_it = keeper.has_engine and keeper is not self._keeper
            if attempt.id in keeper.journal:
                receipts.append(keeper.journal[attempt.id])
            elif not keeper.is_alive or not (attempt.id in processes or may_yet_get_it):
                processes.pop(attempt.id, None)
                receipts.append(Receipt(attempt.id, Outcome.IN_DOUBT, error="was cut off"))
        return receipts

    def stop(self, attempts):
        for process in filter(None, (self._host.processes.get(a.id) for a in attempts)):
            process.is_unwanted = True

    def close(self):
        if self._keeper:
            self._keeper.has_engine = False
        self.tell([(body, "") for body in self._bodies])
        self._bodies = set()
        self._keeper, self._awaited = None, set()

    def has_artifacts(self, *_):
        return True

    def stalled(self):
        return None

    def isolate(self, _secrets):
        pass

    def withhold(self, _variables):
        pass

    def report_waits(self, _held, _tell):
        pass

    def tidy(self, _keepers_in_use):
        pass


class LiveEngines:
    def __init__(self, host):
        self.is_alive = host.engines.__contains__


class Leader:
    def __init__(self, host, name):
        self._host, self._name = host, name

    @property
    def is_leading(self):
        return self._host.leader == self._name

    def still_leads(self):
        return self.is_leading

    def take_lead(self):
        if self._host.leader not in self._host.engines:
            self._host.leader = self._name
        return self.is_leading
