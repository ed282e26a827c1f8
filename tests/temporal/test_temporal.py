"""Steps on a queue, with a real Temporal and real workers."""

import random
import re
import signal

import pytest
from harness import is_alive, module, until
from site_of_assets import asset, entry
from temporal_workers import says

long = pytest.mark.long

CODE = """\
import os, random

def pid():
    return os.getpid()

def flaky():
    if not os.path.exists("tried"):
        open("tried", "w").close()
        raise ConnectionError("not yet")

def text(seed, first, last):
    return "".join(map(chr, random.Random(seed).choices(range(first, last), k=1 << 20)))

def size(*, one, two="", three=""):
    return len(one + two + three)
"""


def python(workers, id, function, **keys):
    return {
        "id": id,
        "type": "python",
        "call": f"code_of_steps:{function}",
        "queue": workers.queue,
        **keys,
    }


def outputs(project):
    return {step.id: step.output for step in project.api.show("x").steps}


def test_steps_run_on_a_worker_as_they_do_locally(project, workers):
    project.write("code_of_steps.py", CODE)
    where = 'echo "${PLACE:-engine}"'
    project.workflow(
        {"id": "default", "run": where},
        {"id": "own", "run": where, "queue": f"{workers.queue}-2"},
        name="inner",
    )
    project.workflow(
        {"id": "here", "run": where},
        {"id": "there", "run": f"echo note >&2; {where}", "queue": workers.queue},
        module("module", "inner", queue=workers.queue),
        workers.step("each", forEach=[1, 2]),
        python(workers, "first", "pid"),
        python(workers, "second", "pid"),
        python(workers, "flaky", "flaky", retry={"on": "ConnectionError", "delay": 0}),
        {
            "id": "slow",
            "run": "echo $$ > slow; exec sleep 600",
            "queue": workers.queue,
            "timeout": "1s",
        },
    )
    workers.add(PLACE="worker")
    workers.add(f"{workers.queue}-2", "idle", PLACE="other")
    assert "timed out after 1s" in project.cli("run", "flow", "--id", "x", code=1).stderr
    said = outputs(project)
    places = [said[id] for id in ("here", "there", "module/default", "module/own")]
    assert places == ["engine", "worker", "worker", "other"]
    assert project.effects == ["each[0]", "each[1]"]
    assert said["first"] == said["second"]
    assert project.statuses()["flaky"] == "COMPLETED"
    assert not is_alive(int(project.lines("slow")[0]))
    assert sorted(project.cli("logs", "x", "there").stdout.split()) == ["note", "worker"]
    assert not list(project.folder.glob("worker-state/ledger*"))


def test_a_secret_is_read_on_the_worker_and_never_reaches_temporal(project, workers, monkeypatch):
    script = 'echo "$GIVEN" > seen; echo "$GIVEN ${KEY:-withheld}"; echo "$TOKEN" >&2; exit $CODE'
    project.workflow(
        *(
            {
                "id": f"s{code}",
                "run": script,
                "queue": workers.queue,
                "env": {"GIVEN": "{{ secrets.TOKEN }}", "CODE": code},
            }
            for code in (0, 1)
        ),
        secrets=["TOKEN"],
    )
    workers.settings({"apiKeyEnv": "KEY", "tls": False})
    monkeypatch.setenv("KEY", "the-api-key")
    monkeypatch.setenv("TOKEN", "what-the-engine-has")
    workers.add(TOKEN="what-the-worker-has")
    project.cli("run", "flow", "--id", "x", code=1)
    assert project.lines("seen") == ["what-the-worker-has"]
    assert outputs(project)["s0"] == "*** withheld"
    payloads = workers.payloads(2)
    assert len(payloads) == 4 and "[secret:TOKEN:" in payloads[0] and "***" in payloads[1]
    stored = b"".join(file.read_bytes() for file in workers.server.files).decode("latin-1")
    assert workers.queue in stored
    for text in (*payloads, stored):
        assert not re.search("what-the-(engine|worker)-has|the-api-key", text)


