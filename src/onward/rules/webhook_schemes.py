"""How each kind of sender proves that it has a webhook's secret, and names what it delivers."""

import base64
import hashlib
import hmac
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple
from urllib.parse import parse_qsl, unquote_to_bytes

from pydantic_core import from_json

WINDOW_SECONDS = 300
"""How far a signed time may be from now. Stripe, Slack and Standard Webhooks all advise this."""

_FORM = b"payload="  # how GitHub, unless it is told otherwise, and Slack's buttons send JSON
_LONGEST_ID = 255


class Handshake(NamedTuple):
    """The answer to a request that only tests the address."""

    text: str = ""
    headers: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class Delivery:
    """One request, as a scheme reads it. Each scheme is a subclass."""

    headers: Mapping[str, str]  # by their names in lower case, decoded as Latin-1
    body: bytes
    secret: bytes

    challenge: ClassVar[str] = "Bearer"
    """What a refusal has in `WWW-Authenticate`."""
    reads_replies: ClassVar[bool] = False
    """Whether the sender shows a reply's body to a person, and so must get an empty 200."""

    @property
    def is_authentic(self) -> bool:
        return bool(self.secret) and self._has_proof()

    def seconds_off(self, now: float) -> int:
        """Returns the age of its signature. That is 0 if the scheme signs no time."""
        return 0

    def handshake(self) -> Handshake | None:
        """Returns the answer, if this is no delivery but a test of the address."""
        return None

    def data(self) -> Any:
        """Parses the body. Raises ValueError."""
        body = self.body
        if body.startswith(_FORM):
            body = unquote_to_bytes(body.removeprefix(_FORM).replace(b"+", b" "))
        return from_json(body.decode("utf-8-sig").strip() or "null")

    def id(self, data: Any) -> str | None:
        """Returns what a repeat of this delivery has too, in a form that any ledger can index."""
        if not isinstance(id := self._id(data), str) or not id:
            return None
        is_fit = len(id) <= _LONGEST_ID and "\0" not in id
        return id if is_fit else hashlib.sha256(id.encode()).hexdigest()

    def event(self, data: Any) -> Any:
        return self.headers.get("x-github-event")

    def _has_proof(self) -> bool:
        raise NotImplementedError

    def _id(self, data: Any) -> Any:
        # Alone, `webhook-id` is what some senders call their subscription.
        standard = self._header("webhook-timestamp") and self._header("webhook-id")
        return self._header("idempotency-key") or self._header("x-github-delivery") or standard

    def _header(self, name: str) -> str:
        return self.headers.get(name, "")

    def _authorization(self, kind: str) -> str:
        stated, _, credentials = self._header("authorization").partition(" ")
        return credentials.strip(" ") if stated.lower() == kind else ""

    def _sign(self, key: bytes, prefix: str) -> bytes:
        signer = hmac.new(key, prefix.encode("latin-1"), "sha256")
        signer.update(self.body)
        return signer.digest()


class _GitHub(Delivery):
    def _has_proof(self) -> bool:
        signature = f"sha256={self._sign(self.secret, '').hex()}".encode()
        return _is_same(self._authorization("bearer"), self.secret) or _is_same(
            self._header("x-hub-signature-256"), signature
        )

    def handshake(self) -> Handshake | None:
        is_ping = self._header("x-github-event") == "ping" and self.is_authentic
        return Handshake() if is_ping else None


class _Basic(Delivery):
    challenge = 'Basic realm="Onward", charset="UTF-8"'

    def _has_proof(self) -> bool:
        return _is_same(self._authorization("basic"), base64.b64encode(self.secret))


class _Stripe(Delivery):
    def _has_proof(self) -> bool:
        expected = self._sign(self.secret, f"{self._time}.").hex().encode()
        # While a secret is rolled, there is a signature for each.
        return any(_is_same(given, expected) for given in self._stated("v1"))

    def seconds_off(self, now: float) -> int:
        return _age(self._time, now)

    def event(self, data: Any) -> Any:
        return _field(data, "type")

    def _id(self, data: Any) -> Any:
        return _field(data, "id")

    @property
    def _time(self) -> str:
        return next(iter(self._stated("t")), "")

    def _stated(self, key: str) -> list[str]:
        pairs = (part.partition("=") for part in self._header("stripe-signature").split(","))
        return [value for name, _, value in pairs if name == key]


