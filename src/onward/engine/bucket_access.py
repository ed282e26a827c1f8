"""Finding out at the start whether the bucket can be used."""

import logging
from pathlib import Path

from onward.definitions.settings.model import Settings
from onward.errors import BucketRefused, BucketUnavailable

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


def verify_mirror(project: Path, settings: Settings) -> None:
    """Raises BucketRefused if the project has assets, and its bucket could not hold their lease."""
    folder, bucket = project / settings.resources_dir, settings.open_bucket(BRIEF_SECONDS)
    if bucket is None or settings.is_postgres or not folder.is_dir():
        return
    try:
        bucket.verify_conditions()
    except BucketUnavailable:
        return  # whoever takes the lease asks again
    except BucketRefused:
        from onward.definitions.assets.load import read_resources

        resources = read_resources(folder, project)  # which may be only a step's connections
        if resources.assets or resources.origins:
            raise
