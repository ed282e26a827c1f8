"""The HTTP API of a real server. Checks that leave it as they found it share one."""

import json
import os
import socket
import uuid
from datetime import datetime, timedelta

import apsw
import httpx2
import pytest
from harness import Scratch, approval, is_alive, kill, processes_tagged, step, until
from prometheus_client.parser import text_string_to_metric_families
from site_of_assets import Site, asset

pytestmark = pytest.mark.both_ledgers

MAKE_FILES = """\
echo first; echo second
cd "$ONWARD_ARTIFACTS"
echo '<script>alert(1)</script>' > page.html
mkdir deep; echo inner > 'deep/a é"b.txt'
for name in link pipe deep/parent; do echo harmless > $name; done
"""


def connect(server, token):
    return httpx2.Client(
        base_url=f"{server.address}/api/v1",
        headers={"Authorization": f"Bearer {token}"},
        timeout=90,
        trust_env=False,
    )


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TEST_TAG", tag := uuid.uuid4().hex)
        for name in [name for name in os.environ if name.startswith("ONWARD_")]:
            patch.delenv(name)
        project = Scratch(tmp_path_factory.mktemp("api"))
        inputs = {"n": {"type": "integer", "default": 1}, "data": {"type": "json"}}
        project.workflow({"id": "a", "run": "true"}, inputs=inputs)
        project.workflow({"id": "make", "run": MAKE_FILES}, name="files")
        project.workflow(approval("ask"), name="asks")
        project.write("workflows/broken.yaml", "name: broken\nsteps: [{id: a}]")
        Site(project).declare(asset("raw"), asset("report", "raw"))
        project.server = project.serve()
    try:
        with connect(project.server, project.token(name="robot")) as project.http:
            until(lambda: len(project.api.list(status="COMPLETED")) == 2, "the first syncs")
            yield project
    finally:
        while processes := processes_tagged(tag):
            kill(processes)
    assert "Traceback" not in project.server.stderr


@pytest.fixture
def api(shared):
    return shared.http


def run(project, workflow, status):
    reply = project.http.post("/executions", json={"workflow": workflow})
    assert reply.status_code == 202, reply.text
    return project.reach(status, reply.json()["id"]).id


def detail_of(reply, status):
    assert reply.status_code == status, reply.text
    assert reply.headers["content-type"] == "application/problem+json"
    assert reply.json().keys() == {"type", "title", "status", "detail"}
    assert reply.json()["status"] == status
    return reply.json()["detail"]


def actors(project, type, id):
    return [event.actor for event in project.events(type, id)]


def test_the_json_is_that_of_the_command_line(shared, api):
    shared.workflow({"id": "a", "run": "exit 3"}, name="fails")
    id = run(shared, "fails", "FAILED")
    Site(shared).wait_until_ready()
    commands = {
        "/executions": ["list"],
        "/executions?status=FAILED": ["list", "--status", "FAILED"],
        f"/executions/{id[:8]}": ["show", id],
        f"/executions/{id}/retry": ["retry", id, "--dry-run"],
        f"/audit?execution={id}": ["audit", "--execution", id],
        "/inbox": ["inbox"],
        "/assets": ["assets", "status"],
        "/problems": ["validate"],
    }
    started = {path: shared.start(*words, "--json") for path, words in commands.items()}
    for path, command in started.items():
        assert command.code == (2 if path == "/problems" else 0)
        assert api.get(path).json() == command.json != [], path


def test_an_id_or_a_key_starts_one_execution_even_once_the_file_is_broken(shared, api):
    file = shared.workflow(step("once"), name="once", inputs={"n": {"type": "integer"}})
    body, key = {"workflow": "once", "inputs": {"n": 1}}, {"Idempotency-Key": "k"}
    requests = [{"json": body | {"id": "named"}}, {"json": body, "headers": key}]
    first = [api.post("/executions", **request) for request in requests]
    assert [(r.status_code, r.json()["trigger"]) for r in first] == [(202, "api")] * 2
    for change in ({"inputs": {"n": 2}}, {"at": "2026-03-01"}):
        for request in requests:
            detail_of(api.post("/executions", **request | {"json": request["json"] | change}), 409)
    file.write_text("name: once")
    for request, before in zip(requests, first, strict=True):
        again = api.post("/executions", **request)
        assert (again.status_code, again.json()["id"]) == (200, before.json()["id"])
        shared.reach("COMPLETED", again.json()["id"])
    file.unlink()
    assert shared.effects.count("once") == 2
    assert actors(shared, "execution.created", "named") == ["robot"]


