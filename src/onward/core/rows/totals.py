"""Noticing a row of totals at the end of a table, which must not pass for one more row."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from onward.core.rows.cells import plain_number
from onward.core.rows.reading import Record

LAST_ROWS = 5  # notes may follow the totals

_LABEL = re.compile(
    r"""\b((sub|grand)?total(s|e|es|i|t)?|totaal|sum|sum[am]|summ[ae]|somm[ae]|soma|gesamt\w*
    |(end|zwischen)summe|insgesamt|razem|celkem|toplam|yhteensä|összesen|i\ alt|итого?|всего)\b
    |[合总總小][计計]|[합총]계|Σ""",
    re.I | re.X,
)
_LABEL_ALONE = re.compile(rf"\W*(grand\ )?({_LABEL.pattern})[\W\d]*", _LABEL.flags)
_UNIT = re.compile(r"^[^\d(+\-\u2212.,]{1,4}|(?<=^-)[^\d.,]{1,4}|[^\d)\-]{1,5}$")

_Key = tuple[int, str]
"""A column's index, and a decimal mark."""


def doubt_about(
    last: Sequence[Record], records: Iterable[Record], is_harmless: Callable[[int, list[str]], bool]
) -> tuple[int, str] | None:
    """Returns the line of a row of totals among the last, and what to do about it.

    `records` is the whole table, which is read only if one of the last rows may be that.
    """
    candidates = {line: cells for line, cells in last if _may_be_totals(cells)}
    sums = _Sums({key[0] for cells in candidates.values() for key in _amounts_in(cells)})
    if not sums.columns:
        return None
    found, first_labelled = [], None
    for line, cells in records:
        if line in candidates and sums.are_in(cells) and not is_harmless(line, cells):
            found.append(line)
        if is_labelled := _is_labelled(cells):
            first_labelled = first_labelled or line
        sums.add(cells, is_labelled)
    if not found:
        return None
    lines = [line for line, _ in last]
    index = lines.index(found[-1])
    while index and lines[index - 1] in found:
        index -= 1
    count = len(last) - index
    way = (
        f"this looks like a row of totals; set skipLastRows: {count} to leave it out"
        f"{' with all below it' * (count > 1)}, or skipLastRows: 0 to keep it"
    )
    if first_labelled and first_labelled < lines[index]:
        way += f". If row {first_labelled} is a subtotal, first remove those from the file"
    return lines[index], way


class _Sums:
    """The sums of some columns so far, with their cells read by either decimal mark."""

    def __init__(self, columns: set[int]) -> None:
        self.columns, self._count = columns, 0
        self._plain: defaultdict[_Key, float] = defaultdict(float)
        self._labelled: defaultdict[_Key, float] = defaultdict(float)

    def add(self, cells: list[str], is_labelled: bool) -> None:
        self._count += 1
        part = self._labelled if is_labelled else self._plain
        for key, amount in _amounts_in(cells, self.columns).items():
            part[key] += amount

    def are_in(self, cells: list[str]) -> bool:
        """Tells whether a labelled row holds one of the sums, or any other holds only sums."""
        amounts = {key: amount for key, amount in _amounts_in(cells).items() if amount}
        summed = {
            key[0]
            for key, amount in amounts.items()
            for total in (self._plain[key], self._plain[key] + self._labelled[key])
            # Each cell may have been rounded on its own.
            if math.isclose(amount, total, abs_tol=min(0.005 * self._count, abs(amount) / 50))
        }
        is_certain = any(_LABEL_ALONE.fullmatch(cell) for cell in cells)  # unlike Total Oil
        if self._count == 2 and not is_certain:  # rows that are numbered 1, 2, 3
            summed -= {column for (column, _), amount in amounts.items() if amount == 3}
        holds_only_sums = bool(summed) and summed == {column for column, _ in amounts}
        if not _is_labelled(cells):
            return self._count > 1 and holds_only_sums
        # Below a single row, any year or quantity that repeats would pass for a sum.
        if holds_only_sums or self._count < 2:
            return holds_only_sums
        # Small whole numbers are often a sum by chance.
        sums = [amount for (column, _), amount in amounts.items() if column in summed]
        return any(is_certain or abs(amount) >= 100 or amount % 1 for amount in sums)


def _may_be_totals(cells: list[str]) -> bool:
    """Tells whether a row is labelled as a total, or holds only numbers after a blank."""
    return _is_labelled(cells) or (not cells[0] and all(_amounts_in([c]) for c in cells if c))


def _is_labelled(cells: list[str]) -> bool:
    return any(len(cell) <= 40 and _LABEL.search(cell) for cell in cells)


def _amounts_in(cells: list[str], columns: Container[int] | None = None) -> dict[_Key, float]:
    return {
        (column, mark): float(number)
        for column, cell in enumerate(cells)
        if columns is None or column in columns
        for mark in ".,"
        if (number := plain_number(_UNIT.sub("", cell), mark))
    }
