"""Drawing assets: all of them or, if they are too many, those around one."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from onward.project.asset_reader import Survey
from onward.web.console.asset_rows import look_of, worst_first
from onward.web.console.graph_layout import MAX_BOXES, Box, Drawing, draw
from onward.web.render import url

_PER_LEVEL = (8, 5)  # on each side; so few that all edges between them can be drawn
LEVELS_READ = len(_PER_LEVEL) + 1
"""One more than are drawn, to count what lies beyond."""


def draw_all(survey: Survey) -> Drawing | None:
    if len(survey.assets) > MAX_BOXES:
        return None
    return _draw(survey, {asset.asset for asset in survey.assets}, {})


def draw_around(survey: Survey, centre: str) -> Drawing | None:
    """Takes the most pressing of each level. A box counts its neighbours that are left out."""
    rank = {asset.asset: n for n, asset in enumerate(worst_first(survey, survey.assets))}
    above = {a.asset: [name for name in a.upstreams if name in rank] for a in survey.assets}
    below = defaultdict[str, list[str]](list)
    for name, upstreams in above.items():
        for upstream in upstreams:
            below[upstream].append(name)
    shown, more = {centre}, defaultdict[str, list[str]](list)
    for side, links in (("above", above), ("below", below)):
        level, reached = [centre], {centre}
        for most in _PER_LEVEL:
            near = {other for name in level for other in links[name]} - reached
            reached.update(level := sorted(near, key=rank.__getitem__)[:most])
        for name in reached:
            if count := len(set(links[name]) - reached):
                more[name].append(f"{count:,} more {side}")
        shown |= reached
    return _draw(survey, shown, more)


def _draw(
    survey: Survey, names: Collection[str], more: Mapping[str, Sequence[str]]
) -> Drawing | None:
    boxes, edges = [], []
    for asset in (asset for asset in survey.assets if asset.asset in names):
        name, (tone, words) = asset.asset, look_of(survey, asset)
        boxes.append(Box(name, tone, url("assets", name), " · ".join([words, *more.get(name, ())])))
        edges += [(above, name) for above in asset.upstreams if above in names]
    return draw(boxes, edges)
