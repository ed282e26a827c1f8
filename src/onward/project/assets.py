"""The Python API for assets: `Project(...).assets`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from onward.core.clock import LOOK_SECONDS
from onward.definitions.assets.graph import Graph
from onward.definitions.assets.selectors import select as selected
from onward.engine import run_modes
from onward.engine.assets.syncs import facts_of_sync, withdraw_halted, withdraw_unstarted
from onward.engine.services import Services
from onward.engine.signals import Signals, noting_signals
from onward.engine.workspace import Workspace
from onward.errors import NotFound, OnwardError, Refused, StillLoading, Unsyncable
from onward.project.asset_reader import (
    GLANCE_SECONDS,
    AssetReader,
    Selectors,
    assets_ahead,
    current_state,
    survey_of,
)
from onward.project.asset_syncs import sync_previews
from onward.project.asset_views import AssetDetail, AssetStatus, SyncPreview
from onward.project.reader import event_reporter
from onward.project.views import AuditEvent
from onward.rules.assets import guardrails
from onward.rules.assets.reconcile import Limits
from onward.rules.assets.records import ALL_ASSETS, AssetRecord, Request, Suspension, event
from onward.rules.assets.requests import unsyncable
from onward.rules.records import Event
from onward.rules.transitions import Status

OnEvent = Callable[[AuditEvent], None] | None
_Rule = Callable[[Services, AssetRecord, float], list[Event]]

_log = logging.getLogger("onward")


class Assets:
    """Each method but `show` takes selectors; none means every asset. Results have upstreams first.

    With `detach`, a request is only committed, for a server to take up.
    """

    def __init__(self, workspace: Workspace, actor: str) -> None:
        self._workspace = workspace
        self._actor = actor

    def status(self, select: Selectors = (), exclude: Selectors = ()) -> list[AssetStatus]:
        """Raises Refused while the files are invalid."""
        survey = AssetReader(self._workspace).survey(select, exclude)
        if survey.error:
            raise survey.error
        return list(survey.assets)

    def show(self, name: str) -> AssetDetail:
        """Gives one asset's status, with its checks' last output and what holds it back."""
        return AssetReader(self._workspace).show(name)

    def reconcile(
        self, select: Selectors = (), exclude: Selectors = (), *, on_event: OnEvent = None
    ) -> list[AssetStatus]:
        """Evaluates and syncs until nothing can go on without a timer or a person."""
        graph = self._graph(launches=True)
        names = selected(graph, select, exclude)
        with self._workspace.open(create=True) as services:
            with noting_signals() as signals, services.as_engine(is_server=False) as owner:
                if services.mirror:
                    services.mirror.await_current_disk(signals)
                if not services.leader.take_lead():
                    raise Refused(
                        "another engine reconciles this project; see `onward assets status`"
                    )
                report = event_reporter(services.ledger, on_event)
                limits = Limits(set(names), services.clock.now())
                run_modes.reconcile(services, owner, graph, limits, set(names), signals, report)
                report()
            return _outcome(services, graph, names, signals)

    def evaluate(
        self,
        select: Selectors = (),
        exclude: Selectors = (),
        *,
        on_event: OnEvent = None,
        detach: bool = False,
    ) -> list[AssetStatus]:
        """Checks their conditions now, and syncs nothing."""
        return self._request(Request.EVALUATE, select, exclude, on_event, detach)

    def sync(
        self,
        select: Selectors = (),
        exclude: Selectors = (),
        *,
        on_event: OnEvent = None,
        detach: bool = False,
    ) -> list[AssetStatus]:
        """Syncs and then evaluates them, whatever their state, cooldown or `autoSync`.

        It passes over those that are suspended or blocked, and is refused if `select` has no other.
        """
        return self._request(Request.SYNC, select, exclude, on_event, detach)

    def preview_sync(self, select: Selectors = (), exclude: Selectors = ()) -> list[SyncPreview]:
        graph = self._graph(launches=False)
        names = selected(graph, select, exclude)
        with self._workspace.open() as services:
            state = current_state(services, graph, assets_ahead(services))
        return sync_previews(state, names)

    def halt(
        self, select: Selectors = (), exclude: Selectors = (), *, reason: str | None = None
    ) -> list[str]:
        """No sync of theirs starts until `resume`. Returns those that were not halted before."""

        def halt(services: Services, record: AssetRecord, now: float) -> list[Event]:
            withdraw_unstarted(services.ledger, record, self._actor, now)
            events = guardrails.halt(record, now, self._actor, reason)
            withdraw_halted(services.ledger, services.runner, [record])
            return events

        return self._change(select, exclude, halt)

    def resume(self, select: Selectors = (), exclude: Selectors = ()) -> list[str]:
        """Lifts suspensions and cooldowns. Returns those that had one.

        An asset whose next sync would repeat an effect is resumed only if `select` has its name.
        """
        named = {selector.strip() for selector in ([select] if isinstance(select, str) else select)}

        def resume(_: Services, record: AssetRecord, now: float) -> list[Event]:
            if record.suspension == Suspension.UNSAFE and record.name not in named:
                _log.warning(
                    "%s stays suspended, because %s. To allow that, resume it by its name.",
                    record.name,
                    record.suspended_reason,
                )
                return []
            return guardrails.resume(record, now, self._actor)

        return self._change(select, exclude, resume)

    def _graph(self, *, launches: bool) -> Graph:
        graph = self._workspace.graph(launches=launches)
        for warning in graph.warnings if launches else ():
            _log.warning("%s", warning)
        return graph

    def _change(self, select: Selectors, exclude: Selectors, rule: _Rule) -> list[str]:
        try:
            graph = AssetReader(self._workspace, GLANCE_SECONDS).as_written().graph
        except NotFound:
            raise
        except (Refused, StillLoading):
            # A broken file must not stand in the way of stopping everything.
            with self._workspace.open() as services:
                stored = assets_ahead(services) or services.ledger.assets.all()
                names = [] if select or exclude else list(stored)
            if not names:
                names = selected(self._graph(launches=False), select, exclude)
        else:
            names = selected(graph, select, exclude)
        with self._workspace.open(create=True) as services, _writing_through(services):
            # An asset that has left the files may come back, with the record that it has.
            others = () if select or exclude else (*services.ledger.assets.all(), ALL_ASSETS)
            changed = _edit(services, [*dict.fromkeys([*names, *others])], rule)
        shown = set(names) - {ALL_ASSETS}
        return [name for name in changed if name in shown]

    def _request(
        self,
        request: Request,
        select: Selectors,
        exclude: Selectors,
        on_event: OnEvent,
        detach: bool,
    ) -> list[AssetStatus]:
        """Commits a request for the leader. With no leader, this process leads, for it alone."""
        graph = self._graph(launches=not detach)
        names = selected(graph, select, exclude)

        def ask(services: Services, record: AssetRecord, now: float) -> list[Event]:
            if request == Request.SYNC and _is_being_met(services, graph, record):
                return []
            record.request = request if request == Request.SYNC else record.request or request
            message = f"{self._actor} asked to {request} it."
            return [event(record, now, "requested", request, message, self._actor)]

        def commit(services: Services) -> None:
            if request == Request.SYNC and select:
                _require_syncable(services, graph, names)
            _edit(services, names, ask)

        with self._workspace.open(create=True) as services:
            if detach:
                with _writing_through(services):
                    commit(services)
                return list(survey_of(services, graph, names).assets)
            with noting_signals() as signals, services.as_engine(is_server=False) as owner:
                if services.mirror:
                    services.mirror.await_current_disk(signals)
                commit(services)
                report = event_reporter(services.ledger, on_event)
                while not (signals.told_to_stop or signals.interrupts):
                    if services.leader.take_lead():
                        to_sync = set(names if request == Request.SYNC else ())
                        run_modes.reconcile(
                            services, owner, graph, Limits(()), to_sync, signals, report
                        )
                        break
                    if services.ledger.assets.requested().isdisjoint(names):
                        break
                    services.clock.pause(LOOK_SECONDS)
                    report()
                report()
            return _outcome(services, graph, names, signals)


def _outcome(
    services: Services, graph: Graph, names: Sequence[str], signals: Signals
) -> list[AssetStatus]:
    """Raises OnwardError if a signal has cut the work short, and no asset would show that."""
    assets = list(survey_of(services, graph, names).assets)
    is_cut_short = signals.told_to_stop or signals.interrupts
    if is_cut_short and all(asset.state == "READY" for asset in assets):
        raise OnwardError("it was stopped by a signal, so the assets may not be up to date")
    return assets


def _require_syncable(services: Services, graph: Graph, names: Sequence[str]) -> None:
    passed_over = unsyncable(current_state(services, graph, None), names)
    if len(passed_over) == len(names):
        lines = [f"{name} was not synced: {why}" for name, why in passed_over.items()]
        raise Unsyncable("\n".join(lines[:20]))


def _is_being_met(services: Services, graph: Graph, record: AssetRecord) -> bool:
    """Tells whether a sync that somebody asked for, of the same definition, is under way."""
    is_edited = record.evaluated_at and record.definition != graph.assets[record.name].definition
    if record.request != Request.SYNCING or not record.sync or is_edited:
        return False
    sync = services.ledger.executions.get(record.sync)
    return sync is not None and sync.status in (Status.QUEUED, Status.RUNNING)


def _edit(services: Services, names: Sequence[str], rule: _Rule) -> list[str]:
    """Returns the assets that the rule changed."""
    ledger, now, changed = services.ledger, services.clock.now(), []
    with ledger.transaction():
        stored = ledger.assets.all()
        for name in names:
            record = stored.get(name) or replace(stored.get(ALL_ASSETS, AssetRecord("")), name=name)
            # The end of a sync comes first, so that a resume also lifts what that leads to.
            sync = facts_of_sync(services.ledger, record)
            before = guardrails.follow_sync(record, sync, services.settings, now) if sync else []
            if events := rule(services, record, now):
                ledger.save_assets([record], before + events, is_news=True)
                changed.append(name)
    return changed


def _writing_through(services: Services) -> AbstractContextManager[None]:
    return services.mirror.writing_through() if services.mirror else nullcontext()