def test_retry_and_resolve(shared, api):
    shared.workflow(step("kept"), step("pay"), step("last"), name="pays")
    shared.flag("fail", "pay").touch()
    id = run(shared, "pays", "FAILED")
    at = f"/executions/{id}"
    preview = api.get(f"{at}/retry").json()
    assert (preview["keeps"], preview["repeats"]) == (["kept"], ["pay"])
    assert api.get(f"{at}/retry?newKey=true").json()["newKeys"] == ["pay"]
    seen = {"revision": preview["revision"], "newKey": True}
    assert "unknown query parameter 'from'" in detail_of(api.post(f"{at}/retry?from=kept"), 422)
    assert api.post(f"{at}/retry", json=seen | {"from": "kept"}).status_code == 202
    shared.reach("FAILED", id)
    assert shared.api.show(id).steps[1].idempotency_key.endswith("-renewed-1")
    assert "has changed" in detail_of(api.post(f"{at}/retry", json=seen), 409)
    detail_of(api.post(f"{at}/resolve", json={"step": "kept"}), 409)
    detail_of(api.post(f"{at}/resolve", json={"step": "pay", "skip": True, "output": 1}), 422)
    assert api.post(f"{at}/resolve", json={"step": "pay", "output": [7]}).status_code == 202
    assert shared.reach("COMPLETED", id).step("pay").output == [7]
    assert [shared.effects.count(name) for name in ("kept", "pay", "last")] == [2, 2, 1]
    assert actors(shared, "execution.retried", id) == ["robot"]
    assert actors(shared, "step.resolved", id) == ["robot"]
    attempts = [m for m in api.get(f"{at}/timeline").json() if m["type"] == "attempt"]
    assert [m["step"] for m in attempts] == ["kept", "pay", "kept", "pay", "last"]


@pytest.mark.parametrize(
    ("verb", "event", "status"),
    [("approve", "approval.approved", "COMPLETED"), ("reject", "approval.rejected", "FAILED")],
)
def test_the_first_answer_wins(shared, api, verb, event, status):
    id = run(shared, "asks", "AWAITING_APPROVAL")
    assert api.post(f"/executions/{id}/{verb}", json={"comment": "seen"}).status_code == 202
    assert "robot" in detail_of(api.post(f"/executions/{id}/approve"), 409)
    assert shared.reach(status, id).step("ask").output["comment"] == "seen"
    assert actors(shared, event, id) == ["robot"]


def test_an_answer_is_refused_if_the_question_was_asked_anew(shared, api):
    id = run(shared, "asks", "AWAITING_APPROVAL")
    seen = {"revision": api.get(f"/executions/{id}").json()["revision"]}
    assert api.post(f"/executions/{id}/reject", json=seen).status_code == 202
    shared.reach("FAILED", id)
    api.post(f"/executions/{id}/retry")
    asked_anew = shared.reach("AWAITING_APPROVAL", id)
    assert "'ask' has changed" in detail_of(api.post(f"/executions/{id}/approve", json=seen), 409)
    assert shared.statuses(id) == {"ask": "AWAITING_APPROVAL"}
    api.post(f"/executions/{id}/approve", json={"revision": asked_anew.revision})
    shared.reach("COMPLETED", id)


def test_cancel_replies_once_the_step_is_gone(shared, api):
    shared.workflow(step("long"), name="long")
    shared.hold("long")
    id = run(shared, "long", "RUNNING")
    shared.wait_for("long")
    detail_of(api.post(f"/executions/{id}/retry"), 409)
    assert api.post(f"/executions/{id}/cancel").json()["status"] == "CANCELLED"
    assert not is_alive(shared.pid_of("long", id))
    assert actors(shared, "execution.cancelled", id) == ["robot"]


def test_assets_are_halted_resumed_evaluated_and_synced(shared, api):
    site, report = Site(shared), {"select": ["report"]}
    site.wait_until_ready()
    site.forget_trace()
    assert api.post("/assets/halt", json=report | {"reason": "x"}).json() == {"halted": ["report"]}
    assert api.get("/assets?select=report").json()["assets"][0]["suspended"]
    assert api.post("/assets/resume", json=report).json() == {"resumed": ["report"]}
    for verb in ("evaluate", "sync"):
        assert api.post(f"/assets/{verb}", json=report).status_code == 202
        site.wait_for(f"{verb} report")
    site.wait_until_ready()
    assert site.syncs == ["report"]
    history = api.get("/assets/report/history").json()
    mine = [event["type"] for event in history if event["actor"] == "robot"]
    assert mine == ["asset.requested", "asset.requested", "asset.resumed", "asset.halted"]


