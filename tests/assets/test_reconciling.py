"""The loop, with real checks and syncs."""

import signal

import psutil
import pytest
from harness import approval, until
from site_of_assets import asset, entry, source

from onward import Refused

pytestmark = pytest.mark.both_ledgers


def test_a_change_syncs_each_asset_of_a_lopsided_diamond_once(site, project):
    through = asset("through", "b", onDrift=[])
    site.declare(source("s"), asset("b", "s"), through, asset("c", "through"), asset("d", "c", "s"))
    for text in "12":
        project.write("s", text)
        site.forget_trace()
        project.serve() if text == "1" else site.api.evaluate(["s"])
        site.wait_until_ready()
        assert site.trace == [f"{verb} {name}" for name in "bcd" for verb in ("sync", "evaluate")]


def test_a_change_during_a_sync_costs_exactly_one_more(site, project):
    site.declare(source("s"), asset("b", "s"), asset("c", "b"))
    project.write("s", "1")
    site.run_into("sync b", "serve")
    for text in "23":
        project.write("s", text)
        project.cli("assets", "evaluate", "--select", "s")
    site.remove("hold-sync-b")
    site.wait_until_ready()
    assert site.syncs == ["b", "c", "b", "c"]


def test_a_root_that_always_changes_starves_nobody(site, project):
    fast = asset("s", onDrift=[], version={"run": ["sh", "-c", "echo $$"], "interval": "1ms"})
    site.declare(fast, asset("b", "s"), asset("c", "s"), asset("d", "b", "c"), asset("e", "d"))
    project.serve()
    site.wait_for("sync e", times=3)


def test_a_downstream_waits_for_all_its_upstreams(site):
    site.declare(asset("a"), asset("b"), asset("c", "a", "b"))
    engine = site.run_into("sync b")
    until(lambda: site.states()["a"] == "READY")
    assert site.status("c").blocked_by == ("b",)
    assert not [line for line in site.trace if line.endswith(" c")]
    site.remove("hold-sync-b")
    assert engine.code == 0
    assert site.syncs.count("c") == 1


def test_the_first_entry_that_drifts_chooses_the_sync(site):
    entries = [entry("./check", n, sync={"run": {"args": ["./sync", n]}}) for n in ("one", "two")]
    site.declare(asset("a", onDrift=entries))
    site.touch("out-one")
    site.converge()
    assert site.syncs == ["two"]


def test_without_auto_sync_an_evaluation_is_owed_instead(site):
    site.declare(asset("a"), asset("b", "a", autoSync=False))
    site.api.reconcile()
    assert (site.syncs, site.trace[-1]) == (["a"], "evaluate b")
    assert "autoSync is off" in site.status("b").reason
    assert site.api.sync(["b"])[0].state == "READY"


@pytest.mark.parametrize(
    "check",
    [entry("./missing"), entry("sh", "-c", "./missing"), entry("sleep", "99", timeout="100ms")],
    ids=["missing", "missing in a shell", "timeout"],
)
def test_a_check_that_cannot_run_is_an_error_and_no_sync_unless_asked(site, project, check):
    site.declare(asset("a", onDrift=[check]), asset("b", "a"))
    for _ in range(2):
        project.cli("assets", "reconcile", code=1)
    assert site.trace == []
    assert len(site.notes("asset.error")) == 1
    assert site.api.sync(["a"])[0].state == "ERROR"
    assert site.trace == ["sync a"]


def test_an_error_holds_those_below_and_its_end_is_no_new_version(site, project):
    site.declare(asset("a", interval="200ms"), asset("b", "a"))
    site.converge()
    check = (project.folder / "check").rename(project.folder / "away")
    project.serve()
    until(lambda: site.states()["a"] == "ERROR")
    assert (site.states()["b"], site.status("b").blocked_by) == ("READY", ("a",))
    check.rename(project.folder / "check")
    site.wait_until_ready()
    assert site.syncs == ["a", "b"]


def test_a_blocked_asset_with_an_overdue_timer_does_not_wake_the_engine(site, project):
    site.declare(
        asset("a", autoSync=False),
        asset("b", "a", interval="1ms"),
        asset("clock", interval="300ms"),
    )
    site.touch("out-a")
    site.converge()
    site.remove("out-a")
    site.api.evaluate(["a"])
    site.forget_trace()
    server = psutil.Process(project.serve().process.pid)
    site.wait_for("evaluate clock", times=2)
    site.forget_trace()
    until(lambda: all(server.status() == psutil.STATUS_SLEEPING for _ in range(200)))
    site.wait_for("evaluate clock", times=2)
    assert "evaluate b" not in site.trace


