"""Onward's messages, which are written for a terminal, as a page shows them."""

import re
from datetime import UTC, datetime
from html import escape

_TERMINAL_CODES = re.compile(
    r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()]."
    r"|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"
)
_TIME = re.compile(r"(?<!\S)(\d{4}-\d\d-\d\dT\d\d:\d\d:[\d.]+(?:Z|[+-]\d\d:\d\d))(?![^\s.,;:)])")
_STATUS = re.compile(
    r"\b(?:is|was|as|already|but) (?:QUEUED|PENDING|RUNNING|AWAITING_APPROVAL|INTERRUPTED|COMPLETED"
    r"|FAILED|CANCELLED|SKIPPED)\b"
)
_WITHOUT_FLAGS = {
    re.compile(flags): words
    for flags, words in {
        r"give it with --output JSON": "give it below, as JSON",
        r"use --from STEP to": "choose a step to",
        r"add --from (\S+) to run from there, or leave out --latest": (
            r"retry from '\1', or use the stored definition"
        ),
        r"(?<!\S)--latest (cannot|would)": r"a retry with the changed file \1",
        r"(has ended|may run), add --(force|yes)": r"\1, confirm that below",
        r"; `onward list` shows them": "",
        r"(?<=[Ii]t )is suspended, because it (?=was halted)": "",
        r"Suspended, because it (?=was halted)": "It ",
        r"say which, with --at": "give a scheduled time",
        r"so repeat --select to unite": "and a space unites",
        r"\. To start one: onward worker --queue \S+": "",
    }.items()
}


def without_terminal_codes(text: str) -> str:
    return _TERMINAL_CODES.sub("", text)


def time_tag(at: datetime) -> str:
    """Writes a time in UTC, which the script turns into the reader's own zone."""
    stamp = (at := at.astimezone(UTC)).isoformat(timespec="seconds")
    return f'<time datetime="{stamp}">{at:%Y-%m-%d %H:%M:%S} UTC</time>'


def as_html(message: str) -> str:
    """Escapes a message, with plain words for its flags and statuses, and tags for its times."""
    text = _STATUS.sub(lambda s: s[0].lower().replace("_", " "), without_terminal_codes(message))
    for flags, words in _WITHOUT_FLAGS.items():
        text = flags.sub(words, text)
    return _TIME.sub(_local, escape(text))


def _local(time: re.Match[str]) -> str:
    try:
        return time_tag(datetime.fromisoformat(time[0]))
    except (ValueError, OverflowError):  # it only looks like one
        return time[0]
