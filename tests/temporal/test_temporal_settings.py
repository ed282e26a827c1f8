"""`queue` in definitions, and the ways to reach Temporal or fail to."""

import asyncio
import os
import signal
import socket
import ssl
import sys
from contextlib import contextmanager, suppress

import pytest
import trustme
from harness import module, resuming, step, until
from postgres_server import free_port
from site_of_assets import asset, entry
from temporal_server import temporal
from temporal_workers import Workers, says

import onward
from onward.core.attempts import Outcome, Receipt
from onward.definitions.settings.model import Settings
from onward.engine.workspace import Workspace
from onward.runners.temporal.loop_thread import LoopThread
from onward.runners.temporal.payloads import MAX_BYTES, Result, pack_result, unpack_result

long = pytest.mark.long
KEY = "key-that-must-not-show"
ASK = {"id": "ask", "type": "manual_approval", "message": "Go?"}


@pytest.fixture
def nowhere(project):
    address = f"127.0.0.1:{free_port()}"
    project.write("onward.yaml", f"temporal: {{address: '{address}'}}")
    return address


def problems(project):
    return "\n".join(map(str, project.api.validate()))


def test_a_queue_is_refused_without_the_setting(project, site):
    project.workflow(step("inner", queue="gpu"), name="inner")
    project.workflow(step("a"), module("m", "inner"))
    site.declare(asset("a", onDrift=[entry(sync={"run": {"args": ["true"]}, "queue": "gpu"})]))
    found = project.api.validate()
    assert [problem.file for problem in found] == ["resources/all.yaml", "workflows/inner.yaml"]
    assert all("add temporal:" in problem.message for problem in found)
    assert "step 'inner': a queue needs Temporal" in project.cli("run", "flow", code=2).stderr
    assert "add temporal:" in project.cli("worker", "--queue", "gpu", code=2).stderr
    assert (project.effects, project.api.list()) == ([], [])


def test_a_queue_is_refused_without_the_extra(project, nowhere, monkeypatch):
    monkeypatch.setitem(sys.modules, "temporalio", None)
    project.workflow(step("a", queue="gpu"))
    assert "onward[temporal]" in problems(project)
    for refused in (lambda: project.api.run("flow"), lambda: project.api.work("gpu")):
        with pytest.raises(onward.Refused, match=r"onward\[temporal\]"):
            refused()


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (step("a", queue="a b"), "letters, digits"),
        (step("a", verify={"run": "true", "queue": "q"}), "runs on the queue of its step"),
        ({"id": "a", "type": "wait", "duration": "1s", "queue": "q"}, "'queue'"),
    ],
)
def test_a_misplaced_queue_is_an_error(project, nowhere, stated, message):
    project.workflow(stated)
    assert message in problems(project)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (f"address: 'https://me:{KEY}@host:7233'", "only a host and a port"),
        ("address: host", "only a host and a port"),
        ("address: 'host:1', certFile: a.pem", "both certFile and keyFile"),
        ("address: 'host:1', caFile: a.pem, tls: false", "need TLS"),
    ],
)
def test_a_wrong_setting_is_an_error(project, stated, message):
    project.write("onward.yaml", f"temporal: {{{stated}}}")
    assert message in problems(project) and KEY not in problems(project)


def test_a_key_turns_on_tls():
    settings = Settings.model_validate({"temporal": {"address": "host:1", "apiKeyEnv": "KEY"}})
    assert settings.temporal.uses_tls and settings.credentials == ["KEY"]


def test_moving_a_sync_to_a_queue_does_not_change_its_asset(project, site, nowhere):
    hashes = set()
    for placed in ({}, {"queue": "gpu"}):
        site.declare(asset("a", onDrift=[entry(sync={"run": {"args": ["true"]}, **placed})]))
        hashes.add(Workspace(project.folder).graph().assets["a"].definition)
    assert len(hashes) == 1


def test_a_plug_in_keeps_its_own_key_of_that_name():
    class Send(onward.Action):
        function = "steps:send"
        queue: str

    send = Send.model_validate({"id": "a", "queue": "https://queues.example.com/1"})
    assert send.stated_queue is None
    assert send.job({}).arguments == {"queue": "https://queues.example.com/1"}


def test_explain_says_whose_machine_it_means(project, nowhere):
    project.workflow(step("a"), step("b", queue="gpu"))
    assert [forecast.queue for forecast in project.api.explain("flow")] == [None, "gpu"]
    assert "its worker" in project.cli("explain", "flow").stderr


