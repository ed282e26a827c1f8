"""Restarts after real kills."""

import pytest
from harness import resuming, step, until
from site_of_assets import asset, entry, source

from onward import Refused

pytestmark = pytest.mark.both_ledgers


def test_only_the_drifted_end_of_a_chain_is_touched(site, project):
    site.declare(asset("a"), asset("b", "a"), asset("c", "b"))
    site.crash_in("sync c")
    assert site.states() == {"a": "READY", "b": "READY", "c": "DRIFTED"}
    project.cli("assets", "reconcile")
    assert site.trace == ["evaluate c", "sync c", "evaluate c"]


def test_a_root_killed_in_its_sync_goes_on_and_the_other_root_costs_nothing(site, project):
    roots = [asset(name, interval="15min") for name in ("stg_orders", "stg_customers")]
    site.declare(*roots, asset("fct_orders", "stg_orders", "stg_customers"))
    engine = site.run_into("sync stg_orders", "serve")
    until(lambda: site.states()["stg_customers"] == "READY")
    engine.kill_everything()
    site.remove("hold-sync-stg_orders")
    site.forget_trace()

    project.serve()
    site.wait_until_ready()

    assert site.trace == [
        "evaluate stg_orders",
        "sync stg_orders",
        "evaluate stg_orders",
        "sync fct_orders",
        "evaluate fct_orders",
    ]


def test_a_restart_with_all_ready_runs_nothing(site):
    site.declare(asset("a", interval="1h"), asset("b", "a"))
    site.converge()
    site.forget_trace()
    site.converge()
    assert site.trace == []


def test_a_debt_survives_a_kill_though_the_conditions_hold(site, project):
    site.declare(source("s"), asset("busy", "s"), asset("b", "s"), maxSyncConcurrency=1)
    project.write("s", "1")
    site.converge()
    project.write("s", "2")
    site.touch("hold-sync-busy", "hold-sync-b")
    site.forget_trace()
    server = project.serve()
    site.api.evaluate(["s"])
    until(lambda: site.syncs)
    server.kill_everything()
    site.remove("hold-sync-busy", "hold-sync-b")
    site.forget_trace()
    assert site.states()["b"] == "DRIFTED"
    site.converge()
    assert sorted(site.syncs) == ["b", "busy"]


def test_a_kill_between_a_sync_and_its_evaluation_still_reaches_those_below(site, project):
    site.declare(asset("a"), asset("b", "a"))
    site.converge()
    engine = site.run_into("evaluate a", "assets", "sync", "--select", "a")
    engine.kill_everything()
    site.remove("hold-check-a")
    site.forget_trace()
    site.converge()
    assert site.trace == ["evaluate a", "sync b", "evaluate b"]


def test_an_interrupted_sync_stays_owed_whatever_the_evaluation_says(site, project):
    site.declare(asset("a"))
    site.touch("half-a")
    site.crash_in("sync a")
    (first,) = project.api.list()
    assert [status.state for status in site.api.evaluate()] == ["DRIFTED"]
    site.converge()
    assert site.syncs == ["a"]
    assert project.api.show(first.id).reason == "replaced"
    with pytest.raises(Refused, match="replaced"):
        project.api.retry(first.id)


def test_a_sync_that_survives_its_engine_is_adopted(site, project):
    stages = {stage: {"args": ["./sync", name]} for stage, name in [("run", "a"), ("post", "post")]}
    site.declare(asset("a", onDrift=[entry(sync=stages)]))
    site.run_into("sync a").kill_engine()
    second = project.start("assets", "reconcile")
    until(lambda: project.api.audit(type="execution.auto_resume"))
    site.remove("hold-sync-a")
    assert second.code == 0
    assert site.trace == ["evaluate a", "sync a", "sync post", "evaluate a"]


def test_a_killed_keeper_costs_a_check_nothing_but_a_second_run(site):
    site.declare(asset("a"))
    engine = site.run_into("evaluate a")
    engine.keeper().kill()
    site.wait_for("evaluate a", times=2)
    site.remove("hold-check-a")
    assert engine.code == 0
    assert site.notes("asset.error") == []


def test_interruptions_in_a_row_suspend_without_a_cooldown(site, project):
    site.declare(asset("a"), maxConsecutiveSyncFailures=2)
    for _ in range(2):
        site.crash_in("sync a")
    project.cli("assets", "reconcile", code=1)
    assert site.syncs == []
    assert "interrupted" in site.status("a").suspended.reason


def test_a_sync_that_never_converges_cools_down_and_is_suspended_across_kills(site, project):
    site.declare(asset("a"), cooldownInitialSecs=0.5)
    site.touch("useless-a")
    for count in (1, 2):
        server = project.serve()
        until(lambda n=count: len(project.api.audit(type="asset.cooldown")) >= n)
        server.kill_everything()
    project.serve()
    until(lambda: site.status("a").suspended)
    first, second = project.api.audit(type="asset.cooldown")[:2]
    assert [event.message.split()[3] for event in (first, second)] == ["500ms,", "1s,"]
    assert len(project.api.list()) == 3
    assert (project.api.list()[1].created_at - first.at).total_seconds() >= 0.499
    assert len(site.notes("asset.suspended")) == 1


