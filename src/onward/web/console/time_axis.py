"""Lays out an execution's course on a time axis, on which long waits are drawn short."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, pairwise
from typing import NamedTuple

from onward.project.history import Course, Doing, Span
from onward.project.text import format_duration
from onward.project.views import moment
from onward.web.console.marks import GLYPHS, percent


class _Look(NamedTuple):
    shape: str  # this and the next are classes of the style sheet
    tone: str
    words: str


_LOOKS = {
    Doing.COMPLETED: _Look("solid", "completed", "completed"),
    Doing.FAILED: _Look("hollow", "failed", "failed"),
    Doing.STOPPED: _Look("hollow", "cancelled", "stopped"),
    Doing.IN_DOUBT: _Look("hollow", "interrupted", "in doubt"),
    Doing.RUNNING: _Look("hollow", "running", "running"),
    Doing.GROUP: _Look("thin", "queued", "module, loop or flow"),
    Doing.QUEUE: _Look("dotted", "queued", "queued"),
    Doing.POOL: _Look("dotted", "queued", "waiting for a pool"),
    Doing.DELAY: _Look("dashed", "failed", "waiting to retry"),
    Doing.WAIT: _Look("dashed", "running", "waiting"),
    Doing.APPROVAL: _Look("dashed", "awaiting_approval", "awaiting approval"),
    Doing.INTERRUPTED: _Look("hatched", "interrupted", "interrupted"),
    Doing.ENDED: _Look("hatched", "cancelled", "ended, until taken up again"),
}
_WORK = {Doing.COMPLETED, Doing.FAILED, Doing.STOPPED, Doing.RUNNING}
_LEAST_WIDTH = 0.008
_LEAST_CUT_SECONDS = 2
_DWARFS = 20  # times as long as all the attempts that are drawn
_CUT_WIDTH, _ALL_CUTS_WIDTH = 0.14, 0.45
_LABEL_WIDTH = 0.14  # on a phone
_SPOKEN = 12


class Stretch(NamedTuple):
    """A part of the axis with one scale. Its edges are shares of the whole width."""

    start: float
    end: float
    left: float
    right: float
    is_cut: bool


@dataclass(frozen=True)
class Mark:
    shape: str
    tone: str
    words: str
    left: str = "0%"
    right: str = "100%"
    width: str = "100%"
    middle: str = "50%"
    glyph: str = ""


@dataclass(frozen=True)
class Row:
    path: str  # empty for the execution itself
    total: str
    words: str
    marks: list[Mark]


@dataclass(frozen=True)
class TimeAxis:
    start: datetime
    end: datetime
    stretches: list[Mark]  # each with its length in words, if there is room
    stops: list[Mark]  # which go through all rows
    rows: list[Row]
    key: list[Mark]
    is_whole: bool


def time_axis(course: Course) -> TimeAxis | None:
    """There is no picture until a step has begun."""
    if not course.steps or course.end <= course.start:
        return None
    spans = [*course.own, *(span for _, its in course.steps for span in its)]
    axis = stretches(course.start, course.end, spans)
    rows = [_row(step.id, its, axis) for step, its in course.steps]
    own = _row("", course.own, axis, course.end - course.start)
    shown = {span.doing for span in spans}
    key = [Mark(*look, glyph=_glyph(look)) for doing, look in _LOOKS.items() if doing in shown]
    if any(stretch.is_cut for stretch in axis):
        key.append(Mark("cut", "", "a long time, drawn short"))
    return TimeAxis(
        start=moment(course.start),
        end=moment(course.end),
        stretches=_labelled(axis),
        stops=[mark for mark in own.marks if mark.shape == "hatched"],
        rows=[own, *rows],
        key=key,
        is_whole=course.is_whole,
    )


def stretches(start: float, end: float, spans: Sequence[Span]) -> list[Stretch]:
    """Cuts each time in which nothing ran and nothing changed, if it would crowd out the work."""
    times = sorted({start, end, *(at for span in spans for at in (span.start, span.end))})
    is_working = _covered(times, (span for span in spans if span.doing in _WORK))
    is_open = _covered(times, (span for span in spans if span.doing == Doing.GROUP))
    is_waiting = _covered(times, (s for s in spans if s.doing not in (*_WORK, Doing.GROUP)))
    parts = list(pairwise(times))
    drawn = sum(b - a for n, (a, b) in enumerate(parts) if is_working[n])
    # Most items of a long loop are not drawn. Its time counts as work, but may hide a long wait.
    for n, (a, b) in enumerate(parts):
        is_working[n] |= is_open[n] and not is_waiting[n] and not 0 < _DWARFS * drawn < b - a
    work = sum(b - a for n, (a, b) in enumerate(parts) if is_working[n])
    joined: list[tuple[float, float, bool]] = []
    for n, (a, b) in enumerate(parts):
        is_cut = not is_working[n] and work > 0 and b - a > max(work / 2, _LEAST_CUT_SECONDS)
        goes_on = joined and not is_cut and not joined[-1][2]
        joined.append((joined.pop()[0] if goes_on else a, b, is_cut))
    cuts = sum(is_cut for *_, is_cut in joined)
    each = min(_CUT_WIDTH, _ALL_CUTS_WIDTH / max(cuts, 1))
    per_second = (1 - cuts * each) / sum(b - a for a, b, is_cut in joined if not is_cut)
    widths = (each if is_cut else (b - a) * per_second for a, b, is_cut in joined)
    edges = pairwise(accumulate(widths, initial=0.0))
    return [
        Stretch(a, b, *edge, is_cut) for (a, b, is_cut), edge in zip(joined, edges, strict=True)
    ]


def place(at: float, axis: Sequence[Stretch]) -> float:
    """Returns how far along the axis a time is, from 0 to 1."""
    on = axis[min(bisect_left(axis, at, key=lambda stretch: stretch.end), len(axis) - 1)]
    return on.left + (on.right - on.left) * (at - on.start) / (on.end - on.start)


def _covered(times: Sequence[float], spans: Iterable[Span]) -> list[bool]:
    """Tells for each time whether any of the spans goes on from it."""
    changes = Counter[float]()
    for span in spans:
        changes[span.start] += 1
        changes[span.end] -= 1
    return [count > 0 for count in accumulate(changes[at] for at in times)]


def _row(
    path: str, spans: Sequence[Span], axis: Sequence[Stretch], seconds: float | None = None
) -> Row:
    marks = [_mark(span, axis) for span in spans]
    words = "; ".join(mark.words for mark in marks[-_SPOKEN:])
    if earlier := len(marks[:-_SPOKEN]):
        words = f"{earlier} earlier attempts and waits; {words}"
    total = format_duration(spans[-1].end - spans[0].start if seconds is None else seconds)
    return Row(path, total, words, marks)


def _mark(span: Span, axis: Sequence[Stretch]) -> Mark:
    look, left = _LOOKS[span.doing], min(place(span.start, axis), 1 - _LEAST_WIDTH)
    right = max(place(span.end, axis), left + _LEAST_WIDTH)
    what = f"{span.name} {look.words}" if span.name else look.words
    words = f"{what}: {format_duration(span.end - span.start)}"
    return Mark(look.shape, look.tone, words, *_edges(left, right), _glyph(look))


def _glyph(look: _Look) -> str:
    has_one = look.shape == "hollow" or look.tone == "awaiting_approval"
    return GLYPHS[look.tone] if has_one else ""


def _labelled(axis: Sequence[Stretch]) -> list[Mark]:
    """Gives the cuts their labels first, longest first, and the rest where there is room."""
    middles: dict[Stretch, float] = {}
    for one in sorted(axis, key=lambda one: (not one.is_cut, one.start - one.end)):
        middle = (one.left + one.right) / 2
        has_room = all(abs(middle - other) > _LABEL_WIDTH * 0.99 for other in middles.values())
        if has_room and (one.is_cut or one.right - one.left > _LABEL_WIDTH / 2):
            middles[one] = middle
    return [
        Mark(
            "cut" if one.is_cut else "even",
            "",
            format_duration(one.end - one.start) if one in middles else "",
            *_edges(one.left, one.right),
        )
        for one in axis
    ]


def _edges(left: float, right: float) -> tuple[str, str, str, str]:
    return percent(left), percent(right), percent(right - left), percent((left + right) / 2)
