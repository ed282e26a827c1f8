"""A project whose steps run on workers. Effects are counted in the project's own folder."""

import asyncio
import uuid
import zlib

import yaml
from harness import step, until


class Workers:
    def __init__(self, project, server, monkeypatch):
        self.project, self.server, self._monkeypatch = project, server, monkeypatch
        self.queue = f"q-{uuid.uuid4().hex[:8]}"
        self.settings()

    def settings(self, temporal=None, **keys):
        document = {"temporal": {"address": self.server.address, **(temporal or {})}, **keys}
        self.project.write("onward.yaml", yaml.safe_dump(document))

    def step(self, id, **keys):
        return step(id, queue=self.queue, **keys)

    def start(self, *queues, state="worker-state", **env):
        """With a state folder of its own, as it would have on another machine."""
        with self._monkeypatch.context() as patch:
            for name, value in {"ONWARD_STATE_DIR": state, **env}.items():
                patch.setenv(name, value)
            flags = [word for queue in queues or [self.queue] for word in ("--queue", queue)]
            return self.project.start("worker", *flags)

    def add(self, *queues, **options):
        worker = self.start(*queues, **options)
        says(worker, "Taking steps from")
        return worker

    def void(self, id):
        from onward.definitions.settings.model import Settings
        from onward.runners.temporal.activities import Activities
        from onward.runners.temporal.connection import Connection

        settings = Settings(temporal={"address": self.server.address}).temporal
        asyncio.run(Activities(Connection(settings, "")).void(id))

    def payloads(self, count):
        """The input and the result of each activity on its queue, as Temporal has them."""
        from temporalio.api.workflowservice.v1 import DescribeActivityExecutionRequest
        from temporalio.client import Client

        query = f"TaskQueue='{self.queue}'"
        until(lambda: len(self.server.ids(query)) == count, "the activities to be listed")

        async def read(ids):
            service = (await Client.connect(self.server.address)).workflow_service
            wanted = {"namespace": "default", "include_input": True, "include_outcome": True}
            requests = [DescribeActivityExecutionRequest(activity_id=id, **wanted) for id in ids]
            return [await service.describe_activity_execution(request) for request in requests]

        return [
            zlib.decompress(payload.data).decode()
            for found in asyncio.run(read(self.server.ids(query)))
            for payload in (*found.input.payloads, *found.outcome.result.payloads)
        ]


def says(command, text):
    until(lambda: text in command.stderr or "Traceback" in command.stderr, repr(text))
    assert "Traceback" not in command.stderr, command.stderr
