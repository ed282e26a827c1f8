"""`onward worker`: running the attempts that engines put on queues. It needs no ledger."""

import math
import re
import time
from collections.abc import Callable, Collection
from contextlib import closing
from pathlib import Path

from onward.definitions.settings.model import Settings
from onward.definitions.settings.temporal import QUEUE_PATTERN, QUEUE_RULE, why_no_queues
from onward.engine.bucket_access import verify_bucket
from onward.engine.ledger_setup import make_private
from onward.engine.reload.sources import webhook_credentials
from onward.engine.signals import noting_signals
from onward.errors import Refused
from onward.runners.temporal.loop_thread import LoopThread
from onward.runners.temporal.warning import warn
from onward.runners.temporal.worker_keeper import WorkerKeeper


def work(
    project: Path, settings: Settings, queues: Collection[str], tell: Callable[[str], None]
) -> None:
    _validate(settings, queues)
    verify_bucket(settings)
    from onward.runners.temporal.activities import Activities
    from onward.runners.temporal.connection import Connection
    from onward.runners.temporal.worker import Worker

    assert settings.temporal
    state = settings.state_folder(project)
    try:
        make_private(state)
        keeper = WorkerKeeper(str(project), str(state), settings.secrets_dir, tell)
    except OSError as error:
        raise Refused(f"cannot keep state in {error.filename}: {error.strerror}") from None
    keeper.runner.withhold([*settings.credentials, *webhook_credentials(project)])
    activities = Activities(Connection(settings.temporal, str(project)))
    worker = Worker(activities, keeper, settings.max_concurrent_steps, tell)
    with noting_signals() as signals, closing(keeper), closing(LoopThread()) as background:
        working, stop_at = background.start(worker.work(queues)), math.inf
        while not working.done():
            keeper.turn()
            if (signals.told_to_stop or signals.interrupts) and stop_at == math.inf:
                stop_at = time.monotonic() + settings.termination_grace_period_seconds
                background.loop.call_soon_threadsafe(worker.draining.set)
                tell("Taking no more steps.")
            elif signals.interrupts > 1 or time.monotonic() >= stop_at:
                if worker.is_busy:
                    warn("Stopping with steps unfinished, which will be in doubt.")
                return
        working.result()


def _validate(settings: Settings, queues: Collection[str]) -> None:
    if not queues:
        raise Refused("name at least one queue")
    for queue in (queue for queue in queues if not re.fullmatch(QUEUE_PATTERN, queue)):
        raise Refused(f"{queue[:120]!r} cannot be a queue; {QUEUE_RULE}")
    if why := why_no_queues(settings.temporal):
        raise Refused(why)
