"""A keeper's start. Its standard input is a socket, over which its engine sends it its journal."""

import gc
import os
import sys
from contextlib import suppress

from onward.runners.keeper.spawn import Spawned, own_python, spawn_interpreter

_signal = __import__("_signal")  # `signal`, which wraps it, takes 8 ms to import
_NEVER_IGNORED = (_signal.SIGCHLD, _signal.SIGHUP, _signal.SIGINT, _signal.SIGTERM)


def main(project: str, *, is_early: bool) -> None:
    gc.disable()  # imports make no garbage
    _close_inherited()
    for number in _NEVER_IGNORED:
        _signal.signal(number, _signal.SIG_DFL)
    engine, first = os.dup(0), None
    os.dup2(1, 0)  # now the null device, which steps inherit
    if is_early:
        with suppress(OSError):
            inode = os.stat(folder := os.path.realpath(project)).st_ino
            env = {**os.environb, b"PWD": os.fsencode(folder)}
            env[b"ONWARD_PROJECT_DIR"] = env[b"PWD"]
            first = spawn_interpreter(own_python(project, folder), folder, folder, env), inode
    _serve(project, engine, first)
    os._exit(0)  # idle interpreters leave when their channels close


def _serve(project: str, descriptor: int, first: tuple[Spawned, int] | None) -> None:
    """Loads the keeper, while its first interpreter loads too."""
    import json
    import signal
    import socket

    from onward.core.paths import KeeperFiles
    from onward.runners.keeper.keeper import Keeper
    from onward.runners.keeper.shared import KeeperState

    shared, engine = KeeperState(project), socket.socket(fileno=descriptor)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, shared.note_signal)
    if first:
        shared.interpreters.take_in(*first)
    gc.freeze()
    gc.enable()
    length, journals, *_ = socket.recv_fds(engine, 4, 1)
    if journals:
        os.set_inheritable(journal := journals[0], False)
        os.dup2(journal, 2)  # if it crashes, the traceback is there; readers pass over it
        place = engine.recv(int.from_bytes(length), socket.MSG_WAITALL)
        state, folder, name = json.loads(place)
        shared.settle_in(state, KeeperFiles(folder, name), journal)
        Keeper(shared, engine.detach()).serve()


def _close_inherited() -> None:
    """What the engine was given, such as the end of a pipe, must not last as long as a step."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with suppress(OSError):
                os.close(descriptor)


if __name__ == "__main__":
    main(sys.argv[1], is_early=sys.argv[2] == "early")
