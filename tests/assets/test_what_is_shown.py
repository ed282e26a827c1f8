"""Commands and routes show what the engine works from, and say what they leave undone."""

import os
import shutil
from pathlib import Path

import httpx2
import pytest
from harness import step, until
from site_of_assets import asset, entry

from onward import Refused


def client(project, server):
    headers = {"Authorization": f"Bearer {project.token()}"}
    return httpx2.Client(base_url=server.address, headers=headers, trust_env=False, timeout=90)


def test_status_shows_an_error_above_the_last_good_assets(site, project, monkeypatch):
    monkeypatch.setenv("SECRET", "hunter2")
    sync = {"run": {"args": ["./sync", "b"], "env": {"A": "${SECRET}", "B": "plain-secret"}}}
    b = asset("b", "a", labels={"team": "x"}, onDrift=[entry(sync=sync)])
    site.declare(asset("a"), b)
    site.converge()
    good = project.cli("assets", "status", "--json").json
    project.write("resources/broken.yaml", "kind: [")

    broken = project.cli("assets", "status", "--json", code=2)
    assert broken.json == good
    assert "resources/broken.yaml:" in broken.stderr
    assert site.api.halt(["label:team=x"], reason="typo") == ["b"]
    assert "typo" in project.cli("assets", "status", code=2).stdout
    assert site.api.resume(["b"]) == ["b"]
    assert "secret" not in str(project.query("SELECT * FROM asset_outline")).lower()


def test_a_server_says_when_its_files_are_invalid(site, project):
    site.declare(asset("a", autosync=False))
    with client(project, project.serve()) as http:
        until(lambda: http.get("/healthz").status_code == 503)
        assert "autoSync" in http.get("/api/v1/assets").json()["detail"]

        site.declare(asset("a"))
        assert http.post("/api/v1/assets/sync", json={"select": ["a"]}).status_code == 202
        until(lambda: http.get("/healthz").json() == {"status": "ok"})
        site.wait_until_ready()

        site.declare(asset("a", autosync=False))
        until(lambda: "warning" in http.get("/healthz").json())
        assert http.get("/healthz").status_code == 200
        assert http.post("/api/v1/assets/sync", json={}).status_code == 422
        assert http.post("/api/v1/assets/halt", json={"select": ["a+"]}).json() == {"halted": ["a"]}
        shown = project.cli("assets", "status", code=2)
        assert "autoSync" in shown.stderr
        assert "halted" in shown.stdout

        site.declare(asset("a"))
        until(lambda: http.get("/api/v1/assets").status_code == 200)


def test_no_request_runs_dbt_and_its_failure_is_remembered(project, monkeypatch):
    example = Path(__file__).parents[2] / "examples/warehouse"
    shutil.copytree(
        example, project.folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
    )
    failing = "#!/bin/sh\necho $1 >> calls\necho Compilation Error\nexit 2\n"
    project.write("bin/dbt", failing).chmod(0o755)
    monkeypatch.setenv("PATH", f"{project.folder / 'bin'}{os.pathsep}{os.environ['PATH']}")
    with client(project, project.serve()) as http:
        assert "Compilation Error" in http.get("/api/v1/assets").json()["detail"]
        calls = project.lines("calls")
        for path in ("/api/v1/assets", "/api/v1/assets/shop.regions/history"):
            assert http.get(path).status_code == 422
        assert http.post("/api/v1/assets/sync", json={}).status_code == 422
        assert http.get("/metrics").status_code == 200
        assert project.lines("calls") == calls


def test_status_follows_a_live_engine_and_then_the_files(site):
    site.declare(asset("a"))
    engine = site.run_into("sync a")
    site.declare(asset("a"), asset("later"))
    assert list(site.states()) == ["a"]
    engine.kill_everything()
    assert list(site.states()) == ["a", "later"]


