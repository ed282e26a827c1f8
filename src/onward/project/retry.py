"""Retrying for a caller that cannot be kept waiting."""

from onward.errors import Conflict
from onward.project.project import Project
from onward.project.views import Execution


def retry_at_once(
    project: Project,
    id: str,
    *,
    start: str | None,
    latest: bool,
    force: bool,
    new_key: bool,
    revision: int | None,
) -> Execution:
    """Queues a retry. Where the command would wait for a step to end, this refuses."""
    preview = project.preview_retry(id, start=start, latest=latest)
    if preview.waits_for and not force:
        raise Conflict(f"step '{preview.waits_for[0]}' still runs; wait for it, or force a stop")
    return project.retry(
        id, start=start, latest=latest, force=force, new_key=new_key, revision=revision, detach=True
    )