def test_a_failing_sync_is_suspended_until_the_conditions_hold(site):
    site.declare(asset("a"), cooldownInitialSecs=0)
    site.touch("fail-a")
    assert site.api.reconcile()[0].suspended
    assert site.syncs == ["a"] * 3
    site.touch("out-a")
    (status,) = site.api.evaluate()
    assert (status.state, status.suspended) == ("READY", None)


def test_a_failed_sync_pays_no_debt(site):
    site.declare(asset("a"), asset("b", "a"), cooldownInitialSecs=0)
    site.touch("out-b", "fail-b")
    assert site.api.reconcile()[1].state == "DRIFTED"
    assert site.syncs == ["a", "b", "b", "b"]


def test_a_sync_that_makes_things_worse_is_suspended_at_once(site):
    harmful = entry(sync={"run": {"args": ["rm", "out-kept"]}})
    site.declare(asset("a", onDrift=[harmful, entry("./check", "kept")]), cooldownInitialSecs=0)
    site.touch("out-kept")
    assert "fewer conditions" in site.api.reconcile()[0].suspended.reason


def test_a_halt_lasts_until_resume_with_a_server_running(site, project):
    site.declare(asset("a", interval="100ms"))
    project.serve()
    site.wait_until_ready()
    project.cli("assets", "halt", "--reason", "migration")
    site.remove("out-a")
    until(lambda: site.states()["a"] == "DRIFTED")
    site.touch("out-a")
    until(lambda: site.states()["a"] == "READY")
    assert "migration" in site.status("a").suspended.reason
    assert "not synced" in project.cli("assets", "sync", code=1).stderr
    assert "another engine" in project.cli("assets", "reconcile", code=2).stderr
    project.cli("assets", "resume")
    project.cli("assets", "sync")
    assert site.syncs == ["a", "a"]


def test_a_server_picks_up_edits_and_keeps_the_last_good_definitions(site, project):
    project.serve()
    site.declare(asset("a", interval="100ms"))
    site.wait_until_ready()
    site.declare(asset("a", autosync=False))
    (note,) = until(lambda: site.notes("resources.invalid"))
    assert "did you mean 'autoSync'" in note.message
    site.remove("out-a")
    site.wait_for("sync a", times=2)
    assert site.api.halt() == ["a"]
    site.declare(asset("a"), asset("new"))
    with pytest.raises(Refused, match="new was not synced: it is suspended"):
        site.api.sync(["new"])
    assert site.api.resume(["new"]) == ["new"]
    assert site.api.sync(["new"])[0].state == "READY"


@pytest.mark.parametrize("setting", ["maxEvaluateConcurrency", "maxSyncConcurrency"])
def test_concurrency_is_limited(site, project, setting):
    count = ["sh", "-c", "mkdir -p in; touch in/$$; ls in | wc -l >> counts; sleep 0.1; rm in/$$"]
    is_sync = "Sync" in setting
    counted = entry("false", sync={"run": {"args": count}}) if is_sync else entry(*count)
    site.declare(*(asset(f"a{n}", onDrift=[counted]) for n in range(8)), **{setting: 2})
    site.api.reconcile()
    assert max(map(int, project.lines("counts"))) == 2


def test_a_cached_pass_spares_timed_evaluations_but_not_a_request(site, project):
    entries = [entry(evaluateCacheTtl="1h"), entry("./check", "clock", "a", interval="50ms")]
    site.declare(asset("a", onDrift=entries))
    site.converge()
    site.forget_trace()
    project.serve()
    site.wait_for("evaluate clock", times=3)
    assert "evaluate a" not in site.trace
    site.api.evaluate()
    assert site.trace.count("evaluate a") == 1


def test_check_at_evaluates_on_its_schedule(site, project):
    site.declare(
        asset("a", onDrift=[entry(checkAt="* * * * * *")]),
        asset("b", onDrift=[entry(checkAt="0 0 29 2 *")]),
    )
    site.converge()
    site.forget_trace()
    project.serve()
    site.wait_for("evaluate a", times=2)
    assert "evaluate b" not in site.trace


def test_an_asset_that_stays_drifted_alerts_once(site, project):
    site.declare(asset("a", autoSync=False, interval="50ms"), alertAfter="200ms")
    server = project.serve()
    until(lambda: site.notes("asset.alert"))
    server.kill_everything()
    site.api.reconcile()
    assert [note.asset for note in site.notes("asset.alert")] == ["a"]


