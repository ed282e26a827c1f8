"""Assets whose state is in a bucket, on disks that are lost."""

import json
import shutil
import signal
import sys
from contextlib import closing

import pytest
from harness import Scratch, is_alive, resuming, step, until
from s3_server import CREDENTIALS
from site_of_assets import Site, asset, entry, source

from onward import Refused
from onward.core.bucket import Bucket
from onward.definitions.settings.model import Settings
from onward.engine.assets.mirror.copy import Copier
from onward.engine.assets.mirror.entries import Entries
from onward.errors import BucketUnavailable
from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing
from onward.rules.assets.records import AssetRecord

LONG_LEASE = "10min"  # longer than any test would wait


class Host(Site):
    def __init__(self, project, backend):
        super().__init__(project)
        self.backend = backend
        self.bucket = Bucket(**backend)

    def declare(self, *resources, **settings):
        settings = {"backend": self.backend, "leaseDuration": LONG_LEASE, **settings}
        super().declare(*resources, **settings)

    def wipe(self):
        shutil.rmtree(self.project.folder / ".onward")

    def lose(self):
        """Its disk, after a kill. The lease is cut short; waiting it out has its own tests."""
        self.wipe()
        lease = json.loads(self.bucket.get("assets/lease.json"))
        self.bucket.put("assets/lease.json", json.dumps({**lease, "seconds": 0.1}).encode())

    def another(self):
        """With a disk of its own, and the same files."""
        folder = self.project.folder / "another"
        shutil.copytree(self.project.folder / "resources", folder / "resources")
        shutil.copy(self.project.folder / "onward.yaml", folder)
        return Host(Scratch(folder), self.backend)

    def is_mirrored(self):
        return not self.project.query("SELECT 1 FROM assets WHERE unmirrored > 0")


@pytest.fixture
def host(project, s3):
    return Host(project, s3.backend())


def test_only_the_drifted_end_of_a_chain_is_touched(host, project):
    host.declare(asset("a"), asset("b", "a"), asset("c", "b"))
    host.crash_in("sync c")
    host.lose()
    assert host.states() == {"a": "READY", "b": "READY", "c": "DRIFTED"}
    assert not (project.folder / ".onward").exists()
    project.cli("assets", "reconcile")
    assert host.trace == ["evaluate c", "sync c", "evaluate c"]

    host.wipe()  # a clean exit leaves no lease to wait out
    host.forget_trace()
    host.converge()
    assert host.trace == []


def test_a_root_killed_in_its_sync_goes_on_and_the_other_root_costs_nothing(host, project):
    roots = [asset(name, interval="15min") for name in ("stg_orders", "stg_customers")]
    host.declare(*roots, asset("fct_orders", "stg_orders", "stg_customers"))
    host.touch("half-stg_orders")
    engine = host.run_into("sync stg_orders", "serve")
    until(lambda: host.states()["stg_customers"] == "READY" and host.is_mirrored())
    engine.kill_everything()
    host.remove("hold-sync-stg_orders")
    host.forget_trace()
    host.lose()

    project.serve()
    host.wait_until_ready()

    assert host.trace == [
        "evaluate stg_orders",
        "sync stg_orders",
        "evaluate stg_orders",
        "sync fct_orders",
        "evaluate fct_orders",
    ]


def test_failures_cooldowns_and_suspensions_outlive_the_disk(host):
    host.declare(asset("a"), maxConsecutiveSyncFailures=2, cooldownInitialSecs=600)
    host.touch("fail-a")
    host.api.reconcile()
    host.wipe()
    assert "cools down" in host.status("a").reason
    host.api.reconcile()
    assert host.syncs == ["a"]
    host.api.sync()
    host.wipe()
    assert "2 syncs in a row" in host.api.reconcile()[0].suspended.reason
    assert host.syncs == ["a", "a"]


def test_a_halt_beside_a_server_and_a_resume_with_none_outlive_the_disk(host, project):
    host.declare(asset("a"))
    server = project.serve()
    host.wait_until_ready()
    assert "another engine" in project.cli("assets", "reconcile", code=2).stderr
    host.api.halt(reason="audit")
    server.kill_everything()
    host.lose()
    host.forget_trace()
    host.declare(asset("a"), asset("new"))
    assert all("audit" in status.suspended.reason for status in host.api.reconcile())
    assert host.syncs == []
    host.wipe()
    assert host.api.resume() == ["a", "new"]
    host.wipe()
    host.converge()
    assert host.syncs == ["new"]


def test_a_backend_in_nagis_settings_is_used(host, project):
    Site.declare(host, asset("a"))
    project.write("nagi.yaml", json.dumps({"backend": host.backend, "lockTtlSeconds": 60}))
    for _ in range(2):
        host.converge()
        host.wipe()
    assert host.trace == ["evaluate a", "sync a", "evaluate a"]


