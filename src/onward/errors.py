"""The errors that Onward raises on purpose."""

from collections.abc import Iterable


class OnwardError(Exception):
    """Its text is written for the person who has to act on it."""


class Refused(OnwardError):
    """Bad input, or a request that does not fit the state of things. Nothing was changed."""


class BadInputs(Refused):
    """Some of the values for a workflow's inputs, or for an approval's fields, are wrong."""

    def __init__(self, mistakes: Iterable[tuple[str, str]]) -> None:
        self.names, texts = zip(*mistakes, strict=True)
        super().__init__("\n".join(texts))


class NotFound(Refused):
    """The request names something that is not there."""


class Conflict(Refused):
    """The request does not fit the state of things."""


class Overtaken(Conflict):
    """Somebody else claimed or changed the execution after it was read."""

    def __init__(self, id: str) -> None:
        super().__init__(f"execution {id} has changed since it was read; look again")


class Unsyncable(Conflict):
    """Each asset of the selection is suspended or blocked."""


class Forbidden(Refused):
    """This person may not make the request."""


class LedgerUnavailable(OnwardError):
    """The ledger cannot be read or written now. Trying again is safe."""


class LedgerHeld(LedgerUnavailable):
    """The ledger has gone back in time, so nothing starts until a person confirms it."""


class LedgerGone(LedgerUnavailable):
    """The ledger is no longer the one that was opened, so whoever holds it must start anew."""


class LedgerUnusable(Refused):
    """The ledger is damaged, or refuses this user."""


class StillLoading(LedgerUnavailable):
    """A server has yet to load the files that the request is about."""


class LeaseLapsed(LedgerUnavailable):
    """This host's lease has run out, so it starts nothing until that is renewed."""


class BucketError(OnwardError):
    """A request to the bucket failed."""


class BucketUnavailable(BucketError):
    """An outage. A write may have been made all the same."""


class BucketRefused(BucketError, Refused):
    """A missing bucket or extra, or bad credentials: waiting alone will not mend it."""


class StepFailed(Exception):
    """Fails the step that raises it, with this message and no traceback.

    `causes` are what `retry.on` can list. A failure `is_harmless` only if the step certainly had no
    effect; a retry policy may then repeat it without a mark. A retry waits `retry_after_seconds`
    at least.
    """

    _made_progress = False  # a built-in step has moved its checkpoint on

    def __init__(
        self,
        message: str,
        *,
        causes: Iterable[int | str] = (),
        is_harmless: bool = False,
        retry_after_seconds: float | None = None,
    ) -> None:
        super().__init__(message)
        self.causes = list(causes)
        self.is_harmless = is_harmless
        self.retry_after_seconds = retry_after_seconds


def in_words(error: BaseException) -> str:
    """Describes any error in one storable line, with its class unless Onward raised it."""
    text = str(error) if isinstance(error, OnwardError) else f"{type(error).__name__}: {error}"
    return text.removesuffix(": ")[:1000].encode(errors="replace").decode()


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """Ends a message about an unknown word with the nearest known one, or a short list."""
    from difflib import get_close_matches  # interpreters import this module, and need none of it

    by_lower = {name.lower(): name for name in known}
    if nearest := get_close_matches(word.lower(), by_lower, n=1, cutoff=0.65):
        return f"; did you mean '{by_lower[nearest[0]]}'?"
    if 0 < len(by_lower) <= 16:
        return f"; choose from {', '.join(by_lower.values())}"
    return ""
