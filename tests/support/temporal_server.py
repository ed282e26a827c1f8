"""A real Temporal server, on loopback. It keeps its state in a file, so it can be restarted."""

import json
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from harness import until
from postgres_server import free_port


class Temporal:
    def __init__(self, program, folder):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._program = program
        self._folder = Path(folder)
        self._process = None
        self.has_standalone_activities = True
        # With none of the test's environment, so that it is not taken for one of its processes.
        self._env = {"HOME": str(folder)}

    def start(self):
        options = ["--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        if not self.has_standalone_activities:
            options += ["--dynamic-config-value", "activity.enableStandalone=false"]
        self._process = subprocess.Popen(
            [self._program, "server", "start-dev", *options, "--db-filename", "temporal.db"],
            cwd=self._folder,
            env=self._env,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        until(lambda: self.cli("workflow", "list").returncode == 0, "Temporal")

    def kill(self):
        self._process.kill()
        self._process.wait()

    @contextmanager
    def down(self, *, wiped=False):
        self.kill()
        for file in self.files if wiped else ():
            file.unlink()
        try:
            yield
        finally:
            self.start()

    @property
    def files(self):
        return list(self._folder.glob("temporal.db*"))

    def ids(self, query):
        """Of activities. The list lags behind."""
        listed = self.cli("activity", "list", "--query", query, "--output", "json")
        assert listed.returncode == 0, listed.stderr
        return [activity["activityId"] for activity in json.loads(listed.stdout)]

    def cli(self, *words):
        command = [self._program, *words, "--address", self.address]
        return subprocess.run(command, env=self._env, capture_output=True, text=True, check=False)


@contextmanager
def temporal():
    if not (program := shutil.which("temporal")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            "needs Temporal: install temporalio-cli from conda-forge"
        )
    with tempfile.TemporaryDirectory() as folder:
        server = Temporal(program, folder)
        try:
            server.start()
            yield server
        finally:
            server.kill()
