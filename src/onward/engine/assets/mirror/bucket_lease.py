"""The lease on reconciling: one object, changed only by conditional writes.

No clocks are compared. A lease has run out when one watcher has seen it unchanged for its length.
"""

import os
import socket

from onward.core.bucket import Bucket, Version
from onward.engine.assets.mirror.formats import FORMAT, Holder, decode, encode
from onward.runners.keeper.fence import uptime
from onward.runners.liveness.fence_writer import FenceWriter

_KEY = "assets/lease.json"
_RENEWALS = 6  # within its length


class BucketLease:
    """Takes and renews the lease for one disk, and moves the fence with each renewal."""

    def __init__(self, bucket: Bucket, fence: FenceWriter, seconds: float) -> None:
        self.holder: Holder | None = None
        """Another disk that had it when last seen."""
        self.is_holder_alive = False
        self._bucket = bucket
        self._fence = fence
        self._seconds = seconds
        self._version: Version | None = None  # of this process's latest write
        self._renew_at = 0.0
        self._is_store_fit = False
        self._watched: tuple[Version, float] | None = None  # and since when

    @property
    def is_taken(self) -> bool:
        return self._version is not None

    def take(self, disk: str) -> bool:
        """Tries to take the lease.

        One in this disk's name is left over, since only one process of a disk may ask at a time.
        """
        if not self._is_store_fit:
            self._bucket.verify_conditions()
            self._is_store_fit = True
        holder, version = self._read()
        if holder and version and holder.disk not in (None, disk):
            if self._watched is None or self._watched[0] != version:
                self.is_holder_alive = self._watched is not None
                self._watched = version, uptime()
            self.holder = holder
            if uptime() < self._watched[1] + holder.seconds:
                return False
        self.holder, self.is_holder_alive, self._watched = None, False, None
        return self._write(disk, version)

    def keep(self, disk: str) -> bool:
        """Renews it when that is due. Returns False if another disk has had it."""
        if uptime() < self._renew_at or self._write(disk, self._version):
            return True
        holder, version = self._read()  # an earlier write may have been made, and its answer lost
        if holder and holder.disk == disk:
            self._version = version
            return True
        self._version = None
        return False

    def confirm(self, disk: str) -> bool:
        """Tells whether it is still held. If so, a successor will find all written up to now."""
        holder, _ = self._read()
        if holder is None or holder.disk != disk:
            self._version = None
        return self.is_taken

    def release(self) -> None:
        self._put(None, self._version)
        self._version = None

    def _write(self, disk: str, over: Version | None) -> bool:
        began = uptime()
        try:
            with self._fence.renewing():
                if (version := self._put(disk, over)) is None:
                    raise _Outdone
        except _Outdone:
            return False
        self._version, self._renew_at = version, began + self._seconds / _RENEWALS
        return True

    def _put(self, disk: str | None, over: Version | None) -> Version | None:
        holder = Holder(FORMAT, disk, socket.gethostname(), self._seconds, os.urandom(8).hex())
        return self._bucket.put_if(_KEY, encode(holder), over)

    def _read(self) -> tuple[Holder | None, Version | None]:
        if (found := self._bucket.get_versioned(_KEY)) is None:
            return None, None
        return decode(Holder, found[0], f"{_KEY} in the bucket {self._bucket}"), found[1]


class _Outdone(Exception):
    """The lease was not as last seen, so the write was refused and the fence must not move."""