def test_resuming_all_leaves_out_an_asset_that_would_charge_again(site, project):
    project.workflow(step("charge"))
    site.declare(asset("bill", onDrift=[entry(sync={"workflow": "flow"})]), asset("other"))
    site.api.reconcile()
    site.api.halt(["other"])

    resumed = project.cli("assets", "resume", "--json")
    assert resumed.json == {"resumed": ["other"]}
    assert "bill stays suspended" in resumed.stderr
    with client(project, project.serve()) as http:
        reply = http.post("/api/v1/assets/resume", json={"select": ["bill+"]})
        assert reply.json() == {"resumed": [], "leftOut": ["bill"]}
    assert project.effects == ["charge"]
    assert site.api.resume(["bill"]) == ["bill"]
    project.wait_for("charge", times=2)


def test_a_sync_of_a_blocked_asset_is_refused_unless_its_blockers_come_too(site, project):
    site.declare(asset("a"), asset("join", "a", onDrift=[]), asset("b", "join"))
    with pytest.raises(Refused, match="b was not synced: it waits for join"):
        site.api.sync(["b"], detach=True)
    assert "waits for join" in project.cli("assets", "sync", "--select", "b", code=1).stderr
    assert site.trace == []
    site.api.sync(["a", "b"])
    assert site.syncs == ["a", "b"]


def test_a_sync_that_is_asked_for_twice_runs_once(site, project):
    site.declare(asset("a"))
    site.converge()
    site.forget_trace()
    project.serve()
    site.touch("hold-sync-a")
    site.api.sync(["a"], detach=True)
    site.wait_for("sync a")
    site.api.sync(["a"], detach=True)
    site.remove("hold-sync-a")
    until(lambda: not project.query("SELECT 1 FROM assets WHERE request IS NOT NULL"))
    assert site.syncs == ["a"]


def test_a_halt_of_everything_shows_until_it_is_lifted(site, project):
    site.declare(asset("a"))
    site.api.halt(reason="audit")
    assert "halt of everything" in project.cli("assets", "resume", "--select", "a+").stderr
    assert "audit" in project.cli("assets", "status").stderr
    site.api.resume()
    assert "halt" not in project.cli("assets", "status").stderr


def test_show_gives_the_output_of_checks_the_last_sync_and_the_root_cause(site, project):
    noisy = entry("sh", "-c", "echo 3 rows are late; exit 1", name="on-time")
    site.declare(asset("a", onDrift=[noisy]), asset("b", "a"), asset("c", "b"))
    site.touch("fail-a")
    site.api.reconcile()

    a, c = site.api.show("a"), site.api.show("c")
    assert [(check.name, check.holds) for check in a.checks] == [("on-time", False)]
    assert (a.last_sync, a.root_causes) == (site.status("a").last_sync, ())
    assert "exit code 1" in a.sync_failure
    assert [(cause.asset, cause.reason) for cause in c.root_causes] == [("a", a.reason)]
    assert [(check.name, check.at) for check in c.checks] == [("./check c", None)]
    assert "\n    3 rows are late" in project.cli("assets", "show", "a").stdout
    assert "no asset is named 'a+'" in project.cli("assets", "show", "a+", code=2).stderr
    with client(project, project.serve()) as http:
        shown = project.cli("assets", "show", "b", "--json").json
        assert http.get("/api/v1/assets/b").json()["checks"] == shown["checks"]
        assert http.get("/api/v1/assets/nope").status_code == 404


def test_a_variable_that_is_not_set_holds_only_the_assets_that_need_it(site, monkeypatch):
    monkeypatch.setenv("TOKEN", "x")
    needy = asset("needy", onDrift=[entry(env={"T": "${TOKEN}"})])
    site.declare(needy, asset("below", "needy"))
    site.converge()
    site.declare(needy, asset("below", "needy"), asset("beside"))
    monkeypatch.delenv("TOKEN")

    statuses = {status.asset: status for status in site.api.reconcile()}

    assert (statuses["needy"].state, statuses["beside"].state) == ("ERROR", "READY")
    assert statuses["below"].blocked_by == ("needy",)
    assert "${TOKEN} is not set" in site.api.show("below").root_causes[0].reason
    monkeypatch.setenv("TOKEN", "x")
    site.converge()
