"""Building the services, as the settings have them."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from onward.core.paths import execution_folder
from onward.definitions.settings.model import Settings
from onward.engine.ledger_setup import open_database
from onward.engine.services import Services
from onward.ledger.ledger import Ledger
from onward.runners.courier_process import Courier
from onward.runners.liveness.engines import Presence
from onward.runners.local import LocalRunner
from onward.runners.router import Router
from onward.runners.temporal.runner import QueueRunner


@contextmanager
def open_services(project: Path, settings: Settings, *, create: bool) -> Iterator[Services]:
    def open_ledger() -> Ledger:
        database = open_database(project, settings, create=create)
        return Ledger(database, partial(execution_folder, str(state)), settings.notify.route)

    state = settings.state_folder(project)
    ledger, mirror = open_ledger(), None
    presence: Presence
    if settings.is_postgres:
        from onward.engine.hosts.remote_attempts import join_hosts

        base = f"{state}/ledger-{ledger.id}"
        local, presence, hosts = join_hosts(project, settings, ledger, base)
    else:
        # Who is alive belongs with the ledger: all who share it must see the same locks.
        base, hosts = str(settings.ledger_file(project)), None
        local = LocalRunner(str(project), str(state), f"{base}-keepers")
        if settings.has_bucket:
            from onward.engine.assets.mirror.writer import Mirror

            mirror = Mirror(f"{base}-engines", settings, open_ledger, local.wakeup.ring)
        presence = mirror or Presence(f"{base}-engines")
    queues = QueueRunner(str(project), str(state), settings, local.wakeup.ring)
    runner = Router(local, presence, queues, [hosts] if hosts else [])
    courier = Courier(f"{base}-courier")
    ledger.keeps_folders, runner.bucket = settings.has_bucket, settings.bucket_values
    runner.withhold(settings.credentials)
    with closing(ledger.database), closing(runner):
        parts = (ledger, runner, presence, courier, hosts)
        yield Services(project, str(state), settings, *parts, mirror=mirror, queues=queues)
