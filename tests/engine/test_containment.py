"""Whatever goes wrong with one execution fails that one, in words, and the server goes on."""

import sys

import pytest
from harness import approval, step, until
from packages import install

pytestmark = pytest.mark.both_ledgers

PLUG_INS = """\
import os, sys
import onward

class Raises(onward.Action):
    function = "os:getcwd"
    text: str = ""
    def expand(self, field, value, scope):
        raise KeyError("no such table")

class Exits(Raises):
    def expand(self, field, value, scope):
        sys.exit(3)

class NotJson(Raises):
    def expand(self, field, value, scope):
        return {1, 2}

class Unstorable(Raises):
    def expand(self, field, value, scope):
        raise onward.Refused("half a character: \\ud800")

class Unreadable(Raises):
    def templated(self):
        raise OSError("its schema file is gone")
"""


@pytest.fixture
def plug_ins(project, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(project.folder / "site"))
    project.write("site/faulty.py", PLUG_INS)
    names = ("Raises", "Exits", "NotJson", "Unstorable", "Unreadable")
    install(project, "faulty", {name.lower(): f"faulty:{name}" for name in names})


def every_command_works_on(project, id):
    for words in (("show", id), ("show", id, "--json"), ("logs", id), ("list",), ("audit",)):
        project.cli(*words)
    project.cli("cancel", id, code=2)


@pytest.mark.long
def test_a_faulty_plug_in_fails_its_own_execution(project, plug_ins):
    errors = {
        "raises": "KeyError: 'no such table'",
        "exits": "SystemExit: 3",
        "notjson": "not JSON serializable",
        "unstorable": "surrogates not allowed",
    }
    project.workflow(step("good"), name="good")
    for type in errors:
        project.workflow(step("first"), {"id": "bad", "type": type, "text": "a"}, name=type)
        project.cli("run", type, "--id", type, "--detach")
    project.cli("run", "good", "--id", "good", "--detach")
    server = project.serve()
    project.reach("COMPLETED", "good")
    for type, error in errors.items():
        failed = project.reach("FAILED", type)
        assert error in failed.message
        assert failed.step("first").output == "first-1"
    every_command_works_on(project, "unstorable")
    assert server.process.poll() is None
    assert project.effects.count("first") == len(errors)


def test_a_plug_in_that_breaks_as_it_is_read_makes_only_its_workflow_invalid(project, plug_ins):
    project.workflow({"id": "bad", "type": "unreadable"})
    said = project.cli("validate", code=2)
    assert "the type 'unreadable' broke: OSError" in said.stdout + said.stderr


def test_a_number_too_long_to_read_fails_the_step_that_reads_it(project):
    project.write(
        "jobs.py",
        """\
        import math, sys
        def huge():
            sys.set_int_max_str_digits(0)
            return {"n": math.factorial(2000)}
        """,
    )
    reader = step("b", env={"N": "{{ steps.a.output.n }}"})
    project.workflow({"id": "a", "type": "python", "call": "jobs:huge"}, reader)
    assert "too many digits" in project.cli("run", "flow", "--id", "x", code=1).stderr
    every_command_works_on(project, "x")
    assert len(project.api.show("x").step("a").output["n"]) > sys.get_int_max_str_digits()


def damage_definition(project):
    project.query("UPDATE definitions SET content = 'damaged' WHERE content LIKE '%doomed%'")


def test_a_queued_execution_that_cannot_be_loaded_does_not_block_the_queue(project):
    project.workflow(step("doomed"))
    project.workflow(step("good"), name="good")
    project.cli("run", "flow", "--id", "x", "--detach")
    project.cli("run", "good", "--id", "good", "--detach")
    damage_definition(project)
    project.serve()
    project.reach("COMPLETED", "good")
    until(lambda: project.cli("show", "x", "--json").json["reason"] == "internal_error")
    every_command_works_on(project, "x")
    assert "cannot be read" in project.cli("retry", "x", code=2).stderr
    assert project.effects == ["good"]


def test_an_orphan_that_cannot_be_loaded_keeps_the_result_that_comes_later(project):
    project.workflow(step("doomed"), approval("ask", dependsOn=[]))
    project.run_into("doomed").kill_engine()
    damage_definition(project)
    assert project.start("list").process.wait() == 0
    project.release("doomed")

    def shown():
        command = project.start("show", "x", "--json")
        assert command.process.wait() == 0
        return command.json

    until(lambda: shown()["steps"][0]["status"] == "COMPLETED")
    assert (shown()["status"], shown()["steps"][0]["output"]) == ("FAILED", "doomed-1")
    assert shown()["steps"][1]["status"] == "CANCELLED"
