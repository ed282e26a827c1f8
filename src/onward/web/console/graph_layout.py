"""Laying out a graph from left to right, for a template to draw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

from fast_sugiyama import from_edges

MAX_BOXES = 150
MAX_EDGES = 400

_HEIGHT, _ROW, _GAP, _MARGIN = 44, 58, 36, 4
_CHARACTER_WIDTH, _MAX_CHARACTERS, _PADDING = 7.9, 30, 24

Point = tuple[float, float]


class Box(NamedTuple):
    name: str
    status: str
    link: str
    caption: str = ""  # beneath the name, in place of the status
    x: float = 0
    y: float = 0
    width: float = 0
    label: str = ""


class Drawing(NamedTuple):
    boxes: list[Box]
    lines: list[str]
    width: float
    height: float


def draw(boxes: Sequence[Box], edges: Sequence[tuple[str, str]]) -> Drawing | None:
    """Lays out a graph, or returns None if it is too large to be read."""
    if not boxes or len(boxes) > MAX_BOXES or len(edges) > MAX_EDGES:
        return None
    labels = _labels([box.name for box in boxes])
    index = {box.name: number for number, box in enumerate(boxes)}
    places, links = _layout(len(boxes), tuple((index[a], index[b]) for a, b in edges))
    widths = [0.0] * (1 + max(column for column, _ in places.values()))
    for number, box in enumerate(boxes):
        wanted = max(len(labels[number]), 0.85 * len(box.caption), 15) * _CHARACTER_WIDTH + _PADDING
        widths[places[number][0]] = max(widths[places[number][0]], round(wanted))
    lefts = [_MARGIN + sum(widths[:column]) + _GAP * column for column in range(len(widths))]
    placed = {
        number: (lefts[column], _MARGIN + row * _ROW, widths[column])
        for number, (column, row) in places.items()
    }
    return Drawing(
        [Box(*box[:4], *placed[number], labels[number]) for number, box in enumerate(boxes)],
        [_line(placed[a], placed[b], is_bend=b >= len(boxes)) for a, b in links],
        lefts[-1] + widths[-1] + _MARGIN,
        max(y for _, y, _ in placed.values()) + _HEIGHT + _MARGIN,
    )


def _labels(names: Sequence[str]) -> list[str]:
    """Cuts the middle out of long names, unless two would then be the same."""
    cut = [name if len(name) <= _MAX_CHARACTERS else f"{name[:12]}…{name[-17:]}" for name in names]
    counts = Counter(cut)
    return [short if counts[short] == 1 else name for name, short in zip(names, cut, strict=True)]


@lru_cache(maxsize=64)
def _layout(
    count: int, edges: tuple[tuple[int, int], ...]
) -> tuple[dict[int, tuple[int, float]], list[tuple[int, int]]]:
    """Gives each node a column and a row. Those from `count` on are only bends in long edges."""
    places: dict[int, tuple[int, float]] = {}
    links: list[tuple[int, int]] = []
    top, bends = 0.0, count
    for points, parts in _components(count, edges):
        ids = {n: n if isinstance(n, str) else str(bends := bends + 1) for n in points}
        least, levels = min(x for x, _ in points.values()), sorted({y for _, y in points.values()})
        for node, (x, y) in points.items():
            places[int(ids[node])] = (len(levels) - 1 - levels.index(y), top + x - least)
        links += [(int(ids[a]), int(ids[b])) for a, b in parts]
        top = max(row for _, row in places.values()) + 1
    return places, links


Node = int | str


def _components(
    count: int, edges: tuple[tuple[int, int], ...]
) -> Iterator[tuple[dict[Node, Point], list[tuple[Node, Node]]]]:
    """Lays out each connected part. Our nodes are named by text, as the library numbers its own."""
    named = [(str(a), str(b)) for a, b in edges]
    laid_out = from_edges(named, vertex_spacing=1, dummy_vertices=True)
    found = [(dict(points), list(parts or ())) for points, _, _, parts in laid_out]
    alone = set(range(count)) - {node for edge in edges for node in edge}
    found += [({str(node): (0, 0)}, []) for node in alone]
    yield from sorted(found, key=lambda part: min(int(n) for n in part[0] if isinstance(n, str)))


def _line(start: tuple[float, ...], end: tuple[float, ...], *, is_bend: bool) -> str:
    x1, y1, x2, y2 = start[0] + start[2], start[1] + _HEIGHT / 2, end[0], end[1] + _HEIGHT / 2
    middle = (x1 + x2) / 2
    tip = f"h{end[2]}" if is_bend else "m-5 -4l5 4l-5 4"
    return f"M{x1} {y1}C{middle} {y1} {middle} {y2} {x2} {y2}{tip}"
