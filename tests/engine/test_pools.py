"""Pools and a workflow's concurrency, with real engines. Overlaps are counted in a file."""

import signal

import pytest
from harness import approval, module, mostly_long, resuming, step, until
from occupancy import most_at_once, occupying

pytestmark = pytest.mark.both_ledgers
long = pytest.mark.long


@pytest.fixture(autouse=True)
def pools(project):
    project.write("onward.yaml", "pools: {one: 1, two: 2}\nmaxConcurrentSteps: 4")


def waiting(project, count):
    until(lambda: project.api.pools()[0].waiting == count, f"{count} to wait")


def test_engines_of_different_workflows_get_the_place_oldest_first(project):
    for name in "abcd":
        project.workflow(step(name, pool="one"), name=name)
    engines = [project.run_into("d", command=("run", "d", "--id", "d"))]
    for count, name in enumerate("cab", 1):
        engines.append(project.start("run", name, "--id", name))
        waiting(project, count)
    assert project.cli("pools").stdout == (
        "one: 1 of 1 taken, 3 waiting\n  d  d\ntwo: 0 of 2 taken, 0 waiting\n"
    )
    waiter = project.api.show("a").step("a")
    assert (waiter.status, waiter.awaited_pool, project.effects) == ("PENDING", "one", ["d"])
    until(lambda: "pool 'one'" in engines[1].stderr, "the waiter to say what for")
    project.release("d")
    assert [engine.code for engine in engines] == [0] * 4
    assert project.effects == ["d", "c", "a", "b"]


def test_thirty_that_wait_hold_up_no_other(project):
    project.workflow(step("a", pool="one"))
    project.workflow(step("b"), name="other")
    project.hold("a")
    ids = [project.api.run("flow", detach=True).id for _ in range(31)]
    project.serve()
    waiting(project, 30)
    project.api.run("other", id="x", detach=True)
    project.reach("COMPLETED")
    assert sorted(project.effects) == ["a", "b"]
    project.api.cancel(ids[1])
    waiting(project, 29)
    project.api.cancel(ids[0])
    project.wait_for("a", 2)
    assert [held.execution for held in project.api.pools()[0].holders] == [ids[2]]


@long
@pytest.mark.parametrize("mishap", [signal.SIGSTOP, signal.SIGKILL])
def test_a_frozen_or_dead_waiter_does_not_block_the_line(project, mishap):
    for name in "abc":
        project.workflow(step(name, pool="one"), name=name)
    project.run_into("a", command=("run", "a"))
    first = project.start("run", "b", "--id", "b")
    waiting(project, 1)
    second = project.start("run", "c")
    waiting(project, 2)
    first.send(mishap)
    project.release("a")
    assert (second.code, project.effects) == (0, ["a", "c"])
    first.send(signal.SIGCONT)
    project.cli("run", "b", "--id", "b")
    assert project.effects == ["a", "c", "b"]


@long
def test_a_step_that_outlives_its_engine_keeps_its_place(project):
    project.workflow(occupying("a", pool="one"))
    engine = project.run_into("a")
    second = project.start("run", "flow")
    waiting(project, 1)
    engine.kill_engine()
    project.reach("INTERRUPTED")
    project.release("a")
    assert (second.code, most_at_once(project), project.effects) == (0, 1, ["a", "a"])


@pytest.mark.parametrize("shape", mostly_long(["loop of modules", "loop", "module"]))
def test_a_pool_is_the_default_for_the_steps_inside(project, shape):
    inner = [occupying(name, dependsOn=[]) for name in "abcd"]
    project.workflow(*inner, name="inner")
    outer, count = {
        "loop of modules": (module("m", "inner", forEach={"items": [1, 2], "concurrency": 2}), 8),
        "loop": (occupying("a", forEach={"items": [1, 2, 3, 4], "concurrency": 4}), 4),
        "module": (module("m", "inner"), 4),
    }[shape]
    project.workflow(outer | {"pool": "one"})
    assert project.api.run("flow").status == "COMPLETED"
    assert (len(project.effects), most_at_once(project)) == (count, 1)


@long
def test_an_item_that_its_loop_no_longer_has_leaves_the_line(project):
    loop = {"file": "rows.jsonl", "key": "item", "concurrency": 2}
    project.workflow(step("a", pool="one", forEach=loop))
    project.write("rows.jsonl", "1\n2\n")
    engine = project.run_into("a[1]")
    waiting(project, 1)
    engine.kill_everything()
    project.release("a[1]")
    project.write("rows.jsonl", "1\n3\n")
    project.cli("retry", "x", "--from", "a")
    assert project.effects == ["a[1]", "a[1]", "a[3]"]
    assert project.query("SELECT path FROM steps WHERE pool IS NOT NULL") == []


