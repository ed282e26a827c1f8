"""Looking at the pools: who holds their places, and how many steps wait."""

from collections.abc import Mapping

from onward.definitions.problems import InvalidDefinition
from onward.definitions.settings.pools import unknown_pool
from onward.definitions.workflows.plan import Plan
from onward.engine.workspace import Workspace
from onward.ledger.ledger import Ledger
from onward.project.rare_views import Pool, PoolHolder


def require_pools(workspace: Workspace, plan: Plan) -> None:
    """Refuses a plan that names an unknown pool, with the file and line of each mention."""
    known = workspace.settings.pools if plan.pools else {}
    if messages := {unknown_pool(pool, known) for pool in plan.pools if pool not in known}:
        problems = workspace.workflows.now().problems_with_pools(known)
        if own := [problem for problem in problems if problem.message in messages]:
            raise InvalidDefinition(own)


def read_pools(ledger: Ledger, sizes: Mapping[str, int]) -> list[Pool]:
    def holders(name: str) -> tuple[PoolHolder, ...]:
        return tuple(PoolHolder(*h.step, h.is_unconfirmed) for h in ledger.places.holders(name))

    with ledger.transaction(writes=False):
        return [
            Pool(name, size, holders(name), ledger.places.count_line(name))
            for name, size in sizes.items()
        ]