def test_cancel_returns_once_every_descendant_is_gone(project, workers):
    script = "setsid sh -c 'echo $$ > grandchild; exec sleep 600' & ./step"
    project.workflow({"id": "a", "run": script, "queue": workers.queue})
    workers.add()
    engine = project.run_into("a")
    (grandchild,) = until(lambda: project.lines("grandchild"))
    project.cli("cancel", "x")
    assert not is_alive(project.pid_of("a")) and not is_alive(int(grandchild))
    assert (engine.code, project.statuses()) == (130, {"a": "CANCELLED"})


@long
def test_a_queue_with_no_worker_says_how_to_start_one(project, workers):
    project.workflow(workers.step("a"))
    cancelled, waiting = (project.start("run", "flow", "--id", id) for id in "yx")
    for engine in (cancelled, waiting):
        says(engine, f"onward worker --queue {workers.queue}")
    project.cli("cancel", "y")
    assert cancelled.code == 130
    workers.add()
    assert (waiting.code, project.effects) == (0, ["a"])
    assert not project.flag("pids-y", "a").exists()


@long
def test_a_cancel_undoes_what_came_before_a_step_that_no_worker_took(project, workers):
    project.workflow({"id": "charge", "run": "true", "compensate": "true"}, workers.step("a"))
    engine = project.start("run", "flow", "--id", "x")
    says(engine, f"onward worker --queue {workers.queue}")
    project.cli("cancel", "x")
    assert (engine.code, project.statuses()["@undo/charge"]) == (130, "COMPLETED")


@long
def test_a_wait_for_a_worker_shows_in_its_execution_and_in_no_other(project, workers):
    project.workflow(workers.step("a"), workers.step("b", dependsOn=[]))
    project.workflow({"id": "here", "run": "sleep 1"}, name="other")
    start = f"onward worker --queue {workers.queue}"
    server = project.serve()
    project.cli("run", "flow", "--id", "x", "--detach")
    says(server, "Execution x waits for a free worker")
    assert start in project.cli("show", "x").stdout
    step = project.cli("show", "x", "--json").json["steps"][0]
    assert step["queue"] == workers.queue and "or waiting for one" in step["message"]
    server.kill_engine()
    shown = project.cli("show", "x").stdout
    assert "Step 'a' has not ended" in shown and "still runs" not in shown
    assert "worker" not in project.cli("run", "other").stderr
    says(adopter := project.start("retry", "x"), "Execution x waits for a free worker")
    workers.add()
    assert adopter.code == 0
    (event,) = project.events("step.waiting")
    assert event.reason == workers.queue and start in event.message


@long
def test_a_worker_keeps_to_its_limit_across_queues(project, workers):
    script = "mkdir turn || echo $ONWARD_STEP_ID >> overlaps; ./step; sleep 0.2; rmdir turn"
    queues = [workers.queue, f"{workers.queue}-2"]
    project.workflow(
        *({"id": f"s{n}", "run": script, "queue": queues[n % 2], "dependsOn": []} for n in range(6))
    )
    workers.settings(maxConcurrentSteps=1)
    workers.add(*queues, "idle")
    workers.settings()
    project.cli("run", "flow")
    assert sorted(project.effects) == [f"s{n}" for n in range(6)]


@long
def test_a_worker_that_is_told_to_stop_finishes_its_step_and_takes_no_more(project, workers):
    project.workflow(workers.step("a"), {"id": "b", "run": "echo $PLACE", "queue": workers.queue})
    project.workflow(workers.step("c"), name="other")
    workers.settings(terminationGracePeriodSeconds=600)
    worker = workers.add(PLACE="first")
    engine = project.run_into("a")
    worker.send(signal.SIGTERM)
    says(worker, "Taking no more steps")
    other = project.start("run", "other")
    says(other, "waits for a free worker")
    project.release("a")
    assert worker.code == 0
    workers.add(PLACE="second")
    assert (engine.code, other.code, outputs(project)["b"]) == (0, 0, "second")
    assert project.effects == ["a", "c"]


