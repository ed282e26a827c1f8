"""An engine with real steps, turned by hand so that two things fall into one turn."""

from dataclasses import replace

from harness import step, until

from onward.core.clock import Clock
from onward.engine.work_source import WorkSource
from onward.engine.workspace import Workspace


def test_a_step_that_ends_as_its_execution_leaves_the_queue_is_not_forgotten(project):
    project.workflow(step("slow"), {"id": "dies", "run": "kill $$", "dependsOn": []})
    project.hold("slow")
    project.api.run("flow", id="x", detach=True)
    seconds = 0  # while it stands still, the engine does not look for results on disk
    with Workspace(project.folder).open() as services, services.as_engine(is_server=False) as name:
        services = replace(services, clock=Clock(monotonic=lambda: seconds))
        engine = services.engine(name, WorkSource(list, services.queued))

        def turn_reaches(status):
            nonlocal seconds
            seconds += 1
            engine.wait(0.01)
            engine.turn()
            return services.ledger.record_of("x").status == status

        until(lambda: turn_reaches("INTERRUPTED"))
        project.api.resolve("x", "dies", detach=True)
        project.release("slow")
        until(lambda: engine.wait(0.01) or engine._receipts, "the result of 'slow'")
        services.tell_of_queue()
        engine.wait(0)
        engine.turn()
        assert services.ledger.record_of("x").status == "RUNNING"
        until(lambda: turn_reaches("COMPLETED"))
    assert project.effects == ["slow"]