def test_restarts_do_not_put_a_timer_off(site, project):
    site.declare(asset("a", interval="4s"))
    site.converge()
    first = site.status("a").evaluated_at
    project.workflow(step("up"))

    def restart():
        server = project.serve()
        project.reach("COMPLETED", project.api.run("flow", detach=True).id)
        server.kill_everything()
        site.api.reconcile()
        return site.status("a").evaluated_at != first

    until(restart)
    assert (site.status("a").evaluated_at - first).total_seconds() >= 4


def test_an_asset_changed_while_stopped_is_evaluated_and_a_deleted_one_is_gone(site):
    site.declare(asset("a"), asset("b", "a"), asset("gone"))
    site.converge()
    site.forget_trace()
    changed = entry("./check", "a", "a")
    site.declare(asset("a", onDrift=[changed]), asset("b", "a", labels={"new": "label"}))
    site.converge()
    assert site.trace == ["evaluate a"]
    assert list(site.states()) == ["a", "b"]


def test_an_asset_that_missed_a_change_while_deleted_is_synced(site, project):
    site.declare(asset("a"), asset("b", "a"))
    site.converge()
    site.declare(asset("a"))
    site.api.sync()
    site.forget_trace()
    site.declare(asset("a"), asset("b", "a"))
    site.converge()
    assert site.syncs == ["b"]


def billing(site, project, **keys):
    project.workflow(
        step("charge"), step("mark", idempotent=True), {"id": "done", "run": "touch out-a"}, **keys
    )
    site.declare(asset("a", onDrift=[entry(sync={"workflow": "flow"})]), cooldownInitialSecs=0)


def test_a_workflow_sync_that_charged_and_failed_is_never_replaced(site, project):
    billing(site, project)
    site.touch("fail-mark")
    for _ in range(2):
        (status,) = site.api.reconcile()
    assert "not idempotent" in status.suspended.reason
    assert site.api.sync()[0].last_sync == status.last_sync
    site.remove("fail-mark")

    assert project.api.retry(status.last_sync.execution).trigger == "asset"

    site.converge()
    assert site.status("a").suspended is None
    assert project.effects == ["charge", "mark", "mark"]


def test_a_workflow_sync_in_doubt_waits_for_a_person_who_may_allow_a_new_one(site, project):
    billing(site, project, recovery=resuming())
    project.crash_in("charge", command=("assets", "reconcile"))
    project.cli("assets", "reconcile", code=1)
    assert project.effects == ["charge"]
    assert site.api.resume(["a"]) == ["a"]
    site.converge()
    assert [execution.status for execution in project.api.list()] == ["COMPLETED", "CANCELLED"]


def test_a_workflow_sync_resumes_by_the_rules_of_recovery(site, project):
    billing(site, project, recovery=resuming())
    project.crash_in("mark", command=("assets", "reconcile"))
    site.converge()
    assert project.effects == ["charge", "mark", "mark"]


def test_a_workflow_sync_that_charged_but_did_not_converge_is_not_repeated(site, project):
    billing(site, project)
    project.workflow(step("charge"))
    assert site.api.reconcile()[0].suspended
    assert project.effects == ["charge"]


def test_a_workflow_with_a_key_cannot_be_a_sync(site, project):
    billing(site, project, key="once")
    with pytest.raises(Refused, match="once and never again"):
        site.api.reconcile()


def test_evaluating_resumes_no_workflow_sync(site, project):
    billing(site, project, recovery=resuming())
    project.crash_in("mark", command=("assets", "reconcile"))
    assert site.api.evaluate()[0].last_sync.status == "INTERRUPTED"
    assert project.effects == ["charge", "mark"]


def test_an_interrupted_asset_that_loses_its_sync_is_not_stuck(site):
    site.declare(asset("a"))
    site.crash_in("sync a")
    site.declare(asset("a", onDrift=[]))
    site.converge()


def test_a_change_missed_between_a_sync_and_its_evaluation_is_made_up(site):
    site.declare(asset("a"), asset("b", "a"))
    site.crash_in("evaluate b")
    site.declare(asset("a"))
    site.api.sync()
    site.declare(asset("a"), asset("b", "a"))
    site.converge()
    assert site.syncs == ["a", "b"]


def test_ending_a_halt_is_no_permission_to_charge_again(site, project):
    billing(site, project)
    site.touch("fail-mark")
    site.api.reconcile()
    site.api.halt()
    site.api.resume()
    assert "not idempotent" in site.api.reconcile()[0].suspended.reason
    assert project.effects == ["charge", "mark"]
