"""What an edit, or a person's request, does for a model that is in error or suspended."""

import hashlib
import json
from dataclasses import replace
from datetime import date

import pytest
from warehouse import BUILD, HOLDS, VERSION

from onward.actions.checks.sql import judge_version
from onward.core.attempts import Outcome, Receipt
from onward.definitions.assets.graph import Asks, Asset, Entry, Graph
from onward.definitions.settings.model import Settings
from onward.rules.assets.evaluation import Evaluation
from onward.rules.assets.explain import why_not_ready
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import AssetRecord, Request, Suspension, SyncEnd, SyncFacts
from onward.rules.assets.requests import unsyncable

NO_ANSWER = Receipt("", Outcome.FAILED, error="broken view")
IN_ERROR = {"error": "broken view", "errors": 3, "sync_end": SyncEnd.COMPLETED}
FAILING = {"failures": 3, "failure": "no such column", "suspended_reason": "no such column"}


def graph_with(recipe, **more):
    entries = [Entry([HOLDS], BUILD)]
    return Graph([Asset("a", entries=entries, origin="dbt", recipe=recipe, **more)])


def stored(**fields):
    definition = graph_with("old").assets["a"].definition
    return AssetRecord("a", definition, "old", version=1, evaluated_at=0, **fields)


def restarted(record, recipe, **more):
    return Reconciliation(graph_with(recipe, **more), {"a": record}, Settings(), Limits(), 0)


def syncs_of(loop):
    """Counts them until all is quiet, where every sync completes and no check has an answer."""
    syncs = 0
    for _ in range(10):
        for start in list(loop.starts(0)):
            if start.work is BUILD:
                syncs += 1
                loop.sync_began("a", "execution", "workflow", 0)
                loop.take_news(loop.state.records["a"], SyncFacts(1, SyncEnd.COMPLETED), 0)
            else:
                loop.take_receipt("a", NO_ANSWER)
    assert loop.is_quiet
    return syncs


@pytest.mark.parametrize(("recipe", "syncs"), [("old", 0), ("new", 1)])
def test_a_model_in_error_gets_one_sync_for_a_new_recipe(recipe, syncs):
    assert syncs_of(restarted(record := stored(**IN_ERROR), recipe)) == syncs
    assert record.status == "ERROR"
    assert syncs_of(restarted(replace(record), recipe)) == 0


def test_that_sync_waits_for_a_halt_to_end_and_outlives_a_restart():
    record = stored(**IN_ERROR, suspension=Suspension.HALT)
    assert syncs_of(restarted(record, "new")) == 0
    assert syncs_of(restarted(replace(record, suspension=None), "new")) == 1


@pytest.mark.parametrize("more", [{"auto_sync": False}, {"flaw": "${X} is not set"}])
def test_a_new_recipe_overrides_nothing_but_the_error(more):
    assert syncs_of(restarted(stored(**IN_ERROR), "new", **more)) == 0


@pytest.mark.parametrize("before", [IN_ERROR, {"sync_end": SyncEnd.COMPLETED}])
def test_a_person_may_sync_an_asset_whose_checks_cannot_run(before):
    assert syncs_of(restarted(record := stored(**before, request=Request.SYNC), "old")) == 1
    assert record.request is None


def test_a_person_is_told_that_a_flaw_stops_a_sync():
    loop = restarted(record := stored(request=Request.SYNC), "old", flaw="${X} is not set")
    assert unsyncable(loop.state, ["a"]) == {"a": "${X} is not set"}
    assert (syncs_of(loop), record.request, record.error) == (0, None, "${X} is not set")


def test_a_new_recipe_lifts_a_guardrail_and_forgets_the_failures():
    loop = restarted(record := stored(**FAILING, suspension=Suspension.GUARDRAIL), "new")
    loop.propagate(0)
    assert [(e.type, e.reason) for e in loop.state.events] == [("asset.resumed", "edited")]
    assert (record.failures, why_not_ready(loop.state, "a")) == (0, "it owes a sync")
    assert syncs_of(loop) == 1


@pytest.mark.parametrize(
    ("suspension", "is_unsafe", "recipe"),
    [
        (Suspension.GUARDRAIL, False, "old"),
        (Suspension.HALT, False, "new"),
        (Suspension.HALT, True, "new"),
        (Suspension.UNSAFE, True, "new"),
    ],
)
def test_any_other_suspension_stays(suspension, is_unsafe, recipe):
    record = stored(**FAILING, suspension=suspension, sync_is_unsafe=is_unsafe, owed=1)
    assert syncs_of(restarted(record, recipe)) == 0
    assert record.suspension == suspension
    assert record.failure or not is_unsafe


def test_a_version_is_shown_plainly_and_hashed_as_ledgers_have_it():
    asset = Asset("a", version=VERSION._replace(asks=Asks.OUTPUT))
    evaluation = Evaluation(asset, AssetRecord("a"), 0, is_fresh=True)
    answer = judge_version([(date(2026, 3, 14), 2), ("Zoë", None)])
    evaluation.take(Receipt("", Outcome.COMPLETED, output=json.dumps(answer)))
    assert json.loads(evaluation.checks)[0]["says"] == "2026-03-14, 2; Zoë, null"
    as_released = rb'["[\"2026-03-14\", 2]", "[\"Zo\\u00eb\", null]"]'
    assert evaluation.value == hashlib.sha256(as_released).hexdigest()[:32]
