"""Which idempotency key a step may run with, once a person has asked for new ones."""

from torture.verdict import hold


class NewKeys:
    """Keys are held by step, which is a pair: its execution's id, and its path."""

    def __init__(self):
        self._given_up, self._kept, self._forced = {}, {}, set()

    def on_request(self, id, given_up, is_forced):
        for step in [step for step in (*self._given_up, *self._kept) if step[0] == id]:
            self.forget(step)
        self._given_up |= given_up
        (self._forced.add if is_forced else self._forced.discard)(id)

    def on_answer(self, step, answer, key):
        """Only its old key makes a marked step safe to repeat, if its verify cannot tell."""
        self._kept.pop(step, None)
        is_unforced = answer == "no_answer" and step[0] not in self._forced
        if is_unforced and (old := self._given_up.pop(step, None)) and old == key:
            self._kept[step] = key

    def on_start(self, step, key):
        hold(key != self._given_up.pop(step, None), "it kept the key that was given up")
        hold(key == self._kept.pop(step, key), "it got a new key with no answer")

    def forget(self, step):
        self._given_up.pop(step, None)
        self._kept.pop(step, None)
