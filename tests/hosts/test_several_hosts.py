"""Hosts that share a PostgreSQL ledger, and lose each other."""

import shutil
import signal
import sys
from contextlib import closing
from unittest.mock import patch

import psutil
import pytest
import yaml
from fleet import LEASE, Host
from harness import approval, is_alive, kill, resuming, step, until
from site_of_assets import asset

from onward import Project
from onward.engine.hosts.remote_attempts import OtherHosts
from onward.runners.keeper.fence import read_term

UNLESS_IN_DOUBT = resuming("RESUME_UNLESS_IN_DOUBT")


@pytest.fixture
def ledger():
    return "postgres"


@pytest.fixture
def hosts(project, postgres):
    project.write("onward.yaml", LEASE)
    a, b = Host(project, "a", postgres), Host(project, "b", postgres)
    with closing(a.network), closing(b.network):
        yield a, b


def with_a_long_lease(project):
    project.write("onward.yaml", "leaseDuration: 10min")


def late_receipts(project):
    return [event.reason for event in project.events("step.late_receipt")]


def test_run_on_a_new_host_waits_out_the_lease_and_goes_on(project, hosts):
    a, b = hosts
    project.workflow(step("one"), step("two", idempotent=True), step("three"), recovery=resuming())
    a.lose(a.run_into("two"))
    project.release("two")
    assert b.cli("run", "flow", "--id", "x", "--json").json["autoResumes"] == 1
    assert project.effects == ["one", "two", "two", "three"]


def test_logs_says_which_host_has_them(project, hosts):
    a, b = hosts
    project.workflow(step("one"))
    a.cli("run", "flow", "--id", "x")
    here, away = a.cli("logs", "x", "one"), b.cli("logs", "x", "one")
    assert (here.stdout, here.stderr, away.stdout) == ("one-1\n", "", "")
    assert "any log of 'one' is on the host " in away.stderr


def test_a_host_is_alive_for_as_long_as_its_lease(project, hosts):
    a, b = hosts
    with_a_long_lease(project)
    project.workflow(step("one"))
    a.run_into("one").kill_everything()
    assert b.cli("show", "x", "--json").json["status"] == "RUNNING"
    assert a.cli("show", "x", "--json").json["status"] == "INTERRUPTED"  # its own host knows
    project.release("one")
    b.cli("retry", "x")


def test_a_step_on_a_lost_host_is_retried_only_by_force(project, hosts):
    a, b = hosts
    project.workflow(step("one"), recovery=resuming())
    a.lose(a.run_into("one"))
    project.release("one")
    assert "onward retry x --force" in b.cli("run", "flow", "--id", "x", code=3).stderr
    assert "may still run" in b.cli("retry", "x", code=2).stderr
    project.workflow(step("one", idempotent=True))
    assert project.api.preview_retry("x", latest=True).unconfirmed == ("one",)
    assert project.effects == ["one"]
    b.cli("retry", "x", "--force")
    assert project.effects == ["one", "one"]


@pytest.mark.parametrize(
    "mark", [{"idempotent": True}, pytest.param({"verify": "echo false"}, marks=pytest.mark.long)]
)
def test_a_frozen_engine_has_its_step_stopped_and_its_writes_refused(project, hosts, mark):
    a, b = hosts
    project.workflow(step("one", **mark), step("two"), recovery=resuming())
    engine = a.run_into("one")
    first = project.pid_of("one")
    engine.send(signal.SIGSTOP)
    successor = b.start("run", "flow", "--id", "x")
    project.wait_for("one", 2)
    assert not is_alive(first)
    engine.send(signal.SIGCONT)
    until(lambda: late_receipts(project))
    project.release("one")
    assert (successor.code, engine.code) == (0, 0)
    assert project.effects == ["one", "one", "two"]