def test_a_verify_waits_for_a_place(project):
    verify = "echo asked >> effects; echo true"
    project.workflow(step("a", pool="one", verify=verify), recovery=resuming())
    project.workflow(step("b", pool="one"), name="other")
    project.crash_in("a")
    other = project.run_into("b", command=("run", "other"))
    again = project.start("run", "flow", "--id", "x")
    waiting(project, 1)
    assert project.effects == ["a", "b"]
    project.release("b")
    assert (other.code, again.code, project.effects) == (0, 0, ["a", "b", "asked"])


@pytest.mark.sqlite
def test_an_unknown_pool_is_refused_with_file_and_line(project):
    project.write("workflows/flow.yaml", "name: flow\nsteps:\n- id: a\n  run: ./step\n  pool: onr")
    for command in (("validate",), ("run", "flow")):
        refused = project.cli(*command, code=2)
        assert "workflows/flow.yaml:5" in refused.stdout + refused.stderr
        assert "unknown pool 'onr'" in refused.stdout + refused.stderr
    assert project.api.list() == []


@long
def test_concurrency_holds_whatever_starts_it(project, monkeypatch):
    import httpx2

    monkeypatch.setenv("HOOK", "sesame")
    keys = {"concurrency": 1, "recovery": resuming()}
    project.workflow(occupying("a", idempotent=True), **keys)
    project.flag("fail", "a").touch()
    project.api.run("flow", id="failed")
    project.flag("fail", "a").unlink()
    project.crash_in("a", command=("run", "flow", "--id", "crashed"))
    project.write("occupancy", "")
    project.run_into("a", command=("recover",))
    triggers = [{"schedule": "* * * * * *", "overlap": "allow"}, {"webhook": {"secretEnv": "HOOK"}}]
    project.workflow(occupying("a", idempotent=True), triggers=triggers, **keys)
    commands = [project.start("retry", "failed"), project.start("run", "flow", "--id", "second")]
    url, headers = f"{project.serve().address}/hooks/flow", {"Authorization": "Bearer sesame"}
    hooked = httpx2.post(url, json={}, headers=headers, timeout=90, trust_env=False).json()["id"]
    ticked = until(lambda: [e.id for e in project.api.list() if e.trigger == "schedule"])[0]
    project.workflow(occupying("a", idempotent=True), **keys)
    ids = ["failed", "second", hooked, ticked]
    for id in ids:
        project.reach("QUEUED", id)
    assert len(project.effects) == 3
    project.release("a")
    for id in ids:
        project.reach("COMPLETED", id)
    assert ([command.code for command in commands], most_at_once(project)) == ([0, 0], 1)


@long
def test_the_retry_of_an_interrupted_one_waits_for_room(project):
    project.workflow(step("a"), concurrency=1, recovery=resuming())
    project.crash_in("a", command=("run", "flow", "--id", "crashed"))
    project.api.recover()
    project.run_into("a")
    project.api.retry("crashed", detach=True)
    project.serve()
    assert (project.api.show("crashed").status, len(project.effects)) == ("QUEUED", 2)
    project.release("a")
    project.reach("COMPLETED", "crashed")


@pytest.mark.parametrize("status", mostly_long(["INTERRUPTED", "COMPLETED"]))
def test_with_no_server_a_run_recovers_the_crashed_one_that_is_in_its_way(project, status):
    project.workflow(
        step("a", idempotent=status == "COMPLETED"), concurrency=1, recovery=resuming()
    )
    project.crash_in("a")
    project.cli("run", "flow")
    assert project.api.show("x").status == status
    assert len(project.effects) == 2 + (status == "COMPLETED")


@long
def test_with_no_server_a_run_goes_on_with_the_approved_one_that_is_in_its_way(project):
    project.workflow(approval("ok"), step("a"), concurrency=1)
    project.api.run("flow", id="x")
    project.api.approve("x", detach=True)
    project.cli("run", "flow", code=3)
    assert (project.api.show("x").status, project.effects) == ("COMPLETED", ["a"])


def test_an_execution_that_awaits_approval_counts_toward_concurrency(project):
    project.workflow(step("a"), approval("ok"), concurrency=2)
    for id in "xy":
        project.api.run("flow", id=id)
    third = project.start("run", "flow", "--id", "z")
    project.reach("QUEUED", "z")
    until(lambda: "concurrency" in third.stderr, "it to say why it waits")
    assert project.effects == ["a", "a"]
    project.api.cancel("x")
    assert (third.code, project.effects) == (3, ["a"] * 3)
