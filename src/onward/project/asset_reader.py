"""Reading assets under the definitions that the engine works from."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from onward.definitions.assets.graph import Graph
from onward.definitions.assets.outline import graph_from
from onward.definitions.assets.selectors import require_asset
from onward.definitions.assets.selectors import select as selected
from onward.engine.assets.reconciler import restore_reconciliation
from onward.engine.services import Services
from onward.engine.workspace import Workspace
from onward.errors import NotFound, Refused, StillLoading
from onward.project.asset_syncs import Effects, effects_of_sync
from onward.project.asset_views import (
    AssetDetail,
    AssetNews,
    AssetStatus,
    RootCause,
    Suspended,
    check_views,
    root_cause_views,
    status_view,
    suspension_view,
)
from onward.project.views import event_view, moment
from onward.rules.assets.explain import needs_a_person
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import ALL_ASSETS, AssetRecord, Suspension
from onward.rules.assets.state import AssetsState
from onward.rules.transitions import Status

Selectors = Sequence[str]

_STOPPED = (Status.FAILED, Status.CANCELLED, Status.INTERRUPTED)

_MAX_NEWS = 5000  # events

GLANCE_SECONDS = 2
"""How long a page, or a halt, waits for a server to load the files."""


class Shown(NamedTuple):
    graph: Graph
    error: Refused | None = None  # the files are invalid, so the graph is the last good one


class Survey(NamedTuple):
    """Some assets, and all that a front end says around them."""

    assets: Sequence[AssetStatus] = ()
    error: Refused | None = None
    halt: Suspended | None = None  # of everything, so also of assets added later
    unsafe: Sequence[tuple[str, str]] = ()  # each with the effect that a resume may repeat
    troubled: Collection[str] = ()  # they need a person
    halted: Collection[str] = ()
    syncing: Collection[str] = ()
    failing: Collection[str] = ()  # failed syncs count against them
    root_causes: Callable[[str, int], Sequence[RootCause]] = lambda *_: ()  # at most that many


class AssetReader:
    """Reads the outline of a live engine, else the files, else the last outline of any engine."""

    def __init__(self, folder: str | os.PathLike[str], patience_seconds: float = 120) -> None:
        self._workspace = folder if isinstance(folder, Workspace) else Workspace(folder)
        self._patience_seconds = patience_seconds

    def survey(self, select: Selectors = (), exclude: Selectors = ()) -> Survey:
        (graph, error), names = self._choose(select, exclude)
        with self._workspace.open() as services:
            return survey_of(services, graph, names)._replace(error=error)

    def show(self, name: str) -> AssetDetail:
        graph, error = self._having(name)
        with self._workspace.open() as services:
            ahead = assets_ahead(services)
            state = current_state(services, graph, ahead)
            record = state.records[name]
            sync = services.ledger.executions.get(record.sync) if record.sync else None
        last = (sync.id, sync.status, sync.created_at) if sync else None
        is_stopped = sync is not None and sync.status in _STOPPED
        return AssetDetail(
            **vars(status_view(state, name, last)),
            checks=check_views(state, name),
            sync_failure=sync.message if sync and is_stopped else None,
            root_causes=root_cause_views(state, name),
            problems=str(error) if error else None,
        )

    def effects_of_sync(self, names: Sequence[str]) -> Effects:
        """Raises Refused while the files are invalid, as a sync does."""
        graph = self._workspace.graph(patience_seconds=self._patience_seconds)
        with self._workspace.open() as services:
            state = current_state(services, graph, assets_ahead(services))
        return effects_of_sync(self._workspace.folder, state, selected(graph, names, ()))

    def unsafe(self, select: Selectors = (), exclude: Selectors = ()) -> list[tuple[str, str]]:
        """Returns those that are resumed only by name, each with why it is suspended."""
        try:
            survey = self.survey(select, exclude)
        except (Refused, StillLoading):  # everything can be resumed, even with no good graph
            with self._workspace.open() as services:
                return _unsafe(services.ledger.assets.all().values())
        return list(survey.unsafe)

    def require(self, name: str) -> None:
        """Raises NotFound unless an asset has exactly this name, which is not a selector."""
        self._having(name)

    def as_written(self) -> Shown:
        """Returns the assets as the files have them now, or else the last good ones."""
        try:
            return Shown(self._workspace.graph(patience_seconds=self._patience_seconds))
        except NotFound:
            raise
        except (Refused, StillLoading) as error:
            with self._workspace.open() as services:
                outline = services.ledger.asset_outline.get()
            if not (outline and outline.assets):
                raise
            return Shown(graph_from(outline.assets), error if isinstance(error, Refused) else None)

    def _in_force(self) -> Shown:
        with self._workspace.open() as services:
            outline = services.ledger.asset_outline.get()
            if outline and outline.assets and services.engines.is_alive(outline.engine):
                error = Refused(outline.problems) if outline.problems else None
                return Shown(graph_from(outline.assets), error)
        return self.as_written()

    def _choose(self, select: Selectors, exclude: Selectors) -> tuple[Shown, list[str]]:
        shown = self._in_force()
        with suppress(Refused):
            return shown, selected(shown.graph, select, exclude)
        shown = self.as_written()  # it may name an asset that was added a moment ago
        return shown, selected(shown.graph, select, exclude)

    def _having(self, name: str) -> Shown:
        if name not in (shown := self._in_force()).graph.assets:
            require_asset((shown := self.as_written()).graph, name)
        return shown


def asset_news(services: Services, after: int | None) -> AssetNews:
    """Tells whose requests are yet to be met, and the events after the one of that number."""
    ledger = services.ledger
    with ledger.transaction(writes=False):
        requested, latest = sorted(ledger.assets.requested()), ledger.audit.latest()
        since = latest if after is None else max(after, latest - _MAX_NEWS)
        events = [event_view(e) for e in ledger.audit.events_after(since).values() if e.asset]
    return AssetNews(moment(services.clock.now()), tuple(requested), tuple(events), latest)


def assets_ahead(services: Services) -> dict[str, AssetRecord] | None:
    return services.mirror.assets_ahead() if services.mirror else None


def current_state(
    services: Services, graph: Graph, ahead: dict[str, AssetRecord] | None
) -> AssetsState:
    ledger, settings, now = services.ledger, services.settings, services.clock.now()
    if ahead:
        reconciliation = Reconciliation(graph, ahead, settings, Limits(()), now)
    else:
        with ledger.transaction(writes=False):
            reconciliation = restore_reconciliation(ledger, graph, settings, Limits(()), now)
    reconciliation.propagate(now)
    return reconciliation.state


def survey_of(services: Services, graph: Graph, names: Sequence[str]) -> Survey:
    ahead = assets_ahead(services)
    state = current_state(services, graph, ahead)
    syncs = {} if ahead else services.ledger.assets.latest_syncs()
    everything = ahead.get(ALL_ASSETS) if ahead else services.ledger.assets.get(ALL_ASSETS)
    return Survey(
        assets=[status_view(state, name, syncs.get(name)) for name in names],
        halt=suspension_view(everything) if everything else None,
        unsafe=_unsafe(state.records[name] for name in names),
        troubled={name for name in names if needs_a_person(state, name)},
        halted={name for name in names if state.records[name].suspension == Suspension.HALT},
        syncing={name for name in names if state.records[name].is_syncing},
        failing={name for name in names if state.records[name].failures},
        root_causes=partial(root_cause_views, state),
    )


def _unsafe(records: Iterable[AssetRecord]) -> list[tuple[str, str]]:
    return [
        (r.name, r.suspended_reason or "") for r in records if r.suspension == Suspension.UNSAFE
    ]
