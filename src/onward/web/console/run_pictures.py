"""Lays out a workflow's recent executions: as a strip of marks, and as bars of their durations."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

from onward.project.history import Run
from onward.project.text import format_duration
from onward.project.views import moment
from onward.web.console.marks import GLYPHS, ago, percent
from onward.web.render import url

RUNS_IN_LIST, RUNS_ON_PAGE = 10, 40

_PITCH, _GROUP = 24, 10  # a group is as much as fits a phone
_DAY = 86400
_ROUND_SECONDS = (
    *(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 4, 6, 10, 20, 30, 40),
    *(60 * minutes for minutes in (1, 2, 4, 6, 10, 20, 30, 40)),
    *(3600 * hours for hours in (1, 2, 4, 6, 12)),
)
_OUTLIER = 4  # times as long as nine in ten take


@dataclass(frozen=True)
class Strip:
    width: int
    marks: list[tuple[str, str, str, int, str]]
    """The link, tone, words, left edge and glyph of each. A list of workflows has thousands."""


@dataclass(frozen=True)
class Bar:
    link: str
    tone: str
    words: str
    x: str
    middle: str
    y: str
    height: str
    glyph: str  # above it, unless it completed
    is_cut: bool  # it is longer than the scale


@dataclass(frozen=True)
class Durations:
    bars: list[Bar]
    width: str  # of each
    scale: list[tuple[str, str]]  # the height of each line, and its label
    first: datetime
    last: datetime
    summary: str


def strips(runs: Sequence[Run], now: float) -> list[Strip]:
    """Returns the runs in groups, between which a narrow page may begin a new line."""
    groups = (runs[first : first + _GROUP] for first in range(0, len(runs), _GROUP))
    return [
        Strip(_PITCH * len(group), [_mark(run, _PITCH * n, now) for n, run in enumerate(group)])
        for group in groups
    ]


def durations(runs: Sequence[Run], now: float) -> Durations | None:
    """Has a bar for each that ran and has ended. There is no picture of fewer than two."""
    timed = [(run, took) for run in runs if (took := _took(run)) is not None]
    if len(timed) < 2:
        return None
    lengths = sorted(took for _, took in timed)
    usual = lengths[int(0.9 * len(lengths) - 0.5)]
    top = _rounded_up(max(took for took in lengths if took <= _OUTLIER * usual))
    slot, width = 1 / len(timed), 0.7 / max(len(timed), _GROUP)
    bars = []
    for n, (run, took) in enumerate(timed):
        height, tone, middle = min(max(took / top, 0.02), 1), run.status.lower(), (n + 0.5) * slot
        bars.append(
            Bar(
                link=url("executions", run.id),
                tone=tone,
                words=_words(run, now),
                x=percent(middle - width / 2),
                middle=percent(middle),
                y=percent(1 - height),
                height=percent(height),
                glyph="" if tone == "completed" else GLYPHS[tone],
                is_cut=took > top,
            )
        )
    scale = [(percent(0), format_duration(top)), (percent(0.5), format_duration(top / 2))]
    first, last = (moment(timed[n][0].created_at) for n in (0, -1))
    return Durations(bars, percent(width), scale, first, last, _summary(timed, top))


def _mark(run: Run, x: int, now: float) -> tuple[str, str, str, int, str]:
    tone = run.status.lower()
    return url("executions", run.id), tone, _words(run, now), x, GLYPHS[tone]


def _words(run: Run, now: float) -> str:
    status, took = run.status.replace("_", " ").capitalize(), _took(run)
    after = "" if took is None else f" after {format_duration(took)}"
    return f"{status}{after}, {ago(now - (run.finished_at or run.created_at))}"


def _took(run: Run) -> float | None:
    if run.started_at is None or run.finished_at is None:
        return None
    return max(0, run.finished_at - run.started_at)


def _rounded_up(seconds: float) -> float:
    days = 1 if seconds <= _DAY else 2 * -(-seconds // (2 * _DAY))
    return next((limit for limit in _ROUND_SECONDS if limit >= seconds), days * _DAY)


def _summary(timed: Sequence[tuple[Run, float]], top: float) -> str:
    done = [took for run, took in timed if run.status == "COMPLETED"]
    words = f"Of the {len(timed)} that ran to an end, {len(done) or 'none'} completed"
    if done:
        least, median, most = map(format_duration, (min(done), statistics.median(done), max(done)))
        words += f", in {least} to {most}; the median is {median}" if done[1:] else f", in {most}"
    if cut := [took for _, took in timed if took > top]:
        words += f". A broken bar is off the scale; the longest is {format_duration(max(cut))}"
    return f"{words}."
