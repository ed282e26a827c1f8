"""Finding out at the start whether the bucket can be used."""

import logging

from onward.definitions.settings.model import Settings
from onward.errors import BucketUnavailable

BRIEF_SECONDS = 5
"""The timeout of a request that an engine or a person waits for."""

_log = logging.getLogger("onward")


def verify_bucket(settings: Settings) -> None:
    """Raises BucketRefused if the settings name a bucket, and waiting would not make it work."""
    if bucket := settings.open_bucket(BRIEF_SECONDS):
        try:
            bucket.verify_access()
        except BucketUnavailable as error:
            _log.warning("Work that needs the bucket will wait: %s.", error)
