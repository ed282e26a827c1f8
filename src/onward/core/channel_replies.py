"""What a service answered to a message, which Apprise tells only as a yes or a no.

Apprise takes some refusals for success, and leaves out the reasons for others. So this module
listens in on its HTTP requests and its SMTP sessions, in the thread of a `Transcript` alone.

That takes private parts of Apprise, and a change in them could pass a refusal for success. So
pyproject.toml allows only the minor version that the tests have run against.
"""

import hashlib
import logging
import re
import smtplib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import apprise
import requests
from apprise.plugins.email import base as email_plugin
from apprise.plugins.email.smtp import AppriseSMTPController

_REFUSES_WITH_200: dict[str, Callable[[Any], object]] = {
    "DingTalk": lambda reply: reply["errcode"],
    "WeCom Bot": lambda reply: reply["errcode"],
    "PushDeer": lambda reply: reply["code"],
    "Synology Chat": lambda reply: not reply["success"],
    "OneSignal": lambda reply: reply["errors"] and not reply.get("id"),
    "Vonage": lambda reply: any(int(one["status"]) for one in reply["messages"]),
    "ClickSend": lambda reply: any(one["status"] != "SUCCESS" for one in reply["data"]["messages"]),
}
_COME_BACK_LATER = (408, 429)
_DROPPED = re.compile(r"Dropp(ed|ing) (?!invalid Reply)|Ignoring invalid (target|phone)")
_QUOTED_CHARACTERS = 2000


class Setback(NamedTuple):
    words: str
    is_refusal: bool  # as opposed to an outage, or a request to come back later


@dataclass
class Transcript:
    """What came of one try at a message. Recipients are known by digests, as some are secrets."""

    reached_before: Collection[str]
    reached: set[str] = field(default_factory=set)
    dropped: list[str] = field(default_factory=list)  # Apprise's words for each that it left out
    setbacks: list[Setback] = field(default_factory=list)
    is_answered: bool = False
    service: Any = None

    @property
    def is_refusal(self) -> bool:
        """Whether a failure was the service's own answer, and so is likely to come again."""
        is_known = self.is_answered or bool(self.dropped)
        return is_known and all(setback.is_refusal for setback in self.setbacks)

    def follow(self, service: apprise.NotifyBase) -> None:
        """Has the service leave out those who were reached before, and note whom it reaches."""
        self.service = service
        self.service.is_delivered, self.service.mark_delivered = self.was_reached, self.reach

    def was_reached(self, recipient: object, per_message: bool = False) -> bool:
        return self._digest(recipient, per_message) in self.reached_before

    def reach(self, recipient: object, per_message: bool = False) -> None:
        self.reached.add(self._digest(recipient, per_message))

    def _digest(self, recipient: object, per_message: bool) -> str:
        # A bare object stands for all the recipients, and differs from one process to the next.
        key = None if type(recipient) is object else recipient
        slot = self.service._slot(key, per_message)  # which has the part of a split message too
        return hashlib.sha256(repr(slot).encode()).hexdigest()[:16]


_current: ContextVar[Transcript | None] = ContextVar("transcript", default=None)


@contextmanager
def transcribing(transcript: Transcript) -> Iterator[None]:
    token = _current.set(transcript)
    try:
        yield
    finally:
        _current.reset(token)


def _request(session: requests.Session, *arguments: Any, **options: Any) -> requests.Response:
    if (transcript := _current.get()) is None:
        return _plain_request(session, *arguments, **options)
    try:
        response = _plain_request(session, *arguments, **options)
    except requests.RequestException as error:  # whose text has the URL
        transcript.setbacks.append(Setback(f"it gave no answer: {type(error).__name__}", False))
        raise
    transcript.is_answered = True
    status, is_hidden = response.status_code, _hides_refusal(transcript.service, response)
    if status >= 400 or is_hidden:
        text = " ".join(response.content.decode(errors="replace")[:_QUOTED_CHARACTERS].split())
        is_refusal = status < 500 and status not in _COME_BACK_LATER
        transcript.setbacks.append(Setback(f"it answered {status} {text}".strip(), is_refusal))
    if is_hidden:
        raise requests.RequestException
    return response


def _hides_refusal(service: Any, response: requests.Response) -> bool:
    if response.ok and (
        refuses := _REFUSES_WITH_200.get(str(getattr(service, "service_name", "")))
    ):
        with suppress(ValueError, LookupError, TypeError):  # it has no such field
            return bool(refuses(response.json()))
    return False


class _MailSession(AppriseSMTPController):
    """Keeps the server's words, and track of each address, as one letter may have several."""

    _socket: Any

    def __enter__(self) -> Self:
        try:
            super().__enter__()
        except OSError as error:
            if transcript := _current.get():
                _note_mail_error(transcript, error)
            raise
        return self

    def sendmail(self, from_addr: str, to_addrs: list[str], message: str) -> bool:
        if (transcript := _current.get()) is None:
            return super().sendmail(from_addr, to_addrs, message)
        if not (left := [to for to in to_addrs if not transcript.was_reached(["mailbox", to])]):
            return True
        try:
            refused = self._socket.sendmail(from_addr, left, message)
        except smtplib.SMTPRecipientsRefused as error:
            refused = error.recipients  # after a 421, those that were not yet asked are missing
        except OSError as error:
            _note_mail_error(transcript, error)
            return False
        else:
            for to in set(left).difference(refused):
                transcript.reach(["mailbox", to])
        for to, (code, text) in refused.items():
            _note_mail_reply(transcript, code, text, f" for {to}")
        return not refused


def _note_mail_error(transcript: Transcript, error: OSError) -> None:
    if isinstance(error, smtplib.SMTPResponseException):
        _note_mail_reply(transcript, error.smtp_code, error.smtp_error)
    else:
        transcript.setbacks.append(Setback(f"the mail server cannot be used: {error}", False))


def _note_mail_reply(transcript: Transcript, code: int, text: str | bytes, whom: str = "") -> None:
    words = " ".join((text if isinstance(text, str) else text.decode(errors="replace")).split())
    transcript.is_answered = True
    transcript.setbacks.append(
        Setback(f"the mail server answered{whom}: {code} {words}", code >= 500)
    )


class _DroppedRecipients(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if (transcript := _current.get()) and _DROPPED.match(words := record.getMessage()):
            transcript.dropped.append(words)


_plain_request = requests.Session.request
setattr(requests.Session, "request", _request)  # noqa: B010
setattr(email_plugin, "AppriseSMTPController", _MailSession)  # noqa: B010
logging.getLogger("apprise").addHandler(_DroppedRecipients(logging.WARNING))
