"""Attempts that run on one host while another has the say. The ledger carries word both ways."""

import json
from collections.abc import Iterable

from onward.core.attempts import Attempt, Outcome, Receipt
from onward.engine.hosts.leases import HostLeases, host_of
from onward.ledger.hosts import Leases
from onward.ledger.ledger import Ledger
from onward.rules.executions.late_receipts import take_late_receipt, waits_to_take
from onward.runners.keeper.journal import receipt_from
from onward.runners.local import LocalRunner


class OtherHosts:
    """Watches the attempts of other hosts, and reports on those of this one to their owners."""

    def __init__(self, ledger: Ledger, local: LocalRunner, engines: HostLeases, host: str) -> None:
        self._ledger, self._relays = ledger, ledger.relays
        self._leases = Leases(ledger.database)
        self._local = local
        self._engines = engines
        self._host = host

    def has(self, keeper: str) -> bool:
        is_foreign = "@" in keeper and host_of(keeper) != self._host
        return is_foreign and not self._local.has_journal(keeper)

    def observe(self, attempts: Iterable[Attempt]) -> list[Receipt]:
        live, handed_over = self._leases.live_hosts(), self._relays.receipts()
        receipts = []
        for attempt in attempts:
            if attempt in handed_over:
                receipts.append(receipt_from(json.loads(handed_over[attempt])))
            elif (host := host_of(attempt.keeper)) not in live:
                error = f"was on the host {host[1:]}, whose lease ran out"
                receipts.append(
                    Receipt(attempt.id, Outcome.IN_DOUBT, error=error, is_unconfirmed=True)
                )
        return receipts

    def stop(self, attempts: Iterable[Attempt]) -> None:
        for attempt in attempts:
            self._relays.ask_to_stop(attempt)

    def relay(self, now: float) -> None:
        """Carries stop requests to this host's attempts, and their receipts to other hosts."""
        unheard = self._relays.unheard(self._local.keepers())
        self._local.stop(one.attempt for one in unheard if one.is_unwanted)
        ours = {
            one.attempt.id: one
            for one in unheard
            if one.is_unconfirmed or (one.owner and not self._engines.is_here(one.owner))
        }
        for receipt in self._local.observe(one.attempt for one in ours.values()):
            one, text = ours[receipt.attempt], json.dumps(receipt._asdict())
            if one.is_unconfirmed:
                self._take_late(one.attempt, receipt, text, now)
            else:
                self._relays.hand_over(one.attempt, text)

    def _take_late(self, attempt: Attempt, receipt: Receipt, text: str, now: float) -> None:
        ledger = self._ledger
        with ledger.transaction(writes=False):
            record = ledger.executions.get(attempt.execution)
            step = next(ledger.steps_of(attempt.execution).at([attempt.step]), None)
        if not (record and step) or waits_to_take(record, step, attempt.number):
            return
        with ledger.transaction():
            latest = ledger.executions.get(record.id)  # there is none if it has just been pruned
            is_unchanged = latest and latest.revision == record.revision
            if is_unchanged and self._relays.confirm_if_first(attempt, receipt, text):
                take_late_receipt(state := ledger.load(record.id), attempt, receipt, now)
                ledger.save(state)