class _Slack(Delivery):
    reads_replies = True

    def _has_proof(self) -> bool:
        digest = self._sign(self.secret, f"v0:{self._header('x-slack-request-timestamp')}:")
        return _is_same(self._header("x-slack-signature"), f"v0={digest.hex()}".encode())

    def seconds_off(self, now: float) -> int:
        return _age(self._header("x-slack-request-timestamp"), now)

    def handshake(self) -> Handshake | None:
        if b"&ssl_check=1&" in b"&%b&" % self.body and self._is_form:  # which comes unsigned
            return Handshake()
        if b"url_verification" in self.body and self.is_authentic:
            with suppress(ValueError):
                if _field(data := self.data(), "type") == "url_verification":
                    return Handshake(str(_field(data, "challenge")))
        return None

    def data(self) -> Any:
        if self._is_form and not self.body.startswith(_FORM):  # a slash command
            return dict(parse_qsl(self.body.decode(), keep_blank_values=True))
        return super().data()

    def event(self, data: Any) -> Any:
        inner = _field(_field(data, "event"), "type")
        return inner or _field(data, "type") or _field(data, "command")

    def _id(self, data: Any) -> Any:
        stated = _field(data, "event_id") or _field(data, "trigger_id")
        return stated or self._header("x-slack-signature")

    @property
    def _is_form(self) -> bool:
        return self._header("content-type").startswith("application/x-www-form-urlencoded")


class _Standard(Delivery):
    def _has_proof(self) -> bool:
        id, time = self._own("id"), self._own("timestamp")
        expected = _versioned(self._sign(self._key, f"{id}.{time}."))
        signatures = self._own("signature").split()
        return bool(self._key and id) and any(_is_same(given, expected) for given in signatures)

    def seconds_off(self, now: float) -> int:
        return _age(self._own("timestamp"), now)

    def handshake(self) -> Handshake | None:
        """Answers any sender's challenge. That is safe, as the answer's key signs nothing else."""
        if not (self._key and (challenge := self._header("webhook-challenge"))):
            return None
        key = hmac.digest(self._key, b"wev-v1", "sha256")
        answer = _versioned(hmac.digest(key, challenge.encode("latin-1"), "sha256"))
        return Handshake(headers=(("webhook-challenge-response", answer.decode()),))

    def event(self, data: Any) -> Any:
        return _field(data, "type")

    def _id(self, data: Any) -> Any:
        return self._own("id")

    def _own(self, name: str) -> str:
        return self._header(f"webhook-{name}") or self._header(f"svix-{name}")

    @property
    def _key(self) -> bytes:
        try:
            return base64.b64decode(self.secret.removeprefix(b"whsec_") + b"==")
        except ValueError:
            return b""


class _GitLab(_Standard):
    """Its secret token comes as it is, and its signing token signs as Standard Webhooks says."""

    def _has_proof(self) -> bool:
        # Read as base64, a token that a person chose could shrink to a key of a byte or two.
        return self._has_token or (self.secret.startswith(b"whsec_") and super()._has_proof())

    def seconds_off(self, now: float) -> int:
        return 0 if self._has_token else super().seconds_off(now)

    def handshake(self) -> None:
        """GitLab sends none, and an answer would let anybody guess at a token a person chose."""

    def event(self, data: Any) -> Any:
        return self.headers.get("x-gitlab-event")

    def _id(self, data: Any) -> Any:
        # Not X-Gitlab-Event-UUID, which the events that one webhook causes have in common.
        return self._own("id") or self._header("idempotency-key")

    @property
    def _has_token(self) -> bool:
        return _is_same(self._header("x-gitlab-token"), self.secret)


SCHEMES: dict[str, type[Delivery]] = {
    "github": _GitHub,
    "gitlab": _GitLab,
    "stripe": _Stripe,
    "slack": _Slack,
    "standard": _Standard,
    "basic": _Basic,
}


def _is_same(header: str, expected: bytes) -> bool:
    return hmac.compare_digest(header.encode("latin-1"), expected)


def _versioned(digest: bytes) -> bytes:
    return b"v1," + base64.b64encode(digest)


def _age(time: str, now: float) -> int:
    return int(now) - (int(time) if time.isdecimal() and len(time) < 20 else 0)


def _field(data: Any, name: str) -> Any:
    return data.get(name) if isinstance(data, dict) else None
