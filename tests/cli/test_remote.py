"""Commands in an empty folder, which go through a server."""

import json
import os
import re
import select
import shutil
import signal
import socket
import subprocess
import threading
import uuid
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest.mock import patch

import pytest
from harness import (
    ONWARD,
    PATIENCE_SECONDS,
    Scratch,
    approval,
    kill,
    mostly_long,
    processes_tagged,
    resuming,
    step,
    until,
)
from relay import Relay

from onward import Execution, LedgerUnavailable, Refused, Workflow
from onward.cli import registry
from onward.cli.remote import connection
from onward.cli.remote.connection import Connection
from onward.cli.remote.decoding import view_from
from onward.cli.remote.project import RemoteProject
from onward.project.accounts import open_access

TYPED = {name: {"type": name} for name in ("string", "integer", "boolean", "date", "json")}
ASSET = """\
kind: Asset
metadata: {name: made}
spec:
  autoSync: false
  onDrift:
    - conditions: [{type: Command, run: [test, -e, made]}]
      sync: {run: {args: [touch, made]}}
"""


class Served:
    """A project with its server, and an empty folder from which commands reach that."""

    def __init__(self, project, empty):
        self.project, self.away = project, Scratch(empty)
        self.server = project.serve()
        self.port = int(self.server.address.rpartition(":")[2])
        with open_access(project.folder, "test", create=True) as access:
            self.token = access.add("token", "script", "admin")

    def start(self, *words, **variables):
        given = {"ONWARD_SERVER": self.server.address, "ONWARD_TOKEN": self.token} | variables
        with patch.dict(os.environ, given):
            return self.away.start(*words)

    def cli(self, *words, code=0, **variables):
        command = self.start(*words, **variables)
        assert command.code == code, command.stderr
        assert self.token not in command.stdout + command.stderr
        assert not (self.away.folder / ".onward").exists()
        return command

    def agrees(self, *words, code=0):
        there, here = self.start(*words), self.project.start(*words)
        assert (there.code, there.stdout, there.stderr) == (here.code, here.stdout, here.stderr)
        assert there.code == code, there.stderr
        return there

    def restart(self):
        self.server = self.project.serve("--port", str(self.port))


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    tag = uuid.uuid4().hex
    others = {name: value for name, value in os.environ.items() if not name.startswith("ONWARD_")}
    with patch.dict(os.environ, others | {"TEST_TAG": tag}, clear=True):
        project = Scratch(tmp_path_factory.mktemp("served"))
        project.write("onward.yaml", "pools: {one: 1}")
        project.write("workflows/broken.yaml", "name: broken\nsteps: [{id: a, rn: x}]")
        project.workflow(
            step("a"), step("b", forEach=[1, 2]), outputs={"a": "{{ steps.a.output }}"}
        )
        project.workflow(step("bad"), name="fails")
        project.flag("fail", "bad").touch()
        project.workflow({"id": "a", "run": "true"}, name="typed", inputs=TYPED)
        project.workflow(approval("ask", fields=TYPED), step("after"), name="asks")
        project.workflow({"id": "go", "type": "event", "name": "go"}, name="waits")
        project.workflow(step("tick"), name="yearly", triggers=[{"schedule": "0 0 1 1 *"}])
        project.api.run("flow", id="done")
        project.api.run("fails", id="failed")
        try:
            yield Served(project, tmp_path_factory.mktemp("empty"))
        finally:
            while processes := processes_tagged(tag):
                kill(processes)


@pytest.fixture
def relay(served):
    with closing(Relay(served.port)) as relay:
        relay.address = f"http://127.0.0.1:{relay.port}"
        yield relay


@pytest.fixture
def alone(project, tmp_path_factory):
    """Starts a server of the test's own."""
    return lambda: Served(project, tmp_path_factory.mktemp("empty"))


@contextmanager
def answering(status, headers, body=b""):
    """Yields the address of something that is not Onward, and the paths that it is asked for."""
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(status)
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", asked
        server.shutdown()


def test_a_view_comes_back_from_its_json_whatever_a_newer_server_adds(served):
    api = served.project.api
    for kind, view in [(Execution, api.show("done")), *((Workflow, w) for w in api.workflows())]:
        data = json.loads(json.dumps(view.to_json()))
        newer = data | {"added": 1, "steps": [one | {"added": 1} for one in data.get("steps", ())]}
        assert view_from(kind, newer).to_json() == data
    with pytest.raises(Refused, match="not understood"):
        view_from(Execution, {"id": "x"})


