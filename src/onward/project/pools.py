"""Looking at the pools: who holds their places, and how many steps wait."""

from collections.abc import Mapping

from onward.ledger.ledger import Ledger
from onward.project.rare_views import Pool, PoolHolder


def read_pools(ledger: Ledger, sizes: Mapping[str, int]) -> list[Pool]:
    def holders(name: str) -> tuple[PoolHolder, ...]:
        return tuple(PoolHolder(*h.step, h.is_unconfirmed) for h in ledger.places.holders(name))

    with ledger.transaction(writes=False):
        return [
            Pool(name, size, holders(name), ledger.places.count_line(name))
            for name, size in sizes.items()
        ]
