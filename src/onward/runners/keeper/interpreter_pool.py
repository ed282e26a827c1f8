"""The keeper's pool of warm interpreters."""

import json
import os
import socket
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from onward.runners.keeper.child import Child
from onward.runners.keeper.processes import MARK

_MAX_IDLE = 16


class Interpreter(Child):
    def __init__(self, env: Mapping[str, str], project: str) -> None:
        self.env = env
        self._channel, theirs = socket.socketpair()
        self._reply = bytearray()
        with theirs:
            module = "onward.runners.keeper.interpreter"
            argv = [sys.executable, "-u", "-P", "-m", module, str(theirs.fileno())]
            # The step's own mark comes too late to be seen from outside, so this has one too.
            marked = {**env, MARK: os.urandom(12).hex()}
            super().__init__(argv, marked, project, [theirs.fileno()])
        self.channel = self._channel.fileno()
        self.listen_to(self.channel)

    def ask(self, request: dict[str, Any]) -> None:
        self._reply.clear()
        with suppress(OSError):  # if it has died, its exit code will say more
            self._channel.sendall(json.dumps(request).encode() + b"\n")

    def hear(self, data: bytes) -> None:
        self._reply += data

    @property
    def has_replied(self) -> bool:
        return self._reply.endswith(b"\n")

    def reply(self) -> dict[str, Any]:
        reply: dict[str, Any] = json.loads(self._reply)
        return reply

    def dismiss(self) -> None:
        """Tells it to exit as any Python program does, running its exit handlers."""
        with suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._channel.close()
        super().close()


class Interpreters:
    def __init__(self, project: str) -> None:
        self._project = project
        self._idle: list[Interpreter] = []
        self._lock = threading.Lock()

    def take(self, env: Mapping[str, str]) -> Interpreter:
        """Modules read their environment once, so only steps with the same `env` share one."""
        with self._lock:
            for interpreter in reversed(self._idle):
                if interpreter.env == env and not interpreter.has_exited:
                    self._idle.remove(interpreter)
                    return interpreter
        return Interpreter(env, self._project)

    def put_back(self, interpreter: Interpreter) -> None:
        with self._lock:
            self._idle.append(interpreter)
            if len(self._idle) > _MAX_IDLE:
                self._idle.pop(0).close()