def test_workflows_are_shown_as_their_files_are_now(shared, api):
    assert "broken.yaml:2" in api.get("/workflows/broken").json()["errors"][0]
    shared.workflow(step("a"), name="yearly", triggers=[{"schedule": "0 0 29 2 *"}])
    listed = {workflow["name"]: workflow for workflow in api.get("/workflows").json()}
    assert {tick[4:16] for tick in listed["yearly"]["nextTicks"]} == {"-02-29T00:00"}
    assert [(i["name"], i["default"]) for i in listed["flow"]["inputs"]] == [
        ("n", 1),
        ("data", None),
    ]


def test_pages_keep_their_filters_and_miss_nothing_while_rows_are_added(shared, api):
    shared.workflow({"id": "a", "run": "true"}, name="paged")
    ids = [run(shared, "paged", "COMPLETED") for _ in range(4)]

    def pages(path, meanwhile=lambda: None):
        replies = [api.get(path)]
        meanwhile()
        while following := replies[-1].links.get("next"):
            replies.append(api.get(shared.server.address + following["url"]))
        return [reply.json() for reply in replies]

    found = pages("/executions?workflow=paged&limit=2", lambda: run(shared, "paged", "COMPLETED"))
    assert [[e["id"] for e in page] for page in found] == [ids[:1:-1], ids[1::-1]]
    for path in (f"/audit?execution={ids[0]}&", f"/executions/{ids[0]}/timeline?", "/workflows?"):
        whole = api.get(f"{path}limit=1000").json()
        assert len(whole) > 1
        assert pages(f"{path}limit=1") == [[item] for item in whole]
    assert [page["assets"][0]["asset"] for page in pages("/assets?limit=1")] == ["raw", "report"]


def with_data(text):
    return f'{{"workflow": "flow", "inputs": {{"data": {text}}}}}'


BAD_RUNS = {
    "cut off": ('{"workflow":', 400, "not JSON"),
    "not UTF-8": (b"\xff", 400, "body"),
    "far too deep": (with_data("[" * 100_000 + "]" * 100_000), 400, "too deeply"),
    "too deep to convert": (with_data("[" * 600 + "]" * 600), 422, "nested"),
    "too deep to keep": (with_data("[" * 150 + "]" * 150), 422, "100 levels"),
    "huge integer": (with_data("9" * 5000), 400, "body"),
    "not a number": (with_data("NaN"), 422, "'data'"),
    "surrogate in a value": (with_data(r'"\ud800"'), 422, "UTF-8"),
    "surrogate in a name": (r'{"workflow": "\ud800"}', 422, "workflow"),
    "NUL in a name": (r'{"workflow": "\u0000.yaml", "id": "named"}', 404, "no workflow"),
    "NUL in an id": (r'{"workflow": "flow", "id": "\u0000"}', 422, "cannot be an id"),
    "a file": ('{"workflow": "workflows/flow.yaml"}', 404, "no workflow"),
    "misspelt name": ('{"workflow": "flwo"}', 404, "did you mean 'flow'"),
    "misspelt key": ('{"workflow": "flow", "input": {}}', 422, "body.input"),
    "wrong type": ('{"workflow": "flow", "inputs": {"n": "x"}}', 422, "whole number"),
    "bad time": ('{"workflow": "flow", "at": "noon"}', 422, "not a time"),
    "invalid workflow": ('{"workflow": "broken"}', 422, "broken.yaml:2"),
    "too large": (with_data('"' + "x" * 1_000_000 + '"'), 413, "1 MB"),
}


@pytest.mark.parametrize("case", BAD_RUNS)
def test_a_bad_body_is_explained_and_starts_nothing(shared, api, case):
    body, status, said = BAD_RUNS[case]
    headers = {"Content-Type": "application/json", "Idempotency-Key": case}
    before = len(shared.api.list())
    assert said in detail_of(api.post("/executions", content=body, headers=headers), status)
    assert len(shared.api.list()) == before


