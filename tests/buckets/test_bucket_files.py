"""Artifacts and logs in a real bucket. A host is a state folder; all share one ledger file."""

import re
import shutil

import httpx2
import pytest
import yaml
from harness import approval, module, resuming, step, until
from s3_server import READ_ONLY

from onward.core.attempts import ArtifactRef
from onward.core.bucket import Bucket
from onward.engine.workspace import Workspace
from onward.rules.executions.artifact_deps import needs_in
from onward.runners.keeper import download
from onward.runners.keeper.rebase_paths import output_there

MAKE = r"""
cd "$ONWARD_ARTIFACTS"; echo "made on attempt $ONWARD_ATTEMPT"
mkdir -p deep/empty; echo "v$ONWARD_ATTEMPT" > 'deep/é #1?.txt'; ln -s 'deep/é #1?.txt' link
printf 'n\n1\n2\n' > rows.csv; printf '#!/bin/sh\necho ran' > tool; chmod +x tool; : > nothing
echo "\"$PWD/link\"" > "$ONWARD_OUTPUT"
"""
WRITE = 'echo kept > "$ONWARD_ARTIFACTS/file"; ./step'


class Hosts:
    def __init__(self, project, monkeypatch, backend):
        self._project, self._monkeypatch, self._backend = project, monkeypatch, backend
        self.bucket = Bucket(**backend)
        self.configure()
        self.move_to("first")

    def configure(self, **keys):
        settings = {"database": "sqlite:///shared/ledger.db", "backend": self._backend | keys}
        self._project.write("onward.yaml", yaml.safe_dump(settings))

    def move_to(self, name):
        self.disk = self._project.folder / name
        self._monkeypatch.setenv("ONWARD_STATE_DIR", str(self.disk))

    def replace_by(self, name):
        shutil.rmtree(self.disk)
        self.move_to(name)

    def wait_for_log(self, text):
        until(lambda: any(text in log.read_text() for log in self.disk.rglob("*.log")), text)


@pytest.fixture
def hosts(project, s3, monkeypatch):
    s3.start()
    return Hosts(project, monkeypatch, s3.backend())


def reading(id, path, script='cat "$FROM"', **keys):
    return {"id": id, "run": script, "env": {"FROM": path}, **keys}


def outputs(project):
    return {step.id: step.output for step in project.api.show("x").steps}


def test_a_host_with_an_empty_disk_goes_on_serves_the_files_and_prunes_them(project, hosts):
    made = "{{ steps.make.artifacts }}"
    project.workflow(reading("in", "{{ inputs.path }}"), name="inner", inputs={"path": {}})
    project.workflow(
        {"id": "make", "run": MAKE},
        {"id": "each", "forEach": ["a", "b"], "run": 'echo 1 > "$ONWARD_ARTIFACTS/one"'},
        {"id": "none", "run": "true"},
        step("cut", idempotent=True),
        module("called", "inner", **{"with": {"path": "{{ steps.make.output }}"}}),
        reading("kinds", made, 'cd "$FROM"; ./tool; readlink link; ls -d deep/empty nothing'),
        reading("rows", "{{ item.n }}", "echo $FROM", forEach={"file": f"{made}/rows.csv"}),
        reading("all", "{{ steps.each.artifacts }}", 'cat "$FROM"/*/one', forEach=[1, 2]),
        reading("empty", "{{ steps.none.artifacts }}", 'ls "$FROM" && echo "$FROM"'),
        recovery=resuming(),
    )
    project.crash_in("cut")
    hosts.replace_by('the "second"')
    assert project.cli("logs", "x", "make").stdout == "made on attempt 1\n"
    project.cli("run", "flow", "--id", "x")
    found = outputs(project)
    assert (found["called/in"], found["rows[1]"], found["all[1]"]) == ("v1", "2", "1\n1")
    assert found["kinds"] == "ran\ndeep/é #1?.txt\ndeep/empty\nnothing"
    assert found["empty"] == found["make"].replace("make/link", "none")

    hosts.replace_by("third")
    server = project.serve()
    key = {"Authorization": f"Bearer {project.token('viewer')}"}
    with httpx2.Client(base_url=server.address, headers=key, timeout=90) as client:

        def get(route, **query):
            return client.get(f"/api/v1/executions/x/{route}", params={"step": "make", **query})

        assert get("logs", offset=5).text == "on attempt 1\n"
        for file in ("deep/é #1?.txt", "link", found["make"]):
            assert get("artifacts", file=file).text == "v1\n"
        assert get("artifacts", file="../x").status_code == 404
        client.post(re.search(r"/sign-in/\S+", server.stderr)[0])
        assert "made on attempt 1" in client.get("/executions/x/logs?step=make").text
    assert hosts.bucket.list("")
    project.cli("prune", "--older-than", "0s")
    assert hosts.bucket.list("") == {}