@pytest.mark.parametrize(
    ("line", "code"),
    mostly_long(
        [
            ("show failed --json", 0),
            ("logs done", 0),
            ("run broken", 2),
            ("logs don b", 0),
            ("logs done nope", 2),
            ("list --json --status failed --limit 1", 0),
            ("list --json --since 2001-01-01 --until 9999-01-01 --search done", 0),
            ("list --since 1950-01-01 --workflow none", 0),
            ("list --status faild", 2),
            ("list --limit 0", 2),
            ("show nope", 2),
            ("audit --execution done", 0),
            ("inbox --json", 0),
            ("workflows", 0),
            ("workflows --json", 0),
            ("pools", 0),
            ("retry failed --dry-run", 0),
            ("retry failed --dry-run --from bad --new-key --json", 0),
            ("retry --all --workflow fails", 0),
            ("retry done", 2),
            ("run nope", 2),
            ("run typed --input integer=1.5 --input json=word", 2),
            ("run yearly --schedule 1", 2),
            ("run flow --id done --json", 0),
            ("run fails --id failed --json", 1),
            ("resolve failed bad --output NaN", 2),
            ("cancel done", 2),
            ("unpause flow", 2),
            ("backfill yearly --from 2001-01-01 --to 2002-01-01 --dry-run", 0),
            ("backfill yearly --from 2001-01-01 --to 2999-01-01", 2),
        ],
        quick=3,
    ),
)
def test_a_command_says_what_it_says_on_the_servers_host(served, line, code):
    if line.startswith("run f"):  # progress has durations, and the server's are to the millisecond
        there, here = served.cli(*line.split(), code=code), served.project.start(*line.split())
        assert (here.code, here.stdout) == (code, there.stdout)
        assert re.sub(r"\d", "", here.stderr) == re.sub(r"\d", "", there.stderr)
    else:
        served.agrees(*line.split(), code=code)


def test_inputs_are_read_as_their_declarations_say(served):
    pairs = ["string=3.10", "integer=7", "boolean=no", "date=2026-03-01", 'json={"a": [1]}']
    words = [word for pair in pairs for word in ("--input", pair)]
    meant = {"string": "3.10", "integer": 7, "boolean": False, "date": "2026-03-01"}
    meant["json"] = {"a": [1]}
    assert served.cli("run", "typed", *words, "--json").json["inputs"] == meant


@pytest.mark.long
def test_a_time_with_no_offset_is_in_the_zone_of_the_command(served):
    created = served.project.api.show("done").created_at
    as_utc = created.replace(microsecond=0, tzinfo=None).isoformat()
    for zone, count in [("Etc/GMT-5", 1), ("Etc/GMT+5", 0)]:
        script = ("list", "--search", "done", "--since", as_utc, "--json")
        variables = {"ONWARD_SERVER": served.server.address, "ONWARD_TOKEN": served.token}
        listed = served.away.cli(*script, env=os.environ | variables | {"TZ": zone})
        assert len(listed.json) == count


@pytest.mark.long
def test_a_person_steps_in(served):
    api = served.project.api
    assert "onward approve yes ask" in served.cli("run", "asks", "--id", "yes", code=3).stderr
    approved = served.cli("approve", "yes", "--input", "json=[1]", "--json").json
    assert approved["steps"][0]["output"]["fields"]["json"] == [1]
    served.cli("run", "asks", "--id", "no", code=3)
    served.cli("reject", "no", "--comment", "too dear", code=1)
    assert api.show("no").step("ask").status == "FAILED"

    served.cli("run", "fails", "--id", "again", code=1)
    assert "attempt 2" in served.cli("retry", "again", code=1).stderr
    assert served.cli("retry", "again", "--detach").stdout == "again\n"
    served.project.reach("FAILED", "again")
    served.cli("dismiss", "again", "--comment", "known")
    assert api.show("again").dismissed_at
    served.cli("resolve", "again", "bad", "--output", "1")
    assert (
        "corrected the output" in served.cli("resolve", "again", "bad", "--output", "null").stderr
    )
    assert api.show("again").step("bad").output is None

    for id in ("sent", "one", "many"):
        assert "A server runs" in served.cli("run", "waits", "--id", id, "--detach").stderr
    served.cli("send", "sent", "go", "--data", "[2]", "--key", "clé")
    assert served.project.reach("COMPLETED", "sent").step("go").output == [2]
    api.send("sent", "go", [2], key="clé")  # a finished one takes only a key that came before
    assert "is CANCELLED" in served.cli("cancel", "one").stderr
    assert "Cancelled 1." in served.cli("cancel", "--all", "--search", "many", "--yes").stderr

    assert served.cli("pause", "yearly", "--until", "2h", "--json").json["by"] == "script"
    served.cli("unpause", "yearly")
    filled = served.cli("backfill", "yearly", "--from", "2010-01-01", "--to", "2012-01-01", "--yes")
    assert filled.stderr.endswith("COMPLETED\n3 COMPLETED\n")
    assert served.project.effects.count("tick") == 3


