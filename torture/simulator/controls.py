"""The promises of pools, limits, events, pauses, ticks and `after`, judged from outside."""

import json
from collections import Counter

from torture.simulator.projects import NOTE, POOL
from torture.verdict import hold

_MAY_RUN = "SELECT 1 FROM attempts WHERE outcome IS NULL OR is_unconfirmed"
_LIVE = (
    "SELECT workflow, backfill_limit FROM executions"
    " WHERE status IN ('RUNNING', 'AWAITING_APPROVAL')"
)


class Controls:
    def __init__(self, project, witness, ledger):
        self._witness, self._ledger = witness, ledger
        self._project = project
        self._statuses = project.follower.workflow.triggers[-1].status * bool(
            project.follower.workflow.triggers_of("after")
        )
        self._events = Counter()  # by execution: those sent, less those taken
        self._taken, self._occasions, self._noted = set(), set(), set()
        self._ends = {}  # by follower: the execution and the status that it follows
        self._is_paused = False

    def note_backup(self):
        return self._events.copy(), set(self._taken), set(self._occasions), self._is_paused

    def on_going_back(self, noted):
        self._events, self._taken, self._occasions, self._is_paused = noted

    def has_event(self, id):
        return self._events[id] > 0

    def on_start(self, launch, running):
        if launch.step == NOTE:  # nobody retries those
            work = self._ends.get(launch.execution, launch.execution)
            hold(work not in self._noted, "2: a follower's step ran twice")
            self._noted.add(work)
        if self._is_in_pool(launch):
            size = self._project.settings.pools[POOL]
            hold(sum(map(self._is_in_pool, running)) < size, "a pool is over its size")

    def on_commit(self, rows):
        for _, *rest in (row for row in rows if row[0] == "created"):
            self._note_new(*rest)
        for _, id, path, type, reason in (row for row in rows if row[0] == "event"):
            self._events[id] += type == "event.sent"
            if type in ("workflow.paused", "workflow.unpaused"):
                self._is_paused = type == "workflow.paused"
            elif type == "execution.started" and not id.startswith("x"):
                hold(not (self._is_paused and reason in ("after", "schedule")), "paused, it began")
            elif type == "event.taken":
                self._note_taken(id, path)
            elif (status := type.removeprefix("execution.").upper()) in self._statuses:
                is_followed = (id, status) in self._occasions or not id.startswith("x")
                hold(is_followed or self._ledger.is_behind_or_held(), "an end was not followed")
        self._check_limits()

    def check_at_rest(self, ids):
        open_attempts = self._ledger.database.rows(_MAY_RUN)
        hold(open_attempts or not self._ledger.places.holders(POOL), "a pool has leaked a place")
        counted = self._ledger.database.rows("SELECT status, count(*) FROM executions GROUP BY 1")
        hold(self._ledger.totals.executions() == dict(counted), "the totals have drifted")
        for id in filter(self._ledger.executions.get, ids):
            kept = len(self._ledger.sent_events.not_taken(id))
            hold(kept >= self._events[id], "an event was lost")

    def _note_new(self, id, workflow, scheduled_at, payload):
        if workflow == "next":
            ended = json.loads(payload or "{}").get("execution")
            occasion = (ended["id"], ended["status"]) if ended else scheduled_at
            hold(occasion not in self._occasions, f"{'an end' if ended else 'a tick'} ran twice")
            self._occasions.add(occasion)
            self._ends |= {id: occasion} if ended else {}

    def _note_taken(self, id, path):
        for step in self._ledger.steps_of(id).at([path]):
            hold(step.output_text not in self._taken, "an event was taken twice")
            self._taken.add(step.output_text)
        self._events[id] -= 1

    def _check_limits(self):
        live = self._ledger.database.rows(_LIVE)
        for flow in (self._project.plan.workflow, self._project.follower.workflow):
            count = sum(name == flow.name for name, _ in live)
            hold(count <= (flow.concurrency or count), "a workflow is over its concurrency")
        hold(sum(bool(limit) for _, limit in live) <= 1, "a backfill is over its concurrency")

    def _is_in_pool(self, launch):
        if launch.is_check or launch.asset:
            return False
        if launch.step == NOTE:
            return bool(self._project.follower.workflow.steps[0].stated_pool)
        return any(step.stated_pool for step in self._witness.steps_to(launch.step))
