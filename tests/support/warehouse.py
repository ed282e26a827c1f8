"""The asset rules alone, in a seeded random world of tables, failures and crashes."""

import json
import random
from collections import Counter
from dataclasses import replace

from onward.core.attempts import Job, Outcome, Receipt
from onward.definitions.assets.dbt_tests import Owners
from onward.definitions.assets.graph import Asks, Asset, Check, Entry, Graph, Sync
from onward.definitions.settings.model import Settings
from onward.definitions.toposort import order
from onward.rules.assets.explain import status_of
from onward.rules.assets.guardrails import halt, resume
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import Request, SyncEnd, SyncFacts

HOLDS = Check("holds", Job(), Asks.EXIT_CODE, 1)
EXISTS = HOLDS._replace(name="exists", is_prerequisite=True)
ASKED = EXISTS._replace(job=Job(together="queries"))
TESTS = Check("tests", Job(together="dbt"), Asks.EXIT_CODE, 1)
VERSION = Check("version", Job(), Asks.EXIT_CODE, 1)
ALONE, BUILD = Sync("alone"), Sync("build", together="dbt")
SPOILT = ("spoilt", 0)


class Warehouse:
    """Each table holds the version of each source that it was built from.

    With `has_dbt`, most are built in batches, in the order that `dbt build` keeps.
    """

    def __init__(self, seed, source_interval=1000, has_dbt=False):
        dice = self.dice = random.Random(seed)
        self.sources = {f"s{n}": 0 for n in range(dice.randint(1, 3))}
        assets = [
            Asset(name, version=VERSION, interval_seconds=source_interval) for name in self.sources
        ]
        for n in range(dice.randint(1, 12)):
            upstreams = dice.sample([a.name for a in assets], min(len(assets), dice.randint(1, 3)))
            entries = [Entry([HOLDS], ALONE)] if dice.random() < 0.8 else []
            file = dice.choice([None, None, "file"])
            assets.append(
                Asset(
                    f"a{n}", upstreams, entries=entries, interval_seconds=1000, exclusive_file=file
                )
            )
        self.graph = Graph(self._as_nodes(assets) if has_dbt else assets)
        self.built = [asset.name for asset in assets if asset.has_sync]
        self.settings = Settings(maxSyncConcurrency=dice.randint(1, 4), cooldownInitialSecs=1)
        self.tables, self.stored, self.checks, self.syncs, self.ended = {}, {}, {}, {}, {}
        self.parts = []  # of the batches that run
        self.unheard = []  # the checks among those, whose engine is gone
        self.launched = None  # what the batch that builds has found
        self.tested = {}  # what each asset's tests last read
        self.synced, self.builds = Counter(), set()
        self.now, self.trouble = 0.0, 0
        self.restart()

    def _as_nodes(self, assets):
        dice, by_name = self.dice, {asset.name: asset for asset in assets}
        file, exists = dice.choice([None, "file"]), dice.choice([EXISTS, ASKED])
        for asset in assets[len(self.sources) :]:
            asset.origin, asset.exclusive_file, asset.recipe = "dbt", file, "sum+1"
            tests = dice.choice([[], [TESTS], [TESTS]])
            if asset.entries:
                added = dice.choices([[], [HOLDS]], [9, 1])[0]
                sync = dice.choices([BUILD, ALONE], [12, 1])[0]
                asset.entries = [Entry([exists, *tests, *added], sync)]
            elif tests:
                asset.entries = [Entry(tests, None)]
        owners = Owners({asset.name: asset.upstreams for asset in assets})
        tested = [a.name for a in assets if any(check is TESTS for _, _, check in a.checks())]
        for _ in range(dice.randint(0, 2) * (len(tested) > 1)):
            owners.assign(dice.sample(tested, 2), None)
        for asset in assets:
            asset.tested_with = owners.tested_with[asset.name]
            asset.may_follow = owners.may_follow(asset.name)
        names, _ = order({a.name: [*a.upstreams, *a.tested_with] for a in assets})
        return [by_name[name] for name in names]

    def content(self, name, frozen=()):
        if name in frozen:
            return frozen[name]
        if name in self.sources:
            return {(name, self.sources[name])}
        return self.tables.get(name, set()) if name in self.built else self.inputs(name, frozen)

    def inputs(self, name, frozen=()):
        asset = self.graph.assets[name]
        recipe = frozen["recipes"][name] if frozen else asset.recipe
        read = {item for up in asset.upstreams for item in self.content(up, frozen)}
        return (read | {(name, recipe)}) - {SPOILT}

    def _as_launched(self, batch):
        """A batch may read all that it does not build itself as soon as it is launched."""
        members = {part.asset for part in self.parts if (part.batch, part.work) == (batch, BUILD)}
        frozen = {n: self.content(n) for n in (*self.sources, *self.built) if n not in members}
        return frozen | {"recipes": {n: asset.recipe for n, asset in self.graph.assets.items()}}

    def under_test(self, name):
        return [self.content(each) for each in (name, *self.graph.assets[name].tested_with)]

    def restart(self):
        self.checks.clear()
        for name in [name for name in self.syncs if self.dice.random() < 0.6]:
            self.end_sync(name, SyncEnd.INTERRUPTED)
        builds = [part for part in self.parts if part.work is BUILD]
        self.parts = []
        for part in builds:
            self.ended[part.asset] = SyncFacts(1, SyncEnd.INTERRUPTED)
            if not self.above(part.asset) & {other.asset for other in builds}:
                self.tables[part.asset] = {("half", 0)}
        self._start_over()

    def reload(self):
        """As after an edit, or a kill of the engine alone: syncs go on, and checks are lost."""
        self.checks.clear()
        self.parts = [part for part in self.parts if part.batch in self.builds]
        self.unheard = [part for part in self.parts if part.work is not BUILD]
        self._forget_unheard()
        self._start_over()

    def _forget_unheard(self):
        if not any(part.work is BUILD for part in self.parts):
            self.parts = [part for part in self.parts if self._is_heard(part)]

    def _is_heard(self, part):
        return not any(part is other for other in self.unheard)

    def meddle(self):
        """Does one of the things that a person does, at any moment."""
        asset = self.dice.choice(list(self.graph.assets.values()))
        record, what = self.loop.state.records[asset.name], self.dice.randrange(7)
        if what == 0 and asset.recipe:
            asset.recipe += "1"
            asset.definition = asset.hash()
        if what <= 1:
            self.reload()
            return
        if what == 2:
            halt(record, self.now, "a person", None)
        elif what == 3:
            resume(record, self.now, "a person")
        elif what <= 5:
            record.request = (Request.SYNC, Request.EVALUATE)[what - 4]
        if what in (2, 6):
            self._cut_off(asset.name, SyncEnd.LEFT_OUT if what == 2 else SyncEnd.FAILED)
        self.loop.take_news(record, SyncFacts(1, None) if record.is_syncing else None, self.now)

    def _cut_off(self, name, end):
        """Ends the batch that is to build it, and leaves out the rest."""
        batch = next((p.batch for p in self.parts if p.asset == name and p.work is BUILD), None)
        for part in [part for part in self.parts if part.batch == batch]:
            self._drop(part, end if part.asset == name else SyncEnd.LEFT_OUT)

    def _drop(self, part, end):
        self.parts.remove(part)
        if part.work is BUILD:
            self.ended[part.asset] = SyncFacts(1, end)
        else:
            self._tell(part, None)

    def _tell(self, part, receipt):
        if self._is_heard(part):
            self.loop.take_answer(part, receipt, self.now)

    def _start_over(self):
        stored = {name: replace(record) for name, record in self.stored.items()}
        self.loop = Reconciliation(self.graph, stored, self.settings, Limits(), self.now)
        for name, record in self.loop.state.records.items():
            if record.is_syncing:
                self.loop.take_news(record, self.ended.pop(name, SyncFacts(1, None)), self.now)
        self.turn()

    def turn(self):
        state = self.loop.state
        for name in list(self.ended):
            self.loop.take_news(state.records[name], self.ended.pop(name), self.now)
        self.builds &= {part.batch for part in self.parts if part.work is BUILD}
        for start in self.loop.starts(self.now):
            name, work = start.asset, start.work
            assert name not in self.syncs, "an asset is touched during its own sync"
            if start.batch is not None:
                self.parts.append(start)
            elif isinstance(work, Check):
                self.checks[name] = work
            else:
                assert all(map(state.is_usable, self.graph.assets[name].upstreams))
                self.syncs[name] = self.inputs(name)
                self.synced[name] += 1
            if isinstance(work, Sync):
                assert not state.records[name].suspension
                self._require_sound_upstreams(start)
                self.loop.sync_began(name, "execution", "workflow", self.now)
        builds = {part.batch for part in self.parts if part.work is BUILD}
        for batch in builds - self.builds:
            self.launched = self._as_launched(batch)
        self.builds = builds
        assert len(builds) <= 1
        assert len(self.syncs) + len(builds) <= self.settings.max_sync_concurrency
        on_file = {name for name, asset in self.graph.assets.items() if asset.exclusive_file}
        batches = {part.batch for part in self.parts if part.asset in on_file}
        assert len(batches) + len(on_file & {*self.checks, *self.syncs}) <= 1
        self.stored |= {name: replace(record) for name, record in state.changed.items()}
        state.changed.clear()

    def _require_sound_upstreams(self, start):
        """Each is Ready, or the batch will find out all that would make it so."""
        state = self.loop.state
        for name in self.graph.assets[start.asset].upstreams:
            theirs = [p.work for p in self.parts if (p.asset, p.batch) == (name, start.batch)]
            if start.batch is None or state.records[name].batch != start.batch:
                assert state.is_usable(name), f"{start.asset} is built on {name}"
                continue
            for _, _, check in self.graph.assets[name].checks():
                assert check.is_prerequisite or check in theirs, f"{name} is not checked in time"

    def end_sync(self, name, end):
        read = self.syncs.pop(name)
        if end == SyncEnd.COMPLETED:
            self.tables[name] = read
        elif end == SyncEnd.INTERRUPTED:
            self.tables[name] = {("half", 0)}
        self.ended[name] = SyncFacts(1, end)

    def finish_one(self):
        free = [part for part in self.parts if not any(self._awaits(part, p) for p in self.parts)]
        chosen = self.dice.choice([*self.checks, *self.syncs, *free])
        fails = self.dice.random() < self.trouble
        self.now += 0.001
        if not isinstance(chosen, str):
            self._finish_part(chosen, fails)
        elif chosen in self.syncs:
            self.end_sync(chosen, SyncEnd.FAILED if fails else SyncEnd.COMPLETED)
        else:
            self.loop.take_receipt(chosen, self._answer(chosen, self.checks.pop(chosen), fails))

    def _answer(self, name, check, fails):
        holds = check is VERSION or name in self.tables or name not in self.built
        if check is TESTS and not fails:
            self.tested[name] = self.under_test(name)
            holds &= name not in self.built or SPOILT not in self.content(name)
        if fails or not holds:
            return Receipt("", Outcome.FAILED, error="no", causes=[] if fails else [1])
        return Receipt("", Outcome.COMPLETED, output=json.dumps(str(self.sources.get(name))))

    def _awaits(self, part, other):
        if part.batch != other.batch or part is other or ASKED in (part.work, other.work):
            return False
        if part.work is BUILD:
            return other.asset in self.above(part.asset)
        read = [part.asset, *self.graph.assets[part.asset].tested_with]
        return other.work is BUILD and any(other.asset in {n, *self.above(n)} for n in read)

    def _finish_part(self, part, fails):
        name = part.asset
        if part.work is BUILD:
            self.ended[name] = SyncFacts(1, SyncEnd.FAILED if fails else SyncEnd.COMPLETED)
            if not fails:
                self.synced[name] += 1
                spoils = self.dice.random() < self.trouble / 2
                self.tables[name] = self.inputs(name, self.launched) | {*[SPOILT] * spoils}
        else:
            receipt = self._answer(name, part.work, fails)
            self._tell(part, receipt)
            fails = receipt.outcome != Outcome.COMPLETED
        self.parts.remove(part)
        skipped = [part] if fails else []
        for cause in skipped:
            for other in [other for other in self.parts if self._awaits(other, cause)]:
                skipped.append(other)
                self._drop(other, SyncEnd.LEFT_OUT)
        self._forget_unheard()

    def work(self, limit=10_000):
        while (self.checks or self.syncs or self.parts) and limit:
            self.finish_one()
            if self.trouble and self.dice.random() < 0.05:
                self.restart()
            self.turn()
            if self.trouble and self.dice.random() < 0.15:
                self.meddle()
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
