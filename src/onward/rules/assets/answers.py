"""The results of checks that ran in a batch, ahead of the evaluations that need them."""

from typing import NamedTuple

from onward.core.attempts import Receipt

_GOOD_FOR_SECONDS = 300


class _Answer(NamedTuple):
    batch: int
    receipt: Receipt | None = None  # None while it runs
    at: float = 0


class Answers:
    """Keeps each answer in memory until it is used or outdated. A lost one is asked for again."""

    def __init__(self) -> None:
        self._answers: dict[str, dict[str, _Answer]] = {}  # by asset and by the key of a check

    def __contains__(self, asset: str) -> bool:
        return bool(self._answers.get(asset))

    def has(self, asset: str, key: str) -> bool:
        return key in self._answers.get(asset, ())

    def expect(self, asset: str, key: str, batch: int) -> None:
        self._answers.setdefault(asset, {})[key] = _Answer(batch)

    def put(self, asset: str, key: str, batch: int, receipt: Receipt | None, now: float) -> None:
        """Takes in an answer that is still expected. With None, there will be none."""
        answers = self._answers.get(asset, {})
        if answers.get(key) == _Answer(batch):
            del answers[key]
            if receipt:
                answers[key] = _Answer(batch, receipt, now)

    def take(self, asset: str, key: str, now: float) -> Receipt | None:
        answer = self._answers.get(asset, {}).get(key)
        if answer is None or answer.receipt is None:
            return None
        del self._answers[asset][key]
        return answer.receipt if now < answer.at + _GOOD_FOR_SECONDS else None

    def drop(self, asset: str) -> None:
        self._answers.pop(asset, None)
