"""Starting a step's process. This imports little, so a keeper can use it before it has loaded."""

import errno
import os
import sys
import time
from collections.abc import Mapping, Sequence

from onward.runners.new_session import start_session

_socket = __import__("_socket")  # `socket`, which wraps it, takes 8 ms to import

MARK = "ONWARD_MARK"
_INTERPRETER = os.path.realpath(f"{os.path.dirname(__file__)}/../interpreter/start.py")


class Spawned:
    """A new process in a session of its own, and the keeper's ends of what connects the two."""

    def __init__(
        self, argv: Sequence[str], env: dict[bytes, bytes], folder: str, *, talks: bool = False
    ) -> None:
        """Raises OSError or ValueError. One that `talks` gets a socket, and its number."""
        ends: list[int] = []  # ours and theirs in turn
        try:
            ends += os.pipe()
            ends += os.pipe()
            ends += [end.detach() for end in _socket.socketpair()] if talks else []
            self.pid = _spawn(argv, env, folder, ends[1::2])
        except BaseException:
            for end in ends[::2]:
                os.close(end)
            raise
        finally:
            for end in ends[1::2]:
                os.close(end)
        self.stdout, self.stderr, self.channel = ends[0], ends[2], ends[4] if talks else -1
        self.folder, self.at, self.mark = folder, time.time(), env[MARK.encode()].decode()


def own_python(project: str, release: str) -> str:
    """Returns this Python or, if it is inside `project`, the same path inside `release`."""
    python = sys.executable
    return release + python.removeprefix(project) if python.startswith(f"{project}/") else python


def spawn_interpreter(
    python: str, project: str, folder: str, env: Mapping[bytes, bytes]
) -> Spawned:
    # The step's own mark comes too late to be seen from outside, so this has one too.
    marked = {**env, MARK.encode(): b"%s@" % os.urandom(12).hex().encode()}
    return Spawned([python, "-u", "-P", _INTERPRETER, project], marked, folder, talks=True)


def _spawn(argv: Sequence[str], env: dict[bytes, bytes], folder: str, passed: list[int]) -> int:
    """Its standard input is the keeper's own, which is empty."""
    os.chdir(folder)  # `posix_spawn` cannot, and the keeper itself names no relative path
    program = argv[0] if "/" in argv[0] else _on_path(argv[0], env)
    stdout, stderr, *channel = passed
    return start_session(program, [*argv], env, (0, stdout, stderr), *channel)


def _on_path(name: str, env: Mapping[bytes, bytes]) -> str:
    failure = errno.ENOENT
    for folder in os.fsdecode(env.get(b"PATH", os.defpath)).split(":"):
        if os.access(path := f"{folder or '.'}/{name}", os.F_OK):
            if os.access(path, os.X_OK) and not os.path.isdir(path):
                return path
            failure = errno.EACCES
    raise OSError(failure, os.strerror(failure), name)
