"""What becomes of the members of a batch when its process, its engine or its lease is lost."""

import os
import signal

import pytest
from batched import Batched
from harness import until

from onward.definitions.assets.graph import Stage, Sync
from onward.engine.assets.gate import SyncGate
from onward.engine.assets.syncs import Syncs
from onward.engine.workspace import Workspace

long = pytest.mark.long


@pytest.fixture
def models(project, monkeypatch):
    models = Batched(project, monkeypatch)
    models.declare(a=[], b=[], c=[], d=["c"])
    return models


@long
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_kill_of_the_process_counts_only_against_what_it_was_building(models, project, number):
    engine = models.run_into("b")
    os.kill(project.pid_of("b"), number)
    until(models.notified)
    project.release("b")
    until(lambda: engine.process.poll() is not None)
    assert models.notified() == {"sync:b"}
    assert models.left_out() == {"c", "d"}
    assert models.ready() >= {"a", "c", "d"}


@long
def test_a_silent_process_counts_only_against_what_waited_for_nothing(models, project):
    models.declare(a=[], b=["a"], c=["b"])
    project.write("silence", "")
    project.cli("assets", "reconcile", code=1)
    assert models.failures() == {"a": 1}
    assert models.notified() == {"sync:a"}
    assert models.left_out() == {"b", "c"}


@long
def test_a_lapsed_lease_counts_only_against_what_was_being_built(models, project):
    models.set_lease("first", is_held=True)
    engine = models.run_into("b", "serve")
    models.set_lease("second", is_held=True)
    project.wait_for("b", times=2)
    assert models.failures() == {"b": 1}
    project.release("b")
    until(lambda: len(models.ready()) == 4)
    assert models.notified() == {"sync:b"}
    engine.kill_everything()


@long
def test_members_that_a_lapsed_lease_kept_from_starting_wait_for_a_new_batch(models, project):
    models.set_lease("first", is_held=False)
    engine = project.serve()
    until(lambda: len(project.query("SELECT 1 FROM attempts WHERE outcome IS NOT NULL")) >= 4)
    models.set_lease("second", is_held=True)
    until(lambda: len(models.ready()) == 4)
    assert project.effects == ["a", "b", "c", "d"]
    assert models.left_out() == {"a", "b", "c", "d"}
    assert (models.failures(), models.notified()) == ({}, set())
    engine.kill_everything()


@long
def test_a_halt_reaches_a_member_that_was_edited_while_its_batch_ran(models, project):
    models.run_into("b").kill_engine()
    project.write("edited-d", "")
    engine = project.serve()
    until(lambda: project.query("SELECT 1 FROM assets WHERE recipe = 'sum+edited'"))
    project.cli("assets", "halt", "--select", "d")
    until(lambda: "d" in models.left_out())
    project.release("b")
    until(lambda: models.ready() == {"a", "b", "c"})
    assert "d" not in project.effects
    engine.kill_everything()


@long
def test_a_restart_after_a_lapsed_lease_runs_no_member_by_itself(models, project):
    models.set_lease("first", is_held=False)
    engine = project.serve()
    until(lambda: len(project.query("SELECT 1 FROM attempts WHERE outcome IS NOT NULL")) >= 4)
    engine.kill_everything()
    models.set_lease("second", is_held=True)
    project.cli("assets", "reconcile")
    assert project.effects == ["a", "b", "c", "d"]
    assert len({project.pid_of(name) for name in "abcd"}) == 1


@long
def test_a_crash_interrupts_only_what_was_being_built(models, project):
    engine = models.run_into("b")
    until(lambda: "a" in models.ready())
    engine.kill_everything()
    project.release("b")
    project.cli("assets", "reconcile")
    assert (models.notified(), models.left_out()) == ({"sync:b"}, {"c", "d"})
    assert project.effects == ["a", "b", "b", "c", "d"]


def test_the_gate_lets_no_member_start_until_all_may(project):
    class Gate(SyncGate):
        holds_new_syncs = True

        def may_start(self, sync):
            return sync in known

    sync = Sync("build", [Stage("run", ["true"], {}, 60)])
    with Workspace(project.folder).open(create=True) as services, services.ledger.transaction():
        syncs = Syncs(project.folder, services.ledger, services.submitter, Gate(), "engine")
        batches = {"a": 1, "b": 1, "alone": None, "held": None}
        begun = [syncs.begin(name, sync, batch, None, 0) for name, batch in batches.items()]
        services.ledger.save(*begun)
        a, b, alone, held = (state.record.id for state in begun)
        known = {a, alone}
        assert [state.record.id for state in syncs.claim_released(0)] == [alone]
        known.add(b)
        assert [state.record.id for state in syncs.claim_released(0)] == [a, b]
        assert list(syncs.held) == [held]
