"""A server with too many clients, slow ones, or no descriptors left."""

import json
import resource
import socket
import sqlite3
import threading
from collections import Counter
from contextlib import ExitStack, closing

import httpx2
import psutil
import pytest
from crowds import allow_many_descriptors, at_once, endpoint, few_descriptors, request, status
from harness import mostly_long, until

SECRET = "sesame"
HOOK = {"webhook": {"secretEnv": "HOOK_SECRET"}}
NOTE = {"id": "note", "run": 'echo "$N" >> effects', "env": {"N": "{{ trigger.body.n }}"}}
TICK = {"id": "tick", "run": "echo >> ticks"}


@pytest.fixture(autouse=True)
def hook(project, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    allow_many_descriptors()
    project.workflow(NOTE, triggers=[HOOK])


def hooks(count):
    return [request("/hooks/flow", SECRET, json.dumps({"n": n})) for n in range(count)]


def connect(server, sent=b""):
    client = socket.create_connection(endpoint(server.address), timeout=90)
    client.sendall(sent)
    return client


def head_of(client):
    return client.recv(65536).decode().lower()


def wait_for_ticks(project, count):
    enough = len(project.lines("ticks")) + count
    until(lambda: len(project.lines("ticks")) >= enough, "more ticks")


def watch_peak(measure):
    """Returns a function that stops the watch, and gives the highest figure."""
    figures, done = [measure()], threading.Event()

    def watch():
        while not done.wait(0.05):
            figures.append(measure())

    (thread := threading.Thread(target=watch, daemon=True)).start()
    return lambda: (done.set(), thread.join(), max(figures))[-1]


@pytest.mark.both_ledgers
@pytest.mark.parametrize("count", mostly_long([450, 1000]))
def test_a_burst_of_webhooks_is_accepted_or_told_to_come_again(project, count):
    server = project.serve(preexec_fn=few_descriptors)
    peak = watch_peak(psutil.Process(server.process.pid).num_fds)
    heads = at_once(server.address, hooks(count))
    assert peak() < 450
    accepted = [n for n, head in enumerate(heads) if status(head) == 202]
    assert all(
        status(head) == 202 or (status(head), "retry-after" in head) == (503, True)
        for head in heads
    )
    assert len(accepted) >= 0.9 * count
    until(lambda: len(project.api.list(status="COMPLETED")) == len(accepted), "all to run")
    assert sorted(map(int, project.effects)) == accepted
    assert len(project.api.list()) == len(accepted)


@pytest.mark.both_ledgers
@pytest.mark.postgres
@pytest.mark.long
def test_a_burst_of_requests_takes_few_connections(project, ledger):
    token, server = project.token(), project.serve()
    backends = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
    peak = watch_peak(lambda: project.query(backends)[0][0] if ledger == "postgres" else 0)
    start = request("/api/v1/executions", token, '{"workflow": "flow"}')
    heads = at_once(server.address, [request("/api/v1/executions?limit=1", token), start] * 60)
    assert peak() < 25
    assert list(map(status, heads)) == [200, 202] * 60


@pytest.mark.parametrize(
    "sent", mostly_long([b"", b"GET / HT", request("/hooks/flow", "", "{}")[:-1]])
)
def test_clients_that_never_finish_hold_up_no_tick_and_no_other_client(project, sent):
    project.workflow(TICK, name="clock", triggers=[{"schedule": "* * * * * *"}])
    server = project.serve(preexec_fn=few_descriptors)
    with ExitStack() as stack:
        crowd = [stack.enter_context(connect(server, sent)) for _ in range(1030)]
        assert list(map(status, at_once(server.address, hooks(1)))) == [202]
        wait_for_ticks(project, 2)
        assert psutil.Process(server.process.pid).num_fds() < 450
        head = head_of(crowd[0])
        assert (status(head), "retry-after" in head) == (503, True)
    assert "Traceback" not in server.stderr


@pytest.mark.long
def test_a_client_is_timed_out_however_it_dawdles(project):
    server = project.serve()
    whole = request("/hooks/flow", SECRET, '{"n": 1}')
    with ExitStack() as stack:
        clients = [stack.enter_context(connect(server, whole[:n])) for n in (0, 20, -1)]
        kept_alive = stack.enter_context(connect(server, request("/healthz", "")))
        until(lambda: '"ok"' in head_of(kept_alive))
        kept_alive.sendall(whole[:20])
        for client in [*clients, kept_alive]:
            assert (status(head_of(client)), client.recv(1)) == (408, b"")
    assert project.api.list() == []
    assert "Traceback" not in server.stderr


@pytest.mark.long
def test_requests_that_get_no_turn_are_refused_and_start_nothing(project):
    server = project.serve()
    with ExitStack() as stack:
        with closing(sqlite3.connect(project.folder / ".onward/ledger.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            clients = [stack.enter_context(connect(server, one)) for one in hooks(24)]
            last = head_of(clients.pop())
        statuses = [status(head_of(client)) for client in clients]
    assert (status(last), "retry-after" in last) == (503, True)
    assert set(statuses) == {202, 503}
    assert len(project.api.list()) == statuses.count(202)


@pytest.mark.long
def test_a_server_that_is_full_of_open_pages_says_so(project):
    def tiny():
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128))

    server = project.serve(preexec_fn=tiny)
    link = until(lambda: [word for word in server.stderr.split() if "/sign-in/" in word])[0]
    cookie = httpx2.post(link, trust_env=False, timeout=90).headers["set-cookie"].partition(";")[0]
    events = f"GET /events HTTP/1.1\r\nHost: onward\r\nCookie: {cookie}\r\n\r\n".encode()
    with ExitStack() as stack:
        pages = [stack.enter_context(connect(server, events)) for _ in range(48)]
        assert {status(head_of(page)) for page in pages} == {200}
        (head,) = at_once(server.address, hooks(1))
        assert (status(head), "retry-after" in head) == (503, True)
    until(lambda: status(at_once(server.address, hooks(1))[0]) == 202)


def test_a_caller_with_no_secret_is_refused_without_the_ledger(project):
    project.workflow(TICK, triggers=[HOOK])
    server = project.serve()
    process = psutil.Process(server.process.pid)

    def connections():
        return sum(file.path.endswith("ledger.db-wal") for file in process.open_files())

    before = connections()
    with httpx2.Client(base_url=server.address, trust_env=False, timeout=90) as client:
        replies = [client.post("/hooks/flow"), client.get("/api/v1/executions"), client.get("/")]
    assert [reply.status_code for reply in replies] == [401, 401, 303]
    assert connections() == before  # one that had been taken would be kept


def test_a_read_that_fails_is_no_missing_file_and_is_not_remembered(project):
    project.workflow(TICK, triggers=[HOOK])
    token, server = project.token(), project.serve()
    process = psutil.Process(server.process.pid)
    with httpx2.Client(base_url=server.address, trust_env=False, timeout=90) as client:

        def ask():
            as_hook, as_token = ({"Authorization": f"Bearer {one}"} for one in (SECRET, token))
            return [
                client.post("/hooks/flow", json={"n": 1}, headers=as_hook),
                client.post("/api/v1/executions", json={"workflow": "flow"}, headers=as_token),
                client.get("/api/v1/workflows/flow", headers=as_token),
            ]

        assert [reply.status_code for reply in ask()] == [202, 202, 200]
        limits = process.rlimit(resource.RLIMIT_NOFILE)
        until(lambda: len(project.api.list(status="COMPLETED")) == 2)
        process.rlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
        refused = ask()
        process.rlimit(resource.RLIMIT_NOFILE, limits)
        assert [(r.status_code, "retry-after" in r.headers) for r in refused] == [(503, True)] * 3
        assert [reply.status_code for reply in ask()] == [202, 202, 200]
    until(lambda: len(project.api.list(status="COMPLETED")) == 4)


@pytest.mark.both_ledgers
def test_webhooks_that_share_a_commit_are_each_judged_alone(project):
    project.workflow(NOTE, triggers=[HOOK], inputs={"n": {"type": "integer"}}, key="{{ inputs.n }}")
    server = project.serve()
    bodies = [json.dumps({"n": "many" if n % 10 == 0 else n // 2}) for n in range(100)]
    heads = at_once(server.address, [request("/hooks/flow", SECRET, body) for body in bodies])
    assert Counter(map(status, heads)) == {422: 10, 202: 50, 200: 40}
    until(lambda: len(project.api.list(status="COMPLETED")) == 50, "all to run")
    assert sorted(map(int, project.effects)) == list(range(50))
    assert len(project.api.audit(type="trigger.failed")) == 10
