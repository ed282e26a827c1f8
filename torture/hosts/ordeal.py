"""One mishap after another until the queue is done, and then the verdict."""

import itertools
import json
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import closing

import onward
from onward.ledger.backends import connect
from torture.hosts.replica import Replica, send
from torture.kills.project import CHECK, STEP, overlaps
from torture.verdict import hold

LEASE_SECONDS = 5
_REPLICAS = 3
_PATIENCE_SECONDS = 120
_STEPS = [
    {"id": "safe", "run": ["sh", "step"], "idempotent": True},
    {"id": "checked", "run": ["sh", "step"], "verify": ["sh", "check"]},
    {"id": "plain", "run": ["sh", "step"]},
]
_UNFINISHED = "status IN ('QUEUED', 'RUNNING') OR (status = 'INTERRUPTED' AND reason IS NULL)"


class Ordeal:
    def __init__(self, folder, postgres, seed):
        self._folder, self._postgres, self._dice = folder, postgres, random.Random(seed)
        self._names, self._replicas = itertools.count(), []
        self._frozen_whole = set()  # executions; their steps ran on when their host thawed
        self.tally, self.takeovers = Counter(), []
        recovery = {"autoResumeOnRestart": True, "policy": "RESUME_UNLESS_IN_DOUBT"}
        flow = {"name": "flow", "recovery": recovery | {"maxAutoResumeAttempts": 20}}
        settings = {"leaseDuration": f"{LEASE_SECONDS}s", "maxConcurrentSteps": 3}
        files = {
            "onward.yaml": json.dumps({"database": postgres.url, **settings}),
            "workflows/flow.yaml": json.dumps({**flow, "steps": _STEPS}),
            # With no bucket, an artifact would go with its host's disk.
            "step": STEP.replace('"$ONWARD_ARTIFACTS/value"', "/dev/null"),
            "check": CHECK,
            "log": "",
            "overlaps": "- -\n",
        }
        for name in ("workflows", "locks"):
            (folder / name).mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        self._api = onward.Project(folder)

    def run(self, executions):
        for number in range(executions):
            self._api.run("flow", id=f"x{number}", detach=True)
        mishaps = itertools.cycle([self._lose, self._freeze_engine, self._restart, self._freeze])
        try:
            self._replicas += (self._start() for _ in range(_REPLICAS))
            while self._until(self._has_all_busy_or_is_done) and self._count("status = 'QUEUED'"):
                mishap = next(mishaps)
                self.tally[mishap.__doc__] += 1
                mishap(self._dice.choice(self._replicas))
            self._until(lambda: not self._count(_UNFINISHED))
            self._step_in()
            self._until(lambda: self._count("status = 'COMPLETED'") == executions)
        finally:
            for replica in self._replicas:
                replica.lose()
        self._judge(executions)

    def _lose(self, replica):
        """a replica killed, with its disk"""
        began = time.monotonic()
        replica.lose()
        self._replicas[self._replicas.index(replica)] = self._start()
        self._await_takeover(replica, began)

    def _freeze_engine(self, replica):
        """an engine frozen past its lease"""
        replica.engine.suspend()
        self._await_takeover(replica, time.monotonic())
        replica.engine.resume()

    def _freeze(self, replica):
        """a whole replica frozen past its lease"""
        began, frozen = time.monotonic(), replica.freeze()
        self._frozen_whole.update(self._owned_by(replica))
        self._await_takeover(replica, began)
        send(frozen, signal.SIGCONT)

    def _restart(self, _):
        """PostgreSQL crashed and restarted"""
        self._postgres.stop()
        self._postgres.start()
        # Its first seconds are a grace, in which no lease runs out.
        age = "SELECT 1 WHERE now() > pg_postmaster_start_time() + interval '3 seconds'"
        self._until(lambda: self._rows(age))

    def _start(self):
        return Replica(self._folder, str(next(self._names)))

    def _await_takeover(self, replica, began):
        self._until(lambda: not self._owned_by(replica))
        self.takeovers.append(seconds := time.monotonic() - began)
        hold(seconds <= LEASE_SECONDS + 5, f"a takeover took {seconds:.1f} s")

    def _has_all_busy_or_is_done(self):
        return all(map(self._owned_by, self._replicas)) or not self._count("status = 'QUEUED'")

    def _owned_by(self, replica):
        sql = "SELECT id FROM executions WHERE owner LIKE ?"
        return [id for (id,) in self._rows(sql, f"server-{replica.engine.pid}-%")]

    def _count(self, condition):
        return self._rows(f"SELECT count(*) FROM executions WHERE {condition}")[0][0]

    def _rows(self, sql, *values):
        with closing(connect(self._postgres.url, 60)) as database:
            return database.rows(sql, values)

    def _until(self, condition):
        """It is stuck if no step does anything for a long time."""
        size = deadline = None
        while not condition():
            hold(all(replica.engine.poll() is None for replica in self._replicas), "a server died")
            if size != (size := (self._folder / "log").stat().st_size):
                deadline = time.monotonic() + _PATIENCE_SECONDS
            hold(time.monotonic() < deadline, "stuck")
            time.sleep(0.1)
        return True

    def _step_in(self):
        """As a careful person does: what had its effect is resolved, and the rest retried."""
        effects = self._effects()
        for execution in self._api.list(status="INTERRUPTED"):
            id = execution.id
            self.tally[f"stopped for a person: {execution.reason}"] += 1
            status, values = self._api.show(id).step("plain").status, effects[id, "plain"]
            if status == "PENDING" and self._api.audit(type="step.late_receipt", execution=id):
                self.tally["a late receipt said that the step in doubt had never started"] += 1
                hold(not values, f"2: plain of {id} is due again, though it had its effect")
            else:
                hold(status == "INTERRUPTED", f"{id} need not stop")
            if values:
                self._api.resolve(id, "plain", output=values[0], detach=True)
            else:
                self._api.retry(id, force=True, detach=True)

    def _effects(self):
        effects = defaultdict(list)
        for id, step, what, *rest in map(str.split, (self._folder / "log").open()):
            if what == "effect":
                effects[id, step].append(rest[0])
        return effects

    def _judge(self, executions):
        effects, exposed = self._effects(), self._frozen_whole
        for id, step in map(str.split, overlaps(self._folder)):
            hold(id in exposed and step != "plain", f"3: {step} of {id} overlapped")
            self.tally["a step ran again while its host was frozen whole"] += 1
        for execution in map(self._api.show, (f"x{number}" for number in range(executions))):
            self.tally["resumed by itself"] += execution.auto_resumes
            for step in execution.steps:
                values, where = effects[execution.id, step.id], f"{step.id} of {execution.id}"
                hold(step.output in values, f"1: {where} gave {step.output}, not {values}")
                if len(values) > 1 and not step.idempotent:
                    hold(step.has_verify and execution.id in exposed, f"2: {where} had two effects")
                    self.tally["a verified step thawed, and had its effect after all"] += 1
        self.tally["late receipts"] = len(self._api.audit(type="step.late_receipt"))