def test_a_bad_address_or_header_is_explained(api):
    for path in ("/nothing", "/executions/%00", "/executions/%ed%a0%80", "/assets/no/history"):
        detail_of(api.get(path), 404)
    for query in ("limit=0", f"cursor={'9' * 30}", "status=done"):
        assert query.split("=")[0] in detail_of(api.get(f"/executions?{query}"), 422)
    assert "did you mean 'status'" in detail_of(api.get("/executions?stauts=FAILED"), 422)
    detail_of(api.get("/audit?since=yesterday"), 422)
    assert "'schedule'" in detail_of(api.get("/executions?trigger=cron"), 422)
    assert "GET /api/v1/runs" in detail_of(api.get("/runs"), 404)
    first = datetime.fromisoformat(api.get("/audit").json()[0]["at"])
    for minutes, count in ((59, 0), (61, 1)):
        time = f"{first + timedelta(minutes=minutes):%Y-%m-%dT%H:%M:%S}+01:00"
        assert len(api.get(f"/audit?limit=1&until={time}").json()) == count
    detail_of(api.delete("/executions"), 405)
    body = {"workflow": "flow"}
    detail_of(api.post("/executions", json=body, headers={"Idempotency-Key": ""}), 422)
    assert "Content-Type" in detail_of(api.post("/executions", content=json.dumps(body)), 400)
    detail_of(api.post("/executions", content=iter([b" " * 600_000] * 2)), 413)
    detail_of(api.get("/executions", headers={"Authorization": "Bearer onw_0"}), 401)


def test_logs_and_artifacts_download_and_never_render(shared, api):
    id = run(shared, "files", "COMPLETED")
    at = f"/executions/{id}"
    log = api.get(f"{at}/logs?step=make")
    assert log.text == "first\nsecond\n"
    assert api.get(f"{at}/logs?step=make&attempt=1&offset=6").text == "second\n"
    assert api.get(f"{at}/logs?step=make&offset={'9' * 30}").text == ""
    detail_of(api.get(f"{at}/logs?step=make&attempt=2"), 404)
    page = api.get(f"{at}/artifacts?step=make&file=page.html")
    assert page.text == "<script>alert(1)</script>\n"
    (listed,) = [path for path in api.get(at).json()["steps"][0]["artifacts"] if "é" in path]
    inner = api.get(f"{at}/artifacts", params={"step": "make", "file": listed})
    assert inner.text == "inner\n"
    for reply in (log, page, inner):
        assert reply.headers["content-type"] == "application/octet-stream"
        assert reply.headers["content-disposition"].startswith("attachment;")
        assert reply.headers["x-content-type-options"] == "nosniff"
        assert "sandbox" in reply.headers["content-security-policy"]


def test_no_path_or_link_leads_out_of_an_execution(shared, api):
    id = run(shared, "files", "COMPLETED")
    private = shared.write("outside/parent", "private")
    folder = shared.folder / shared.api.show(id).step("make").artifacts[-1]
    folder, log = folder.parent, folder.parents[2] / "logs/make/1.log"
    for link in (folder / "link", log):
        link.unlink()
        link.symlink_to(private)
    (folder / "deep").rename(folder / "moved")
    (folder / "deep").symlink_to(private.parent)
    (folder / "pipe").unlink()
    os.mkfifo(folder / "pipe")
    for file in ("link", "deep/parent", "pipe", "../../../../ledger.db", str(private), "\0"):
        query = {"step": "make", "file": file}
        detail_of(api.get(f"/executions/{id}/artifacts", params=query), 404)
    assert api.get(f"/executions/{id}/logs?step=make").text == ""
    detail_of(api.get(f"/executions/{id}/logs?step=../../.."), 404)
    assert api.get(f"{shared.server.address}/static/%2e%2e/app.py").status_code == 404


def test_metrics_are_what_prometheus_reads(shared, api):
    ended = shared.api.show(run(shared, "flow", "COMPLETED")).finished_at
    url = f"{shared.server.address}/metrics"
    families = text_string_to_metric_families(api.get(url).text)
    values = {(s.name, *s.labels.values()): s.value for f in families for s in f.samples}
    assert values["onward_engine_up",] == values["onward_workflow_errors",] == 1
    assert values["onward_executions", "COMPLETED"] == len(shared.api.list(status="COMPLETED"))
    last_success = values["onward_last_success_timestamp_seconds", "flow"]
    assert last_success == pytest.approx(ended.timestamp(), rel=0, abs=0.001)
    assert values["onward_assets", "ERROR"] == 0
    detail_of(httpx2.get(url, trust_env=False), 401)