def frozen_with_a_launch(project, host):
    """Returns a keeper that has been sent the step `two`, and has yet to read that."""
    project.workflow(step("one"), approval("nap"), step("two"))
    project.workflow(approval("nap"), name="later")
    server = host.serve()
    project.api.run("flow", id="x", detach=True)
    project.reach("AWAITING_APPROVAL")
    keeper = server.keeper()
    keeper.suspend()
    project.api.approve("x", detach=True)
    until(lambda: project.statuses()["two"] == "RUNNING")
    # The launch is sent after that commit has been answered, and before the server's next turn.
    project.api.run("later", id="later", detach=True)
    project.reach("AWAITING_APPROVAL", id="later")
    return keeper


@pytest.mark.long
def test_a_late_receipt_of_a_step_that_never_started_clears_its_doubt(project, hosts):
    a, b = hosts
    keeper = frozen_with_a_launch(project, a)
    with a.network.outage():
        assert project.reach("INTERRUPTED").step("two").status == "INTERRUPTED"
    until(lambda: project.api.show("x").reason)
    keeper.resume()
    assert until(lambda: late_receipts(project)) == ["stopped"]
    assert (project.api.show("x").status, project.statuses()["two"]) == ("INTERRUPTED", "PENDING")
    assert not project.api.preview_retry("x").repeats
    b.cli("retry", "x")
    assert project.effects == ["one", "two"]


def test_a_receipt_that_is_handed_over_as_its_attempt_is_given_up_counts(project, hosts):
    a, b = hosts
    with_a_long_lease(project)
    project.workflow(step("one"), recovery=UNLESS_IN_DOUBT)
    a.run_into("one").kill_engine()
    ((host,),) = project.query("SELECT host FROM leases")
    a.cli("list")
    successor = b.start("run", "flow", "--id", "x")
    until(lambda: project.events("execution.auto_resume"))
    successor.kill_engine()
    project.query("UPDATE leases SET expires_at = 0 WHERE host = ?", host)
    project.release("one")
    observe = OtherHosts.observe

    def observe_and_be_overtaken(self, attempts):
        with patch.object(OtherHosts, "observe", observe):
            receipts = self.observe(attempts)
            until(lambda: a.cli("list") and project.query("SELECT receipt FROM attempts")[0][0])
        return receipts

    with b.here(), patch.object(OtherHosts, "observe", observe_and_be_overtaken):
        assert Project(project.folder).show("x").step("one").status == "INTERRUPTED"
    assert a.cli("show", "x", "--json").json["status"] == "COMPLETED"
    assert (late_receipts(project), project.effects) == (["completed"], ["one"])


@pytest.mark.long
def test_the_files_of_a_late_receipt_are_found_in_the_bucket(project, hosts, s3):
    a, b = hosts
    s3.start()
    project.write("onward.yaml", LEASE + yaml.safe_dump({"backend": s3.backend()}))
    project.workflow(
        {"id": "one", "run": 'echo kept > "$ONWARD_ARTIFACTS/file"; ./step'},
        {"id": "two", "run": 'cat "$FROM/file"', "env": {"FROM": "{{ steps.one.artifacts }}"}},
    )
    a.run_into("one").kill_engine()
    project.reach("INTERRUPTED")
    project.release("one")
    until(lambda: a.cli("list") and late_receipts(project))
    shutil.rmtree(a.state)
    b.cli("retry", "x")
    assert (project.api.show("x").step("two").output, project.effects) == ("kept", ["one"])


def test_a_launch_from_before_the_lease_ran_out_never_starts(project, hosts):
    a, _ = hosts
    keeper = frozen_with_a_launch(project, a)
    with a.network.outage():
        project.reach("INTERRUPTED")
        project.api.resolve("x", "two", skip=True, detach=True)
    project.reach("COMPLETED")
    keeper.resume()
    assert until(lambda: late_receipts(project)) == ["stopped"]
    assert project.effects == ["one"]


@pytest.mark.parametrize(
    ("fails", "status"),
    [(False, "COMPLETED"), pytest.param(True, "FAILED", marks=pytest.mark.long)],
)
def test_a_late_receipt_settles_a_step_that_is_still_in_doubt(project, hosts, fails, status):
    a, _ = hosts
    project.workflow(step("one"))
    a.run_into("one").kill_engine()
    assert project.reach("INTERRUPTED").step("one").status == "INTERRUPTED"
    if fails:
        project.flag("fail", "one").touch()
    project.release("one")
    until(lambda: a.cli("show", "x", "--json").json["status"] == status)
    assert project.api.show("x").step("one").output == (None if fails else "one-1")
    assert late_receipts(project) == [status.lower()]
    assert project.effects == ["one"]