@long
def test_values_of_any_text_pass_both_ways_or_fail_clearly(project, workers):
    project.write("code_of_steps.py", CODE)
    ranges = {"controls": (0, 32), "ascii": (0, 128), "more": (0, 128), "most": (0, 128)}
    values = {
        key: f"{{{{ steps.{id}.output }}}}"
        for key, id in zip(("one", "two", "three"), list(ranges)[1:], strict=True)
    }
    project.workflow(
        *(
            python(workers, id, "text", **{"with": {"seed": id, "first": first, "last": last}})
            for id, (first, last) in ranges.items()
        ),
        {
            "id": "noisy",
            "run": "head -c 5000000 /dev/urandom >&2; echo end >&2",
            "queue": workers.queue,
        },
        python(workers, "fits", "size", **{"with": {"one": values["one"]}}),
        python(workers, "over", "size", **{"with": values}),
    )
    workers.add()
    stderr = project.cli("run", "flow", "--id", "x", code=1).stderr
    assert re.search("'over' failed: could not start: .* limit of 2 MiB", stderr)
    said = outputs(project)
    for id, span in ranges.items():
        assert said[id] == "".join(map(chr, random.Random(id).choices(range(*span), k=1 << 20)))
    assert said["fits"] == 1 << 20
    log = b"".join(chunk.data for chunk in project.api.logs("x", "noisy"))
    assert log.startswith(b"[onward: the first 4737860 bytes stay") and log.endswith(b"end\n")


def passing_files(workers, *queues):
    steps, before = [], None
    for number, queue in enumerate(queues):
        read = 'cat "$BEFORE/file"; ' if before else ""
        script = f'({read}echo {number}) | tee "$ONWARD_ARTIFACTS/file"'
        env = {"BEFORE": f"{{{{ steps.{before}.artifacts }}}}"} if before else {}
        steps.append({"id": (before := f"s{number}"), "run": script, "env": env, "queue": queue})
    workers.project.workflow(*steps)


@long
def test_a_worker_that_shares_the_state_folder_needs_no_bucket(project, workers):
    passing_files(workers, None, workers.queue, None)
    workers.add(state=".onward")
    assert "bucket" not in project.cli("run", "flow", "--id", "x").stderr
    assert outputs(project)["s2"] == "0\n1\n2"
    assert project.cli("logs", "x", "s1").stdout == "0\n1\n"


@long
def test_artifacts_between_machines_are_said_to_need_a_bucket(project, workers):
    make = {"id": "make", "run": 'touch "$ONWARD_ARTIFACTS/file"'}
    use = {"id": "use", "run": ["cat", "{{ steps.make.artifacts }}/file"]}
    project.workflow(
        make | {"id": "left", "queue": workers.queue}, make, use | {"queue": workers.queue}
    )
    workers.add()
    stderr = project.cli("run", "flow", "--id", "x", code=1).stderr
    assert re.search("artifacts of step 'left' of x stay on its worker; .* bucket", stderr)
    assert re.search("'use' failed: .* bucket", stderr)
    assert "bucket" in project.cli("logs", "x", "left").stdout


@long
def test_logs_and_artifacts_pass_through_a_bucket(project, workers, s3):
    workers.settings(backend=s3.backend())
    passing_files(workers, None, workers.queue, f"{workers.queue}-2", None)
    workers.add()
    workers.add(f"{workers.queue}-2", state="other-state")
    project.cli("run", "flow", "--id", "x")
    assert outputs(project)["s3"] == "0\n1\n2\n3"
    assert project.cli("logs", "x", "s2").stdout == "0\n1\n2\n"


@long
def test_a_worker_starts_no_step_whose_files_it_could_not_upload(project, workers, s3):
    wrong = {"AWS_SECRET_ACCESS_KEY": "mistaken"}
    project.workflow(workers.step("a"))
    unaware = workers.add(**wrong)
    workers.settings(backend=s3.backend())
    aware = workers.start(**wrong)
    assert aware.code == 2 and "denies access" in aware.stderr
    with s3.outage():
        engine = project.start("run", "flow", "--id", "x")
        says(unaware, "Step 'a' of x waits to start")
    assert (engine.code, project.effects) == (1, [])
    assert re.search("could not start: on its worker, .* denies access", engine.stderr)
    says(unaware, "denies access")


def test_a_sync_runs_on_its_queue_with_the_variables_of_the_worker(project, workers, site):
    run = {"args": ["sh", "-c", 'echo "$GIVEN" > out-a'], "env": {"GIVEN": "${PLACE}"}}
    site.declare(asset("a", onDrift=[entry(sync={"run": run, "queue": workers.queue})]))
    workers.add(PLACE="worker")
    project.cli("assets", "sync")
    assert (project.lines("out-a"), site.states()) == (["worker"], {"a": "READY"})
