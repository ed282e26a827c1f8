"""Starting a keeper's process, which can be done while its engine is still loading.

This file imports next to nothing, so that it can come first.
"""

import os
import sys

from onward.runners.new_session import start_session

# `signal` and `socket`, which wrap these, take 8 ms to import.
_signal, _socket = __import__("_signal"), __import__("_socket")

_NOT_FOR_STEPS = (b"ONWARD_DATABASE_URL", b"ONWARD_MARK", b"ONWARD_SERVER", b"ONWARD_TOKEN")

_early: "list[KeeperProcess]" = []


def environment_for_steps() -> dict[bytes, bytes]:
    return {name: value for name, value in os.environb.items() if name not in _NOT_FOR_STEPS}


class KeeperProcess:
    """A keeper that waits to be told its ledger. It exits if its socket is closed first."""

    def __init__(self, project: str, *, is_early: bool = False) -> None:
        self.made_for = project, environment_for_steps(), os.getpid()
        ours, theirs = _socket.socketpair()
        when = "early" if is_early else "due"
        argv = [sys.executable, "-P", "-m", "onward.runners.keeper", project, when]
        try:
            with open(os.devnull, "r+b", buffering=0) as null:
                streams = theirs.fileno(), null.fileno(), null.fileno()
                self.pid = start_session(sys.executable, argv, self.made_for[1], streams)
            self.socket: int = ours.detach()
        finally:
            ours.close()
            theirs.close()

    def dismiss(self) -> None:
        """Ends one that has been told nothing."""
        os.close(self.socket)
        try:
            os.kill(self.pid, _signal.SIGKILL)
            os.waitpid(self.pid, 0)
        except OSError:  # the program that uses Onward reaps its children itself
            return


def keeper_for(project: str) -> KeeperProcess:
    """Returns the keeper that was started early, if it is as a new one would be, or a new one."""
    wanted = project, environment_for_steps(), os.getpid()
    for keeper in _early[:]:
        if keeper.made_for == wanted and _claim(keeper):
            return keeper
    return KeeperProcess(project)


class EarlyKeeper:
    """A block at whose start a keeper and its first interpreter begin to load, ahead of need."""

    def __init__(self, project: "str | os.PathLike[str]") -> None:
        self._project = project
        self._keeper: KeeperProcess | None = None

    def __enter__(self) -> None:
        try:
            project = os.path.abspath(self._project)
            if not any(keeper.made_for[0] == project for keeper in _early):
                self._keeper = KeeperProcess(project, is_early=True)
                _early.append(self._keeper)
        except OSError:  # whoever needs one tries again, and tells why not
            return

    def __exit__(self, *_: object) -> None:
        if self._keeper and _claim(self._keeper):
            self._keeper.dismiss()


def _claim(keeper: KeeperProcess) -> bool:
    """Of several threads, only one gets it."""
    try:
        _early.remove(keeper)
    except ValueError:
        return False
    return True
