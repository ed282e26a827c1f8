"""Where a step's process starts, and with which environment."""

import os
import sys
from collections.abc import Mapping
from typing import NamedTuple

from onward.core.attempts import Launch
from onward.core.variables import expand

_ENCODING, _ERRORS = sys.getfilesystemencoding(), sys.getfilesystemencodeerrors()
_PASSED_TO_ISOLATED = (
    *("PATH", "HOME", "USER", "LOGNAME"),
    *("LANG", "LC_ALL", "LC_CTYPE", "TZ", "TMPDIR"),
)


class Surroundings(NamedTuple):
    """All that a process takes from outside. Steps may share an interpreter only if it is equal."""

    folder: str  # with no link in it, so that an attempt stays in one release
    inode: int  # of that folder, since another can be moved to its place
    withheld: tuple[str, ...] = ()
    own: tuple[tuple[str, str], ...] = ()
    is_isolated: bool = False


class ProjectFolder:
    """The project's folder as it is now, and the environment that steps inherit."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.env = dict(os.environ)
        self._encoded = dict(os.environb)
        self._version = (0, 0)
        self._folder = path

    def surroundings_of(self, launch: Launch) -> Surroundings:
        """Raises OSError if the folder is gone."""
        job, status = launch.job, os.stat(self.path)
        if (version := (status.st_ino, status.st_ctime_ns)) != self._version:
            self._version, self._folder = version, os.path.realpath(self.path)
        withheld = () if job.is_trusted else tuple(filter(self.env.__contains__, launch.withheld))
        own = tuple(job.env.items())
        return Surroundings(self._folder, status.st_ino, withheld, own, job.is_isolated)

    def environment_in(self, around: Surroundings) -> dict[bytes, bytes]:
        """Raises ValueError if it names a variable that is not set."""
        if around.is_isolated:
            passed = {name: self.env[name] for name in _PASSED_TO_ISOLATED if name in self.env}
            return encoded(passed | {name: expand(value, self.env) for name, value in around.own})
        inherited = self._encoded | {b"PWD": os.fsencode(around.folder)}
        for name in around.withheld:
            del inherited[os.fsencode(name)]
        return inherited | encoded(dict(around.own)) if around.own else inherited


def encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {
        name.encode(_ENCODING, _ERRORS): value.encode(_ENCODING, _ERRORS)
        for name, value in variables.items()
    }
