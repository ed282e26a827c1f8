"""The tables that a history's assets stand for, and the order in which a batch builds them."""

from dataclasses import replace

from onward.definitions.assets.graph import Graph


class Warehouse:
    """Each table holds the version of each source and each recipe that it was built from."""

    def __init__(self, graph):
        self.graph, assets = graph, graph.assets.values() if graph else ()
        self.sources = {asset.name: 0 for asset in assets if asset.version}
        self.built = [asset.name for asset in assets if asset.entries]
        self.tables, self.being_read = {}, {}
        self.granted = set()  # the tables that a second entry's sync has given their rights

    def edit_recipe(self, name):
        assets = self.graph.assets.values()
        self.graph = Graph(
            [replace(a, recipe=f"{a.recipe}!") if a.name == name else a for a in assets]
        )

    def inputs(self, name):
        asset = self.graph.assets[name]
        read = {item for upstream in asset.upstreams for item in self._content(upstream)}
        return read | {(name, asset.recipe)}

    def _content(self, name):
        if name in self.sources:
            return {(name, self.sources[name])}
        return self.tables.get(name, set()) if name in self.built else self.inputs(name)

    @property
    def is_up_to_date(self):
        return all(self.tables.get(name) == self.inputs(name) for name in self.built)

    def comes_before(self, one, other):
        """Tells it of two launches in a batch: upstreams go first, and a sync before its test."""
        if one.asset == other.asset:
            return other.is_check and not one.is_check
        return self._is_above(one.asset, other.asset)

    def _is_above(self, name, below):
        return any(
            up == name or self._is_above(name, up) for up in self.graph.assets[below].upstreams
        )
