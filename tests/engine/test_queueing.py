"""A `Project` that lives long: its batches, and the connections and files that it keeps."""

import multiprocessing
import shutil
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import httpx2
import psutil
import pytest
from harness import module, step, until

import onward
from onward.definitions.workflows import files
from onward.errors import Conflict, NotFound, Refused

NUMBERED = {"n": {"type": "integer", "required": True}}


def runs(count, **keys):
    return [{"workflow": "flow", "inputs": {"n": n}, **keys} for n in range(count)]


def steps_queued(project, name="flow"):
    return [step.id for step in project.api.run(name, detach=True).steps]


def listed_by_another_process(project):
    return sorted(execution["id"] for execution in project.cli("list", "--json").json)


@pytest.mark.both_ledgers
def test_a_batch_is_queued_whole_and_each_runs_once(project):
    project.workflow(step("a"), inputs=NUMBERED)
    batch = [*runs(3), *runs(1, id="x"), *runs(1, id="x")]
    queued = project.api.run_many(iter(batch))
    assert [(e.status, e.inputs["n"]) for e in queued] == [("QUEUED", n) for n in (0, 1, 2, 0, 0)]
    assert queued[3] == queued[4] == project.api.show("x")
    assert [e.to_json() for e in queued] == [project.api.show(e.id).to_json() for e in queued]
    assert project.api.run_many([]) == []
    project.serve()
    until(lambda: len(project.api.list(status="COMPLETED")) == 4)
    assert project.api.run_many(batch[3:4])[0].status == "COMPLETED"
    assert project.effects == ["a"] * 4


@pytest.mark.both_ledgers
@pytest.mark.parametrize(
    ("last", "kind", "said"),
    [
        ({"workflow": "flow", "inputs": {"n": 9}, "id": "x"}, Conflict, "item 2 .* other inputs"),
        ({"workflow": "flow"}, Refused, "item 2 .* none was queued: .*'n'"),
        ({"workflow": "flw"}, NotFound, "item 2 .* did you mean 'flow'"),
        ({"workflow": "flow", "input": {}}, Refused, "did you mean 'inputs'"),
        ({"workflow": "flow", "inputs": [1]}, Refused, "the inputs a mapping"),
        ({"workflow": "flow", "inputs": {"n": 1}, "at": 5}, Refused, "5 is not a time"),
        ("flow", Refused, "expected a mapping"),
    ],
)
def test_one_refusal_queues_nothing(project, last, kind, said):
    project.workflow(step("a"), inputs=NUMBERED)
    with pytest.raises(kind, match=said):
        project.api.run_many([*runs(1), *runs(1, id="x"), last])
    assert project.api.list() == project.api.audit() == []


def test_a_batch_has_a_limit(project):
    project.workflow(step("a"))
    with pytest.raises(Refused, match="limited to 1,000"):
        project.api.run_many(iter(lambda: {"workflow": "flow"}, None))
    assert len({e.id for e in project.api.run_many([{"workflow": "flow"}] * 1000)}) == 1000


def test_a_batch_over_http(project):
    project.workflow(step("a"), inputs=NUMBERED)
    operator, viewer = project.token("operator"), project.token("viewer")
    url = f"{project.serve().address}/api/v1/executions/batch"

    def send(executions, token=operator):
        headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": "k"}
        body = {"executions": executions}
        return httpx2.post(url, json=body, headers=headers, trust_env=False, timeout=90)

    refused = [
        send(runs(2), viewer),
        send(runs(1001)),
        send([*runs(1), {"workflow": "workflows/flow.yaml"}]),
    ]
    assert [reply.status_code for reply in refused] == [403, 422, 404]
    first, again, other = send(runs(3)), send(runs(3)), send(runs(3)[::-1])
    assert [reply.status_code for reply in (first, again, other)] == [202, 200, 409]
    assert [e["id"] for e in first.json()] == [e["id"] for e in again.json()]
    until(lambda: len(project.api.list(status="COMPLETED")) == 3)
    assert [e.trigger for e in project.api.list()] == ["api"] * 3


@pytest.mark.parametrize("others", [0, 40])
def test_each_call_sees_each_edit(project, others):
    for number in range(others):
        project.workflow(step("a"), name=f"other{number}")
    project.workflow(module("m", "inner"))
    for id in "abcabc":  # of one size, and faster than a file's time changes
        inner = project.workflow(step(id), name="inner")
        assert (
            steps_queued(project)
            == steps_queued(project, "workflows/flow.yaml")
            == ["m", f"m/{id}"]
        )
    inner.rename(inner.with_name("moved.yml"))
    assert steps_queued(project) == ["m", "m/c"]
    inner.with_name("moved.yml").unlink()
    with pytest.raises(Refused, match="unknown module 'inner'"):
        steps_queued(project)
    project.workflow(step("d"), name="inner")
    project.workflow(step("e"), name="new")
    assert (steps_queued(project), steps_queued(project, "new")) == (["m", "m/d"], ["e"])
    project.write("onward.yaml", "stateDir: elsewhere")
    assert project.api.list() == []


