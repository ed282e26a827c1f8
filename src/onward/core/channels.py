"""Sending one message through Apprise, once, as plain text."""

import logging
import queue
import re
import sys
import threading
from bisect import bisect
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

import apprise
from apprise.attachment.file import AttachFile

from onward.core.channel_replies import Transcript, transcribing

_WORD_JOINER = "\u2060"  # invisible, and enough to break a mention
_MENTION = re.compile(
    r"(?<![\w/])@(?=\w)|@(?=(?:everyone|here|all|channel)\b|_?\*)"
    r"|<(?=[@!#]|/?at\b|users/|https?:)|\](?=\()",  # and a link that hides where it leads
    re.I,
)
_MARKDOWN = re.compile(r"(https?://[^\s\\*`|<>\[\]]+)|([\\*_~`|>#\[\]-])")
_READ_MARKDOWN = {"Discord", "Fluxer", "Guilded", "Mattermost", "Ryver"}
_NOT_CHAT = {"E-Mail", "JSON", "XML", "Form"}
_COUNT_BYTES = {"WeCom Bot", "WeChat (WeCom)"}
_COUNT_TITLE = {"Discord", "Telegram", *_COUNT_BYTES}
_NOTICE_CHARACTERS = 1500
_GIST_CHARACTERS = 40
_REASON_CHARACTERS = 1000
_DOMAIN = re.compile(r"[\w-]+(\.[\w-]+)+")
_URL_PART = re.compile(r"[^/:@?&=]{4,}")
_ERROR_CODE = re.compile(r'^Response Details:.*"error": ?"([a-z_]+)"', re.S)

# Apprise logs a service's reply only at DEBUG. There it also logs URLs, which no log may have.
logging.getLogger("apprise").setLevel(logging.DEBUG)
logging.getLogger("apprise").propagate = False


class NotSent(Exception):
    """A message was not confirmed. It may have arrived, as a lost reply looks like a refusal."""

    def __init__(self, why: str, reached: Collection[str] = (), is_refusal: bool = False) -> None:
        super().__init__(why)
        self.reached = reached
        """The recipients that have it, for `send` to leave out next time."""
        self.is_refusal = is_refusal
        """Whether the service said no, and was not just down or busy."""


class Unsendable(NotSent):
    """A message certainly did not arrive, because no attempt could be made to send it."""


class ChannelLimits(NamedTuple):
    size: int
    unit: str
    counts_title: bool  # whether the service itself is known to refuse or cut the two together
    takes_files: bool


def limits_of(url: str) -> ChannelLimits:
    return _limits(_service(url))


def size_as_sent(url: str, title: str, body: str) -> int:
    return _size(_service(url), title, body)


def cut_to_fit(url: str, title: str, text: str, endings: Sequence[str]) -> str:
    """Returns as much of the text as the channel takes, with the first ending that leaves room."""
    service = _service(url)
    limit = _limits(service).size
    beside = title if service.title_maxlen <= 0 or service.overflow_amalgamate_title else ""

    def body(length: int, ending: str) -> str:
        return (text if length == len(text) else f"{text[:length]}…") + ending

    def room(ending: str) -> int:
        lengths = range(1, min(len(text), _NOTICE_CHARACTERS) + 1)
        return bisect(lengths, limit, key=lambda n: _size(service, beside, body(n, ending)))

    ending = next((one for one in endings if room(one) >= min(len(text), _GIST_CHARACTERS)), "")
    return body(room(ending), ending)


def send(
    url: str,
    title: str,
    body: str,
    patience_seconds: float,
    files: Sequence[Path] = (),
    reached: Collection[str] = (),
) -> None:
    """Sends one message, and raises NotSent unless the service accepts it in time, for everybody.

    It uses a thread that can be left behind, since a reply that trickles in trips no timeout.
    """
    transcript = Transcript(reached)
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def try_once() -> None:
        try:
            with transcribing(transcript):
                outcome.put(_deliver(url, title, body, files, transcript))
        except Unsendable as error:
            outcome.put(str(error))
        except Exception as error:  # its text may quote the URL
            outcome.put(f"Apprise raised {type(error).__name__}")

    thread = threading.Thread(target=try_once, daemon=True)
    thread.start()
    thread.join(patience_seconds)
    is_late = outcome.empty()
    why = f"it did not answer within {patience_seconds:g} s" if is_late else outcome.get()
    if why is not None:
        raise NotSent(why, transcript.reached.union(reached), transcript.is_refusal and not is_late)


