"""What helps a person to begin writing workflows: a starter project, and a schema for editors."""

from collections.abc import Iterator
from pathlib import Path

from onward.definitions.settings.location import SETTINGS_FILES
from onward.definitions.workflows.schema import workflow_schema
from onward.errors import Refused

__all__ = ["workflow_schema", "write_starter"]

_STARTER = Path(__file__).with_name("starter")


def write_starter(project: Path) -> Iterator[tuple[Path, bool]]:
    """Yields each file of the starter, and whether it was written. None is ever overwritten."""
    has_settings = any((project / name).exists() for name in SETTINGS_FILES)
    for source in sorted(_STARTER.rglob("*.yaml")):
        target = project / source.relative_to(_STARTER)
        if target.exists() or (has_settings and target.name in SETTINGS_FILES):
            yield target, False
            continue
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(source.read_bytes())
        except OSError as error:
            raise Refused(f"cannot write {target}: {error.strerror}") from None
        yield target, True
