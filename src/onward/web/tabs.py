"""Telling open pages when to fetch themselves again."""

import asyncio
import threading
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from fastapi.concurrency import run_in_threadpool

from onward.project.server import Server

_LOOK_SECONDS = 0.5
_TOLD_PER_LOOK = 2  # on average, since each one costs a page, in the process of the engine
_TOLD_AT_ONCE = 30


@dataclass(eq=False)
class _Tab:
    session: str
    seen: object = None  # the pulse when it was last told
    is_over: bool = False
    has_news: asyncio.Event = field(default_factory=asyncio.Event)


class Tabs:
    """Looks at the ledger once for all open pages. If there are many, they take turns."""

    def __init__(self, server: Server, stopped: threading.Event) -> None:
        self._server, self._stopped = server, stopped
        self._tabs: dict[_Tab, None] = {}  # the one that has waited longest is first
        self._watching: asyncio.Task[None] | None = None

    async def changes(self, session: str) -> AsyncIterator[None]:
        """Yields when the page may be out of date, until the session or the server ends."""
        self._tabs[tab := _Tab(session)] = None
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            while await tab.has_news.wait() and not tab.is_over:
                tab.has_news.clear()
                yield
        finally:
            self._tabs.pop(tab, None)

    async def _watch(self) -> None:
        allowance = _TOLD_AT_ONCE
        try:
            while (tabs := list(self._tabs)) and not self._stopped.is_set():
                pulse, live = await run_in_threadpool(self._server.pulse, {t.session for t in tabs})
                self._end([tab for tab in tabs if tab.session not in live])
                behind = [tab for tab in tabs if tab in self._tabs and tab.seen != pulse]
                for tab in behind[:allowance]:
                    self._tabs[tab], tab.seen = self._tabs.pop(tab), pulse
                    tab.has_news.set()
                allowance = min(max(0, allowance - len(behind)) + _TOLD_PER_LOOK, _TOLD_AT_ONCE)
                await asyncio.sleep(_LOOK_SECONDS)
        finally:
            self._end(list(self._tabs))

    def _end(self, tabs: list[_Tab]) -> None:
        for tab in tabs:
            self._tabs.pop(tab, None)
            tab.is_over = True
            tab.has_news.set()
