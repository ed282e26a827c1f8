"""The asset rules alone, through seeded random graphs, changes, failures and crashes."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest
from harness import mostly_long

from onward.core.attempts import Job, Outcome, Receipt
from onward.definitions.assets.graph import Asks, Asset, Check, Entry, Graph, Sync
from onward.definitions.settings.model import Settings
from onward.rules.assets.explain import status_of
from onward.rules.assets.guardrails import resume
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import SyncEnd, SyncFacts

HOLDS = Check("holds", Job(), Asks.EXIT_CODE, 1)
VERSION = Check("version", Job(), Asks.EXIT_CODE, 1)


class Warehouse:
    """Each table holds the version of each source that it was built from."""

    def __init__(self, seed, source_interval=1000):
        dice = self.dice = random.Random(seed)
        self.sources = {f"s{n}": 0 for n in range(dice.randint(1, 3))}
        assets = [
            Asset(name, version=VERSION, interval_seconds=source_interval) for name in self.sources
        ]
        for n in range(dice.randint(1, 12)):
            upstreams = dice.sample([a.name for a in assets], min(len(assets), dice.randint(1, 3)))
            entries = [Entry([HOLDS], Sync("s"))] if dice.random() < 0.8 else []
            file = dice.choice([None, None, "file"])
            assets.append(
                Asset(
                    f"a{n}", upstreams, entries=entries, interval_seconds=1000, exclusive_file=file
                )
            )
        self.graph = Graph(assets)
        self.built = [asset.name for asset in assets if asset.entries]
        self.settings = Settings(maxSyncConcurrency=dice.randint(1, 4), cooldownInitialSecs=1)
        self.tables, self.stored, self.checks, self.syncs, self.ended = {}, {}, {}, {}, {}
        self.synced = Counter()
        self.now, self.trouble = 0.0, 0
        self.restart()

    def content(self, name):
        if name in self.sources:
            return {(name, self.sources[name])}
        return self.tables.get(name, set()) if name in self.built else self.inputs(name)

    def inputs(self, name):
        return {item for up in self.graph.assets[name].upstreams for item in self.content(up)}

    def restart(self):
        self.checks.clear()
        for name in [name for name in self.syncs if self.dice.random() < 0.6]:
            self.end_sync(name, SyncEnd.INTERRUPTED)
        stored = {name: replace(record) for name, record in self.stored.items()}
        self.loop = Reconciliation(self.graph, stored, self.settings, Limits())
        for name, record in self.loop.state.records.items():
            if record.is_syncing:
                self.loop.take_news(record, self.ended.pop(name, SyncFacts(1, None)), self.now)
        self.turn()

    def turn(self):
        state = self.loop.state
        for name in list(self.ended):
            self.loop.take_news(state.records[name], self.ended.pop(name), self.now)
        for name, work in self.loop.starts(self.now):
            assert name not in self.syncs, "an asset is touched during its own sync"
            if isinstance(work, Check):
                self.checks[name] = work
            else:
                assert all(map(state.is_usable, self.graph.assets[name].upstreams))
                self.syncs[name] = self.inputs(name)
                self.synced[name] += 1
                self.loop.sync_began(name, "execution", self.now)
        assert len(self.syncs) <= self.settings.max_sync_concurrency
        assert (
            sum(
                bool(self.graph.assets[name].exclusive_file) for name in {*self.checks, *self.syncs}
            )
            <= 1
        )
        self.stored |= {name: replace(record) for name, record in state.changed.items()}
        state.changed.clear()

    def end_sync(self, name, end):
        read = self.syncs.pop(name)
        if end == SyncEnd.COMPLETED:
            self.tables[name] = read
        elif end == SyncEnd.INTERRUPTED:
            self.tables[name] = {("half", 0)}
        self.ended[name] = SyncFacts(1, end)

    def finish_one(self):
        name = self.dice.choice([*self.checks, *self.syncs])
        fails = self.dice.random() < self.trouble
        self.now += 0.001
        if name in self.syncs:
            self.end_sync(name, SyncEnd.FAILED if fails else SyncEnd.COMPLETED)
        else:
            is_version = self.checks.pop(name) is VERSION
            output = json.dumps(str(self.sources.get(name)))
            receipt = Receipt("", Outcome.COMPLETED, output=output)
            if fails or not (is_version or name in self.tables):
                receipt = Receipt("", Outcome.FAILED, error="no", causes=[] if fails else [1])
            self.loop.take_receipt(name, receipt)

    def work(self, limit=10_000):
        while (self.checks or self.syncs) and limit:
            self.finish_one()
            if self.trouble and self.dice.random() < 0.05:
                self.restart()
            self.turn()
            limit -= 1
        return limit

    def let_time_pass(self):
        self.now += 1001
        self.turn()

    def ready(self):
        return [name for name in self.graph.assets if status_of(self.loop.state, name) == "READY"]

    def above(self, name):
        upstreams = self.graph.assets[name].upstreams
        return {*upstreams, *(higher for up in upstreams for higher in self.above(up))}


@pytest.mark.parametrize("batch", mostly_long(range(4)))
def test_once_quiet_no_ready_asset_is_older_than_its_upstreams(batch):
    for seed in range(batch * 150, batch * 150 + 150):
        world = Warehouse(seed)
        world.trouble = 0.2
        for _ in range(10):
            world.sources[world.dice.choice(list(world.sources))] += 1
            if world.dice.random() < 0.3:
                world.tables.pop(world.dice.choice(world.built or [""]), None)
            world.let_time_pass()
            world.work(limit=world.dice.randint(0, 25))
        world.trouble = 0
        for _ in range(20):
            for _ in range(3):
                assert world.work(), f"seed {seed} never becomes quiet"
                world.let_time_pass()
            world.work()
            ready = set(world.ready())
            for name in (n for n in world.built if {n, *world.above(n)} <= ready):
                assert world.tables[name] == world.inputs(name), f"seed {seed}: {name} is stale"
            if not any(record.suspension for record in world.loop.state.records.values()):
                break
            for record in list(world.loop.state.records.values()):
                resume(record, world.now, "a person")
                world.loop.take_news(record, None, world.now)
            world.turn()
        assert ready == set(world.graph.assets), f"seed {seed} is stuck"


def test_an_undisturbed_change_syncs_each_asset_below_it_once():
    for seed in range(200):
        world = Warehouse(seed)
        world.work()
        assert world.synced == Counter(world.built), f"seed {seed}"
        for source in world.sources:
            world.synced.clear()
            world.sources[source] += 1
            world.let_time_pass()
            world.work()
            below = [name for name in world.built if source in world.above(name)]
            assert world.synced == Counter(below), f"seed {seed}"


@pytest.mark.long
def test_sources_that_never_rest_starve_nobody():
    for seed in range(100):
        world = Warehouse(seed, source_interval=0.5)
        for _ in range(5000):
            if all(world.synced[name] >= 3 for name in world.built):
                break
            world.sources = {name: version + 1 for name, version in world.sources.items()}
            world.now += 1
            world.turn()
            world.work(limit=1)
        assert all(world.synced[name] >= 3 for name in world.built), f"seed {seed}"
