"""A built-in step from its keys to its result, in this process: for the many small cases."""

import importlib
import json
import tempfile
from pathlib import Path

import pytest
import yaml

from onward.definitions.templates.date_filters import ZONE
from onward.definitions.workflows.catalog import Catalog
from onward.errors import StepFailed


class Actor:
    def __init__(self, project, monkeypatch):
        self.project, self._monkeypatch = project, monkeypatch
        monkeypatch.chdir(project.folder)
        for name in ("EXECUTION_ID", "STEP_ID", "ATTEMPT", "IDEMPOTENCY_KEY", "OUTPUT"):
            monkeypatch.setenv(f"ONWARD_{name}", "1")

    def __call__(self, type, zone="UTC", **keys):
        self.artifacts, self.checkpoint = (
            Path(tempfile.mkdtemp(dir=self.project.folder)) for _ in range(2)
        )
        self._monkeypatch.setenv("ONWARD_ARTIFACTS", str(self.artifacts))
        self._monkeypatch.setenv("ONWARD_CHECKPOINT", str(self.checkpoint))
        self.project.workflow({"id": "a", "type": type, **keys})
        (step,) = Catalog(self.project.folder).definition("flow").workflow.steps
        job = step.job({ZONE: zone})
        module, function = job.call.split(":")
        arguments = json.loads(json.dumps(job.arguments))
        return getattr(importlib.import_module(module), function)(**arguments)

    def failure(self, type, **keys):
        with pytest.raises(StepFailed) as caught:
            self(type, **keys)
        assert [*self.artifacts.iterdir(), *self.checkpoint.iterdir()] == []
        return caught.value

    def refusal(self, type, **keys):
        """The message of a failure that is known to have had no effect."""
        failure = self.failure(type, **keys)
        assert failure.is_harmless
        return str(failure)

    def problems(self, type, **keys):
        self.project.workflow({"id": "a", "type": type, **keys}, inputs={"x": {"default": "x"}})
        return [(problem.severity, problem.message) for problem in self.project.api.validate()]

    def connect(self, name, **spec):
        document = {"kind": "Connection", "metadata": {"name": name}, "spec": spec}
        self.project.write(f"resources/{name}.yaml", yaml.safe_dump(document))
