"""Choosing the parts that the settings ask for: one host, one with a bucket, or several."""

import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from onward.core.clock import Clock
from onward.core.paths import execution_folder
from onward.definitions.settings.model import Settings
from onward.engine.assets.gate import SyncGate
from onward.engine.assets.leader import FileLeader, Leader
from onward.engine.call_plans import plan_of_call
from onward.engine.ledger_setup import open_database
from onward.engine.loop_files import LoopFiles
from onward.engine.pools import Pools
from onward.engine.preparer import Preparer
from onward.engine.services import Services
from onward.engine.triggers.after import start_followers
from onward.ledger.hold import CountFile, no_count_file
from onward.ledger.ledger import Ledger
from onward.ledger.notifications import Routing
from onward.runners.courier_process import Courier
from onward.runners.liveness.engines import LiveEngines
from onward.runners.local import LocalRunner
from onward.runners.router import Fence, Router, no_fence
from onward.runners.temporal.runner import QueueRunner

if TYPE_CHECKING:
    from onward.engine.assets.mirror.client import MirrorClient
    from onward.engine.hosts.remote_attempts import OtherHosts


class _Deployment(NamedTuple):
    """The parts that depend on who else may use the ledger or the bucket."""

    base: str  # begins the names of this host's lock files
    local: LocalRunner
    engines: LiveEngines
    leader: Leader
    fence_for: Fence = no_fence
    gate: SyncGate = SyncGate()
    other_hosts: "OtherHosts | None" = None
    mirror: "MirrorClient | None" = None


def open_ledger(project: Path, settings: Settings, *, create: bool) -> Ledger:
    database = open_database(project, settings, create=create)
    folder_of = partial(execution_folder, state := str(settings.state_folder(project)))
    is_stand_in = database.name == ":memory:"  # for a ledger yet to be made, which has no count
    count_file_for = no_count_file if is_stand_in else partial(CountFile, state, database.name)
    ledger = Ledger(
        database,
        folder_of,
        Routing(settings.notify.route, settings.notify.quiet_restarts),
        count_file_for,
        keeps_folders=settings.has_bucket,
    )
    ledger.on_finish = partial(start_followers, project, settings, weakref.proxy(ledger), Clock())
    return ledger


@contextmanager
def open_services(project: Path, settings: Settings, *, create: bool) -> Iterator[Services]:
    """Opens the services on a connection of their own."""
    ledger = open_ledger(project, settings, create=create)
    with closing(ledger.database), services_on(ledger, project, settings) as services:
        yield services


@contextmanager
def services_on(ledger: Ledger, project: Path, settings: Settings) -> Iterator[Services]:
    """Builds the services around a connection, which stays open when they are closed."""
    state, queue_news = str(settings.state_folder(project)), threading.Event()
    if settings.is_postgres:
        parts = _several_hosts(project, state, settings, ledger, queue_news)
    else:
        parts = _one_host(project, state, settings)
        if settings.has_bucket:
            another = partial(open_ledger, project, settings, create=False)
            parts = _with_mirror(parts, settings, ledger, another)
    queues = QueueRunner(str(project), state, settings, parts.local.wakeup.ring)
    elsewhere = [parts.other_hosts] if parts.other_hosts else []
    runner = Router(parts.local, queues, elsewhere, parts.fence_for, settings.bucket_values)
    runner.withhold(settings.credentials)
    with closing(runner):
        yield Services(
            project=project,
            state_dir=state,
            settings=settings,
            ledger=ledger,
            runner=runner,
            pools=(pools := Pools(ledger, settings.pools, Clock())),
            preparer=Preparer(
                LoopFiles(project, state, settings).rows,
                pools.take,
                partial(plan_of_call, project, settings),
            ),
            courier=Courier(f"{parts.base}-courier"),
            engines=parts.engines,
            leader=parts.leader,
            gate=parts.gate,
            queue_news=queue_news,
            end_wait=parts.local.wakeup.ring,
            other_hosts=parts.other_hosts,
            mirror=parts.mirror,
            worker_queues=queues,
        )


def _one_host(project: Path, state: str, settings: Settings) -> _Deployment:
    # Who is alive belongs with the ledger: all who share it must see the same locks.
    base = str(settings.ledger_file(project))
    local = LocalRunner(str(project), state, f"{base}-keepers", secrets_dir=settings.secrets_dir)
    leader = FileLeader(f"{base}-engines/.reconciler")
    return _Deployment(base, local, LiveEngines(f"{base}-engines"), leader)


def _with_mirror(
    parts: _Deployment, settings: Settings, ledger: Ledger, open_ledger: Callable[[], Ledger]
) -> _Deployment:
    from onward.engine.assets.mirror.client import MirrorClient
    from onward.engine.assets.mirror.gate import MirrorGate
    from onward.engine.assets.mirror.leader import BucketLeader
    from onward.engine.assets.mirror.writer import MirrorWriter

    writer = MirrorWriter(f"{parts.base}-engines", settings, open_ledger, parts.local.wakeup.ring)
    return parts._replace(
        leader=BucketLeader(writer),
        fence_for=writer.fence_for,
        gate=MirrorGate(ledger, writer),
        mirror=MirrorClient(ledger, writer, settings, Clock()),
    )


def _several_hosts(
    project: Path, state: str, settings: Settings, ledger: Ledger, queue_news: threading.Event
) -> _Deployment:
    from onward.engine.hosts.leader import RoleLeader
    from onward.engine.hosts.leases import HostLeases, host_name
    from onward.engine.hosts.remote_attempts import OtherHosts
    from onward.ledger.backends.postgres import Postgres

    def on_queued() -> None:
        queue_news.set()
        local.wakeup.ring()

    assert isinstance(ledger.database, Postgres)
    host = host_name(base := f"{state}/ledger-{ledger.id}")
    local = LocalRunner(str(project), state, f"{base}-keepers", host, settings.secrets_dir)
    leases = HostLeases(base, host, ledger.database, settings.lease_duration, on_queued)
    leader, others = RoleLeader(ledger.database, leases), OtherHosts(ledger, local, leases, host)
    return _Deployment(base, local, leases, leader, leases.fence_for, other_hosts=others)