def test_a_job_needs_the_innermost_step_that_it_mentions(project):
    silent = {"id": "in", "run": "true"}
    project.workflow(silent, name="inner")
    each = module("each", "inner", forEach={"items": ["a b", "a"], "key": "{{ item }}"})
    project.workflow(each, silent, {"id": "user", "run": "true"})
    project.api.run("flow", id="x")
    with Workspace(project.folder).open() as services:
        state = services.ledger.load("x")

        def lists(path):
            job = {"deep": [f"cat {state.folder}/artifacts/{path}"]}
            return list(needs_in(state, job, state.plan.find("user")).values())

        both = ["each[a b]/in", "each[a]/in"]
        expected = {"in, and more": ["in"], "each/a b/in/f": both[:1], "each/a*": both, "user": []}
        for path, steps in expected.items():
            assert [need.step for needs in lists(path) for need in needs] == steps
        assert lists("each")[0] is lists("each/")[0]  # a loop's list is worked out once


def test_a_later_attempt_on_another_host_replaces_what_is_here(project, hosts):
    fickle = '[ "$ONWARD_ATTEMPT" = 2 ] || touch "$ONWARD_ARTIFACTS/old"'
    project.workflow(
        {"id": "make", "run": MAKE},
        {"id": "fickle", "run": fickle},
        approval("go"),
        reading("use", "{{ steps.make.output }}"),
        reading("list", "{{ steps.fickle.artifacts }}", 'ls "$FROM"'),
    )
    project.api.run("flow", id="x")
    hosts.move_to("second")
    project.api.cancel("x")
    project.api.retry("x", start="make")
    hosts.move_to("first")
    project.api.approve("x")
    assert (outputs(project)["use"], outputs(project)["list"]) == ("v2", "")


@pytest.mark.long
def test_a_verify_on_another_host_has_the_files_of_the_attempt(project, hosts):
    verify = {"run": 'grep -q kept "$ONWARD_ARTIFACTS/file" && echo true'}
    project.workflow(
        {"id": "send", "run": WRITE, "verify": verify},
        reading("use", "{{ steps.send.artifacts }}/file"),
    )
    project.flag("fail", "send").touch()
    project.api.run("flow", id="x")
    hosts.replace_by("second")
    project.api.retry("x")
    hosts.replace_by("third")
    project.api.retry("x", start="use")
    assert (project.effects, outputs(project)["use"]) == (["send"], "kept")


@pytest.mark.long
def test_a_running_log_is_followed_from_another_host_at_a_linear_cost(project, hosts, s3):
    project.workflow({"id": "talk", "run": "seq 700000; ./step; seq 9"})
    before = s3.bytes_received
    engine = project.run_into("talk")
    hosts.move_to("second")
    follower = project.start("logs", "x", "talk", "-f")
    until(lambda: follower.stdout.endswith("700000\n"), "the log so far")
    project.release("talk")
    assert (engine.code, follower.code) == (0, 0)
    (log,) = (project.folder / "first").rglob("*.log")
    assert follower.stdout == log.read_text()
    assert s3.bytes_received - before < 1.2 * log.stat().st_size


@pytest.mark.long
def test_an_outage_and_a_restart_in_it_delay_a_result_and_lose_nothing(project, hosts, s3):
    project.workflow(
        {"id": "silent", "run": "true"},
        {"id": "send", "run": WRITE},
        approval("go"),
        reading("use", "{{ steps.send.artifacts }}/file"),
        recovery=resuming("RESUME_UNLESS_IN_DOUBT"),
    )
    with s3.outage():
        engine = project.start("run", "flow", "--id", "x")
        hosts.wait_for_log("waiting to upload this step's files: the bucket s3://onward")
        assert list(project.statuses().values())[:2] == ["COMPLETED", "RUNNING"]
        engine.kill_everything()
        refused = s3.turned_away
        engine = project.start("run", "flow", "--id", "x")
        until(lambda: s3.turned_away > refused + 6, "more tries")
        assert project.statuses()["send"] == "RUNNING"
    project.reach("AWAITING_APPROVAL")
    engine.process.wait()
    hosts.replace_by("second")
    with s3.outage():
        engine = project.start("approve", "x")
        hosts.wait_for_log("waiting to fetch artifacts")
    assert engine.code == 0
    assert (project.effects, outputs(project)["use"]) == (["send"], "kept")


@pytest.mark.long
def test_a_loop_waits_out_an_outage_for_its_file(project, hosts, s3):
    rows = {"file": "{{ steps.make.artifacts }}/rows.csv"}
    project.workflow({"id": "make", "run": MAKE}, approval("go"), step("row", forEach=rows))
    project.api.run("flow", id="x")
    hosts.replace_by("second")
    with s3.outage():
        engine = project.start("approve", "x")
        until(lambda: "A loop waits for the artifacts of 'make'" in engine.stderr, "the warning")
    assert (engine.code, sorted(project.effects)) == (0, ["row[0]", "row[1]"])


