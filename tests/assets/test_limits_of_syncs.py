"""Syncs under pools, and under the concurrency of their workflow."""

import pytest
from harness import step, until
from occupancy import most_at_once, occupying
from site_of_assets import asset, entry

pytestmark = pytest.mark.both_ledgers


def test_syncs_share_a_pool_with_steps_and_hold_up_no_other(project, site):
    sync = {"run": {"args": ["./sync", "{{ asset.name }}"]}, "pool": "one"}
    pooled = [asset(name, onDrift=[entry(sync=sync)]) for name in "abc"]
    site.declare(*pooled, asset("free"), pools={"one": 1}, maxSyncConcurrency=2)
    project.workflow(step("s", pool="one"))
    project.run_into("s")
    engine = project.start("assets", "reconcile")
    until(lambda: site.states()["free"] == "READY" and project.api.pools()[0].waiting)
    assert site.syncs == ["free"]
    project.release("s")
    assert (engine.code, sorted(site.syncs)) == (0, ["a", "b", "c", "free"])


@pytest.mark.long
@pytest.mark.parametrize("limit", ["pool", "concurrency"])
def test_a_workflow_that_syncs_keeps_to_its_limit(project, site, limit):
    sync = {"workflow": "flow", "with": {"name": "{{ asset.name }}"}}
    sync |= {"pool": "one"} if limit == "pool" else {}
    site.declare(*(asset(name, onDrift=[entry(sync=sync)]) for name in "abc"), pools={"one": 1})
    make = {"id": "make", "run": ["./sync", "{{ inputs.name }}"]}
    keys = {"concurrency": 1} if limit == "concurrency" else {}
    project.workflow(occupying("s"), make, inputs={"name": {"type": "string"}}, **keys)
    site.converge()
    assert (most_at_once(project), sorted(site.syncs)) == (1, ["a", "b", "c"])


@pytest.mark.long
def test_reconcile_waits_for_a_manual_run_of_its_workflow(project, site):
    site.declare(asset("a", onDrift=[entry(sync={"workflow": "flow"})]))
    make = {"id": "make", "run": 'test "$ONWARD_EXECUTION_ID" = x || touch out-a'}
    project.workflow(occupying("s"), make, concurrency=1)
    project.run_into("s")
    engine = project.start("assets", "reconcile")
    until(lambda: project.api.list(status="QUEUED"))
    project.release("s")
    assert (engine.code, most_at_once(project), site.states()) == (0, 1, {"a": "READY"})


@pytest.mark.sqlite
def test_an_unknown_pool_of_a_sync_is_refused(project, site):
    site.declare(asset("a", onDrift=[entry(sync={"run": {"args": ["true"]}, "pool": "none"})]))
    (problem,) = project.api.validate()
    assert "unknown pool 'none'" in problem.message
    assert "pool: none" in project.lines(problem.file)[problem.line - 1]


@pytest.mark.long
def test_reconcile_is_not_stuck_behind_a_crashed_run_of_its_workflow(project, site):
    site.declare(asset("a", onDrift=[entry(sync={"workflow": "flow"})]))
    project.workflow(step("s"), {"id": "make", "run": "touch out-a"}, concurrency=1)
    project.crash_in("s")
    project.cli("assets", "reconcile")
    assert (project.api.show("x").status, site.states()) == ("INTERRUPTED", {"a": "READY"})
