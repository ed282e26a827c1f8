"""Working through a queue on servers that are already warm."""

import os
import subprocess
import time
from contextlib import ExitStack, contextmanager

import psutil

import onward
from bench.tools import ONWARD, until


@contextmanager
def running(folder, *words, **env):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with psutil.Popen([*ONWARD, *words], cwd=folder, env=os.environ | env, **quiet) as process:
        try:
            yield process
        finally:
            process.terminate()
            process.resume()


def queue_seconds(folder, workflow, count, replicas=1):
    """How long it takes to queue that many, and then to run them. The second of two rounds."""
    project = onward.Project(folder)
    with ExitStack() as stack:
        states = [{"ONWARD_STATE_DIR": f"state-{n}"} if n else {} for n in range(replicas)]
        servers = [
            stack.enter_context(running(folder, "serve", "--port", "0", **s)) for s in states
        ]
        project.run(workflow, detach=True)
        for _ in range(2):
            _wait_for_all(project)
            for server in servers:
                server.suspend()  # so that all are there at once
            began = time.perf_counter()
            for _ in range(count):
                project.run(workflow, detach=True)
            queueing, began = time.perf_counter() - began, time.time()
            for server in servers:
                server.resume()
            _wait_for_all(project)
    executions = project.list(limit=count)
    if {execution.status for execution in executions} != {"COMPLETED"}:
        raise SystemExit(f"not every execution of {workflow} completed")
    return queueing, max(execution.finished_at.timestamp() for execution in executions) - began


def crowd_seconds(folder, workflow, count):
    """From the first of that many calls until a warm server has run them all. The second round."""
    with onward.Project(folder) as project, running(folder, "serve", "--port", "0"):
        project.run(workflow, detach=True)
        for _ in range(2):
            _wait_for_all(project)
            began = time.time()
            for _ in range(count):
                project.run(workflow, detach=True)
        _wait_for_all(project)
        executions = project.list(limit=count)
    if {execution.status for execution in executions} != {"COMPLETED"}:
        raise SystemExit(f"not every execution of {workflow} completed")
    return max(execution.finished_at.timestamp() for execution in executions) - began


def _wait_for_all(project):
    unfinished = ("QUEUED", "RUNNING")
    until(lambda: not any(project.list(status=status, limit=1) for status in unfinished), 0.5)