@pytest.mark.long
def test_a_backfill_returns_when_an_approval_holds_up_the_rest(served):
    served.project.workflow(approval("ask"), name="held", triggers=[{"schedule": "0 0 1 1 *"}])
    words = ["backfill", "held", "--from", "2010-01-01", "--to", "2012-01-01", "--yes"]
    assert "1 AWAITING_APPROVAL, 2 QUEUED" in served.cli(*words, code=3).stderr


@pytest.mark.long
def test_a_start_whose_reply_is_lost_runs_once(served, relay):
    served.project.workflow(step("once"), name="once")
    relay.cut_after = [b'"workflow": "once"']
    assert "Waiting" not in served.cli("run", "once", ONWARD_SERVER=relay.address).stderr
    assert (relay.cut_after, served.project.effects.count("once")) == ([], 1)
    assert len(served.project.api.list(workflow="once")) == 1


@pytest.mark.long
def test_a_retry_whose_reply_is_lost_is_not_sent_again(served, relay):
    served.project.api.run("fails", id="lost")
    relay.cut_after = [b'"newKey": false']
    said = served.cli("retry", "lost", code=75, ONWARD_SERVER=relay.address).stderr
    assert "it may have been done, so look before you ask again" in said
    until(lambda: served.project.events("execution.retried", "lost"))
    assert served.project.reach("FAILED", "lost").step("bad").attempts == 2


@pytest.mark.long
def test_following_gives_up_on_a_server_that_stays_away(served, relay, monkeypatch):
    monkeypatch.setattr(connection, "PATIENCE_SECONDS", 0)
    remote = RemoteProject(Connection(relay.address, served.token), lambda _: relay.stop())
    with pytest.raises(LedgerUnavailable, match="stopped following execution left, since http"):
        remote.run("waits", {}, id="left")


@pytest.mark.long
def test_following_a_loop_fetches_only_the_steps_that_change(served):
    served.project.workflow(step("item", forEach=list(range(40))), name="loop")
    served.project.hold("item[39]")
    server, sizes = Connection(served.server.address, served.token), []
    get = server.get

    def counting(path, query=None):
        data = get(path, query)
        if path.startswith("executions"):
            sizes.append(len(data.get("steps", ())))
        return data

    def on_progress(execution):
        is_held = sum(step.status == "COMPLETED" for step in execution.steps) == 39
        if is_held and sizes[-3:] == [0, 0, 0]:
            served.project.flag("hold", "item[39]").unlink(missing_ok=True)

    server.get = counting
    ended = RemoteProject(server, on_progress).run("loop", {})
    assert ended.to_json() == served.project.api.show(ended.id).to_json()
    assert sum(sizes) < 41 * 5


@pytest.mark.long
def test_lists_are_read_to_their_last_page(served, monkeypatch):
    monkeypatch.setattr(connection, "_PAGE", 2)
    remote = RemoteProject(Connection(f"{served.server.address}/api/v1/", f"{served.token}\n"))
    events = served.project.api.audit(execution="done")
    assert len(events) > 2
    assert [e.to_json() for e in remote.audit(execution="done")] == [e.to_json() for e in events]


