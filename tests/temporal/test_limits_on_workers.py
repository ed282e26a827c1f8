"""A workflow's timeout and pools, for steps that run on workers."""

import pytest
from harness import until

pytestmark = pytest.mark.long


def test_a_workflows_timeout_stops_a_step_that_waits_for_a_worker(project, workers):
    workers.settings(pools={"one": 1})
    project.workflow(workers.step("a", pool="one"), timeout="2s")
    project.cli("run", "flow", "--id", "x", code=1)
    assert "time" in project.api.show("x").message
    assert project.api.pools()[0].holders == ()
    workers.add()
    project.workflow(workers.step("b"), name="later")
    project.cli("run", "later")
    assert project.effects == ["b"]


def test_a_step_on_a_lost_worker_keeps_its_place(project, workers):
    workers.settings(pools={"one": 1}, leaseDuration="5s")
    project.workflow(workers.step("a", pool="one"))
    worker = workers.add()
    engine = project.run_into("a")
    worker.kill_everything()
    assert engine.code == 3
    assert [held.unconfirmed for held in project.api.pools()[0].holders] == [True]
    project.api.cancel("x", force=True)
    until(lambda: not project.api.pools()[0].holders)
