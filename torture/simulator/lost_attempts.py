"""The promises about attempts on hosts out of reach, and about their receipts when those come."""

import json

from onward.core.attempts import AttemptNumber, Outcome, Receipt, attempt_id
from torture.verdict import hold

_UNCONFIRMED = "SELECT execution, keeper FROM attempts WHERE is_unconfirmed"


class LostAttempts:
    def __init__(self, fleet, witness, ledger):
        self._fleet, self._witness, self._ledger = fleet, witness, ledger
        self._latest = {}  # the id of each step's latest attempt
        self._undecided = {}  # by step: its lost attempt, while nobody has settled that

    def on_going_back(self):
        self._undecided.clear()

    def on_commit(self, rows):
        for kind, id, path, mark, number in rows:
            if kind == "lost":
                self._witness.on_lost((id, path), _id_of(mark, number))
                if number > 0:
                    self._undecided[id, path] = _id_of(mark, number)
            elif kind == "heard":
                self._check_late_receipt((id, path), _id_of(mark, number), rows)
            elif kind == "attempt" and number > 0:
                self._latest[id, path] = _id_of(mark, number)
        for _, id, path, _, new in (row for row in rows if row[0] == "step"):
            if new not in ("INTERRUPTED", "CANCELLED", "RUNNING"):
                self._undecided.pop((id, path), None)
        for _, id, path, type, _ in (row for row in rows if row[0] == "event"):
            if type == "ledger.confirmed":
                self._undecided.clear()
            elif type == "step.resolved":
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
        moves = [row[3:] for row in rows if row[:3] == ("step", *step)]
        if self._undecided.get(step) == attempt and self._has_completed(attempt):
            hold(moves, "1: a late result was dropped")
        for old, new in moves:
            hold(old in ("INTERRUPTED", "CANCELLED"), "a late receipt undid a decision")
            if not self._witness.has_gone_back:
                hold(attempt == self._latest[step], "a late receipt ended a later attempt")
            if new == "COMPLETED" and step[0].startswith("x"):
                self._witness.results[step] = json.dumps(attempt)
            if new == "FAILED" and self._is_optional(*step):
                is_passed = ("event", *step, "step.tolerated", "failed") in rows
                hold(is_passed, "a late failure of an optional step stopped its execution")

    def _has_completed(self, attempt):
        receipts = (keeper.journal.get(attempt) for keeper in self._fleet.keepers.values())
        return any(receipt and receipt.outcome == Outcome.COMPLETED for receipt in receipts)

    def _is_optional(self, id, path):
        record = self._ledger.record_of(id)
        if not (id.startswith("x") and path[0] == "s" and path.isalnum()):
            return False
        is_over = record.deadline is not None or record.is_cancelled
        return self._witness.steps_to(path)[0].continue_on_failure_ and not is_over


def _id_of(mark, number):
    return attempt_id(mark, AttemptNumber.from_stored(number))
