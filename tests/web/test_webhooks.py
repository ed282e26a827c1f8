"""Webhooks: who may send one, and that each starts exactly one execution."""

import hmac
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlencode

import httpx2
import pytest
from harness import resuming, step, until

pytestmark = pytest.mark.both_ledgers

SECRET = "open sésame"
HOOK = {"webhook": {"secretEnv": "HOOK_SECRET"}}
BEARER = {"Authorization": f"Bearer {SECRET}".encode()}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)


def send(server, body="{}", headers=BEARER, to="flow"):
    url = f"{server.address}/hooks/{to}"
    return httpx2.post(url, content=body, headers=headers, timeout=90, trust_env=False)


def signed(body, delivery, event="push", secret=SECRET):
    signature = hmac.new(secret.encode(), body.encode(), "sha256").hexdigest()
    return {
        "X-Hub-Signature-256": f"sha256={signature}",
        "X-GitHub-Delivery": delivery,
        "X-GitHub-Event": event,
    }


def test_what_is_refused_starts_nothing(project):
    project.workflow(step("a"), inputs={"n": {"type": "integer"}}, triggers=[HOOK])
    project.workflow(step("a"), name="plain")
    project.workflow(step("a"), name="twice", triggers=[HOOK, HOOK])
    project.workflow(step("a"), name="unset", triggers=[{"webhook": {"secretEnv": "NOT_SET"}}])
    server = project.serve()
    refusals = [
        (401, send(server, headers={})),
        (401, send(server, headers={"Authorization": "Bearer wrong"})),
        (401, send(server, headers={"Authorization": f"Bearer {project.token()}"})),
        (401, send(server, '{"n": 2}', signed('{"n": 1}', "d"))),
        (401, send(server, headers={"X-Hub-Signature-256": b"\xff"})),
        (401, send(server, headers=signed("{}", "d", secret=""), to="unset")),
        *[(404, send(server, to=name)) for name in ("plain", "missing", "%00")],
        (503, send(server, to="twice")),
        *[(400, send(server, body)) for body in ("{", b"\xff", r'"\ud800"', "1e999", "[" * 9999)],
        (413, send(server, " " * 1_000_001)),
        (422, send(server, headers=BEARER | {"Idempotency-Key": ""})),
        (422, send(server, '{"n": "many"}')),
    ]
    assert [reply.json()["status"] for _, reply in refusals] == [status for status, _ in refusals]
    assert project.api.list() == []
    assert "whole number" in project.api.audit(type="trigger.failed")[-1].message


def test_a_sender_is_told_to_try_again_while_the_workflow_is_broken(project):
    project.workflow(step("a", dependsOn=["nothing"]), triggers=[HOOK])
    project.write("workflows/torn.yaml", "name: [")
    project.workflow(step("a"), name="keyed", key="same", triggers=[HOOK])
    server = project.serve()
    for name in ("flow", "torn"):
        reply = send(server, to=name)
        assert (reply.status_code, reply.headers["Retry-After"]) == (503, "60")
    assert [send(server, to="keyed").status_code for _ in range(2)] == [202, 200]
    assert len(project.api.audit(type="trigger.repeated")) == 1


def test_github_is_understood_and_no_step_gets_the_secret(project):
    show = {"id": "a", "run": 'echo "${HOOK_SECRET-absent}"'}
    outputs = {"event": "{{ trigger.event }}", "body": "{{ trigger.body }}"}
    project.workflow(show, inputs={"ref": {}}, outputs=outputs, triggers=[HOOK])
    project.workflow(show, name="other")
    project.api.run("other", id="queued", detach=True)
    server = project.serve()
    ping = send(server, headers=signed("{}", "0", "ping"))
    assert (ping.status_code, ping.json()["id"]) == (200, None)

    data = {"ref": "$(touch x) {{ 1+1 }} +é\n", "other": 1}
    for delivery, body in enumerate([json.dumps(data), urlencode({"payload": json.dumps(data)})]):
        first, again = (send(server, body, signed(body, f"d{delivery}")) for _ in range(2))
        id = first.json()["id"]
        assert (first.status_code, first.json()["duplicate"]) == (202, False)
        assert (again.status_code, again.json()) == (200, {"id": id, "duplicate": True})
        execution = project.reach("COMPLETED", id)
        assert (execution.trigger, execution.inputs) == ("webhook", {"ref": data["ref"]})
        assert execution.outputs == {"event": "push", "body": data}
        assert execution.step("a").output == "absent"
        assert [event.actor for event in project.events("execution.created", id)] == ["webhook"]
    assert send(server, headers=signed("{}", "d0")).status_code == 409
    assert "another body" in project.api.audit(type="trigger.failed")[-1].message
    assert project.reach("COMPLETED", "queued").step("a").output == "absent"
    assert len(project.api.list(workflow="flow")) == 2
    assert send(server, "").json()["id"] != send(server, "").json()["id"], "no key, no duplicate"


def test_one_key_twenty_times_at_once_is_one_execution_and_survives_a_kill(project):
    project.write("onward.yaml", "maxConcurrentSteps: 1")
    project.workflow(step("a"), triggers=[HOOK])
    project.workflow(step("blocker"), name="other")
    project.api.run("other", detach=True)
    server = project.run_into("blocker", command=("serve",))  # so that it is queued at the kill
    headers = BEARER | {"Idempotency-Key": "order-7"}
    with ThreadPoolExecutor(20) as pool:
        replies = list(pool.map(lambda _: send(server, headers=headers), range(20)))
    server.kill_everything()
    assert sorted(reply.status_code for reply in replies) == [200] * 19 + [202]
    (id,) = {reply.json()["id"] for reply in replies}

    server = project.serve()
    project.reach("COMPLETED", id)
    assert send(server, headers=headers).json() == {"id": id, "duplicate": True}
    assert project.effects == ["blocker", "a"]


def test_an_interrupted_one_is_resumed_only_with_also_resume(project):
    for name, keys in {"stays": {}, "resumes": {"alsoResume": ["webhook"]}}.items():
        recovery = resuming(**keys)
        project.workflow(step(name, idempotent=True), name=name, recovery=recovery, triggers=[HOOK])
    project.hold("stays", "resumes")
    server = project.serve()
    stays, resumes = (send(server, to=name).json()["id"] for name in ("stays", "resumes"))
    project.wait_for("stays")
    project.wait_for("resumes")
    server.kill_everything()
    project.release("stays", "resumes")

    project.serve()
    assert project.reach("COMPLETED", resumes).auto_resumes == 1
    (skipped,) = until(lambda: project.events("execution.auto_resume.skipped", stays))
    assert skipped.reason == "trigger_webhook"
    assert sorted(project.effects) == ["resumes", "resumes", "stays"]


@pytest.mark.sqlite
def test_none_is_acknowledged_once_the_ledger_is_gone(project):
    project.workflow(step("a"), triggers=[HOOK])
    server = project.serve()
    (project.folder / ".onward/ledger.db").unlink()
    with suppress(httpx2.TransportError):  # it may have stopped already
        assert send(server).status_code == 503
    assert server.code == 75


def test_a_delivery_to_a_held_ledger_is_audited(project):
    project.workflow(step("a"), triggers=[HOOK])
    project.api.run("flow")
    project.query("INSERT INTO hold (since) VALUES (0)")
    assert send(project.serve(), headers=signed("{}", "d-1")).status_code == 503
    assert "'d-1'" in project.api.audit(type="trigger.failed")[0].message
