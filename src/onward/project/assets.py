"""The Python API for assets: `Project(...).assets`."""

import logging
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime

from onward.core.clock import LOOK_SECONDS
from onward.definitions.assets.graph import Graph
from onward.definitions.assets.selectors import select as selected
from onward.definitions.problems import InvalidDefinition
from onward.engine import run_modes
from onward.engine.assets.reconciler import restore_reconciliation
from onward.engine.assets.syncs import facts_of_sync, withdraw_unstarted
from onward.engine.services import Services
from onward.engine.signals import noting_signals
from onward.engine.workspace import Workspace
from onward.errors import Refused
from onward.project.reader import event_reporter
from onward.project.views import AuditEvent, View, moment, moment_or_none
from onward.rules.assets import guardrails
from onward.rules.assets.explain import blocked_by, status_of, why_not_ready
from onward.rules.assets.reconcile import Limits, Reconciliation
from onward.rules.assets.records import ALL_ASSETS, AssetRecord, Request, event
from onward.rules.assets.state import AssetsState
from onward.rules.records import Event

OnEvent = Callable[[AuditEvent], None] | None
Selectors = Sequence[str]
_Rule = Callable[[Services, AssetRecord, float], list[Event]]

_log = logging.getLogger("onward")


@dataclass(frozen=True)
class Suspended(View):
    reason: str
    at: datetime


@dataclass(frozen=True)
class LastSync(View):
    execution: str
    status: str
    at: datetime


@dataclass(frozen=True)
class AssetStatus(View):
    asset: str
    state: str
    reason: str | None
    evaluated_at: datetime | None
    blocked_by: tuple[str, ...]
    suspended: Suspended | None
    upstreams: tuple[str, ...]
    last_sync: LastSync | None


@dataclass(frozen=True)
class SyncPreview(View):
    asset: str
    sync: str
    commands: tuple[tuple[str, ...], ...]
    workflow: str | None


class Assets:
    """Each method takes selectors; none means every asset. Results have upstreams first.

    With `detach`, a request is only committed, for a server to take up.
    """

    def __init__(self, workspace: Workspace, actor: str) -> None:
        self._workspace = workspace
        self._actor = actor

    def status(self, select: Selectors = (), exclude: Selectors = ()) -> list[AssetStatus]:
        graph = self._graph(launches=False)
        names = selected(graph, select, exclude)
        with self._workspace.open() as services:
            return _statuses(services, graph, names)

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
                report, limits = (
                    event_reporter(services.ledger, on_event),
                    Limits(set(names), services.clock.now()),
                )
                run_modes.reconcile(services, owner, graph, limits, set(names), signals, report)
                report()
            return _statuses(services, graph, names)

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
        """Syncs and then evaluates them, whatever their state, cooldown or `autoSync`."""
        return self._request(Request.SYNC, select, exclude, on_event, detach)

    def preview_sync(self, select: Selectors = (), exclude: Selectors = ()) -> list[SyncPreview]:
        graph = self._graph(launches=False)
        names = selected(graph, select, exclude)
        with self._workspace.open() as services:
            state = _current_state(services, graph, _assets_ahead(services))
        previews: dict[str, SyncPreview] = {}
        mended: set[str] = set()
        for name in names:
            record = state.records[name]
            if record.suspension or not mended.issuperset(state.blockers[name]):
                continue
            mended.add(name)
            if sync := graph.assets[name].sync_for(record.drifted_entry):
                commands = tuple(tuple(stage.args) for stage in sync.stages)
                previews[name] = SyncPreview(name, sync.name, commands, sync.workflow)
        return list(previews.values())

    def halt(
        self, select: Selectors = (), exclude: Selectors = (), *, reason: str | None = None
    ) -> list[str]:
        """No sync of theirs starts until `resume`. Returns those that were not halted before."""

        def halt(services: Services, record: AssetRecord, now: float) -> list[Event]:
            withdraw_unstarted(services.ledger, record, self._actor, now)
            return guardrails.halt(record, now, self._actor, reason)

        return self._change(select, exclude, halt)

    def resume(self, select: Selectors = (), exclude: Selectors = ()) -> list[str]:
        """Lifts suspensions and cooldowns. Returns those that had one."""
        return self._change(
            select, exclude, lambda _, r, now: guardrails.resume(r, now, self._actor)
        )

    def _graph(self, *, launches: bool) -> Graph:
        graph = self._workspace.graph(launches=launches)
        for warning in graph.warnings if launches else ():
            _log.warning("%s", warning)
        return graph

    def _change(
        self,
        select: Selectors,
        exclude: Selectors,
        rule: _Rule,
    ) -> list[str]:
        try:
            names = selected(self._graph(launches=False), select, exclude)
        except InvalidDefinition:
            # A broken file must not stand in the way of stopping everything.
            with self._workspace.open() as services:
                stored = _assets_ahead(services) or services.ledger.assets.all()
                names = [] if select or exclude else list(stored)
            if not names:
                raise
        if not select and not exclude and ALL_ASSETS not in names:
            names.append(ALL_ASSETS)
        with self._workspace.open(create=True) as services, _writing_through(services):
            return [name for name in _edit(services, names, rule) if name != ALL_ASSETS]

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

        def ask(_: Services, record: AssetRecord, now: float) -> list[Event]:
            record.request = request if request == Request.SYNC else record.request or request
            message = f"{self._actor} asked to {request} it."
            return [event(record, now, "requested", request, message, self._actor)]

        with self._workspace.open(create=True) as services:
            if detach:
                with _writing_through(services):
                    _edit(services, names, ask)
                return _statuses(services, graph, names)
            with noting_signals() as signals, services.as_engine(is_server=False) as owner:
                if services.mirror:
                    services.mirror.await_current_disk(signals)
                _edit(services, names, ask)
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
            return _statuses(services, graph, names)


