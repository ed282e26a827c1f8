"""What the user states about a file of rows, and the words that its readers share."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple
from unicodedata import normalize


class BadRows(ValueError):
    pass


class Reading(NamedTuple):
    """How to read a file. What is None has not been stated, which is not the same as 0."""

    skip_rows: int | None = None
    skip_last_rows: int | None = None
    header: Sequence[str] | None = None
    encoding: str | None = None
    separator: str | None = None
    sheet: str | None = None
    decimal: str | Mapping[str, str] | None = None
    date_format: str | Mapping[str, str] | None = None

    @classmethod
    def among(cls, keys: Mapping[str, Any]) -> "Reading":
        return cls(*map(keys.get, cls._fields))


class Use(NamedTuple):
    """What becomes of the rows. A doubt that could change no result is no reason to refuse them."""

    columns: Collection[str] | None = None
    """The columns that are read, or None if any may be."""
    is_id: Callable[[str], bool] = lambda column: False
    """Tells whether a column holds ids, or is otherwise never used as an amount."""
    takes_totals: Callable[[dict[str, str]], bool] = lambda row: False
    """Tells whether a row of totals is harmless, because it will not count as one more row."""

    def reads(self, column: str) -> bool:
        return self.columns is None or _folded(column) in map(_folded, self.columns)


ANY_USE = Use()


class Exact(str):
    """A workbook's number or date as text, which no `decimal` or `dateFormat` may read again."""


class Uncomputed(str):
    """The address of a formula whose result the workbook does not hold."""


Record = tuple[int, list[str]]
"""The cells of a row that is not blank, after its number in the file."""


def matching_name(wanted: str, names: Iterable[str]) -> str | None:
    """Returns the name that is spelled just so, or else the only one that differs in case alone."""
    folded = _folded(wanted)
    alike = [name for name in names if _folded(name) == folded]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def _folded(name: str) -> str:
    return normalize("NFC", name).casefold()


class AnyCase(dict[str, Any]):
    """A row whose columns can be looked up in any letter case."""

    def __missing__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        return self[matching_name(key, self) or key]

    def __contains__(self, key: object) -> bool:
        return super().__contains__(key) or (
            isinstance(key, str) and matching_name(key, self) is not None
        )
