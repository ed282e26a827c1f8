"""An engine's view of the pools, which it reads anew for each turn."""

from collections.abc import Container, Iterable, Mapping

from onward.core.attempts import Launch
from onward.core.clock import Clock
from onward.definitions.settings.pools import unknown_pool
from onward.errors import Overtaken, Refused
from onward.ledger.ledger import Ledger
from onward.rules.executions.preparation import TakePlace
from onward.rules.pools import Pool, StepId

_PATIENCE_SECONDS = 5  # with a step whose turn it is, before others may pass it
_PASSING_SECONDS = 60
_GONE_SIZE = 1024  # of a pool that the settings have lost, so that its steps hear of that


class Pools:
    """Gives out places, oldest first, and checks at the commit that no pool is over its size.

    A step may not come for its place, as when its engine is frozen. So that it cannot hold up the
    line, its execution is passed after a while, until it asks.
    """

    def __init__(self, ledger: Ledger, sizes: Mapping[str, int], clock: Clock) -> None:
        self._ledger = ledger
        self._sizes = sizes
        self._clock = clock
        self._ended: Container[str] = ()
        self._read: dict[str, Pool] = {}
        self._called_at: dict[str, dict[str, float]] = {}  # by pool, and then by execution

    def begin_turn(self, ended: Container[str] = ()) -> None:
        """`ended` has the attempts that give up their places in this turn's commit."""
        self._ended, self._read = ended, {}

    def called_up(self, name: str) -> list[StepId]:
        """Returns the steps that should ask for a place now."""
        pool = self._pool(name)
        return pool.line[: pool.free]

    def take(self, wish: TakePlace) -> bool:
        if wish.pool not in self._sizes:
            raise Refused(unknown_pool(wish.pool, self._sizes))
        pool, step = self._pool(wish.pool), (wish.execution, wish.step)
        called_at = self._called_at[wish.pool].pop(wish.execution, None)
        if called_at is not None and self._is_passed(called_at) and step not in pool.line:
            pool.line.insert(0, step)
        return pool.give_place(step)

    def require_room(self, launches: Iterable[Launch]) -> None:
        """Raises Overtaken if another engine has taken a place meanwhile. Call it once saved."""
        for name, id in {one.pool: one.execution for one in launches if one.pool}.items():
            if (pool := self._read.get(name)) and pool.given:
                self._ledger.database.keep_order()
                if len(self._ledger.places.holders(name)) > pool.size:
                    raise Overtaken(id)

    def _is_passed(self, called_at: float) -> bool:
        return self._clock.monotonic() >= called_at + _PATIENCE_SECONDS

    def _pool(self, name: str) -> Pool:
        if name not in self._read:
            places, now = self._ledger.places, self._clock.monotonic()
            size, before = self._sizes.get(name, _GONE_SIZE), self._called_at.get(name, {})
            called = {id: at for id, at in before.items() if now < at + _PASSING_SECONDS}
            passed = {id: at for id, at in called.items() if self._is_passed(at)}
            holders = [held for held in places.holders(name) if held.attempt not in self._ended]
            pool = self._read[name] = Pool(size, holders, places.line(name, size, [*passed]))
            due = {id: called.get(id, now) for id, _ in pool.line[: pool.free]}
            self._called_at[name] = passed | due
        return self._read[name]