@pytest.mark.long
@pytest.mark.parametrize("ending", ["kill_everything", "stop"])
def test_a_run_and_its_logs_are_followed_through_a_restart(project, alone, ending):
    project.write("onward.yaml", "terminationGracePeriodSeconds: 0")
    steps = step("a"), step("b", idempotent=True), step("c")
    project.workflow(*steps, recovery=resuming(), outputs={"last": "{{ steps.c.output }}"})
    served = alone()
    project.hold("b")
    run = served.start("run", "flow", "--id", "x")
    project.wait_for("b")
    logs = served.start("logs", "x", "-f")
    until(lambda: "a-1" in logs.stdout and "RUNNING     b" in run.stderr)
    if ending == "stop":
        served.server.send(signal.SIGTERM)
        assert served.server.code == 0
    else:
        served.server.kill_everything()
    until(lambda: "Waiting for up to 5 minutes" in run.stderr and "Waiting" in logs.stderr)
    project.release("b")
    served.restart()
    assert (run.code, run.stdout) == (0, "last: c-1\n"), run.stderr
    assert "Resumed after an interruption" in run.stderr
    repeated = [] if ending == "stop" else ["b"]  # a step outlives a stop in good order
    assert project.effects == ["a", "b", *repeated, "c"]
    assert (logs.code, logs.stdout) == (0, project.cli("logs", "x").stdout)


@pytest.mark.long
def test_an_approval_is_asked_for_on_a_terminal(served):
    served.project.workflow(approval("ask"), step("asked"), name="prompts")
    ours, theirs = os.openpty()
    env = os.environ | {"ONWARD_SERVER": served.server.address, "ONWARD_TOKEN": served.token}
    run = subprocess.Popen(
        [*ONWARD, "run", "prompts"], cwd=served.away.folder, env=env, stdin=theirs, stderr=theirs
    )
    os.close(theirs)
    with open(ours, "r+b", buffering=0) as terminal:
        shown = b""
        while b"Type yes" not in shown:
            assert select.select([terminal], [], [], PATIENCE_SECONDS)[0], shown
            shown += terminal.read(4096)
        terminal.write(b"yes\n")
        assert (run.wait(PATIENCE_SECONDS), served.project.effects.count("asked")) == (0, 1)


@pytest.mark.long
def test_ctrl_c_only_stops_the_following(served):
    run = served.start("run", "waits", "--id", "goes-on")
    until(lambda: "RUNNING" in run.stderr)
    run.send(signal.SIGINT)
    assert (run.code, served.project.api.show("goes-on").status) == (130, "RUNNING")


@pytest.mark.long
def test_the_logs_of_a_flows_body_come_too(served):
    served.project.write(
        "talk.py",
        """\
        import onward

        @onward.step
        def inner():
            print("in the step")

        @onward.flow
        def talk():
            print("in the body")
            inner()
        """,
    )
    served.project.workflow({"id": "f", "type": "flow", "call": "talk:talk"}, name="talks")
    served.cli("run", "talks", "--id", "talks")
    assert re.search("(?s)in the body.*in the step", served.agrees("logs", "talks").stdout)


@pytest.mark.long
def test_logs_that_only_the_bucket_has_come_too(project, alone, s3):
    s3.start()
    project.write("onward.yaml", json.dumps({"backend": s3.backend()}))
    project.workflow(step("a"), {"id": "silent", "run": "true"}, step("b"))
    project.cli("run", "flow", "--id", "x")
    shutil.rmtree(project.folder / ".onward/executions")
    assert re.fullmatch("==> a.*\na-1\n==> b.*\nb-1\n", alone().agrees("logs", "x", "-f").stdout)


@pytest.mark.long
def test_a_retry_waits_for_a_step_that_still_runs(project, alone):
    project.workflow(step("a"))
    project.run_into("a").kill_engine()
    served = alone()
    until(lambda: project.api.show("x").reason)
    retry = served.start("retry", "x", "--from", "a")
    until(lambda: "waiting for it to end" in retry.stderr)
    project.release("a")
    assert (retry.code, project.effects) == (0, ["a", "a"])


@pytest.mark.long
def test_a_retry_that_waited_is_refused_if_another_came_first(project, alone):
    project.workflow(step("a"))
    project.run_into("a").kill_engine()
    served = alone()
    until(lambda: project.api.show("x").reason)

    def look_and_be_overtaken():
        yield
        project.release("a")
        project.cli("retry", "x", "--from", "a")
        yield

    remote = RemoteProject(Connection(served.server.address, served.token), None)
    with (
        patch("onward.cli.remote.project.looks", look_and_be_overtaken),
        pytest.raises(Refused, match="somebody else"),
    ):
        remote.retry("x", start="a", latest=False, force=False, new_key=False, detach=True)
    assert project.effects == ["a", "a"]


