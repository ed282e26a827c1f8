"""The assets of a server, as commands use them."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from onward.cli.output import say
from onward.cli.remote.connection import Connection, looks, path_of
from onward.cli.remote.decoding import view_from
from onward.errors import Refused
from onward.project.asset_reader import Selectors, Survey
from onward.project.asset_views import AssetDetail, AssetNews, AssetStatus, AssetSurvey, SyncPreview
from onward.project.views import AuditEvent

OnEvent = Callable[[AuditEvent], None]


class RemoteAssets:
    """Has the methods of `Assets` and `AssetReader` that commands call."""

    def __init__(self, server: Connection) -> None:
        self._server = server

    def now(self) -> datetime:
        """Reads the server's clock, which gives the times of syncs."""
        return self._news(None).at

    def survey(self, select: Selectors = (), exclude: Selectors = ()) -> Survey:
        found = view_from(AssetSurvey, self._server.get("asset-survey", _chosen(select, exclude)))
        return Survey(found.assets, Refused(found.problems) if found.problems else None, found.halt)

    def show(self, name: str) -> AssetDetail:
        return view_from(AssetDetail, self._server.get(path_of("assets", name)))

    def evaluate(
        self, select: Selectors, exclude: Selectors, *, on_event: OnEvent
    ) -> Sequence[AssetStatus]:
        return self._request("evaluate", select, exclude, on_event)

    def sync(
        self, select: Selectors, exclude: Selectors, *, on_event: OnEvent
    ) -> Sequence[AssetStatus]:
        return self._request("sync", select, exclude, on_event)

    def preview_sync(self, select: Selectors, exclude: Selectors) -> list[SyncPreview]:
        raise Refused("`assets sync --dry-run` cannot go through ONWARD_SERVER; run it on its host")

    def halt(self, select: Selectors, exclude: Selectors, *, reason: str | None) -> list[str]:
        body = {**_chosen(select, exclude), "reason": reason}
        return [*self._server.post("assets/halt", body)["halted"]]

    def resume(self, select: Selectors, exclude: Selectors) -> list[str]:
        reply = self._server.post("assets/resume", _chosen(select, exclude))
        for name in reply.get("leftOut", ()):
            why = "its next sync may repeat an effect. To allow that, resume it by its name"
            say(f"onward: {name} stays suspended, because {why}.")
        return [*reply["resumed"]]

    def _request(
        self, verb: str, select: Selectors, exclude: Selectors, on_event: OnEvent
    ) -> Sequence[AssetStatus]:
        """Asks the server's engine, and waits until that has met the request."""
        news = self._news(None)
        asked = self._server.post(f"assets/{verb}", _chosen(select, exclude))["assets"]
        names = {view_from(AssetStatus, one).asset for one in asked}
        for _ in looks():
            news = self._server.patiently(partial(self._news, news.latest))
            for event in news.events:
                on_event(event)
            if names.isdisjoint(news.requested):
                break
        return self._server.patiently(partial(self.survey, select, exclude)).assets

    def _news(self, after: int | None) -> AssetNews:
        return view_from(AssetNews, self._server.get("asset-news", {"after": after}))


def _chosen(select: Selectors, exclude: Selectors) -> dict[str, list[str]]:
    return {"select": [*select], "exclude": [*exclude]}