def test_commands_see_little_of_the_environment_and_variables_are_never_stored(
    site, project, monkeypatch
):
    monkeypatch.setenv("SECRET", "hunter2-hunter2")
    stage = {"args": ["sh", "-c", "env > seen; touch out-a"], "env": {"TOKEN": "x${SECRET}"}}
    site.declare(asset("a", onDrift=[entry(sync={"run": stage})]))
    site.converge()
    seen = dict(line.split("=", 1) for line in project.lines("seen"))
    assert (seen["TOKEN"], seen["ONWARD_ASSET"]) == ("xhunter2-hunter2", "a")
    assert seen["NAGI_EXECUTION_ID"] == project.api.list()[0].id
    assert [len(part) for part in seen["TRACEPARENT"].split("-")] == [2, 32, 16, 2]
    assert not {"SECRET", "TEST_TAG"} & set(seen)
    stored = (file.read_bytes() for file in project.folder.glob(".onward/**/*") if file.is_file())
    assert not any(b"hunter2" in content for content in stored)


def test_a_selection_is_all_that_is_reconciled_and_a_dry_run_runs_nothing(site, project):
    site.declare(asset("a"), asset("b", "a"), asset("other"))
    assert (
        project.cli("assets", "sync", "--select", "a+", "--dry-run").stdout
        == "a: ./sync a\nb: ./sync b\n"
    )
    result = project.cli("assets", "reconcile", "--select", "+b", "--json").json["assets"]
    assert set(result[0]) >= {"asset", "state", "reason", "evaluatedAt", "blockedBy", "suspended"}
    assert site.syncs == ["a", "b"]
    assert "└ b" in project.cli("assets", "status").stdout
    with pytest.raises(Refused, match="did you mean 'other'"):
        site.api.status(["othr"])


def test_a_sync_that_awaits_approval_leaves_the_command_and_goes_on_later(site, project):
    project.workflow(approval("ok"), {"id": "make", "run": "touch out-a"})
    site.declare(asset("a", onDrift=[entry(sync={"workflow": "flow"})]), asset("b", "a"))
    waiting = site.api.sync()[0].last_sync
    assert waiting.status == "AWAITING_APPROVAL"
    project.api.approve(waiting.execution)
    site.converge()
    assert site.syncs == ["b"]


@pytest.mark.parametrize("mishap", ["fails", "is overtaken"])
def test_a_drift_that_a_change_upstream_explains_is_no_harm_done(site, project, mishap):
    copy = {"pre": {"args": ["cp", "s", "read"]}, "run": {"args": ["./sync", "b"]}}
    copy["post"] = {"args": ["cp", "read", "copy"]}
    site.declare(source("s"), asset("b", "s", onDrift=[entry("cmp", "s", "copy", sync=copy)]))
    project.write("s", "1")
    project.serve()
    site.wait_until_ready()
    site.touch("fail-b" if mishap == "fails" else "hold-sync-b")
    project.write("s", "2")
    site.api.evaluate(["s"])
    site.wait_for("sync b", times=2)
    if mishap == "fails":
        until(lambda: "does not hold" in site.status("b").reason)
        assert "cools down" in site.status("b").reason
    else:
        project.write("s", "3")
        site.api.evaluate(["s"])
        site.remove("hold-sync-b")
        site.wait_until_ready()
        assert (site.syncs, project.api.audit(type="asset.cooldown")) == (["b"] * 3, [])


