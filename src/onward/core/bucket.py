"""Objects in an S3 or GCS bucket. Keys are any text, with `/` between their parts."""

import os
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from typing import IO, Any, TypeVar
from urllib.parse import quote, unquote, urlsplit

from onward.errors import BucketError, BucketRefused, BucketUnavailable, NotFound

# What the store calls one state of an object: its ETag on S3, its generation on GCS.
Version = str
T = TypeVar("T")

_RETRIES = {"max_retries": 2, "retry_timeout": timedelta(seconds=10)}
_S3_VARIABLES = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
_PARTS_AT_ONCE = 4
_PART_BYTES = 8 << 20
_MOST_PARTS = 10_000  # in both stores
_DELETES_AT_ONCE = 1000
_SAME_KEY_SECONDS = 1.1  # GCS and R2 may take only one write a second to a key


class _Absent(NotFound):
    pass


class _Outdone(BucketUnavailable):
    """The condition of a write did not hold, or the store met another write to that key."""


class _Throttled(BucketUnavailable):
    """The store answered 429."""


class _Unimplemented(BucketUnavailable):
    """The store answered 501."""


@dataclass(frozen=True)
class Bucket:
    """A bucket on S3 or GCS, in which every key lies below `prefix`.

    It holds no credentials: those come from the environment. It connects at its first use, and any
    call may raise a `BucketError`, whose message never quotes credentials.
    """

    type: str
    bucket: str
    prefix: str | None = None
    region: str | None = None
    endpoint: str | None = None
    timeout_seconds: float = 60  # of one request

    def __str__(self) -> str:
        return f"{'gs' if self.type == 'gcs' else 's3'}://{self.bucket}"

    def verify_access(self) -> None:
        """Raises unless the bucket is there, and these credentials may list, write and delete."""
        key = self._trial_key()
        try:
            self.put(key, b"")
            self.delete([key])
        except BucketRefused as error:
            raise BucketRefused(f"{error}; listing works, but not writing and deleting") from None

    def verify_conditions(self) -> None:
        """Raises unless the store makes a conditional write when it should, and only then."""
        key = self._trial_key()
        try:
            fault = self._fault_in_conditions(key)
        except _Unimplemented:
            fault = "answers 501 to a conditional write"
        with suppress(BucketUnavailable):  # the verdict stands even if a byte is left behind
            _paced(lambda: self.delete([key]))
        if fault:
            raise BucketRefused(
                f"the store of the bucket {self} {fault}, so it cannot keep two engines from "
                "syncing one asset; use a store with conditional writes, or a ledger in PostgreSQL"
            )

    def put(self, key: str, content: bytes | IO[bytes]) -> None:
        """Writes an object, which appears whole or not at all. A file is sent from its start."""
        size = len(content) if isinstance(content, bytes) else content.seek(0, 2)
        if not isinstance(content, bytes):
            content.seek(0)
        part = max(_PART_BYTES, size // _MOST_PARTS + 1)
        with self._asking():
            self._store.put(_encode(key), content, chunk_size=part, max_concurrency=_PARTS_AT_ONCE)

    def put_if(self, key: str, content: bytes, version: Version | None) -> Version | None:
        """Writes only if the object has that version or, given None, is absent.

        Returns the new version, or None if the condition did not hold. That may be because of this
        very write, sent again after its answer was lost: read the object to tell.
        """
        mode = "create" if version is None else {self._version_field: version}
        with suppress(_Absent, _Outdone), self._asking(may_be_absent=version is not None):
            return str(self._store.put(_encode(key), content, mode=mode)[self._version_field])
        return None

    def get(self, key: str) -> bytes | None:
        found = self.get_versioned(key)
        return found[0] if found else None

    def get_versioned(self, key: str) -> tuple[bytes, Version] | None:
        with suppress(_Absent), self._asking(may_be_absent=True):
            reply = self._store.get(_encode(key))
            version = str(reply.meta[self._version_field])
            return bytes(reply.bytes()), version
        return None

    def read(self, key: str, start: int, end: int) -> Iterator[bytes]:
        """Yields a range of an object's bytes in pieces, each of which has the whole timeout.

        Raises NotFound if the object is absent.
        """
        for offset in range(start, end, _PART_BYTES):
            with self._asking(may_be_absent=True):
                last = min(end, offset + _PART_BYTES)
                piece = bytes(self._store.get_range(_encode(key), start=offset, end=last))
            yield piece

    def list(self, folder: str, after: str | None = None) -> dict[str, int]:
        """Returns the size of each object below a folder, by its whole key.

        Given the key `after`, it lists only those that come later.
        """
        with self._asking():
            pages = self._store.list(_encode(folder) or None, offset=after and _encode(after))
            return {_decode(found["path"]): found["size"] for page in pages for found in page}

    def delete(self, keys: Iterable[str]) -> None:
        """Deletes the objects. One that is absent is no error."""
        paths = [_encode(key) for key in keys]
        size = 1 if self.type == "gcs" else _DELETES_AT_ONCE  # GCS stops at an absent one
        for start in range(0, len(paths), size):
            with suppress(_Absent), self._asking(may_be_absent=True):
                self._store.delete(paths[start : start + size])

    def _trial_key(self) -> str:
        self.list("check")  # first, since to some stores a write makes a bucket that is missing
        return f"check/{os.urandom(8).hex()}"

    def _fault_in_conditions(self, key: str) -> str | None:
        # Each write has other bytes, since an ETag is a digest of them.
        if not (first := self._version_after(key, b"1", None)):
            return "refuses to create an object on the condition that it is absent"
        if _paced(lambda: self.put_if(key, b"2", None)):
            return "ignores If-None-Match"
        if not self._version_after(key, b"3", first):
            return "refuses a write whose If-Match holds"
        return "ignores If-Match" if _paced(lambda: self.put_if(key, b"4", first)) else None

    def _version_after(self, key: str, content: bytes, over: Version | None) -> Version | None:
        """Writes as `put_if` does, and is not misled by a write that was sent twice."""
        if version := _paced(lambda: self.put_if(key, content, over)):
            return version
        found = self.get_versioned(key)
        return found[1] if found and found[0] == content else None

    @property
    def _version_field(self) -> str:
        return "version" if self.type == "gcs" else "e_tag"

    @cached_property
    def _store(self) -> Any:
        from obstore.store import GCSStore, S3Store

        options: dict[str, Any] = {
            "prefix": (self.prefix or "").strip("/") or None,
            "retry_config": _RETRIES,
            "client_options": {"timeout": timedelta(seconds=self.timeout_seconds)},
        }
        if self.endpoint:
            # Of the library's two keys for S3, this one wins, even over the other's variable.
            key = "base_url" if self.type == "gcs" else "aws_endpoint_url_s3"
            options[key] = self.endpoint.rstrip("/")
            options["client_options"]["allow_http"] = self.endpoint.startswith("http://")
        if self.type == "gcs":
            return GCSStore(self.bucket, **options)
        for name in _S3_VARIABLES:  # a secret that `echo` wrote ends in a line break
            if not re.fullmatch(r"[!-~]*", os.environ.get(name, "")):
                raise BucketRefused(f"{name} holds a space, a line break or a character like them")
        if self.region:
            options["region"] = self.region
        return S3Store(self.bucket, conditional_put="etag", **options)

    @contextmanager
    def _asking(self, may_be_absent: bool = False) -> Iterator[None]:
        """Turns the library's errors into Onward's."""
        try:
            from obstore import exceptions
        except ImportError:
            raise BucketRefused(
                f"the bucket {self} needs an extra: pip install 'onward[buckets]'"
            ) from None
        try:
            self._store  # noqa: B018
        except (exceptions.BaseError, ValueError):
            # The library's words may quote a key file.
            raise BucketRefused(
                f"the bucket {self} cannot be opened: check `backend`, and {self._credentials}"
            ) from None
        try:
            yield
        except (exceptions.AlreadyExistsError, exceptions.PreconditionError):
            raise _Outdone(f"the bucket {self} is busy with that object") from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            is_absent = isinstance(error, FileNotFoundError | exceptions.NotFoundError)
            if is_absent and may_be_absent and "NoSuchBucket" not in str(error):
                raise _Absent(f"a file is missing from the bucket {self}") from None
            raise self._explain(str(error)) from None

    @property
    def _credentials(self) -> str:
        if self.type == "gcs":
            return "GOOGLE_APPLICATION_CREDENTIALS"
        return "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"

    def _explain(self, text: str) -> BucketError:
        """Makes an error of a reply's status and code alone. The rest may quote credentials."""
        status = found[1] if (found := re.search(r"status code: (\d{3})", text)) else ""
        code = found[1] if (found := re.search(r"<Code>(\w+)</Code>", text)) else ""
        answer = f"{status} {code}".strip()
        if code == "NoSuchBucket":
            return BucketRefused(f"the bucket {self} does not exist: create it, or mend `backend`")
        if status in ("401", "403"):
            return BucketRefused(
                f"the bucket {self} denies access ({answer}): check {self._credentials}"
            )
        if "redirect without LOCATION" in text:
            return BucketRefused(f"the bucket {self} is in another region: set backend.region")
        if re.search(r"/latest/api/token|/computeMetadata/", text):
            return BucketRefused(
                f"this machine gives no credentials for the bucket {self}: set {self._credentials}"
            )
        if (
            status.startswith("4")
            and status not in ("408", "409", "429")
            and code != "RequestTimeout"
        ):
            return BucketRefused(f"the bucket {self} refuses a request ({answer}): check `backend`")
        place = f" at {self.endpoint}" if self.endpoint else ""
        return {"429": _Throttled, "501": _Unimplemented}.get(status, BucketUnavailable)(
            f"the bucket {self}{place} is unavailable ({answer or 'no answer'})"
        )


def validate_endpoint(text: str) -> str:
    """Raises ValueError for a bad address, without quoting it, since it may hold a password."""
    if "://" not in text:
        raise ValueError("the scheme is missing: begin with https:// or http://")
    with suppress(ValueError):
        if re.fullmatch(r"https?://[\w.:\[\]-]+(/[\w./~-]*)?", text, re.ASCII):
            parts = urlsplit(text)
            if parts.hostname and parts.port != 0:
                return text
    raise ValueError("give an address with no user or password, as in https://s3.example.com")


def validate_prefix(text: str) -> str:
    parts = text.strip("/").split("/") if text.strip("/") else []
    if {"", ".", ".."} & set(parts) or re.search(r"[\x00-\x1f\x7f]", text):
        raise ValueError("give names with one / between them, and no . or .., as in team/onward")
    return text


def _paced(write: Callable[[], T]) -> T:
    """Writes to a key that has just been written. The library's own retries come too soon."""
    with suppress(_Throttled):
        return write()
    time.sleep(_SAME_KEY_SECONDS)
    return write()


def _encode(key: str) -> str:
    """Spells a key in characters that mean nothing special to any store, or to the library."""
    plain = quote(key, errors="surrogateescape").replace("~", "%7E").replace("%", "=")
    return "/".join(
        part.replace(".", "=2E") if part in (".", "..") else part for part in plain.split("/")
    )


def _decode(path: str) -> str:
    return unquote(path.replace("=", "%"), errors="surrogateescape")
