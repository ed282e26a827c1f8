"""Keeping in the ledger what an engine works from, for commands and pages to show."""

from onward.definitions.assets.graph import Graph
from onward.definitions.assets.outline import outline_of
from onward.engine.assets.leader import Leader
from onward.ledger.asset_outline import Outline
from onward.ledger.ledger import Ledger
from onward.runners.liveness.engines import LiveEngines


class Outliner:
    """Stores the leader's graph, and the problems of its files, whenever they change."""

    def __init__(self, engine: str, ledger: Ledger, leader: Leader, engines: LiveEngines) -> None:
        self._engine = engine
        self._ledger = ledger
        self._leader = leader
        self._engines = engines
        self._stored: tuple[Graph | None, str | None] | None = None

    def note(self, graph: Graph | None, problems: str | None) -> None:
        if not (self._leader.is_leading if graph else problems):
            self._stored = None
        elif self._stored != (graph, problems):
            assets = outline_of(graph) if graph else None
            words = problems and problems.replace("\0", "").encode(errors="replace").decode()
            with self._ledger.transaction():
                if not (self._leader.still_leads() if graph else self._is_unclaimed()):
                    return
                self._ledger.asset_outline.put(Outline(self._engine, assets, words))
            self._stored = graph, problems

    def _is_unclaimed(self) -> bool:
        """An engine with no graph never leads, and may say why unless another one works."""
        other = self._ledger.asset_outline.engine()
        return other is None or other == self._engine or not self._engines.is_alive(other)