def test_a_module_is_judged_anew_when_its_caller_changes(project):
    project.workflow(step("a", retry={"maxAttempts": 2}), name="inner")
    project.workflow(module("m", "inner", idempotent=True))
    assert steps_queued(project, "inner") == ["a"]
    project.workflow(module("m", "inner"))
    with pytest.raises(Refused, match="retry can never apply"):
        steps_queued(project, "inner")


def test_a_clash_of_names_is_seen_in_a_large_project(project):
    for number in range(40):
        project.workflow(step("a"), name=f"w{number}")
    steps_queued(project, "w0")
    shutil.copy(project.folder / "workflows/w0.yaml", project.folder / "workflows/w1.yaml")
    with pytest.raises(Refused, match="is also used in"):
        until(lambda: not steps_queued(project, "w0"))


def test_only_an_edited_file_is_parsed_again(project):
    for number in range(40):
        project.workflow(step("a"), name=f"w{number}")
    steps_queued(project, "w0")
    project.workflow(step("b"), name="w0")
    with patch.object(files, "parse_documents", wraps=files.parse_documents) as parse:
        assert [steps_queued(project, name) for name in ("w0", "w1", "w0")] == [["b"], ["a"], ["b"]]
    assert parse.call_count == 1


@pytest.mark.both_ledgers
def test_threads_share_a_project_and_few_connections(project):
    project.workflow(step("a"))
    project.api.run("flow", detach=True)
    before = psutil.Process().num_fds()
    with ThreadPoolExecutor(50) as threads:
        ids = list(threads.map(lambda _: project.api.run("flow", detach=True).id, range(200)))
    assert psutil.Process().num_fds() <= before + 3
    assert len(set(ids)) + 1 == len(project.api.list()) == 201


@pytest.mark.both_ledgers
@pytest.mark.postgres
def test_a_fork_uses_connections_of_its_own(project):
    project.workflow(step("a"))
    project.api.run("flow", id="before", detach=True)
    fork = multiprocessing.get_context("fork").Process
    children = [
        fork(target=project.api.run_many, args=[[{"workflow": "flow", "id": id}]]) for id in "xy"
    ]
    for child in children:
        child.start()
    project.api.run("flow", id="during", detach=True)
    for child in children:
        child.join()
    project.api.run("flow", id="later", detach=True)
    assert listed_by_another_process(project) == ["before", "during", "later", "x", "y"]


def test_a_ledger_that_is_removed_or_replaced_is_not_written_to(project):
    project.workflow(step("a"))
    state, kept = project.folder / ".onward", project.folder / "kept"
    project.api.run("flow", id="first", detach=True)
    state.rename(kept)
    project.api.run("flow", id="second", detach=True)
    assert listed_by_another_process(project) == ["second"]
    shutil.rmtree(state)
    assert project.api.list() == []
    kept.rename(state)
    project.api.run("flow", id="third", detach=True)
    assert listed_by_another_process(project) == ["first", "third"]


def test_nothing_is_lost_after_the_program_has_copied_its_own_project(project, tmp_path_factory):
    project.workflow(step("a"))
    project.api.run("flow", id="a", detach=True)
    shutil.copytree(project.folder, tmp_path_factory.mktemp("copy"), dirs_exist_ok=True)
    for ids in (["a", "b"], ["a", "b", "c"]):
        listed_by_another_process(project)  # which removes the WAL, if it seems to be the last
        project.api.run("flow", id=ids[-1], detach=True)
        assert listed_by_another_process(project) == ids


def test_closing_leaves_one_whole_file(project):
    project.workflow(step("a"))
    with onward.Project(project.folder) as api:
        api.run("flow", detach=True)
    assert [file.name for file in project.folder.glob(".onward/ledger*")] == ["ledger.db"]


@pytest.mark.both_ledgers
@pytest.mark.postgres
def test_a_dropped_connection_is_made_again(project, ledger):
    project.workflow(step("a"))
    project.api.run("flow", detach=True)
    if ledger == "postgres":
        others = "datname = current_database() AND pid <> pg_backend_pid()"
        assert project.query(
            f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE {others}"
        )
    else:
        project.api.close()
    project.api.run("flow", detach=True)
    assert len(project.api.list()) == 2


def test_a_batch_takes_each_mapping_as_it_was_when_it_was_read(project):
    project.workflow({"id": "a", "run": "true"}, inputs={"n": {"type": "json"}})

    def runs():
        inputs = {"n": []}
        for n in range(3):
            inputs["n"].append(n)
            yield {"workflow": "flow", "inputs": inputs}

    assert [e.inputs["n"] for e in project.api.run_many(runs())] == [[0], [0, 1], [0, 1, 2]]
