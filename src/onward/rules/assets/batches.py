"""Starting a batch: when it has gathered, and which syncs and checks are its parts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice

from onward.core.attempts import Receipt
from onward.definitions.assets.graph import Asset, Check
from onward.rules.assets.apply_evaluation import begin_paying
from onward.rules.assets.evaluation import Evaluation
from onward.rules.assets.members import MAX_MEMBERS, choose_members
from onward.rules.assets.next_action import Start, Work
from onward.rules.assets.records import Request, SyncEnd
from onward.rules.assets.slots import Claim, Slots
from onward.rules.assets.state import AssetsState


class Batches:
    """Starts the parts of each batch, which hold its one claim until the last of them has ended."""

    def __init__(
        self, state: AssetsState, slots: Slots, evaluations: Mapping[str, Evaluation]
    ) -> None:
        self._state = state
        self._slots = slots
        self._evaluations = evaluations
        self._awaited: dict[str, dict[Asset, None]] = {}  # by origin: the evaluations to come first
        self._running_checks: dict[tuple[str, str, int | None], Claim] = {}

    def has_gathered(self, claim: Claim) -> bool:
        """A batch of syncs waits for the evaluations that were due with it, which may add to it."""
        if not (claim.work is Work.SYNC and claim.together):
            return True
        if (awaited := self._awaited.get(claim.together)) is None:
            busy = (*self._slots.waiting, *self._slots.holding)
            ours = (asset for asset in busy if asset.origin == claim.together)
            awaited = dict.fromkeys(filter(self._is_evaluating, ours))
            self._awaited[claim.together] = awaited
        while awaited and not self._is_evaluating(next(reversed(awaited))):
            awaited.popitem()
        return not awaited

    def note_evaluated(self, asset: Asset) -> None:
        self._awaited.get(asset.origin, {}).pop(asset, None)

    def start_syncs(
        self, claim: Claim, may_start_on: Callable[[Asset, int], bool], now: float
    ) -> Iterator[Start]:
        """Starts the syncs that wait, those below them that may follow, and the tests of all."""
        state, number, due = self._state, self._state.next_change(), set(self._slots.line(claim))
        del self._awaited[claim.together]
        for asset, sync, checks, change in choose_members(
            state, claim.together, number, due, may_start_on, now
        ):
            state.answers.drop(asset.name)
            if change:
                state.owe(asset.name, change)
            state.edit(asset.name).batch = number
            if sync:
                self._slots.hold(asset, claim)
                yield Start(asset.name, sync, number)
            else:
                begin_paying(state.records[asset.name])
            for key, check in checks.items():
                yield self._begin_check(Start(asset.name, check, number, key), claim)

    def start_checks(self, claim: Claim) -> Iterator[Start]:
        """Starts the checks that wait, and those of the evaluations that are about to follow."""
        number, answers = self._state.next_change(), self._state.answers
        starts = (
            Start(name, check, number, key)
            for name, asset in self._state.graph.assets.items()
            for _, key, check in self._checks_ahead(asset)
            if check.together == claim.together and not answers.has(name, key)
        )
        for start in islice(starts, MAX_MEMBERS):
            yield self._begin_check(start, claim)

    def end_check(self, start: Start, receipt: Receipt | None, now: float) -> None:
        self._state.answers.put(start.asset, start.key, start.batch or 0, receipt, now)
        self._slots.release(self._running_checks.pop((start.asset, start.key, start.batch)))

    def _begin_check(self, start: Start, claim: Claim) -> Start:
        self._state.answers.expect(start.asset, start.key, start.batch or 0)
        self._running_checks[start.asset, start.key, start.batch] = claim
        self._slots.take(claim)
        return start

    def _is_evaluating(self, asset: Asset) -> bool:
        claim = self._slots.holding.get(asset) or self._slots.waiting.get(asset)
        return claim is not None and claim.work is not Work.SYNC

    def _checks_ahead(self, asset: Asset) -> Iterable[tuple[int | None, str, Check]]:
        state, name = self._state, asset.name
        if name in self._evaluations:
            return self._evaluations[name].checks_left()
        record, claim = state.records[name], self._slots.waiting.get(asset)
        is_next = (claim and claim.work is Work.EVALUATE) or record.request == Request.EVALUATE
        is_soon = record.sync_end or (name in state.must_evaluate and record.debt is None)
        if record.is_syncing or asset.flaw or not (is_next or is_soon):
            return ()
        return asset.checks() if all(map(self._is_built, asset.tested_with)) else ()

    def _is_built(self, name: str) -> bool:
        """Tells whether a test may read it. One that reads it too soon fails for no good reason."""
        record = self._state.records[name]
        if record.sync_end == SyncEnd.COMPLETED:
            return record.owed is None
        return not (record.is_syncing or record.half_done or record.debt or record.sync_end)