def test_a_variable_that_a_check_echoes_is_not_stored(site, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    noisy = entry("sh", "-c", 'echo "bad token $T" >&2; exit 1', env={"T": "${SECRET}"})
    site.declare(asset("a", autoSync=False, onDrift=[noisy]))
    assert "bad token ${SECRET}" in site.api.reconcile()[0].reason


def test_the_half_written_work_of_a_failed_sync_is_not_passed_on(site):
    site.declare(asset("a"), asset("b", "a"))
    site.touch("half-a", "fail-a")
    assert [status.state for status in site.api.reconcile()] == ["DRIFTED"] * 2
    site.remove("fail-a")
    site.api.resume()
    site.converge()
    assert site.syncs == ["a", "a", "b"]


def test_a_halt_of_everything_holds_for_an_asset_added_later(site):
    site.declare(asset("a"))
    assert site.api.halt() == ["a"]
    site.declare(asset("a"), asset("new"))
    site.api.reconcile()
    assert (site.syncs, site.api.preview_sync()) == ([], [])
    site.api.resume()
    site.declare(asset("a"), asset("new"), asset("newer"))
    site.converge()


def test_a_server_reloads_its_assets_only_for_a_workflow_that_a_sync_names(project):
    def reloads():
        return server.stderr.count("The edited resources are in force")

    project.workflow({"id": "a", "run": "touch made"})
    project.write(
        "resources/a.yaml",
        """
        kind: Conditions
        metadata: {name: made}
        spec: [{name: made, type: Command, run: [test, -f, made]}]
        ---
        kind: Sync
        metadata: {name: make}
        spec: {workflow: flow}
        ---
        kind: Asset
        metadata: {name: a}
        spec: {onDrift: [{conditions: made, sync: make}]}
        """,
    )
    server = project.serve()
    until((project.folder / "made").exists, "the sync")
    project.write("workflows/other.yaml", "name: other\nsteps: []")
    until(lambda: project.api.audit(type="workflows.invalid"), "the edit to be seen")
    project.workflow({"id": "a", "run": "touch made"}, key="once")
    until(lambda: project.api.audit(type="resources.invalid"), "the sync to be refused")
    assert reloads() == 0
    project.workflow({"id": "a", "run": "touch made"})
    until(reloads, "the mended sync")


def mailing(site, project, *check):
    """Declares an asset whose sync is a workflow that is not idempotent."""
    project.workflow({"id": "mail", "run": "echo sent >> sent"}, name="send")
    project.write("src", "1")
    mailed = asset("a", "src", onDrift=[entry(*check, sync={"workflow": "send"})])
    site.declare(source("src"), mailed, cooldownInitialSecs=1)


def test_mending_a_check_after_a_sync_does_not_repeat_the_sync(site, project):
    mailing(site, project, "./misspelt")
    site.api.reconcile()
    mailing(site, project, "test", "-s", "sent")
    site.converge()
    assert project.lines("sent") == ["sent"]


def test_ending_a_halt_allows_no_repeat_of_a_sync_that_is_yet_to_be_judged(site, project):
    mailing(site, project, "sh", "-c", "test -e up || exit 127; false")
    site.api.reconcile()
    site.api.halt()
    site.api.resume()
    site.touch("up")
    site.api.evaluate(["a"])
    assert "not idempotent" in site.status("a").reason


def test_a_halt_of_everything_covers_an_asset_that_has_left_the_files(site, project):
    mailing(site, project, "true")
    site.converge()
    site.declare(source("src"))
    assert site.api.halt() == ["src"]
    project.write("src", "2")
    site.api.evaluate()
    mailing(site, project, "true")
    site.api.reconcile()
    assert project.lines("sent") == ["sent"]


@pytest.mark.parametrize("build_needs_repair", [False, True])
def test_the_sync_of_another_entry_takes_in_no_change(site, project, build_needs_repair):
    build = "test -e granted && " * build_needs_repair + "cp src out"
    entries = [
        entry("test", "-e", "out", sync={"run": {"args": ["sh", "-c", build]}}),
        entry("test", "-e", "granted", sync={"run": {"args": ["touch", "granted"]}}),
    ]
    below = asset(
        "b", "a", onDrift=[entry("true", sync={"run": {"args": ["sh", "-c", "cat out >> copies"]}})]
    )
    site.declare(source("src"), asset("a", "src", onDrift=entries), below, cooldownInitialSecs=1)
    project.write("src", "1\n")
    site.touch("granted")
    site.converge()
    site.api.halt(["a"])
    site.remove("granted")
    project.write("src", "2\n")
    site.api.evaluate(["a"])
    site.api.evaluate(["src"])
    site.api.resume()
    until(lambda: {status.state for status in site.api.reconcile()} == {"READY"})
    assert project.lines("copies") == ["1", "2"]


@pytest.mark.parametrize(
    ("failing", "syncs"), [("build", "build repair build"), ("repair", "build repair repair")]
)
def test_only_the_sync_that_stopped_short_can_finish_its_work(site, project, failing, syncs):
    def writing(name):
        script = f"touch {name}; echo {name} >> syncs; ! rm fail-{name}"
        return entry("test", "-e", name, sync={"run": {"args": ["sh", "-c", script]}})

    site.declare(asset("a", onDrift=[writing("build"), writing("repair")], autoSync=False))
    site.touch(f"fail-{failing}")
    site.api.evaluate()
    states = [site.api.sync()[0].state for _ in range(3)]
    assert (states, project.lines("syncs")) == (["DRIFTED", "DRIFTED", "READY"], syncs.split())


def test_a_build_is_not_blamed_for_a_drift_that_was_there_before(site, project):
    project.workflow({"id": "mail", "run": "echo sent >> sent"}, name="send")
    repair = entry("test", "-e", "granted", sync={"run": {"args": ["touch", "granted"]}})
    entries = [entry("true", sync={"workflow": "send"}), repair]
    site.declare(source("src"), asset("a", "src", onDrift=entries))
    project.write("src", "1")
    site.touch("granted")
    site.converge()
    site.api.halt(["a"])
    site.remove("granted")
    site.api.evaluate(["a"])
    project.write("src", "2")
    site.api.evaluate(["src"])
    site.api.resume()
    site.converge()
    assert project.lines("sent") == ["sent"] * 2


def test_an_evaluation_that_a_signal_cuts_short_is_no_success(site):
    site.declare(asset("a"), terminationGracePeriodSeconds=0)
    site.converge()
    command = site.run_into("evaluate a", "assets", "evaluate")
    command.send(signal.SIGTERM)
    assert command.code == 1 and "stopped by a signal" in command.stderr
