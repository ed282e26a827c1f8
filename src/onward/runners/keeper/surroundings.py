"""Where a step's process starts, and with which environment."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from onward.core import places
from onward.core.attempts import Launch
from onward.core.context import PROJECT_DIR
from onward.core.env_files import entries_of, read_env_file, read_secret
from onward.core.variables import ALWAYS_PASSED, expand

_ENCODING, _ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()


class Surroundings(NamedTuple):
    """All that a process takes from outside. Steps may share an interpreter only if it is equal."""

    project: str  # with no link in it, so that an attempt stays in one release
    inode: int  # of that folder, since another can be moved to its place
    withheld: tuple[str, ...] = ()
    own: tuple[tuple[str, str], ...] = ()
    is_isolated: bool = False
    cwd: str = ""
    python: str = ""
    versions: tuple[int, ...] = ()  # of those two, which change when they are made anew

    @property
    def folder(self) -> str:
        return self.cwd or self.project


class ProjectFolder:
    """The project's folder as it is now, and the environment that steps inherit."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.env = dict(os.environ)
        self._encoded = dict(os.environb)
        self._version = (0, 0)
        self._folder = path

    def place_of(self, launch: Launch) -> Surroundings:
        """Returns the surroundings less the step's own variables. Raises OSError or NotStarted."""
        job, status = launch.job, os.stat(self.path)
        if (version := (status.st_ino, status.st_ctime_ns)) != self._version:
            self._version, self._folder = version, os.path.realpath(self.path)
        names = launch.withheld
        if launch.isolated:
            names = sorted({*names} | ({*launch.isolated} - launch.secrets.keys()))
        withheld = () if job.is_trusted else tuple(filter(self.env.__contains__, names))
        around = Surroundings(self._folder, status.st_ino, withheld, (), job.is_isolated)
        if not job.cwd:
            return around
        cwd = places.folder_of(self._folder, job.cwd)
        return around._replace(cwd=cwd, versions=(os.stat(cwd).st_ino,))

    def read_files(self, launch: Launch, around: Surroundings) -> dict[str, str]:
        """Returns the variables in its env file and its secrets' files. Raises NotStarted."""
        secrets = {}
        for name in launch.secrets if launch.secrets_dir else ():
            folder = places.path_from(around.project, launch.secrets_dir)
            with places.reading("secretsDir", folder):
                os.stat(folder)  # a volume that is not mounted must not lead to an older value
            with (
                places.reading("secretsDir", path := f"{folder}/{name}"),
                suppress(FileNotFoundError),
            ):
                secrets[name] = read_secret(path)
        if not launch.job.env_file:
            return secrets
        seen = {name: value for name, value in self.env.items() if name not in around.withheld}
        seen |= {"PWD": around.folder, PROJECT_DIR: around.project}
        with places.reading(
            "envFile", path := places.path_from(around.folder, launch.job.env_file)
        ):
            return read_env_file(path, seen, secrets)

    def secrets_elsewhere(self, launch: Launch, around: Surroundings) -> Iterator[str]:
        """Yields the values that the execution's env files give its secrets, to be masked."""
        for cwd, file in launch.env_files:
            with suppress(OSError, ValueError):  # the step that reads it hears of that
                path = places.path_from(places.path_from(around.project, cwd), file)
                yield from (v for _, name, v in entries_of(path) if v and name in launch.secrets)
                expanded = read_env_file(path, self.env)
                yield from filter(None, map(expanded.get, launch.secrets))

    def with_own(self, around: Surroundings, own: Mapping[str, str], python: str) -> Surroundings:
        """Adds the step's own variables, and those that activating its `python` would set."""
        if not python:
            return around._replace(own=tuple(own.items())) if own else around
        search_path = self._search_path(own)
        program = places.interpreter_of(around.folder, python, search_path)
        own = {**own, "PATH": f"{os.path.dirname(program)}:{search_path}"}
        withheld, versions = around.withheld, around.versions
        if environment := places.environment_of(program):
            own["VIRTUAL_ENV"] = environment
            withheld += ("PYTHONHOME",)
            versions += tuple(os.stat(f).st_ctime_ns for f in places.package_folders(environment))
        return around._replace(
            withheld=withheld, own=tuple(own.items()), python=program, versions=versions
        )

    def environment_in(self, around: Surroundings) -> dict[bytes, bytes]:
        """Raises ValueError if it names a variable that is not set."""
        if around.is_isolated:
            passed = {name: self.env[name] for name in ALWAYS_PASSED if name in self.env}
            return encoded(passed | {name: expand(value, self.env) for name, value in around.own})
        inherited = self._encoded | {
            b"PWD": os.fsencode(around.folder),
            PROJECT_DIR.encode(): os.fsencode(around.project),
        }
        for name in around.withheld:
            inherited.pop(os.fsencode(name), None)
        return inherited | encoded(dict(around.own)) if around.own else inherited

    def search_path_in(self, around: Surroundings) -> str:
        return self._search_path(dict(around.own))

    def _search_path(self, own: Mapping[str, str]) -> str:
        return own.get("PATH", self.env.get("PATH", os.defpath))


def encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {
        name.encode(_ENCODING, _ERRORS): value.encode(_ENCODING, _ERRORS)
        for name, value in variables.items()
    }
