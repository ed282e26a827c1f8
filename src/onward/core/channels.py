"""Sending one message through Apprise, once, as plain text."""

import logging
import queue
import re
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

import apprise
from apprise.attachment.file import AttachFile

_UNSEEN = "\u2060"
_MENTION = re.compile(
    r"(?<![\w/])@(?=\w)|@(?=(?:everyone|here|all|channel)\b|_?\*)"
    r"|<(?=[@!#]|/?at\b|users/|https?:)|\](?=\()",  # and a link that hides where it leads
    re.I,
)
_MARKDOWN = re.compile(r"(https?://[^\s\\*`|<>\[\]]+)|([\\*_~`|>#\[\]-])")
_READ_MARKDOWN = {"Discord", "Fluxer", "Guilded", "Mattermost", "Ryver"}
_NOT_CHAT = {"E-Mail", "JSON", "XML", "Form"}
_URL_PART = re.compile(r"[^/:@?&=]{4,}")
_ERROR_CODE = re.compile(r'^Response Details:.*"error": ?"([a-z_]+)"', re.S)

logging.getLogger("apprise").setLevel(logging.DEBUG)  # at which it notes what a service replied
logging.getLogger("apprise").propagate = False  # and its addresses, which are for no log


class NotSent(Exception):
    """A message was not confirmed. It may have arrived, as a lost reply looks like a refusal."""


class Unsendable(NotSent):
    """A message certainly did not arrive, because no attempt could be made to send it."""


class ChannelLimits(NamedTuple):
    characters: int
    takes_files: bool


def limits_of(url: str) -> ChannelLimits:
    service = _service(url)
    is_bounded = service.overflow_mode == apprise.OverflowMode.UPSTREAM and service.body_maxlen > 0
    is_slack_hook = service.service_name == "Slack" and "hook" in getattr(service, "mode", "")
    return ChannelLimits(
        service.body_maxlen if is_bounded else sys.maxsize,
        service.attachment_support and not is_slack_hook,
    )


def length_as_sent(url: str, body: str) -> int:
    return len(_inert(_service(url), body))


def send(
    url: str, title: str, body: str, patience_seconds: float, files: Sequence[Path] = ()
) -> None:
    """Sends one message, and raises NotSent unless the service accepts it in time.

    It uses a thread that can be left behind, since a reply that trickles in trips no timeout.
    """
    outcome: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def try_once() -> None:
        try:
            outcome.put(_deliver(url, title, body, files))
        except Unsendable as error:
            outcome.put(str(error))
        except Exception as error:  # its text may quote the URL
            outcome.put(f"Apprise raised {type(error).__name__}")

    thread = threading.Thread(target=try_once, daemon=True)
    thread.start()
    thread.join(patience_seconds)
    if outcome.empty():
        raise NotSent(f"it did not answer within {patience_seconds:g} s")
    if (why := outcome.get()) is not None:
        raise NotSent(why)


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


def _deliver(url: str, title: str, body: str, files: Sequence[Path]) -> str | None:
    """Sends the message. Returns None if it was accepted, and otherwise the reason."""
    service = _service(url)
    sender = apprise.Apprise(asset=service.asset)
    sender.add(service)
    result = sender.notify(
        _inert(service, body),
        _inert(service, title),
        body_format=apprise.NotifyFormat.TEXT,
        attach=[_attachment(file) for file in files] or None,
        log_level=logging.DEBUG,
    )
    if result:
        return None
    entries = list(result.logs())
    said = [entry.message for entry in entries if entry.level in ("WARNING", "ERROR")]
    # Slack refuses with status 200, and only its reply says why.
    said += [code for entry in entries for code in _ERROR_CODE.findall(entry.message)]
    public_url = service.url(privacy=True)  # type: ignore[no-untyped-call]
    return _without_secrets(" ".join(said), url, public_url) or "it was refused"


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
    text = _MENTION.sub(rf"\g<0>{_UNSEEN}", text)
    if name in _READ_MARKDOWN and service.resolve_format("text") == apprise.NotifyFormat.TEXT:
        return _MARKDOWN.sub(lambda found: found[1] or f"\\{found[2]}", text)
    return text