def billing(host, project, **charge):
    steps = step("check", idempotent=True), step("charge", **charge)
    project.workflow(*steps, {"id": "done", "run": "touch out-a", **charge}, recovery=resuming())
    host.declare(asset("a", onDrift=[entry(sync={"workflow": "flow"})]), cooldownInitialSecs=0)


def test_a_lost_sync_that_may_have_charged_is_replaced_only_after_a_resume(host, project):
    billing(host, project)
    project.crash_in("charge", command=("assets", "reconcile"))
    host.lose()
    assert "not idempotent" in host.api.reconcile()[0].suspended.reason
    assert project.effects == ["check", "charge"]
    host.api.resume(["a"])
    host.converge()
    assert project.effects == ["check", "charge"] * 2


@pytest.mark.long
def test_a_lost_sync_of_idempotent_steps_is_replaced(host, project):
    billing(host, project, idempotent=True)
    project.crash_in("charge", command=("assets", "reconcile"))
    host.lose()
    host.converge()
    assert project.effects == ["check", "charge"] * 2


@pytest.mark.long
def test_the_bucket_knows_of_a_retry_before_it_starts(host, project):
    billing(host, project)
    host.touch("fail-check")
    failed = host.api.sync()[0]
    assert failed.suspended is None
    host.remove("fail-check")
    project.crash_in("charge", command=("retry", failed.last_sync.execution))
    host.lose()
    assert "not idempotent" in host.api.reconcile()[0].suspended.reason
    assert project.effects.count("charge") == 1


@pytest.mark.long
def test_a_restart_on_the_same_disk_waits_for_nothing_and_adopts_the_sync(host, project):
    host.declare(asset("a"))
    host.run_into("sync a").kill_engine()
    second = project.start("assets", "reconcile")
    until(lambda: project.api.audit(type="execution.auto_resume"))
    host.remove("hold-sync-a")
    assert second.code == 0
    assert host.trace == ["evaluate a", "sync a", "evaluate a"]


def test_a_ledger_that_gets_a_bucket_uploads_and_one_that_is_behind_is_restored(host, project):
    assets = source("s"), asset("a", "s")
    host.declare(*assets, backend={"type": "local"})
    project.write("s", "1")
    host.converge()
    host.declare(*assets)
    host.converge()

    other = host.another()
    other.project.write("s", "2")
    other.api.evaluate(["s"])
    assert other.trace == []

    host.forget_trace()
    assert "owes a sync" in host.status("a").reason
    host.converge()
    assert host.syncs == ["a"]


def test_a_second_reconciler_is_kept_out_and_a_server_takes_over_later(host, project):
    host.declare(asset("a"), leaseDuration="6s")
    first = project.serve()
    host.wait_until_ready()
    other = host.another()
    second = other.project.serve()
    for command in [other.project.start("assets", word) for word in ("reconcile", "halt")]:
        assert command.code == 2
        assert "another engine reconciles" in command.stderr
    until(lambda: "has the lease" in second.stderr)
    assert other.states() == {"a": "READY"}

    first.send(signal.SIGTERM)
    assert first.code == 0
    until(lambda: other.project.api.audit(type="assets.restored"))
    assert other.trace == []
    other.api.sync()
    assert other.syncs == ["a"]


@pytest.mark.long
def test_a_frozen_reconciler_is_deposed_and_its_sync_is_stopped_first(host, project):
    host.declare(asset("a"), leaseDuration="6s")
    frozen = host.run_into("sync a", "serve")
    sync = frozen.keeper().children()[0].pid
    frozen.send(signal.SIGSTOP)
    other = host.another()
    successor = other.run_into("evaluate a", "serve")
    assert not is_alive(sync)
    other.remove("hold-check-a")
    other.wait_until_ready()
    other.api.halt()

    frozen.send(signal.SIGCONT)
    until(lambda: "has the lease" in frozen.stderr)
    assert host.status("a").suspended
    successor.send(signal.SIGTERM)
    until(lambda: project.api.audit(type="assets.restored"))
    host.api.evaluate()
    assert host.status("a").suspended
    assert host.syncs == other.syncs == ["a"]
    assert [execution.reason for execution in project.api.list()] == ["replaced"]


def test_in_an_outage_syncs_wait_and_workflows_do_not(host, project, s3):
    host.declare(asset("a"), asset("b"), maxSyncConcurrency=2)
    project.workflow({"id": "quiet", "run": ["true"]})
    host.touch("hold-check-b")
    server = host.run_into("evaluate a", "serve")
    with s3.outage():
        host.remove("hold-check-a", "hold-check-b")
        until(lambda: len(project.api.list()) == 2 and "Assets wait" in server.stderr)
        project.reach("COMPLETED", project.api.run("flow", detach=True).id)
        halt = project.start("assets", "halt", "--select", "b")
        until(lambda: host.status("b").suspended)
        assert host.syncs == []
        assert halt.process.poll() is None
    assert halt.code == 0
    until(lambda: host.states()["a"] == "READY")
    assert host.syncs == ["a"]


