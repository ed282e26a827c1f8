"""An artifact that appears whole, or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from onward.core.context import context
from onward.core.disk import flush_path, remove_tree
from onward.definitions.steps.file_names import mistake_in_name
from onward.errors import StepFailed


def artifact_named(name: str | None, suffixes: tuple[str, ...]) -> Path:
    if why := mistake_in_name(name or "", suffixes):
        raise StepFailed(f"saveAs: {why}", is_harmless=True)
    return context().artifacts / str(name)


@contextmanager
def drafting(artifact: Path) -> Iterator[Path]:
    """Yields a path to write to, and moves that file to `artifact` if the block succeeds.

    The path's folder may be used for other scratch files, and is removed in any case.
    """
    folder = context().checkpoint / "draft"
    try:
        folder.mkdir(exist_ok=True)
        yield folder / artifact.name
        flush_path(str(folder / artifact.name))
        (folder / artifact.name).replace(artifact)
    except OSError as error:
        why = f"saveAs: cannot write {artifact.name}: {error.strerror}"
        raise StepFailed(why, is_harmless=True) from None
    finally:
        remove_tree(str(folder))
