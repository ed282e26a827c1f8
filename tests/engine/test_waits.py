"""A wait keeps its time, and needs no process."""

from datetime import UTC, datetime

import pytest
from harness import resuming, step, until


def wait(id="nap", **keys):
    return {"id": id, "type": "wait", **keys}


def waiting(project):
    project.reach("RUNNING")
    return until(lambda: project.api.show("x").step("nap").due_at)


def test_it_holds_no_process_and_keeps_its_time_through_crashes(project):
    project.workflow(wait(duration="2d"), step("after"), recovery=resuming())
    engine = project.start("run", "flow", "--id", "x")
    due_at = waiting(project)
    assert project.query("SELECT step FROM attempts") == []
    engine.kill_engine()
    assert "waits until" in project.cli("show", "x").stdout
    engine = project.start("recover")
    assert waiting(project) == due_at
    engine.kill_engine()
    engine = project.start("retry", "x")
    until(lambda: project.events("execution.retried"))
    assert waiting(project) == due_at
    assert project.api.cancel("x").step("nap").status == "CANCELLED"
    assert (engine.code, project.effects) == (130, [])


def test_a_time_that_passed_with_no_engine_is_not_waited_for_again(project):
    steps = wait(duration="2s"), step("after"), step("beside", dependsOn=[], idempotent=True)
    project.workflow(*steps, recovery=resuming("RESUME_UNLESS_IN_DOUBT"))
    project.crash_in("beside")
    nap = project.api.show("x").step("nap")
    until(lambda: nap.due_at is None or datetime.now(UTC) > nap.due_at)
    done = project.api.run("flow", id="x")
    assert (done.status, done.step("nap").attempts) == ("COMPLETED", 1)
    assert done.step("nap").started_at == nap.started_at


def test_waits_take_no_slot_and_never_end_early(project):
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    loop = {"items": ["300ms", "200ms"], "concurrency": 2}
    project.workflow(wait(duration="{{ item }}", forEach=loop), wait("past", until="2001-01-01"))
    done = project.api.run("flow")
    long, short = done.step("nap[0]"), done.step("nap[1]")
    assert (done.status, long.started_at) == ("COMPLETED", short.started_at)
    assert (long.finished_at - long.started_at).total_seconds() > 0.299


def test_until_is_in_the_zone_of_the_schedule(project):
    triggers = [{"schedule": "@daily", "timezone": "Asia/Tokyo"}]
    project.workflow(wait(until="2999-03-01T09:00", timeout="1h"), triggers=triggers)
    error = project.api.run("flow").step("nap").error
    assert error == "it would end at 2999-03-01T09:00:00+09:00, which is past its timeout"


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({}, "either a 'duration' or an 'until'"),
        ({"duration": "1s", "until": "2030-01-01"}, "either a 'duration' or an 'until'"),
        ({"duration": 30}, "duration: 30 needs a unit"),
        ({"until": "noon"}, "until: 'noon' is not a time"),
        ({"for": "1s"}, "is called 'duration' here"),
        ({"duration": "1s", "retry": {"maxAttempts": 2}}, "retry can never apply"),
    ],
)
def test_mistakes_in_a_wait(project, keys, said):
    project.workflow(wait(**keys))
    assert said in "".join(map(str, project.api.validate()))
