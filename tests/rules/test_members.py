"""Who goes into a batch, by the rules alone."""

from warehouse import BUILD, EXISTS, TESTS

from onward.core.attempts import Outcome, Receipt
from onward.definitions.assets.graph import Asset, Entry, Graph
from onward.definitions.settings.model import Settings
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import SyncEnd, SyncFacts

PASSED = Receipt("", Outcome.COMPLETED, output='""')


def model(name, *upstreams, checks=(EXISTS,), **keys):
    entries = [Entry(checks, BUILD)]
    return Asset(name, upstreams, entries=entries, origin="dbt", recipe="sum+1", **keys)


class Project:
    def __init__(self, *assets):
        self.graph, self.now = Graph(assets), 0
        self.restart({})

    def restart(self, stored):
        self.loop = Reconciliation(self.graph, stored, Settings(), Limits(), 0)
        for record in stored.values():
            self.loop.take_news(record, SyncFacts(1, None) if record.is_syncing else None, self.now)

    def started(self, work):
        """Returns the assets for which that starts now. Each table is found to exist."""
        names = []
        while starts := list(self._starts()):
            names += (start.asset for start in starts if start.work is work)
        return names

    def _starts(self):
        for start in self.loop.starts(self.now):
            if start.work is BUILD:
                self.loop.sync_began(start.asset, "execution", "workflow", self.now)
            elif start.work is EXISTS:
                self.loop.take_receipt(start.asset, PASSED)
            yield start

    def end(self, end, *names):
        for name in names:
            self.loop.take_news(self.loop.state.records[name], SyncFacts(1, end), self.now)


def test_a_model_that_has_just_failed_is_tried_again_without_those_below_it():
    project = Project(model("bad"), model("below", "bad"), model("lowest", "below"))
    assert project.started(BUILD) == ["bad", "below", "lowest"]
    project.end(SyncEnd.FAILED, "bad")
    project.end(SyncEnd.LEFT_OUT, "below", "lowest")
    assert project.started(BUILD) == []
    project.now = project.loop.next_timer
    assert project.started(BUILD) == ["bad"]
    project.end(SyncEnd.COMPLETED, "bad")
    assert project.started(BUILD) == ["below", "lowest"]


def test_a_test_that_reads_a_model_which_is_being_built_does_not_run_along_with_others():
    tested = (EXISTS, TESTS)
    project = Project(
        model("customers"),
        model("orders", checks=tested, tested_with=["customers"]),
        model("other", checks=tested),
    )
    assert project.started(BUILD) == ["customers", "orders", "other"]
    project.restart(project.loop.state.records)
    project.end(SyncEnd.COMPLETED, "orders", "other")
    assert project.started(TESTS) == ["other"]
