"""Pools and concurrency on hosts that share a PostgreSQL ledger."""

import signal
import sys
from contextlib import ExitStack, closing

import pytest
from fleet import LEASE, Host
from harness import resuming, step, until

pytestmark = pytest.mark.long

# The system gives up the lock when its holder dies, however that happens.
ALONE = """
import fcntl, os, time
lock = open("lock", "w")
try:
    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
except OSError:
    print(os.environ["ONWARD_EXECUTION_ID"], file=open("overlaps", "a"))
print(os.environ["HOST"], file=open("effects", "a"), flush=True)
time.sleep(0.2)
"""


@pytest.fixture
def ledger():
    return "postgres"


@pytest.fixture
def hosts(project, postgres):
    project.write("onward.yaml", f"{LEASE}pools: {{one: 1}}\nmaxConcurrentSteps: 2")
    with ExitStack() as stack:
        hosts = {name: Host(project, name, postgres) for name in "abc"}
        for host in hosts.values():
            stack.enter_context(closing(host.network))
        yield hosts


@pytest.mark.parametrize("limit", ["pool", "concurrency"])
def test_a_limit_of_one_holds_across_three_replicas_while_they_are_killed(project, hosts, limit):
    alone = {"id": "a", "run": [sys.executable, "-c", ALONE], "idempotent": True}
    if limit == "pool":
        project.workflow(alone | {"pool": "one"}, recovery=resuming())
    else:
        project.workflow(alone, concurrency=1, recovery=resuming())
    servers = {name: host.serve() for name, host in hosts.items()}
    for _ in range(20):
        project.api.run("flow", detach=True)
    for how in ("kill_engine", "lose", "kill_everything"):
        enough = len(project.effects) + 2
        until(lambda enough=enough: len(project.effects) >= enough, "more to run")
        name = project.effects[-1]
        hosts[name].lose(servers[name]) if how == "lose" else getattr(servers[name], how)()
        servers[name] = hosts[name].serve()
    until(lambda: len(project.api.list(status="COMPLETED")) == 20, "all to complete")
    assert (project.lines("overlaps"), project.api.pools()[0].holders) == ([], ())


@pytest.mark.parametrize("way", ["receipt", "resolve", "retry", "cancel"])
def test_an_unconfirmed_attempt_keeps_its_place(project, hosts, way):
    a, b = hosts["a"], hosts["b"]
    project.workflow(step("a", pool="one"))
    project.workflow(step("b", pool="one"), name="other")
    engine = a.run_into("a")
    engine.send(signal.SIGSTOP) if way == "receipt" else a.lose(engine)
    waiter = b.start("run", "other")
    until(lambda: "on a lost host" in b.cli("pools").stdout, "the lease to run out")
    assert (project.api.pools()[0].holders[0].unconfirmed, project.effects) == (True, ["a"])
    project.release("a")
    if way == "receipt":
        engine.send(signal.SIGCONT)
    elif way == "resolve":
        b.cli("resolve", "x", "a", "--skip")
    else:
        if way == "cancel":
            b.cli("cancel", "x")
            assert len(project.api.pools()[0].holders) == 1
        b.cli(way, "x", "--force")
    assert (waiter.code, project.effects.count("b"), project.api.pools()[0].holders) == (0, 1, ())
