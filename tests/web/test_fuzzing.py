"""Schemathesis against the OpenAPI document. FUZZ_EXAMPLES=200 gives a longer, random run."""

import os
import subprocess
import sys

import pytest
from harness import approval, step
from site_of_assets import asset

pytestmark = pytest.mark.both_ledgers

SETTINGS = """\
[dictionaries.ids]
values = ["failed", "asks"]
[dictionaries.names]
values = ["flow", "raw"]
[dictionaries.steps]
values = ["a", "b", "ask"]

[parameters]
"path.id" = {dictionary = "ids", probability = 0.8}
"path.name" = {dictionary = "names", probability = 0.8}
"query.step" = {dictionary = "steps", probability = 0.8}
"body.step" = {dictionary = "steps", probability = 0.8}
"body.workflow" = {dictionary = "names", probability = 0.8}
"""
CHECKS = "not_a_server_error,content_type_conformance,response_schema_conformance"


@pytest.mark.long
def test_no_request_gives_a_500_or_a_reply_that_the_document_does_not_describe(
    project, site, monkeypatch
):
    inputs = {type: {"type": type} for type in ("string", "integer", "number", "boolean", "json")}
    hook = {"webhook": {"secretEnv": "HOOK_SECRET"}}
    steps = {"id": "a", "run": "echo a"}, {"id": "b", "run": "false"}
    project.workflow(*steps, inputs=inputs, triggers=[hook, {"schedule": "0 0 29 2 *"}])
    project.workflow(approval("ask"), step("a"), name="asks")
    site.declare(asset("raw"))
    project.api.run("flow", id="failed")
    project.api.run("asks", id="asks")
    project.write("schemathesis.toml", SETTINGS)
    monkeypatch.setenv("HOOK_SECRET", token := project.token())
    monkeypatch.setenv("no_proxy", "*")
    server = project.serve()
    size = ["--phases=fuzzing", "--max-examples=5", "--generation-deterministic"]
    if examples := os.environ.get("FUZZ_EXAMPLES"):
        size = [f"--max-examples={examples}"]
    run = subprocess.run(
        [
            *(sys.executable, "-m", "schemathesis.cli", "run", *size, f"--checks={CHECKS}"),
            *("--suppress-health-check=all", f"--header=Authorization: Bearer {token}"),
            f"{server.address}/api/v1/openapi.json",
        ],
        cwd=project.folder,
        capture_output=True,
        text=True,
    )
    print(run.stdout, run.stderr)
    assert run.returncode == 0
    assert "Traceback" not in server.stderr
    assert server.process.poll() is None
    assert project.api.audit(actor="admin-token"), "no request got past the checks"
