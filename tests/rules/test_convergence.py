"""The asset rules alone, through seeded random graphs, changes, failures, crashes and people."""

from collections import Counter

import pytest
from harness import mostly_long
from warehouse import SPOILT, TESTS, Warehouse

from onward.rules.assets import members, reconcile
from onward.rules.assets.guardrails import resume
from onward.rules.assets.state import AssetsState

with_and_without_dbt = pytest.mark.parametrize("has_dbt", [False, True], ids=["alone", "in_dbt"])


def live_through_trouble(seed, has_dbt):
    world = Warehouse(seed, has_dbt=has_dbt)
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
        require_true(world, ready, seed)
        if not any(record.suspension for record in world.loop.state.records.values()):
            break
        for record in list(world.loop.state.records.values()):
            resume(record, world.now, "a person")
            world.loop.take_news(record, None, world.now)
        world.turn()
    assert ready == set(world.graph.assets), f"seed {seed} is stuck"


def require_true(world, ready, seed):
    for name, asset in world.graph.assets.items():
        if not {name, *world.above(name)} <= ready:
            continue
        if name in world.built:
            assert world.tables[name] - {SPOILT} == world.inputs(name), (
                f"seed {seed}: {name} is stale"
            )
        if any(check is TESTS for _, _, check in asset.checks()) and {*asset.tested_with} <= ready:
            assert world.tested[name] == world.under_test(name), f"seed {seed}: {name} is untested"


@with_and_without_dbt
@pytest.mark.parametrize("group", mostly_long(range(10)))
def test_once_quiet_no_ready_asset_is_older_than_its_upstreams(group, has_dbt):
    for seed in range(group * 100, group * 100 + 100):
        live_through_trouble(seed, has_dbt)


def change_each_source(seed, has_dbt):
    world = Warehouse(seed, has_dbt=has_dbt)
    world.work()
    assert world.synced == Counter(world.built), f"seed {seed}"
    for source in world.sources:
        world.synced.clear()
        world.sources[source] += 1
        world.let_time_pass()
        world.work()
        below = [name for name in world.built if source in world.above(name)]
        assert world.synced == Counter(below), f"seed {seed}"
        require_true(world, set(world.graph.assets), seed)


@with_and_without_dbt
def test_an_undisturbed_change_syncs_each_asset_below_it_once(has_dbt):
    for seed in range(200):
        change_each_source(seed, has_dbt)


@with_and_without_dbt
def test_a_crash_repeats_no_sync_that_was_taken_in(has_dbt):
    for seed in range(200):
        world = Warehouse(seed, has_dbt=has_dbt)
        for _ in range(2):
            world.work(limit=world.dice.randint(1, 12))
            if not world.syncs:
                world.restart()
        world.work()
        assert world.synced == Counter(world.built), f"seed {seed}"
        assert world.ready() == list(world.graph.assets), f"seed {seed}"


def owe_unless_in_a_batch(state, name, change, owe=AssetsState.owe):
    if not (state.records[name].batch and state.records[name].is_syncing):
        owe(state, name, change)


@pytest.mark.parametrize(
    ("where", "name", "sabotage"),
    [
        (members, "_may_follow", lambda *_: True),
        (AssetsState, "evaluate_again", lambda *_: None),
        pytest.param(AssetsState, "owe", owe_unless_in_a_batch, marks=pytest.mark.long),
        pytest.param(
            reconcile,
            "begin_paying",
            lambda record: setattr(record, "owed", None),
            marks=pytest.mark.long,
        ),
    ],
)
def test_the_checks_notice_a_broken_rule_of_batches(monkeypatch, where, name, sabotage):
    monkeypatch.setattr(where, name, sabotage)
    with pytest.raises(AssertionError):
        for seed in range(2000):
            change_each_source(seed, has_dbt=True)
            live_through_trouble(seed, has_dbt=True)


@pytest.mark.long
@with_and_without_dbt
def test_sources_that_never_rest_starve_nobody(has_dbt):
    for seed in range(100):
        world = Warehouse(seed, source_interval=0.5, has_dbt=has_dbt)
        for _ in range(5000):
            if all(world.synced[name] >= 3 for name in world.built):
                break
            world.sources = {name: version + 1 for name, version in world.sources.items()}
            world.now += 1
            world.turn()
            world.work(limit=1)
        assert all(world.synced[name] >= 3 for name in world.built), f"seed {seed}"
