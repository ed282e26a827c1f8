"""What failed syncs do to an asset, by example."""

import pytest
from harness import module, step
from in_memory import plan_of

from onward.core.attempts import Job
from onward.definitions.assets.graph import Asks, Asset, Check, Entry, Graph, Sync
from onward.definitions.settings.model import Settings
from onward.rules.assets import guardrails
from onward.rules.assets.apply_evaluation import take_evaluation
from onward.rules.assets.evaluation import Evaluation
from onward.rules.assets.records import AssetRecord
from onward.rules.assets.state import AssetsState

SETTINGS = Settings(cooldownInitialSecs=30, cooldownMaxSecs=100, maxConsecutiveSyncFailures=5)


def test_a_cooldown_doubles_up_to_its_limit_and_then_the_asset_is_suspended():
    record, cooldowns = AssetRecord("orders"), []
    for _ in range(4):
        guardrails.count_failure(record, SETTINGS, 0, "it failed")
        cooldowns.append(record.cooldown_until)
    assert (cooldowns, record.suspension) == ([30, 60, 100, 100], None)
    (event,) = guardrails.count_failure(record, SETTINGS, 0, "it failed")
    assert (event.reason, record.suspension) == ("too_many_failures", "guardrail")


def test_lifting_a_halt_is_no_leave_to_repeat_an_effect():
    record = AssetRecord("bills", sync_is_unsafe=True)
    guardrails.halt(record, 0, "ann", None)
    guardrails.count_failure(record, SETTINGS, 0, "it failed")
    guardrails.resume(record, 0, "ann")
    assert record.suspension == "unsafe"
    guardrails.resume(record, 0, "ann")
    assert record.suspension is None


@pytest.mark.parametrize(
    ("keys", "inner", "unsafe"),
    [
        ({"idempotent": True}, {"idempotent": False}, ["each"]),
        ({"idempotent": True}, {}, []),
        ({}, {"idempotent": True}, []),
        ({}, {}, ["each"]),
    ],
)
def test_a_loop_with_no_items_yet_is_as_safe_as_the_steps_inside_it(keys, inner, unsafe):
    loop = module("each", "inner", forEach=[1], **keys)
    plan = plan_of(loop, modules={"inner": [step("a", **inner)]})
    assert (plan.unsafe_steps, plan.may_have_effects) == (unsafe, bool(unsafe))


def test_a_sync_that_an_earlier_release_began_is_judged_like_any_other():
    check = Check("paid", Job(), Asks.EXIT_CODE, 1)
    graph = Graph([Asset("bills", entries=[Entry([check], Sync("bill"))])])
    record = AssetRecord(
        "bills", drift="no", drifted_entry=0, paid=1, sync_end="completed", sync_is_unsafe=True
    )
    state = AssetsState(graph, {"bills": record}, SETTINGS)
    result = Evaluation(graph.assets["bills"], record, 0, is_fresh=True)
    result.drift, result.drifted_entry = "no", 0
    take_evaluation(state, "bills", result, 0)
    assert record.suspension == "unsafe"
