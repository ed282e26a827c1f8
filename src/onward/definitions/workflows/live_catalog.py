"""A project's workflows, kept parsed for as long as the process lives, and following edits."""

import math
import os
import threading
import time
from functools import lru_cache
from pathlib import Path

from onward.definitions.workflows.catalog import Catalog
from onward.definitions.workflows.files import read_folder
from onward.definitions.workflows.listing import Listed, Listing
from onward.definitions.workflows.plan import Plan

_FEW_FILES = 32  # to look at so many costs less than a commit
_REST_SECONDS_PER_FILE = 0.0002


class LiveCatalog:
    """Gives each workflow as its files are now, at a cost that does not grow with the project.

    The files of the workflow that is asked for are looked at every time, and all files whenever
    the answer would be a refusal. Otherwise a large project rests between full looks, a second for
    each 5,000 files, so only a clash of names can go unseen, and no longer than that.
    """

    def __init__(self, project: Path) -> None:
        self._project = project
        self._catalog: Catalog | None = None
        self._with_file: Catalog | None = None
        self._began = self._rests_until = -math.inf
        self._lock = threading.Lock()

    def now(self) -> Catalog:
        """Looks at every file. It returns the very same catalog if nothing has changed."""
        asked = time.monotonic()
        with self._lock:
            if self._catalog is None or self._began <= asked:  # else one look serves all who waited
                began, before = time.monotonic(), self._catalog
                reading = read_folder(self._project, before.reading if before else None)
                if before is None or reading != before.reading:
                    self._catalog = Catalog(self._project, (), reading, before)
                rest = len(reading.files) * _REST_SECONDS_PER_FILE
                self._began, self._rests_until = began, time.monotonic() + rest
            assert self._catalog
            return self._catalog

    def listing(self) -> Listing:
        return self._recent().listing

    def followers(self, name: str) -> list[Listed]:
        followers = self._recent().followers(name)
        is_current = all(listed.is_current() for listed in followers)
        return followers if is_current else self.now().followers(name)

    def for_name(self, name: str, *, is_watched: bool = False) -> Catalog:
        """Returns a catalog to ask for that name. If it `is_watched`, no full look is ever due."""
        kept = self._kept(is_watched=is_watched)
        if kept and name in kept and (listed := kept.listed(name)).plan and listed.is_current():
            return kept
        return self.now()

    def plan(self, name: str, file: Path | None = None) -> Plan:
        """Returns the workflow in `file` or, with no file, of `name`, or raises Refused."""
        if file is None:
            return self.for_name(name).plan(name)
        folder, last = self.now(), self._with_file
        is_same = last and last.reading is folder.reading and last.named[0].path == str(file)
        if not (last and is_same and last.named[0].is_current()):
            self._with_file = last = Catalog(self._project, [file], folder.reading)
        return last.plan_of_file()

    def _recent(self) -> Catalog:
        return self._kept(is_watched=False) or self.now()

    def _kept(self, *, is_watched: bool) -> Catalog | None:
        """Returns the last catalog, unless a full look is due and nobody is making it."""
        catalog = self._catalog
        if catalog is None or len(catalog.reading.files) <= _FEW_FILES:
            return None
        is_resting = is_watched or self._lock.locked() or time.monotonic() < self._rests_until
        return catalog if is_resting else None


_kept_for = lru_cache(maxsize=8)(LiveCatalog)
os.register_at_fork(after_in_child=_kept_for.cache_clear)  # another thread may hold a lock


def workflows_of(project: Path) -> LiveCatalog:
    return _kept_for(project)
