"""The promises about attempts on hosts out of reach, and about their receipts when those come."""

import json

from onward.core.attempts import AttemptNumber, Outcome, Receipt, attempt_id
from torture.verdict import hold

_UNCONFIRMED = "SELECT execution, keeper FROM attempts WHERE is_unconfirmed"


class LostAttempts:
    def __init__(self, fleet, witness, ledger):
        self._fleet, self._witness, self._ledger = fleet, witness, ledger
        self._latest = {}  # the id of each step's latest attempt

    def on_commit(self, rows):
        for kind, id, path, mark, number in rows:
            if kind == "lost":
                self._witness.on_lost((id, path), _id_of(mark, number))
            elif kind == "heard":
                self._check_late_receipt((id, path), _id_of(mark, number), rows)
            elif kind == "attempt" and number > 0:
                self._latest[id, path] = _id_of(mark, number)
        for _, id, path, type, _ in (row for row in rows if row[0] == "event"):
            if type == "step.resolved":
                self._make_sure_of_end(id, path)
            elif type == "pool.freed" or (type == "execution.retried" and self._witness.is_forcing):
                self._make_sure_of_end(id)

    def unconfirmed(self):
        """Returns the execution and the host of each attempt that nobody has heard the end of."""
        rows = self._ledger.database.rows(_UNCONFIRMED)
        return [(id, self._fleet.keepers[keeper].host) for id, keeper in rows]

    def _make_sure_of_end(self, id, path=None):
        """A person who says that a lost attempt is over has been to its host, and ended it."""
        for process in list(self._fleet.processes.values()):
            launch = process.launch
            is_meant = launch.execution == id and path in (None, launch.step)
            if is_meant and launch.attempt in self._witness.lost:
                self._fleet.end(process, Receipt(launch.attempt, Outcome.IN_DOUBT, error="killed"))

    def _check_late_receipt(self, step, attempt, rows):
        hold(all(row[0] != "attempt" for row in rows), "a late receipt started a step")
        for old, new in (row[3:] for row in rows if row[:3] == ("step", *step)):
            hold(old in ("INTERRUPTED", "CANCELLED"), "a late receipt undid a decision")
            if not self._witness.has_gone_back:
                hold(attempt == self._latest[step], "a late receipt ended a later attempt")
            if new == "COMPLETED" and step[0].startswith("x"):
                self._witness.results[step] = json.dumps(attempt)


def _id_of(mark, number):
    return attempt_id(mark, AttemptNumber.from_stored(number))