@pytest.mark.long
def test_assets_are_synced_halted_and_shown(project, alone):
    project.write("resources/made.yaml", ASSET)
    served = alone()
    until(lambda: project.api.assets.status()[0].state == "DRIFTED")
    assert "made is DRIFTED" in served.cli("assets", "evaluate", code=1).stdout
    assert served.cli("assets", "halt", "--reason", "move").stderr == "Halted made.\n"
    assert "A halt of everything" in served.agrees("assets", "status").stderr
    served.agrees("assets", "sync", "--select", "made", code=1)
    served.cli("assets", "resume")
    synced = served.cli("assets", "sync")
    assert (synced.stdout, "asset.ready" in synced.stderr) == ("1 READY\n", True)
    served.agrees("assets", "show", "made", "--json")
    project.write("resources/bad.yaml", "kind: Nothing")
    until(lambda: served.start("assets", "status").code == 2)
    served.agrees("assets", "status", code=2)


@pytest.mark.parametrize(
    ("variables", "code", "words"),
    mostly_long(
        [
            ({"ONWARD_TOKEN": "wrong"}, 2, "does not know the token in ONWARD_TOKEN"),
            ({"ONWARD_TOKEN": ""}, 2, "needs ONWARD_TOKEN"),
            ({"ONWARD_TOKEN": "sécret\nmore"}, 2, "another character"),
            ({"ONWARD_SERVER": ""}, 2, "is not an address"),
            ({"ONWARD_SERVER": "127.0.0.1:1"}, 2, "is not an address"),
            ({"ONWARD_SERVER": "http://me:sécret@127.0.0.1"}, 2, "is not an address"),
            ({"ONWARD_SERVER": "http://127.0.0.1:99999"}, 2, "is not an address"),
            ({"ONWARD_SERVER": "http://a..b"}, 2, "is not an address"),
        ]
    ),
)
def test_a_wrong_address_or_token_gives_one_line(served, variables, code, words):
    (line,) = served.cli("run", "flow", code=code, **variables).stderr.splitlines()
    assert words in line
    assert "sécret" not in line


@pytest.mark.long
def test_an_address_with_no_server_gives_one_line_and_no_redirect_is_followed(served):
    def said(address):
        (line,) = served.cli("run", "flow", code=75, ONWARD_SERVER=address).stderr.splitlines()
        assert "may have been done" not in line
        return line

    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert "cannot be reached" in said(f"http://127.0.0.1:{closed.getsockname()[1]}")
    assert "cannot be reached" in said(served.server.address.replace("http", "https"))
    with answering(200, {}, b"<html>") as (other, asked_of_other):
        with answering(307, {"Location": f"{other}/api/v1/pools"}) as (address, _):
            assert f"a redirect is not followed (to {other})" in said(address)
        assert asked_of_other == []
        assert "not as an Onward server does" in said(other)


@pytest.mark.parametrize(
    "line",
    mostly_long(
        [
            "run flow --project .",
            "--project . list",
            "recover",
            "prune --older-than 1d",
            "backup copy.db",
            "tokens create x --role admin",
            "ledger create",
            "assets reconcile",
            "assets sync --dry-run",
        ]
    ),
)
def test_no_command_acts_on_another_ledger_than_the_one_that_is_named(served, line):
    assert "ONWARD_SERVER" in served.cli(*line.split(), code=2).stderr


@pytest.mark.long
def test_an_id_cannot_lead_to_another_route(served):
    for id in ("done/retry", "..", ""):
        assert "has nothing by the name" in served.cli("show", id, code=2).stderr


def test_the_commands_that_are_listed_by_where_they_act_exist():
    for name in (*registry.THROUGH_A_SERVER, *registry.ALWAYS_HERE):
        first, _, member = name.partition(" ")
        assert registry.find(first)[member] if member else registry.find(first)


@pytest.mark.long
def test_a_server_starts_beside_the_variables_and_its_steps_inherit_neither(project, alone):
    project.workflow({"id": "a", "run": "echo ${ONWARD_SERVER-none} ${ONWARD_TOKEN-none}"})
    with patch.dict(os.environ, ONWARD_SERVER="unused", ONWARD_TOKEN="unused"):
        project.cli("validate", "--project", ".")
        served = alone()
    assert served.cli("run", "flow", "--json").json["steps"][0]["output"] == "none none"
