"""Noticing undefined names: a template gets a view of its data that notes each missing key.

The view is no copy, since each of many items may read a little of one large value.
"""

from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any, NamedTuple

from onward.errors import did_you_mean


class Absent(NamedTuple):
    """A key that a template looked for and did not find."""

    owner: "_Mapping"
    key: Any

    def __str__(self) -> str:
        hint = did_you_mean(str(self.key), self.owner)
        return f"{self.place} has no '{self.key}'{hint}"

    @property
    def place(self) -> str:
        return self.owner._name

    @property
    def is_misspelt(self) -> bool:
        """Tells whether a key that is there has the very same letters, as `paid` has of `piad`."""
        return _letters(self.key) in map(_letters, self.owner)


def _letters(key: Any) -> list[str]:
    return sorted(filter(str.isalnum, str(key).casefold()))


def watched(value: Any, name: str, absent: list[Absent]) -> Any:
    """Wraps a value so that each key which is looked for in vain is added to `absent`."""
    if isinstance(value, dict | Mapping):
        return _Mapping(value, name, absent)
    return _List(value, name, absent) if isinstance(value, list) else value


def unwatched(value: Any) -> Any:
    return value._data if isinstance(value, _View) else value


class _View:
    def __init__(self, data: Any, name: str, absent: list[Absent]) -> None:
        self._data, self._name, self._absent = data, name, absent

    def __getattr__(self, method: str) -> Any:
        """Gives a template the method of a copy, so that `pop` leaves the original alone."""
        if method.startswith("_") or not hasattr(self._data, method):
            raise AttributeError(f"{self._name} has no method '{method}'")
        return getattr(deepcopy(self._data), method)

    def __len__(self) -> int:
        return len(self._data)

    def __contains__(self, wanted: object) -> bool:
        return unwatched(wanted) in self._data

    def __repr__(self) -> str:
        return repr(self._data)


class _Mapping(_View, Mapping[str, Any]):
    def __getitem__(self, key: str) -> Any:
        if key not in self._data:
            self._absent.append(Absent(self, key))
        return watched(self._data[key], f"{self._name}.{key}", self._absent)

    def __iter__(self) -> Iterator[str]:
        yield from self._data

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._data else default


class _List(_View, Sequence[Any]):
    def __getitem__(self, index: Any) -> Any:
        return watched(self._data[index], f"{self._name}[]", self._absent)
