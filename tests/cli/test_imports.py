"""Imports are most of what a short run costs."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from harness import step

LIST_AT_EXIT = """
import atexit, sys
atexit.register(lambda: print(*sys.modules))
from onward.__main__ import main
main()
"""

BUILT_AT_EXIT = """
import atexit
from pydantic._internal._generate_schema import GenerateSchema as Generator
built, build = set(), Generator._model_schema
Generator._model_schema = lambda self, model: built.add(model.__name__) or build(self, model)
atexit.register(lambda: print(*built))
from onward.__main__ import main
main()
"""

LIBRARIES = """
apprise argparse asyncio cronsim duckdb fast_sugiyama fastapi httpx2 jsonschema obstore psutil
psycopg rich ssl starlette temporalio uvicorn xlsxwriter
"""

OUR_OWN = """
actions web project.accounts project.assets project.drill project.explain project.rare_views
cli.commands.admin cli.commands.assets cli.commands.author cli.commands.drill cli.commands.inspect
cli.progress.terminal cli.remote engine.assets.reconciler engine.assets.mirror
engine.hosts engine.pruner engine.triggers.scheduler ledger.backends.postgres
rules.assets definitions.assets definitions.steps.action definitions.steps.http
definitions.steps.llm definitions.steps.notify definitions.steps.report definitions.steps.sql
"""
UNUSED = {*LIBRARIES.split(), *(f"onward.{name}" for name in OUR_OWN.split())}


def test_every_module_that_is_listed_as_unused_exists():
    assert [name for name in sorted(UNUSED) if find_spec(name) is None] == []


def test_a_plain_run_imports_nothing_that_it_has_no_use_for(project):
    project.workflow(step("a"))
    command = [sys.executable, "-c", LIST_AT_EXIT, "run", "flow"]
    ran = subprocess.run(
        command, cwd=project.folder, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    assert (ran.returncode, project.effects) == (0, ["a"]), ran.stderr
    imported = set(ran.stdout.split())
    assert "onward.definitions.steps.command" in imported
    assert not imported & UNUSED


def test_a_plain_run_makes_no_validator_for_a_key_that_its_files_lack(project):
    project.write("onward.yaml", "retention: 90d")
    project.workflow(step("a", idempotent=True, retry={"maxAttempts": 2}))
    command = [sys.executable, "-c", BUILT_AT_EXIT, "run", "flow"]
    ran = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    assert set(ran.stdout.split()) == {"Settings", "Workflow", "Command", "Retry"}


@pytest.mark.parametrize("words", [["list"], ["show", "x"], ["audit"], ["inbox"]])
def test_a_command_that_only_looks_imports_neither_the_engine_nor_the_models(project, words):
    project.write("onward.yaml", "stateDir: 2026\nretention: 90d")
    project.workflow(step("a", forEach=[1]))
    project.api.run("flow", id="x")
    command = [sys.executable, "-c", LIST_AT_EXIT, *words]
    ran = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, check=True)
    imported = set(ran.stdout.split())
    assert "onward.project.viewer" in imported
    assert not imported & {"onward.engine", "onward.rules.executions", "pydantic", "minijinja"}
    assert not imported & {"onward.cli.remote", "httpx2"}