@pytest.mark.long
def test_artifacts_that_are_nowhere_fail_their_user_before_it_starts(project, hosts):
    use = step("use", env={"FROM": "{{ steps.make.artifacts }}"})
    project.workflow({"id": "make", "run": MAKE}, approval("go"), use)
    project.api.run("flow", id="x")
    hosts.replace_by("second")
    hosts.bucket.delete(hosts.bucket.list(""))
    error = project.api.approve("x").steps[-1].error
    assert error == "could not start: the artifacts of 'make' are not in s3://onward"
    assert project.effects == []


def test_a_cancel_gets_through_an_outage(project, hosts, s3):
    user = reading("next", "{{ steps.send.artifacts }}", 'cat "$FROM"/* || :')
    project.workflow({"id": "send", "run": WRITE}, user)
    with s3.outage():
        engine = project.start("run", "flow", "--id", "x")
        hosts.wait_for_log("waiting to upload")
        project.cli("cancel", "x")
        assert engine.code != 0
    assert project.statuses()["send"] == "COMPLETED"
    assert project.effects == ["send"]

    project.cli("retry", "x", "--detach")
    hosts.move_to("second")
    assert (
        "artifacts of 'send' are not in" in project.cli("run", "flow", "--id", "x", code=1).stderr
    )
    hosts.move_to("first")
    project.cli("retry", "x")
    assert outputs(project)["next"] == "kept"


@pytest.mark.long
def test_a_server_fetches_a_loops_files_again_once_its_copy_is_removed(project, hosts):
    each = {"id": "each", "forEach": ["a", "b"], "run": 'echo 1 > "$ONWARD_ARTIFACTS/one"'}
    project.workflow(each, reading("all", "{{ steps.each.artifacts }}", 'cat "$FROM"/*/one || :'))
    project.serve()
    project.api.run("flow", id="x", detach=True)
    project.reach("COMPLETED")
    shutil.rmtree(hosts.disk / "executions")
    project.cli("retry", "x", "--from", "all")
    assert outputs(project)["all"] == "1\n1"


def test_an_empty_stand_in_does_not_pass_for_files_that_came_later(tmp_path):
    folder, need = f"{tmp_path}/executions/uid", ArtifactRef("a", "mark-1", True)
    list(download.fetch(None, folder, stand_in := need._replace(has_files=False)))
    assert download.is_here(folder, stand_in) and not download.is_here(folder, need)


def test_a_path_of_the_first_host_stays_even_if_it_ends_in_that_of_this_one():
    output = '["/srv/app/x/a", "/app/x/b"]'
    assert output_there(output, "/srv/app/x", "/app/x") == '["/srv/app/x/a", "/srv/app/x/b"]'


def test_an_outage_delays_the_decision_and_only_the_bucket_can_say_missing(project, hosts, s3):
    project.workflow(
        {"id": "make", "run": WRITE}, step("cut", idempotent=True), recovery=resuming()
    )
    project.crash_in("cut")
    hosts.replace_by("second")
    hosts.bucket.delete(hosts.bucket.list(""))
    with s3.outage():
        engine = project.start("recover")
        until(lambda: "The decision on 'x' waits" in engine.stderr, "the warning")
        assert project.api.show("x").reason is None
        assert "is unavailable" in project.cli("logs", "x", code=75).stderr
    engine.process.wait()
    assert project.api.show("x").reason == "artifacts_missing"


def test_a_bucket_that_cannot_work_is_refused_before_any_step(project, hosts, monkeypatch):
    project.workflow(step("one"))
    for keys, cause in [
        ({"bucket": "absent"}, "s3://absent does not exist"),
        ({"bucket": "s3://onward"}, "the bare name of a bucket"),
        ({"endpoint": "http://me:hunter2@127.0.0.1"}, "no user or password"),
        ({"endpoint": "127.0.0.1:1"}, "the scheme is missing"),
        ({"prefix": "/a//b/"}, "prefix: give names with one / between them"),
    ]:
        hosts.configure(**keys)
        said = project.cli("run", "flow", code=2).stderr
        assert cause in said and "hunter2" not in said
    hosts.configure()
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    assert "denies access" in project.cli("serve", code=2).stderr
    for name, value in READ_ONLY.items():
        monkeypatch.setenv(name, value)
    assert "not writing" in project.cli("run", "flow", code=2).stderr
    assert (project.effects, list(project.api.list())) == ([], [])


@pytest.mark.long
def test_a_drill_leaves_the_bucket_alone(project, hosts, s3):
    project.workflow({"id": "make", "run": WRITE, "idempotent": True}, recovery=resuming())
    before = s3.bytes_received
    assert project.start("drill", "flow").code in (0, 1)
    assert project.effects and s3.bytes_received == before
