"""The console as it is deployed: behind TLS, on several hosts, and with its files in a bucket."""

import shutil
from contextlib import closing
from urllib.parse import urlsplit

import pytest
import yaml
from browser import click, expect_status, without_reloading
from caddy import caddy
from fleet import LEASE, Host
from harness import approval, step, until
from playwright.sync_api import expect
from postgres_server import free_port
from site_of_assets import asset

pytestmark = pytest.mark.long


def test_pages_forms_and_live_updates_work_behind_a_tls_proxy(project, site, console, tmp_path):
    port, packing = free_port(), {"handler": "encode", "encodings": {"gzip": {}}}
    console.public_url = f"https://127.0.0.1:{port}"
    project.write("onward.yaml", f"publicUrl: {console.public_url}")
    project.workflow(step("work"), approval("ask", message="Pay Ann?"))
    site.declare(asset("raw"))
    project.hold("work")
    console.server = project.serve()
    with caddy(tmp_path, port, urlsplit(console.server.address).port, packing, has_tls=True):
        page = console.stranger(ignore_https_errors=True)
        page.goto(project.cli("users", "add", "ada", "--role", "admin").stdout.strip())
        page.get_by_label("New password").fill("correct horse battery")
        click(page, "Sign in as ada")
        expect(page.locator("#notice")).to_be_visible()
        assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
        for name in ("Executions", "Assets", "Inbox", "Audit", "Users", "Workflows"):
            click(page.get_by_label("Pages"), name)
            expect(page.get_by_role("heading", level=1)).to_contain_text(name)

        page.goto("/workflows/flow")
        click(page, "Run flow")
        expect_status(page, "Running")
        with without_reloading(page):
            project.release("work")
            expect_status(page, "Awaiting approval")
            console.server.kill_everything()
            expect(page.locator("#offline")).to_be_visible()
            console.restart()
            expect(page.locator("#offline")).to_be_hidden()
            console.faults[:] = [one for one in console.faults if not one.startswith("502 ")]
            project.api.run("flow", id="second", detach=True)
            expect(page.get_by_label("2 unread")).to_be_visible()
        page.goto("/inbox")
        page.get_by_role("link", name="Pay Ann?").first.click()
        click(page, "Approve")
        expect_status(page, "Completed")

        page.goto("/users")
        page.get_by_label("Name of a new user").fill("bo")
        click(page, "Add the user")
        expect(page.locator("#secret")).to_contain_text(f"{console.public_url}/sign-in/")


@pytest.mark.parametrize("ledger", ["postgres"])
@pytest.mark.parametrize("way", ["retry", "cancel", "cancel, and free later"])
def test_a_step_on_a_lost_host_is_warned_of_and_its_place_is_freed(project, postgres, console, way):
    project.write("onward.yaml", f"{LEASE}pools: {{one: 1}}")
    project.workflow(step("charge", pool="one"))
    project.workflow(step("next", pool="one"), name="other")
    host = Host(project, "lost", postgres)
    with closing(host.network):
        host.lose(host.run_into("charge"))
    project.release("charge")
    waiting = console.open("/", "bo", "operator")
    project.api.run("other", id="waits", detach=True)
    waiting.goto("/executions/waits")
    expect(waiting.locator("#pool-one")).to_contain_text("out of reach, and may still run")
    until(lambda: project.api.show("x").reason, "the decision")

    page = console.open("/executions/x")
    expect(page.get_by_label("What happened")).to_contain_text("may still run")
    click(page.get_by_label("What happened"), "Resolve charge…")
    expect(page.locator("main")).to_contain_text("may yet have its effect")
    page.go_back()
    click(page, "Retry from the failed step")
    expect(page.locator("main")).to_contain_text("May still run, on a host or worker that is out")
    if way == "retry":
        click(page, "Retry anyway")
        expect_status(page, "Completed")
    else:
        click(page, "Back")
        click(page, "Cancel…")
        if way == "cancel":
            page.get_by_label("Free the places held by charge").check()
        click(page, "Cancel the execution")
        expect_status(page, "Cancelled")
    if way == "cancel, and free later":
        expect(page.locator("#notice")).to_contain_text("keeps its place")
        assert project.effects == ["charge"]
        page.goto("/")
        click(page, "free its place…")
        page.get_by_label("Free the places held by charge").check()
        click(page, "Free them")
    if way != "retry":
        expect(page.locator("#notice")).to_contain_text("places in pools are freed")
    expect_status(waiting, "Completed")
    assert sorted(project.effects) == ["charge"] * (1 + (way == "retry")) + ["next"]


def test_logs_and_artifacts_come_from_the_bucket(project, s3, console, monkeypatch):
    s3.start()
    settings = {"database": "sqlite:///shared/ledger.db", "backend": s3.backend()}
    project.write("onward.yaml", yaml.safe_dump(settings))
    script = 'echo first; seq 30000; echo kept > "$ONWARD_ARTIFACTS/é #1?.txt"'
    project.workflow({"id": "make", "run": script})
    project.workflow({"id": "talk", "run": "echo begun; ./step"}, name="live")
    monkeypatch.setenv("ONWARD_STATE_DIR", str(project.folder / "gone"))
    project.cli("run", "flow", "--id", "x")
    shutil.rmtree(project.folder / "gone")
    monkeypatch.setenv("ONWARD_STATE_DIR", str(project.folder / "fresh"))

    page = console.open("/executions/x")
    expect(page.locator(".log")).to_contain_text("29999 30000")
    with page.expect_download() as download:
        click(page, "↓ é #1?.txt")
    assert download.value.path().read_text() == "kept\n"
    with s3.outage():
        assert page.reload().ok
        expect_status(page, "Completed")
        expect(page.locator(".log")).to_contain_text("is unavailable")
    page.reload()
    click(page, "Whole log")
    click(page, "Start")
    expect(page.locator(".log")).to_contain_text("first 1 2 3")
    with page.expect_download() as download:
        click(page, "Download")
    assert len(download.value.path().read_text().split()) == 30001

    project.hold("talk")
    project.api.run("live", id="live", detach=True)
    page.goto("/executions/live")
    with without_reloading(page):
        expect(page.locator(".log")).to_have_text("begun")
        project.release("talk")
        expect_status(page, "Completed")
        expect(page.locator(".log")).to_have_text("begun talk-1")
