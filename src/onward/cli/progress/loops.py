"""Telling of a long loop in a few lines: a count, and the items that need attention."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from onward.project.views import Step

MAX_ITEMS_TOLD = 20
_USUAL = ("PENDING", "COMPLETED", "SKIPPED")


def loop_of(path: str) -> str | None:
    """Returns the outermost loop that the step is inside."""
    loop, bracket, _ = path.partition("[")
    return loop if bracket else None


def is_item(path: str) -> bool:
    return path.endswith("]")


def long_loops(paths: Iterable[str]) -> set[str | None]:
    """Returns the loops that are too long to list. The items of inner loops count too."""
    sizes = Counter(loop_of(path) for path in paths if is_item(path))
    return {loop for loop, size in sizes.items() if size > MAX_ITEMS_TOLD}


def tallies(steps: Sequence[Step]) -> dict[str, str]:
    """Says for each loop how many of its items have each status."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for step in steps:
        if is_item(step.id):
            counts[step.id.rpartition("[")[0]][step.status] += 1
    return {
        loop: ", ".join(f"{count:,} {status.lower()}" for status, count in tally.most_common())
        for loop, tally in counts.items()
    }


def abridged(steps: Sequence[Step]) -> list[Step]:
    long, told, kept = long_loops(step.id for step in steps), Counter[str | None](), []
    for step in steps:
        if (loop := loop_of(step.id)) not in long:
            kept.append(step)
        elif (step.error or step.status not in _USUAL) and not step.is_group:
            told[loop] += 1
            kept += [step] * (told[loop] <= MAX_ITEMS_TOLD)
    return kept
