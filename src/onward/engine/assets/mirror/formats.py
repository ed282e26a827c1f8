"""The mirror's objects, as JSON. Every later release must read what this one writes."""

from dataclasses import dataclass
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from onward.errors import BucketRefused
from onward.rules.assets.mirror import Mirrored

FORMAT = 1


@dataclass(frozen=True)
class Versioned:
    format: int


@dataclass(frozen=True)
class MirrorEntry(Versioned):
    """The assets that changed since the entry before it or, in a snapshot, all of them."""

    disk: str
    snapshot: int  # the number of the latest one, which may be this entry
    assets: list[Mirrored]


@dataclass(frozen=True)
class Holder(Versioned):
    disk: str | None  # None once the lease is released
    host: str
    seconds: float
    nonce: str  # on S3, only new content is a new version


V = TypeVar("V", bound=Versioned)
_ADAPTERS: dict[type, TypeAdapter[Any]] = {
    kind: TypeAdapter(kind) for kind in (Versioned, MirrorEntry, Holder)
}


def encode(versioned: Versioned) -> bytes:
    return _ADAPTERS[type(versioned)].dump_json(versioned, exclude_defaults=True)


def decode(kind: type[V], content: bytes, where: str) -> V:
    try:
        if (found := _ADAPTERS[Versioned].validate_json(content).format) > FORMAT:
            raise BucketRefused(
                f"{where} is from a newer release of Onward (format {found}; this one reads up to "
                f"{FORMAT}), so it was left untouched; upgrade Onward"
            )
        versioned: V = _ADAPTERS[kind].validate_json(content)
    except ValidationError:
        raise BucketRefused(f"{where} is damaged, or is not Onward's") from None
    return versioned
