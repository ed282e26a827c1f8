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
    line, it is passed after a while, until it asks.
    """

    def __init__(self, ledger: Ledger, sizes: Mapping[str, int], clock: Clock) -> None:
        self._ledger = ledger
        self._sizes = sizes
        self._clock = clock
        self._ended: Container[str] = ()
        self._read: dict[str, Pool] = {}
        self._called_at: dict[str, dict[StepId, float]] = {}  # by pool

    def begin_turn(self, ended: Container[str] = ()) -> None:
        """`ended` has the attempts that give up their places in this turn's commit."""
        self._ended, self._read = ended, {}

    def called_up(self, name: str) -> list[StepId]:
        """Returns the steps that should ask for a place now."""
        pool = self._pool(name)
        return [*self._called_at[name]] if pool.free else []

    def take(self, wish: TakePlace) -> bool:
        if wish.pool not in self._sizes:
            raise Refused(unknown_pool(wish.pool, self._sizes))
        pool, step = self._pool(wish.pool), (wish.execution, wish.step)
        if self._called_at[wish.pool].pop(step, None) is not None and step not in pool.line:
            pool.line.insert(0, step)
        return pool.give_place(step)

    def require_room(self, launches: Iterable[Launch]) -> None:
        """Raises Overtaken if another engine has taken a place meanwhile. Call it once saved."""
        for name, id in {one.pool: one.execution for one in launches if one.pool}.items():
            self._ledger.database.keep_order()
            if len(self._ledger.places.holders(name)) > self._sizes.get(name, _GONE_SIZE):
                raise Overtaken(id)

    def _pool(self, name: str) -> Pool:
        if name not in self._read:
            places, size, now = self._ledger.places, self._sizes.get(name), self._clock.monotonic()
            holders = [held for held in places.holders(name) if held.attempt not in self._ended]
            pool = self._read[name] = Pool(size or _GONE_SIZE, holders, [])
            before = self._called_at.get(name, {})
            line = places.line(name, pool.size + len(before))
            called = {
                s: before[s] for s in line if s in before and now < before[s] + _PASSING_SECONDS
            }
            pool.line = [s for s in line if now - called.get(s, now) < _PATIENCE_SECONDS]
            self._called_at[name] = called | {s: called.get(s, now) for s in pool.line[: pool.free]}
        return self._read[name]
