"""How an execution's files lie in a bucket.

Each key holds its attempt, so a host that was taken for lost can never write over a later one.
"""

import json
from collections.abc import Iterator
from typing import NamedTuple

from onward.core.bucket import Bucket


class ManifestEntry(NamedTuple):
    """One thing in an artifacts folder. A file's object is named by its place in the manifest."""

    path: str
    kind: str  # file, folder or link
    size: int = 0
    is_executable: bool = False
    target: str = ""  # of a link


class Segment(NamedTuple):
    """A part of a log. The last one is written again as it grows."""

    key: str
    start: int
    end: int


class ExecutionObjects(NamedTuple):
    """The logs and artifacts of one execution in a bucket.

    It owns every key below `executions/<uid>`. An attempt's artifacts count as stored only once its
    manifest is there.
    """

    bucket: Bucket
    uid: str

    def segment_key(self, attempt: str, start: int) -> str:
        return f"{self._top}/logs/{attempt}/{start:016}"

    def file_key(self, attempt: str, index: int) -> str:
        return f"{self._top}/artifacts/{attempt}/{index}"

    def put_manifest(self, attempt: str, entries: list[ManifestEntry]) -> None:
        """Records that all of an attempt's files are in the bucket, so call it last."""
        content = json.dumps([entry._asdict() for entry in entries]).encode()
        self.bucket.put(f"{self._top}/manifests/{attempt}", content)

    def manifest(self, attempt: str) -> list[ManifestEntry] | None:
        content = self.bucket.get(f"{self._top}/manifests/{attempt}")
        return (
            None if content is None else [ManifestEntry(**entry) for entry in json.loads(content)]
        )

    def attempts_with(self, kind: str) -> set[str]:
        """Returns the attempts that have objects of that kind: `logs` or `manifests`."""
        return {key.split("/")[3] for key in self.bucket.list(f"{self._top}/{kind}")}

    def segments(self, attempt: str, start: int = 0) -> list[Segment]:
        """Returns the parts of an attempt's log in order, from the one that begins at `start`."""
        after = self.segment_key(attempt, start - 1) if start else None
        sizes = self.bucket.list(f"{self._top}/logs/{attempt}", after)
        starts = {key: int(key.rpartition("/")[2]) for key in sorted(sizes)}
        return [Segment(key, at, at + sizes[key]) for key, at in starts.items()]

    def read(self, segments: list[Segment], start: int, end: int) -> Iterator[bytes]:
        for key, first, last in segments:
            yield from self.bucket.read(key, max(start, first) - first, min(end, last) - first)

    def remove(self) -> None:
        self.bucket.delete(self.bucket.list(self._top))

    @property
    def _top(self) -> str:
        return f"executions/{self.uid}"