@pytest.mark.long
def test_a_cancel_reaches_an_unconfirmed_step_once_its_host_is_back(project, hosts):
    a, b = hosts
    project.workflow(step("one"))
    a.run_into("one").kill_engine()
    project.reach("INTERRUPTED")
    b.cli("cancel", "x")
    until(lambda: a.cli("list") and late_receipts(project))
    assert not is_alive(project.pid_of("one"))


def test_a_launch_that_a_lapse_kept_from_starting_is_not_in_doubt(project, hosts):
    a, _ = hosts
    project.workflow(step("one"))
    project.api.run("flow", id="x", detach=True)
    a.network.cut_after = [b"INSERT INTO attempts", b"COMMIT"]
    a.network.stops_at_cut = True
    a.serve()
    until(lambda: not a.network.cut_after)
    until(lambda: not any(map(read_term, a.state.glob("*-lease"))))
    a.network.start()
    until(lambda: project.effects)
    project.reach("COMPLETED")
    assert [event.reason for event in project.events("step.retry")] == ["not_started"]
    assert project.effects == ["one"]


@pytest.mark.long
def test_a_resolve_starts_no_handler_beside_its_attempt_on_a_lost_host(project, hosts):
    a, b = hosts
    project.workflow(step("one"), **{"finally": [step("tidy")]})
    project.flag("fail", "one").touch()
    a.run_into("tidy").kill_engine()
    project.reach("INTERRUPTED")
    assert "'tidy' may still run" in b.cli("resolve", "x", "one", code=2).stderr
    project.release("tidy")
    b.cli("resolve", "x", "tidy", code=1)
    b.cli("resolve", "x", "one")
    assert project.effects == ["one", "tidy", "tidy"]


@pytest.mark.long
def test_a_late_receipt_undoes_no_decision(project, hosts):
    a, b = hosts
    project.workflow(step("one"), step("two"))
    a.run_into("one").kill_engine()
    project.reach("INTERRUPTED")
    b.cli("resolve", "x", "one", "--output", "5")
    project.release("one")
    until(lambda: a.cli("list") and late_receipts(project))
    assert project.api.show("x").step("one").output == 5
    assert project.effects == ["one", "two"]


@pytest.mark.parametrize("ending", ["release", pytest.param("cancel", marks=pytest.mark.long)])
def test_a_step_is_adopted_across_hosts(project, hosts, ending):
    a, b = hosts
    with_a_long_lease(project)
    project.workflow(step("one"), step("two"), recovery=UNLESS_IN_DOUBT)
    a.run_into("one").kill_engine()
    a.cli("list")
    successor = b.start("run", "flow", "--id", "x")
    until(lambda: project.events("execution.auto_resume"))
    a.serve()
    if ending == "cancel":
        b.cli("cancel", "x")
        assert not is_alive(project.pid_of("one"))
        assert successor.code == 130
    else:
        project.release("one")
        assert successor.code == 0
        assert project.effects == ["one", "two"]


def test_replicas_share_the_queue_and_run_each_once(project, hosts):
    project.write("onward.yaml", "maxConcurrentSteps: 2")
    script = 'echo "$ONWARD_EXECUTION_ID $HOST" >> ran; while [ -e hold ]; do sleep 0.02; done'
    project.workflow({"id": "one", "run": script})
    project.write("hold", "")
    for server in [host.start("serve") for host in hosts]:
        assert server.address
    ids = {project.api.run("flow", detach=True).id for _ in range(30)}
    until(lambda: len(project.lines("ran")) == 4)
    assert sorted(line.split()[1] for line in project.lines("ran")) == ["a", "a", "b", "b"]
    (project.folder / "hold").unlink()
    until(lambda: len(project.api.list(status="COMPLETED")) == 30)
    assert sorted(line.split()[0] for line in project.lines("ran")) == sorted(ids)