@pytest.mark.long
def test_an_outage_longer_than_the_lease_stops_a_sync_and_loses_nothing(host, project, s3):
    host.declare(asset("a"), asset("b", "a"), leaseDuration="6s")
    host.run_into("sync a", "serve")
    with s3.outage():
        until(lambda: project.api.list()[0].status == "INTERRUPTED")
        host.remove("hold-sync-a")
        with pytest.raises(BucketUnavailable, match="has yet to reach the bucket"):
            host.api.halt(["b"])
        assert host.syncs == ["a"]
    until(lambda: host.states()["a"] == "READY")
    host.api.resume()
    host.wait_until_ready()
    assert host.syncs == ["a", "a", "b"]


def test_syncs_that_wait_for_the_bucket_count_toward_the_limit(host, project):
    host.declare(*map(asset, "abc"), maxSyncConcurrency=1)
    host.converge()
    spans = sorted((sync.created_at, sync.finished_at) for sync in project.api.list())
    assert len(spans) == 3
    assert spans[0][1] <= spans[1][0] and spans[1][1] <= spans[2][0]


def test_a_bucket_that_cannot_be_used_is_named_and_no_secret_is(host, project, monkeypatch):
    def refusals():
        for ask in (host.api.status, host.api.reconcile, host.api.halt):
            with pytest.raises(Refused) as refusal:
                ask()
            assert not any(secret in str(refusal.value) for secret in CREDENTIALS.values())
            yield str(refusal.value)

    host.declare(asset("a"), backend={**host.backend, "bucket": "absent"})
    assert all("s3://absent does not exist" in said for said in refusals())
    host.declare(asset("a"))
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistyped")
    assert all("denies access" in said and "mistyped" not in said for said in refusals())
    monkeypatch.setitem(sys.modules, "obstore", None)
    assert all("onward[buckets]" in said for said in refusals())
    assert host.trace == []


FORMAT_1 = b"""{"format": 1, "disk": "gone", "snapshot": 7, "assets": [
  {"record": {"name": "a", "suspension": "halt", "suspended_reason": "so", "suspended_at": 1.5}},
  {"record": {"name": "b", "sync": "lost", "paying": 3},
   "sync": {"claim": 1, "end": null, "is_unsafe": true, "message": ""}}]}"""


def test_the_first_format_is_read_and_a_newer_or_damaged_one_is_left_alone(host):
    host.declare(asset("a"), asset("b"))
    key = "assets/entries/000000000007.json"
    for content, said in [(b'{"format": 2}', r"newer release.*format 2"), (b"{", "damaged")]:
        host.bucket.put(key, content)
        with pytest.raises(Refused, match=said):
            host.api.reconcile()
        assert list(host.bucket.list("assets/entries")) == [key]
    host.bucket.put(key, FORMAT_1)
    a, b = host.api.reconcile()
    assert a.suspended.reason == "so"
    assert "its sync lost was interrupted" in b.suspended.reason


def test_a_change_costs_one_small_entry_and_a_late_writer_is_not_believed(host):
    holder = []

    def disk(name):
        holder[:] = [name]
        ledger = Ledger(Sqlite(":memory:"), str, Routing())
        copier = Copier(ledger, Entries(host.bucket), name, lambda: holder == [name])
        copier.catch_up(Settings(), lambda: None)
        return ledger, copier

    def change(ledger, copier, count, version):
        records = [AssetRecord(f"asset-{n}", version=version) for n in range(count)]
        with ledger.transaction():
            ledger.save_assets(records, [], is_news=False)
        copier.write()
        copier.tidy()
        return list(host.bucket.list("assets/entries").values())

    old = disk("old")
    change(*old, 1000, 1)
    snapshot, delta = change(*old, 1, 2)
    assert delta < 200 < snapshot / 100
    assert len(change(*old, 999, 3)) == 3
    assert len(change(*old, 1, 4)) == 1

    new = disk("new")
    change(*new, 2, 5)
    with pytest.raises(BucketUnavailable, match="written by another engine"):
        change(*old, 1, 6)
    change(*disk("newer"), 1, 7)
    change(*old, 1, 8)  # into a number that is free again
    assert old[0].mirroring.unmirrored()
    assert not old[1].catch_up(Settings(), pytest.fail)
    with closing((last := disk("last")[0]).database):
        versions = [record.version for record in last.assets.all().values()]
    assert sorted(versions) == [1, *[3] * 997, 5, 7]