def _limits(service: apprise.NotifyBase) -> ChannelLimits:
    name = str(service.service_name)
    is_bounded = service.overflow_mode == apprise.OverflowMode.UPSTREAM and service.body_maxlen > 0
    is_embed = getattr(service, "_format_override", None) == apprise.NotifyFormat.MARKDOWN
    is_slack_hook = name == "Slack" and "hook" in getattr(service, "mode", "")
    return ChannelLimits(
        service.body_maxlen if is_bounded else sys.maxsize,
        "bytes" if name in _COUNT_BYTES else "characters",
        name in _COUNT_TITLE and not is_embed,
        service.attachment_support and not is_slack_hook,
    )


def _size(service: apprise.NotifyBase, title: str, body: str) -> int:
    text = _inert(service, f"{title}\r\n{body}" if title else body)
    return len(text.encode(errors="replace") if str(service.service_name) in _COUNT_BYTES else text)


def _service(url: str) -> apprise.NotifyBase:
    # Its own timeout leaves a thread behind that keeps the process from ever exiting.
    asset = apprise.AppriseAsset(
        app_id="Onward", async_mode=False, interpret_emojis=False, service_timeout=0
    )
    service = apprise.Apprise.instantiate(url, asset=asset)
    if service is None:
        raise Unsendable("its URL is not one that Apprise understands")
    service.retry, service.optional = 0, False  # whatever the URL says
    return service


def _attachment(file: Path) -> AttachFile:
    attachment = AttachFile(str(file))  # type: ignore[no-untyped-call]
    attachment.dirty_path = str(file)  # it would expand a $VARIABLE in the name
    return attachment


def _deliver(
    url: str, title: str, body: str, files: Sequence[Path], transcript: Transcript
) -> str | None:
    """Sends the message. Returns None if it was accepted, and otherwise the reason."""
    transcript.follow(service := _service(url))
    if service.service_name == "E-Mail":
        transcript.dropped += [f"'{typo}' is no e-mail address" for typo in _mistyped(url)]
    if (
        str(service.service_name) in _COUNT_BYTES
        and _size(service, title, body) > service.body_maxlen
    ):
        # Apprise splits and truncates by characters.
        widest = max(_inert(service, title + body))
        service.body_maxlen //= len(widest.encode(errors="replace"))
    sender = apprise.Apprise(asset=service.asset)
    sender.add(service)
    result = sender.notify(
        _inert(service, body),
        _inert(service, title),
        body_format=apprise.NotifyFormat.TEXT,
        attach=[_attachment(file) for file in files] or None,
        log_level=logging.DEBUG,
    )
    if result and not transcript.dropped:
        return None
    said = [] if result else [setback.words for setback in transcript.setbacks]
    if not (result or said):
        entries = list(result.logs())
        said = [entry.message for entry in entries if entry.level in ("WARNING", "ERROR")]
        # Slack refuses with status 200, and only its reply says why.
        said += [code for entry in entries for code in _ERROR_CODE.findall(entry.message)]
    why = "; ".join(dict.fromkeys([*said, *transcript.dropped]))
    public_url = service.url(privacy=True)  # type: ignore[no-untyped-call]
    return _without_secrets(why, url, public_url)[:_REASON_CHARACTERS] or "it was refused"


def _mistyped(url: str) -> list[str]:
    """Finds the recipients that lack their `@`, which Apprise passes over without a word."""
    lists = [value for key, value in parse_qsl(url.partition("?")[2]) if key in ("to", "cc", "bcc")]
    names = (name.strip() for name in re.split("[,;]", ",".join(lists)))
    return [name for name in names if _DOMAIN.fullmatch(name)]


def _without_secrets(text: str, url: str, public_url: str) -> str:
    """Hides the parts of the URL that Apprise would not show, since a service may echo them."""
    parts = {form for part in _URL_PART.findall(url) for form in (part, unquote(part))}
    for part in sorted(parts, key=len, reverse=True):
        if part not in unquote(public_url):
            text = text.replace(part, "***")
    return text


def _inert(service: apprise.NotifyBase, text: str) -> str:
    """Escapes mentions and Markdown, which some chat services read even in plain text."""
    if (name := str(service.service_name)) in _NOT_CHAT:
        return text
    text = _MENTION.sub(rf"\g<0>{_WORD_JOINER}", text)
    if name in _READ_MARKDOWN and service.resolve_format("text") == apprise.NotifyFormat.TEXT:
        return _MARKDOWN.sub(lambda found: found[1] or f"\\{found[2]}", text)
    return text
