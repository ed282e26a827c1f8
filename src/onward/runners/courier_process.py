"""Starting the process that sends notifications. A host has at most one for a ledger."""

import math
import os
import subprocess
import sys
import threading
import time

from onward.runners.liveness import locks

_REST_SECONDS = 1  # between starts, in case it dies at once


class Courier:
    def __init__(self, lock: str) -> None:
        self._lock = lock
        self._started_at = -math.inf

    def start(self, orders: str) -> None:
        """Starts one, unless one runs. It outlives its starter, and exits once nothing is due."""
        if time.monotonic() < self._started_at + _REST_SECONDS:
            return
        if (lock := locks.take(self._lock)) is None:
            return
        self._started_at = time.monotonic()
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "onward.engine.notifications.courier"],
                stdin=subprocess.PIPE,  # since addresses may hold passwords
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[lock],
                start_new_session=True,
            )
        finally:
            os.close(lock)
        try:
            threading.Thread(
                target=process.communicate, args=[orders.encode()], daemon=True
            ).start()
        except RuntimeError:  # there is no thread to be had, so a later start tries again
            with process:
                process.kill()
