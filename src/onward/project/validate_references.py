"""Warning of what a step names outside its workflow, and that is not there now.

Nothing here runs or imports the user's code. What cannot be told for sure gets no warning.
"""

import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from onward.core import places
from onward.core.attempts import NotStarted
from onward.core.env_files import entries_of
from onward.core.scripts import flaw_of, missing_program, runner_of
from onward.definitions.assets.load import read_resources
from onward.definitions.problems import Finding
from onward.definitions.settings.model import Settings
from onward.definitions.steps.base import ProcessStep, ScriptedStep
from onward.definitions.steps.command import Command
from onward.definitions.steps.notify import Notify
from onward.definitions.steps.python import Python
from onward.definitions.steps.sql import Sql
from onward.definitions.templates.render import is_template
from onward.definitions.workflows.model import Workflow
from onward.definitions.workflows.validate import origin_of
from onward.errors import did_you_mean

_FIRST_WORD = re.compile(r"\s*([\w.+-][\w./+-]*)(?:\s|\Z)")
_PLAIN_PTH_FILES = ("distutils-precedence.pth", "_virtualenv.pth")

Missing = Iterator[tuple[str, str]]
"""A key of a step, and what is wrong with what it names."""


class References:
    def __init__(self, project: Path, settings: Settings) -> None:
        self._project = project
        self._settings = settings

    def findings(self, workflow: Workflow, is_on_queue: bool) -> Iterator[Finding]:
        """A worker has files of its own, so those of a step on a queue are not looked for."""
        if workflow.secrets and (stated := self._settings.secrets_dir):
            folder = places.path_from(str(self._project), stated)
            if not os.path.isdir(folder):
                yield Finding(("secrets",), f"secretsDir: {folder} does not exist", "warning")
        for at, step in workflow.placed():
            for lead, body in step.with_inner_steps():
                if isinstance(body, ProcessStep):
                    is_here = not (is_on_queue or step.stated_queue or body.stated_queue)
                    for key, why in (*self._names(body), *(self._files(body) if is_here else ())):
                        yield Finding(origin_of(workflow, at, step, (*lead, key)), why, "warning")

    @cached_property
    def _connections(self) -> list[str] | None:
        resources = read_resources(self._project / self._settings.resources_dir, self._project)
        is_broken = any(problem.severity == "error" for problem in resources.problems)
        return None if is_broken else list(resources.connections)

    def _names(self, step: ProcessStep) -> Missing:
        if isinstance(step, Sql) and not is_template(name := step.connection):
            known = self._connections if self._has_resources else []
            if known is not None and name not in known:
                hint = did_you_mean(name, known) or f"; add it to {self._settings.resources_dir}/"
                yield "connection", f"no Connection is named '{name}'{hint}"
        if isinstance(step, Notify) and step.channel and not is_template(name := step.channel):
            channels = self._settings.notify.by_name()
            if name not in channels:
                hint = did_you_mean(name, channels) or "; add it to notify.channels in onward.yaml"
                yield "channel", f"unknown channel '{name}'{hint}"

    @property
    def _has_resources(self) -> bool:
        return (self._project / self._settings.resources_dir).is_dir()

    def _files(self, step: ProcessStep) -> Missing:
        python = step.python if isinstance(step, ScriptedStep) else None
        if is_template(step.cwd_ or ""):
            return
        try:
            folder = places.folder_of(str(self._project), step.cwd_ or ".")
        except NotStarted as missing:
            yield "cwd", str(missing)
            return
        names, interpreter = set(step.env), None
        is_known = not is_template(f"{step.env_file_} {python}")
        search_path = os.environ.get("PATH", os.defpath)
        try:
            if step.env_file_ and not is_template(step.env_file_):
                with places.reading("envFile", path := places.path_from(folder, step.env_file_)):
                    names.update(name for _, name, _ in entries_of(path))
        except NotStarted as missing:
            yield "envFile", str(missing)
        try:
            if python and not is_template(python):
                interpreter = places.interpreter_of(folder, python, search_path)
                search_path = f"{os.path.dirname(interpreter)}:{search_path}"
        except NotStarted as missing:
            is_known = False
            yield "python", str(missing)
        if isinstance(step, Command):
            yield from _programs(
                step, folder, search_path if is_known and "PATH" not in names else None
            )
        elif isinstance(step, Python) and is_known and "PYTHONPATH" not in names:
            module = step.call.partition(":")[0]
            if _lacks(module, [folder, str(self._project)], interpreter):
                homes = f"{folder}, nor installed for {interpreter or sys.executable}"
                yield "call", f"call: the module '{module}' is not in {homes}"


def _programs(step: Command, folder: str, search_path: str | None) -> Missing:
    """`search_path` is None if it will be known only when the step runs."""
    if isinstance(step.run, str):
        if search_path is not None and (runner := runner_of(step.run)):
            if program := missing_program(runner, folder, search_path):
                shell = step.shell[0] if step.shell else "/bin/sh"
                yield "run", f"run: {program} is not installed, so {shell} will run this script"
        elif (
            search_path
            and step.shell
            and not places.program_named(step.shell[0], folder, search_path)
        ):
            yield "shell", f"shell: {step.shell[0]} is not installed"
        name = first[1] if (first := _FIRST_WORD.match(step.run)) else ""
    else:
        name = "" if is_template(step.run[0]) else step.run[0]
    if "/" not in name:
        return
    if not os.path.exists(path := os.path.join(folder, name)):
        yield "run", f"run: {os.path.normpath(path)} does not exist"
    elif not os.access(path, os.X_OK):
        yield "run", f"run: {name} may not be executed; run chmod +x {name}"
    elif search_path is not None and (flaw := flaw_of(name, folder, search_path)):
        yield "run", f"run: {flaw}"


def _lacks(module: str, folders: list[str], interpreter: str | None) -> bool:
    top, *inner = module.split(".")
    PathFinder.invalidate_caches()
    if spec := PathFinder.find_spec(top, folders):
        for name in inner:
            homes = spec.submodule_search_locations
            if not (spec.origin and homes):  # a namespace package may go on elsewhere
                return False
            if not (spec := PathFinder.find_spec(name, [*homes])):
                return True
        return False
    if interpreter:
        return _lacks_in(top, interpreter)
    return top not in sys.modules and find_spec(top) is None


def _lacks_in(package: str, interpreter: str) -> bool:
    """Only a virtual environment that has all its packages in one folder can be seen through."""
    if package in sys.stdlib_module_names or not (home := places.environment_of(interpreter)):
        return False
    folders = places.package_folders(home)
    settings = Path(home, "pyvenv.cfg").read_text(errors="replace")
    paths = (path.name for folder in folders for path in Path(folder).glob("*.pth"))
    if {*paths} - {*_PLAIN_PTH_FILES} or re.search(r"site-packages\s*=\s*true", settings, re.I):
        return False
    inherited = filter(None, os.environ.get("PYTHONPATH", "").split(":"))
    return PathFinder.find_spec(package, [*folders, *inherited]) is None
