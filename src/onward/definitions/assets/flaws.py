"""What keeps one asset from being checked or synced, while all others go on."""

import os
from collections.abc import Iterator

from onward.core.variables import MissingVariable, expand
from onward.definitions.assets.connections import Target
from onward.definitions.assets.graph import Asset


def flaw_of(asset: Asset, database: Target | None) -> str | None:
    """Names a `${VAR}` that it needs, and that is not set."""
    try:
        for text in _templates(asset, database):
            expand(text, os.environ)
    except MissingVariable as error:
        return str(error)
    return None


def _templates(asset: Asset, database: Target | None) -> Iterator[str]:
    for _, _, check in asset.checks():
        yield from check.job.env.values()
        if database and "source" in check.job.arguments:
            yield from {**database.env, **database.address.get("env", {})}.values()
            yield from (database.address.get(key, "") for key in ("url", "path"))
    for sync in (entry.sync for entry in asset.entries):
        if sync and not sync.queue:  # a worker has variables of its own
            yield from (value for stage in sync.stages for value in stage.env.values())