@long
def test_a_drill_runs_the_step_here(project, nowhere):
    project.workflow({"id": "a", "run": "echo a >> effects", "queue": "gpu", "idempotent": True})
    assert "Kills: 2. Findings: 0." in project.cli("drill", "flow").stderr
    assert len(project.effects) >= 3


def test_a_result_that_is_too_large_keeps_its_output():
    names = [os.urandom(50).hex() for _ in range(50_000)]
    receipt = Receipt("a-1", Outcome.COMPLETED, output='"kept"', artifacts=names)
    payload = pack_result(Result(receipt, b"log"))
    assert len(payload) <= MAX_BYTES and unpack_result(payload).receipt.output == '"kept"'


def test_a_wrong_address_is_named_and_the_step_can_be_cancelled(project, nowhere):
    project.workflow(step("a", queue="gpu"))
    engine = project.start("run", "flow", "--id", "x")
    says(engine, f"Temporal at {nowhere} cannot be reached (Connection refused)")
    engine.send(signal.SIGINT)
    assert (engine.code, project.statuses(), project.effects) == (130, {"a": "CANCELLED"}, [])


@long
def test_a_temporal_that_never_answers_holds_up_nothing_else(project):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        project.write(
            "onward.yaml", f"temporal: {{address: '127.0.0.1:{silent.getsockname()[1]}'}}"
        )
        project.workflow(step("a", queue="gpu"), step("b", dependsOn=[]), step("c"))
        project.run_into("c").kill_engine()
        assert project.cli("list", "--json").json[0]["status"] == "INTERRUPTED"
        assert project.statuses()["a"] == "RUNNING"


@long
@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"namespace": "other"}, "has no namespace 'other'"),
        ({"apiKeyEnv": "UNSET"}, "UNSET is not set"),
        ({"caFile": "missing.pem"}, "missing.pem: No such file"),
        ({"tls": True}, "does not answer in TLS"),
    ],
)
def test_a_worker_and_a_run_refuse_settings_that_cannot_work(project, workers, stated, message):
    workers.settings(stated)
    project.workflow(step("here"), workers.step("there"))
    for command in (workers.start(), project.start("run", "flow")):
        assert command.code == 2 and message in command.stderr
    assert (project.effects, project.api.list()) == ([], [])
    project.cli("run", "flow", "--id", "x", "--detach")
    assert message in project.cli("run", "flow", "--id", "x", code=2).stderr


@pytest.fixture
def keyless(project, nowhere):
    """Returns a function that makes a mistake in the settings, which no server is needed to see."""
    settings = f"temporal: {{address: '{nowhere}', apiKeyEnv: UNSET}}"
    return lambda: project.write("onward.yaml", settings)


@long
def test_nothing_is_answered_or_retried_for_a_worker_that_cannot_be_had(project, keyless):
    project.workflow(ASK, step("b", queue="gpu"))
    assert project.api.run("flow", id="x").status == "AWAITING_APPROVAL"
    keyless()

    def refuses(*words):
        before = project.api.show("x").revision
        assert "UNSET is not set" in project.cli(*words, code=2).stderr
        assert project.api.show("x").revision == before

    refuses("approve", "x")
    assert project.api.reject("x").status == "FAILED"
    refuses("retry", "x")
    refuses("retry", "x", "--from", "ask")
    with pytest.raises(onward.Refused, match="UNSET"):
        project.api.bulk("retry", yes=True)
    assert project.api.show("x").status == "FAILED"
    assert project.api.retry("x", detach=True).status == "QUEUED"


@long
def test_a_command_needs_no_key_where_a_server_drives(project, keyless):
    project.workflow(ASK, step("b", queue="gpu"))
    project.api.run("flow", id="x")
    project.serve()
    keyless()
    project.start("approve", "x")
    until(lambda: project.statuses()["b"] == "RUNNING", "the step to be queued")


@long
def test_recover_leaves_what_needs_a_worker_that_cannot_be_had(project, keyless):
    first = step("a", idempotent=True)
    project.workflow(first, step("b", queue="gpu"), recovery=resuming())
    project.crash_in("a")
    project.workflow(ASK, step("c"), name="other")
    project.api.run("other", id="y")
    project.api.approve("y", detach=True)
    keyless()
    assert "UNSET is not set" in project.cli("recover").stderr
    assert [project.api.show(id).status for id in "xy"] == ["INTERRUPTED", "COMPLETED"]


@long
def test_a_mistake_stops_no_execution_that_is_done_with_workers(project, workers):
    project.workflow(workers.step("a"), ASK, step("b"))
    workers.add()
    project.api.run("flow", id="x")
    workers.settings({"apiKeyEnv": "UNSET"})
    assert (project.api.approve("x").status, project.effects) == ("COMPLETED", ["a", "b"])


