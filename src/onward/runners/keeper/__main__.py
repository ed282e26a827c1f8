"""A keeper's start. Its standard input is a socket, over which its engine sends it its journal."""

import gc
import json
import os
import signal
import socket
import sys
from contextlib import suppress

from onward.core.paths import KeeperFiles
from onward.runners.keeper.keeper import Keeper
from onward.runners.keeper.shared import KeeperState


def main(project: str, *, is_early: bool) -> None:
    _close_inherited()
    engine = socket.socket(fileno=os.dup(0))
    os.dup2(1, 0)  # now the null device, which steps inherit
    shared = KeeperState(project)
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, shared.note_signal)
    if is_early:
        with suppress(OSError):
            shared.interpreters.start_first()
    gc.freeze()
    length, journals, *_ = socket.recv_fds(engine, 4, 1)
    if journals:
        os.set_inheritable(journal := journals[0], False)
        os.dup2(journal, 2)  # if it crashes, the traceback is there; readers pass over it
        place = engine.recv(int.from_bytes(length), socket.MSG_WAITALL)
        state, folder, name = json.loads(place)
        shared.settle_in(state, KeeperFiles(folder, name), journal)
        Keeper(shared, engine.detach()).serve()
    os._exit(0)  # idle interpreters leave when their channels close


def _close_inherited() -> None:
    """What the engine was given, such as the end of a pipe, must not last as long as a step."""
    for descriptor in map(int, os.listdir("/dev/fd")):
        if descriptor > 2:
            with suppress(OSError):
                os.close(descriptor)


if __name__ == "__main__":
    main(sys.argv[1], is_early=sys.argv[2] == "early")