@pytest.mark.sqlite
@pytest.mark.long
def test_health_fails_while_the_ledger_is_locked(project):
    project.workflow(step("a"))
    server, file = project.serve(), project.folder / ".onward/ledger.db"

    def health():
        return httpx2.get(f"{server.address}/healthz", timeout=90, trust_env=False)

    assert health().json() == {"status": "ok"}
    lock = apsw.Connection(str(file))
    lock.set_busy_timeout(60_000)
    lock.execute("BEGIN IMMEDIATE")
    detail_of(health(), 503)
    lock.close()
    until(lambda: health().status_code == 200, "health to return")


def test_a_port_in_use_is_one_line(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        (line,) = project.cli("serve", "--port", str(port), code=2).stderr.splitlines()
    assert f"127.0.0.1:{port}: Address already in use" in line


def test_events_fields_pools_schedules_pauses_and_backfills(project):
    project.write("onward.yaml", "pools: {db: 1}")
    events = [{"id": id, "type": "event", "name": "paid"} for id in ("paid", "again")]
    fields = {"amount": {"type": "integer", "required": True}, "note": {}}
    project.workflow(*events, approval("ask", fields=fields), step("ship", pool="db"))
    halves = [
        {"schedule": f"0 0 1 {n} *", "with": {"part": part}}
        for n, part in ((1, "first"), (7, "second"))
    ]
    project.workflow(
        {"id": "a", "run": "true"}, name="yearly", inputs={"part": {}}, triggers=halves
    )
    project.hold("ship")
    with connect(project.serve(), project.token(name="robot")) as api:
        api.post("/executions", json={"workflow": "flow", "id": "x"})
        assert "'paid'" in detail_of(api.post("/executions/x/events", json={"name": "payd"}), 422)
        for key, data in (("a", 1), ("a", 1), ("b", 2)):
            event = {"json": {"name": "paid", "data": data}, "headers": {"Idempotency-Key": key}}
            assert api.post("/executions/x/events", **event).status_code == 202
        asking = project.reach("AWAITING_APPROVAL")
        assert [asking.step(id).output for id in ("paid", "again")] == [1, 2]
        assert "'amount'" in detail_of(api.post("/executions/x/approve"), 422)
        assert api.post("/executions/x/approve", json={"fields": {"amount": 3}}).status_code == 202
        project.wait_for("ship")
        assert project.api.show("x").step("ask").output["fields"] == {"amount": 3, "note": None}
        holder = {"execution": "x", "step": "ship", "unconfirmed": False}
        pool = {"name": "db", "size": 1, "holders": [holder], "waiting": 0}
        assert api.get("/pools").json() == [pool]
        assert api.post("/executions/x/cancel?force=true").status_code == 200
        project.reach("CANCELLED")
        detail_of(api.post("/executions/x/events", json={"name": "paid"}), 409)

        run = {"workflow": "yearly", "schedule": 2}
        assert detail_of(api.post("/executions", json=run), 422).endswith("with 'at'")
        run["at"] = "2020-07-01"
        assert api.post("/executions", json=run).json()["inputs"] == {"part": "second"}
        batch = api.post("/executions/batch", json={"executions": [run | {"at": "2019-07-01"}]})
        assert batch.json()[0]["inputs"] == {"part": "second"}

        pause = api.post("/workflows/yearly/pause", json={"reason": "audit", "until": "2h"}).json()
        assert (pause["reason"], pause["by"]) == ("audit", "robot")
        assert api.get("/workflows/yearly").json()["pause"] == pause
        assert [api.post("/workflows/yearly/unpause").status_code for _ in "12"] == [204, 409]
        detail_of(api.post("/workflows/yearli/pause"), 404)

        span = {"from": "2020-01-01", "to": "2021-01-01", "concurrency": 2}
        bodies = span | {"dryRun": True}, span | {"yes": True}, span
        replies = [api.post("/workflows/yearly/backfill", json=body) for body in bodies]
        assert [reply.status_code for reply in replies] == [200, 202, 200]
        news = [[tick["isNew"] for tick in reply.json()["ticks"]] for reply in replies]
        assert news == [[True, False, True], [True, False, True], [False] * 3]
        for tick in replies[1].json()["ticks"]:
            project.reach("COMPLETED", tick["execution"])