def _edit(services: Services, names: Sequence[str], rule: _Rule) -> list[str]:
    """Returns the assets that the rule changed."""
    ledger, now, changed = services.ledger, services.clock.now(), []
    with ledger.transaction():
        stored = ledger.assets.all()
        for name in names:
            record = stored.get(name) or AssetRecord(name)
            # The end of a sync comes first, so that a resume also lifts what that leads to.
            sync = facts_of_sync(services.ledger, record)
            before = guardrails.follow_sync(record, sync, services.settings, now) if sync else []
            if events := rule(services, record, now):
                ledger.save_assets([record], before + events, is_news=True)
                changed.append(name)
    return changed


def _assets_ahead(services: Services) -> dict[str, AssetRecord] | None:
    return services.mirror.assets_ahead() if services.mirror else None


def _writing_through(services: Services) -> AbstractContextManager[None]:
    return services.mirror.writing_through() if services.mirror else nullcontext()


def _current_state(
    services: Services, graph: Graph, ahead: dict[str, AssetRecord] | None
) -> AssetsState:
    ledger, settings, now = services.ledger, services.settings, services.clock.now()
    if ahead:
        reconciliation = Reconciliation(graph, ahead, settings, Limits(()))
    else:
        with ledger.transaction(writes=False):
            reconciliation = restore_reconciliation(ledger, graph, settings, Limits(()), now)
    reconciliation.propagate(now)
    return reconciliation.state


def _statuses(services: Services, graph: Graph, names: Sequence[str]) -> list[AssetStatus]:
    ahead = _assets_ahead(services)
    state, syncs = (
        _current_state(services, graph, ahead),
        {} if ahead else services.ledger.assets.latest_syncs(),
    )
    return [_status(state, name, syncs.get(name)) for name in names]


def _status(state: AssetsState, name: str, sync: tuple[str, str, float] | None) -> AssetStatus:
    record = state.records[name]
    why, at = record.suspended_reason, record.suspended_at
    return AssetStatus(
        asset=name,
        state=status_of(state, name),
        reason=why_not_ready(state, name) or None,
        evaluated_at=moment_or_none(record.evaluated_at),
        blocked_by=tuple(blocked_by(state, name)),
        suspended=Suspended(why, moment(at)) if why and at else None,
        upstreams=tuple(state.graph.assets[name].upstreams),
        last_sync=LastSync(sync[0], sync[1], moment(sync[2])) if sync else None,
    )
