"""Telling of a long loop or flow in a few lines: a count, and what needs attention."""

from collections import Counter, defaultdict
from collections.abc import Collection, Container, Sequence

from onward.project.views import Step

MAX_ITEMS_TOLD = 20
_USUAL = ("PENDING", "COMPLETED", "SKIPPED")


def stem_of(path: str) -> str | None:
    """Returns the outermost loop that the step is inside, or else the function of its call."""
    stem, bracket, _ = path.partition("[")
    return stem if bracket else None


def loop_of(path: str, steps: Container[str]) -> str | None:
    """Returns the outermost loop or flow that the step is inside."""
    return (stem := stem_of(path)) and _holder(stem, steps)


def _holder(stem: str, steps: Container[str]) -> str:
    """Returns the loop or the flow. An item's stem is its loop, and a call's is FLOW/FUNCTION."""
    return stem if stem in steps else stem.rpartition("/")[0]


def is_item(path: str) -> bool:
    return path.endswith("]")


def long_loops(paths: Collection[str]) -> set[str | None]:
    """Returns the loops and flows that are too long to list. Inner items and calls count too."""
    sizes = Counter(loop_of(path, paths) for path in paths if is_item(path))
    return {loop for loop, size in sizes.items() if size > MAX_ITEMS_TOLD}


def tallies(steps: Sequence[Step]) -> dict[str, str]:
    """Says for each loop, and each flow that is long, how many steps in it have each status."""
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    paths = {step.id for step in steps}
    for step in steps:
        if is_item(step.id):
            counts[_holder(step.id.rpartition("[")[0], paths)][step.status] += 1
    for flow in (flow for flow in steps if flow.call_count):
        if flow.error or counts[flow.id].total() <= MAX_ITEMS_TOLD:
            del counts[flow.id]
    return {
        loop: ", ".join(f"{count:,} {status.lower()}" for status, count in tally.most_common())
        for loop, tally in counts.items()
    }


def abridged(steps: Sequence[Step]) -> list[Step]:
    paths = {step.id for step in steps}
    long, told, kept = long_loops(paths), Counter[str | None](), []
    for step in steps:
        if (loop := loop_of(step.id, paths)) not in long:
            kept.append(step)
        elif (step.error or step.status not in _USUAL) and not step.is_group:
            told[loop] += 1
            kept += [step] * (told[loop] <= MAX_ITEMS_TOLD)
    return kept
