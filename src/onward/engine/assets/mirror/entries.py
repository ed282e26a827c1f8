"""The mirror's numbered entries. Each is written once, whole, and only if its number is free."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from onward.core.bucket import Bucket
from onward.engine.assets.mirror.formats import MirrorEntry, decode, encode
from onward.errors import BucketRefused, BucketUnavailable
from onward.ledger.mirror import Position
from onward.rules.assets.mirror import Mirrored

_FOLDER = "assets/entries"
_READS_AT_ONCE = 16
_TRIES = 3


class _Missing(BucketRefused):
    pass


class Entries:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket

    def numbers(self) -> list[int]:
        found = (re.fullmatch(rf"{_FOLDER}/(\d+)\.json", key) for key in self._bucket.list(_FOLDER))
        return sorted(int(match[1]) for match in found if match)

    def beyond(self, known: Position, disk: str) -> tuple[Position, list[Mirrored] | None]:
        """Returns the latest entry and, if a ledger at `known` is behind that, all the assets."""
        for _ in range(_TRIES - 1):
            with suppress(_Missing):  # a new snapshot may have replaced it since it was listed
                return self._beyond(known, disk)
        return self._beyond(known, disk)

    def add(self, number: int, entry: MirrorEntry) -> None:
        content = encode(entry)
        is_new = self._bucket.put_if(_key(number), content, None)
        if not is_new and self._bucket.get(_key(number)) != content:
            raise BucketUnavailable(f"{self._name(number)} was written by another engine")

    def remove(self, numbers: Iterable[int]) -> None:
        self._bucket.delete(map(_key, numbers))

    def _beyond(self, known: Position, disk: str) -> tuple[Position, list[Mirrored] | None]:
        if not (numbers := self.numbers()):
            return Position(0, ""), None
        last = self._read(numbers[-1])
        latest = Position(numbers[-1], last.disk)
        # A crash can come between writing an entry and noting that in the ledger.
        if latest == known or (last.disk == disk and latest.number <= known.number + 1):
            return latest, None
        with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
            entries = [*pool.map(self._read, range(last.snapshot, latest.number)), last]
        assets = {asset.record.name: asset for entry in entries for asset in entry.assets}
        return latest, list(assets.values())

    def _read(self, number: int) -> MirrorEntry:
        if (content := self._bucket.get(_key(number))) is None:
            raise _Missing(f"{self._name(number)} is missing, so the assets cannot be restored")
        return decode(MirrorEntry, content, self._name(number))

    def _name(self, number: int) -> str:
        return f"{_key(number)} in the bucket {self._bucket}"


def _key(number: int) -> str:
    return f"{_FOLDER}/{number:012}.json"