@long
def test_standalone_activities_that_are_off_are_named(project, monkeypatch):
    setting = "activity.enableStandalone"
    with temporal() as server:
        workers = Workers(project, server, monkeypatch)
        daily = [{"schedule": "0 0 1 1 *"}]
        project.workflow(step("here"), workers.step("there"), triggers=daily)
        begun = project.run_into("here")
        with server.down():
            server.has_standalone_activities = False

        project.release("here")
        says(begun, setting)
        begun.send(signal.SIGINT)
        assert (begun.code, project.statuses()["there"]) == (130, "CANCELLED")

        backfill = ("backfill", "flow", "--from", "2025-01-01", "--to", "2025-01-01", "--yes")
        for words in (("worker", "--queue", workers.queue), ("run", "flow"), backfill):
            assert setting in project.cli(*words, code=2).stderr
        assert (project.effects, len(project.api.list())) == (["here"], 1)

        served = project.serve()
        project.cli("run", "flow", "--id", "y", "--detach")
        says(served, setting)
        project.cli("cancel", "y")
        project.reach("CANCELLED", "y")


@contextmanager
def serving(handle, **options):
    async def quietly(reader, writer):
        with suppress(OSError, EOFError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.close()

    background = LoopThread()
    server = background.start(asyncio.start_server(quietly, "127.0.0.1", 0, **options)).result()
    try:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        background.loop.call_soon_threadsafe(server.close)
        background.close()


@long
def test_tls_with_a_client_certificate(project, workers):
    """The development server has no TLS, so a proxy stands before it."""

    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def relay(reader, writer):
        theirs = await asyncio.open_connection("127.0.0.1", workers.server.port)
        await asyncio.gather(copy(reader, theirs[1]), copy(theirs[0], writer))

    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("temporal.test").configure_cert(context)
    authority.configure_trust(context)
    context.verify_mode = ssl.CERT_REQUIRED
    context.set_alpn_protocols(["h2"])
    client = authority.issue_cert("client.test")
    files = {
        "caFile": authority.cert_pem,
        "certFile": client.cert_chain_pems[0],
        "keyFile": client.private_key_pem,
    }
    for name, pem in {**files, "stranger": trustme.CA().cert_pem}.items():
        pem.write_to_path(project.folder / name)
    project.workflow(workers.step("a"))
    with serving(relay, ssl=context) as address:
        right = {"address": address, "serverName": "temporal.test", **{n: n for n in files}}
        for wrong, cause in [
            ({"caFile": "stranger"}, "serverName: UnknownIssuer"),
            ({"serverName": "other.test"}, "serverName: NotValidForName"),
            ({"certFile": None, "keyFile": None}, "cannot be reached over TLS"),
        ]:
            workers.settings(right | wrong)
            worker = workers.start()
            says(worker, cause)
            worker.send(signal.SIGTERM)
            assert worker.code == 0
        workers.settings(right)
        workers.add()
        project.cli("run", "flow")
    assert project.effects == ["a"]


async def deny(reader, writer):
    """As little of HTTP/2 as it takes to answer each call with UNAUTHENTICATED."""

    def send(type, flags, stream, body=b""):
        writer.write(len(body).to_bytes(3) + bytes([type, flags]) + stream + body)

    headers, settings, is_last, is_reply = 1, 4, 0b101, 1
    fields = {"content-type": "application/grpc", "grpc-status": "16", "grpc-message": KEY}
    literals = "".join(f"\0{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items())
    await reader.readexactly(24)
    send(settings, 0, bytes(4))
    while head := await reader.readexactly(9):
        await reader.readexactly(int.from_bytes(head[:3]))
        if head[3] == settings and not head[4]:
            send(settings, is_reply, bytes(4))
        elif head[3] == headers:
            send(headers, is_last, head[5:], b"\x88" + literals.encode())  # after status 200


@long
def test_a_key_that_is_denied_is_named_and_not_shown(project, monkeypatch):
    """The development server takes any key, so this one is a stand-in that takes none."""
    monkeypatch.setenv("KEY", f"{KEY}\n")
    project.workflow(step("a", queue="gpu"))
    with serving(deny) as address:
        project.write(
            "onward.yaml", f"temporal: {{address: '{address}', apiKeyEnv: KEY, tls: false}}"
        )
        worker, engine = project.start("worker", "--queue", "gpu"), project.start("run", "flow")
        for command in (worker, engine):
            says(command, "does not let the key in KEY use 'default'")
            assert KEY not in command.stderr
        assert (worker.code, engine.code) == (2, 2)
