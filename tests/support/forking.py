"""Starting the command by a fork, since its imports would be most of the time that tests take.

It is a process of its own all the same, which runs the command's real entry point.
"""

import multiprocessing
import multiprocessing.forkserver
import os
import subprocess
import sys
from functools import cache
from unittest.mock import patch

_PYTHONPATH = os.environ.get("PYTHONPATH")
_PRELOADED = """
cli.main cli.commands.admin cli.commands.assets cli.commands.run cli.commands.inspect web.listener
project.server
engine.reload.dbt_parse engine.triggers.scheduler definitions.assets.compile
definitions.steps.command definitions.steps.python
"""


def can_fork():
    return os.environ.get("PYTHONPATH") == _PYTHONPATH


@cache
def _context():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([f"onward.{name}" for name in _PRELOADED.split()])
    with patch.dict(os.environ):
        os.environ.pop("TEST_TAG", None)  # it outlives the test that first needs it
        multiprocessing.forkserver.ensure_running()
    return context


def _run(words, folder, env, out, err):
    from onward.__main__ import main

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    for descriptor, file in enumerate([out, err], 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_APPEND), descriptor)
    sys.argv[1:] = words
    main()


class Forked:
    """As much of Popen as the tests use."""

    def __init__(self, words, folder, out, err):
        arguments = list(map(os.fsdecode, words)), folder, dict(os.environ), out, err
        self._process = _context().Process(target=_run, args=arguments)
        self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("onward", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)