@pytest.mark.long
def test_replicas_fire_each_tick_once(project, hosts):
    note = {"id": "note", "run": 'echo "$AT" >> ran', "env": {"AT": "{{ trigger.scheduledAt }}"}}
    project.workflow(note, triggers=[{"schedule": "* * * * * *", "overlap": "allow"}])
    for host in hosts:
        host.serve()
    until(lambda: len(project.lines("ran")) >= 6)
    assert len(set(ticks := project.lines("ran"))) == len(ticks)


@pytest.mark.parametrize("how", ["lost", pytest.param("frozen", marks=pytest.mark.long)])
def test_one_replica_reconciles_and_another_takes_over(project, site, hosts, how):
    a, b = hosts
    site.declare(asset("up"), asset("down", "up"))
    site.touch("hold-sync-up")
    first = a.serve()
    until(lambda: "sync up" in project.lines("trace"))
    assert "another engine reconciles" in b.cli("assets", "reconcile", code=2).stderr
    b.serve()
    a.lose(first) if how == "lost" else first.send(signal.SIGSTOP)
    until(lambda: project.lines("trace").count("sync up") == 2)
    first.send(signal.SIGCONT)
    site.remove("hold-sync-up")
    until(lambda: [status.state for status in site.api.status()] == ["READY", "READY"])
    again = ["evaluate up", "sync up", "evaluate up", "sync down", "evaluate down"]
    assert project.lines("trace") == ["evaluate up", "sync up", *again]


@pytest.mark.long
def test_a_restart_of_postgresql_within_the_lease_repeats_nothing(project, postgres):
    with_a_long_lease(project)
    project.workflow(step("one", idempotent=True), step("two"))
    engine = project.run_into("one")
    postgres.stop()
    try:
        project.release("one")
        until(lambda: "nothing new starts" in engine.stderr)
        assert "cannot use the ledger" in project.cli("list", code=75).stderr
    finally:
        postgres.start()
    assert engine.code == 0
    assert project.effects == ["one", "two"]
    assert project.events("execution.interrupted") == []


def test_an_outage_past_the_lease_stops_only_what_may_be_repeated(project, hosts):
    a, _ = hosts
    project.write("onward.yaml", "leaseDuration: 5s")
    steps = step("marked", idempotent=True), step("unmarked", dependsOn=[])
    project.workflow(*steps, recovery=UNLESS_IN_DOUBT)
    engine = a.run_into("marked", "unmarked")
    with a.network.outage():
        until(lambda: not is_alive(project.pid_of("marked")))
        assert is_alive(project.pid_of("unmarked"))
        project.release("marked", "unmarked")
    assert engine.code == 0
    assert sorted(project.effects) == ["marked", "marked", "unmarked"]


def test_a_commit_whose_reply_is_lost_leaves_nothing_in_doubt(project, hosts):
    a, _ = hosts
    with_a_long_lease(project)
    project.workflow(step("one"), step("two"))
    project.api.run("flow", id="x", detach=True)
    a.network.cut_after = [b"INSERT INTO attempts", b"COMMIT"]
    a.serve()
    project.reach("COMPLETED")
    assert a.network.cut_after == []
    assert project.effects == ["one", "two"]


@pytest.mark.long
def test_a_host_that_freezes_in_a_transaction_holds_up_the_others_for_a_lease(project, hosts):
    _, b = hosts
    project.workflow(step("one"))
    script = (
        "import onward, os, signal\nwith onward.Project()._open() as w, w.ledger.transaction():"
    )
    script += " os.kill(os.getpid(), signal.SIGSTOP)"
    frozen = psutil.Popen([sys.executable, "-c", script], cwd=project.folder)
    until(lambda: frozen.status() == psutil.STATUS_STOPPED)
    b.cli("run", "flow")
    kill([frozen])


def test_a_renewal_that_fails_is_logged(project, hosts):
    server = project.serve()
    project.query("ALTER TABLE leases ADD CONSTRAINT never CHECK (FALSE) NOT VALID")
    until(lambda: "lease could not be renewed" in server.stderr, "the warning")
