"""The Python API for assets: `Project(...).assets`."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from onward.definitions.assets.graph import Graph
from onward.definitions.assets.selectors import select as selected
from onward.definitions.problems import InvalidDefinition
from onward.engine import run_modes
from onward.engine.assets.mirror import gate
from onward.engine.assets.reconciler import facts_of_sync, restore_loop
from onward.engine.services import LOOK_SECONDS, Services
from onward.engine.signals import noting_signals
from onward.engine.workspace import Workspace
from onward.errors import Refused
from onward.project.reader import event_reporter
from onward.project.views import AuditEvent, View, moment, moment_or_none
from onward.rules.assets import guardrails
from onward.rules.assets.explain import blocked_by, state_of, why_not_ready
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
        """Runs the loop until nothing can go on without a timer or a person."""
        graph = self._graph(launches=True)
        names = selected(graph, select, exclude)
        with self._workspace.open(create=True) as services:
            with noting_signals() as signals, services.presence.enter(is_server=False) as owner:
                gate.await_current_disk(services, signals)
                if not services.presence.take_up_reconciling():
                    raise Refused(
                        "another engine reconciles this project; see `onward assets status`"
                    )
                report, limits = (
                    event_reporter(services, on_event),
                    Limits(set(names), services.now()),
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
            board = _board(services, graph, gate.assets_ahead(services))
        previews: dict[str, SyncPreview] = {}
        mended: set[str] = set()
        for name in names:
            record = board.records[name]
            if record.suspension or not mended.issuperset(board.blockers[name]):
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
            gate.withdraw_unstarted(services, record, self._actor)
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
                stored = gate.assets_ahead(services) or services.ledger.assets.all()
                names = [] if select or exclude else list(stored)
            if not names:
                raise
        if not select and not exclude and ALL_ASSETS not in names:
            names.append(ALL_ASSETS)
        with self._workspace.open(create=True) as services, gate.writing_through(services):
            return [name for name in _edit(services, names, rule) if name != ALL_ASSETS]

    def _request(
        self,
        request: Request,
        select: Selectors,
        exclude: Selectors,
        on_event: OnEvent,
        detach: bool,
    ) -> list[AssetStatus]:
        """Whoever reconciles takes it up. If nobody does, this process does, for requests only."""
        graph = self._graph(launches=not detach)
        names = selected(graph, select, exclude)

        def ask(_: Services, record: AssetRecord, now: float) -> list[Event]:
            record.request = request if request == Request.SYNC else record.request or request
            message = f"{self._actor} asked to {request} it."
            return [event(record, now, "requested", request, message, self._actor)]

        with self._workspace.open(create=True) as services:
            if detach:
                with gate.writing_through(services):
                    _edit(services, names, ask)
                return _statuses(services, graph, names)
            with noting_signals() as signals, services.presence.enter(is_server=False) as owner:
                gate.await_current_disk(services, signals)
                _edit(services, names, ask)
                report = event_reporter(services, on_event)
                while not (signals.told_to_stop or signals.interrupts):
                    if services.presence.take_up_reconciling():
                        to_sync = set(names if request == Request.SYNC else ())
                        run_modes.reconcile(
                            services, owner, graph, Limits(()), to_sync, signals, report
                        )
                        break
                    if services.ledger.assets.requested().isdisjoint(names):
                        break
                    services.pause(LOOK_SECONDS)
                    report()
                report()
            return _statuses(services, graph, names)


def _edit(services: Services, names: Sequence[str], rule: _Rule) -> list[str]:
    """Returns the assets that the rule changed."""
    ledger, now, changed = services.ledger, services.now(), []
    with ledger.transaction():
        stored = ledger.assets.all()
        for name in names:
            record = stored.get(name) or AssetRecord(name)
            # The end of a sync comes first, so that a resume also lifts what that leads to.
            sync = facts_of_sync(services, record)
            before = guardrails.follow_sync(record, sync, services.settings, now) if sync else []
            if events := rule(services, record, now):
                ledger.save_assets([record], before + events, is_news=True)
                changed.append(name)
    return changed


def _board(services: Services, graph: Graph, ahead: dict[str, AssetRecord] | None) -> AssetsState:
    if ahead:
        loop = Reconciliation(graph, ahead, services.settings, Limits(()))
    else:
        with services.ledger.transaction(writes=False):
            loop = restore_loop(services, graph, Limits(()))
    loop.settle(services.now())
    return loop.board


def _statuses(services: Services, graph: Graph, names: Sequence[str]) -> list[AssetStatus]:
    ahead = gate.assets_ahead(services)
    board, syncs = (
        _board(services, graph, ahead),
        {} if ahead else services.ledger.assets.latest_syncs(),
    )
    return [_status(board, name, syncs.get(name)) for name in names]


def _status(board: AssetsState, name: str, sync: tuple[str, str, float] | None) -> AssetStatus:
    record = board.records[name]
    why, at = record.suspended_reason, record.suspended_at
    return AssetStatus(
        asset=name,
        state=state_of(board, name),
        reason=why_not_ready(board, name) or None,
        evaluated_at=moment_or_none(record.evaluated_at),
        blocked_by=tuple(blocked_by(board, name)),
        suspended=Suspended(why, moment(at)) if why and at else None,
        upstreams=tuple(board.graph.assets[name].upstreams),
        last_sync=LastSync(sync[0], sync[1], moment(sync[2])) if sync else None,
    )
