"""The paths of steps, such as `bill[acme]/charge`, and the phases that steps belong to.

A `/` leads into a module, and brackets hold the name of a loop's item. No name has either.
"""

import re
from collections.abc import Iterator

PHASES = MAIN, ON_FAILURE, FINALLY = ("steps", "onFailure", "finally")
"""The lists of steps in a workflow, in the order that they run. Those after MAIN hold handlers."""
UNDO = "compensate"
"""The phase between the steps and the handlers, in which completed steps are undone."""
UNDOS = "@undo"
"""The path of the step that holds the undos. Each one's path is this, and then its step's."""
CALL = "call"
"""The id of the one step in the definition of a flow's call."""
ANY_ITEM = "*"

_ITEM = re.compile(r"\[[^\]]*\]")


def generic(path: str) -> str:
    """Returns the path with `*` for the name of each item, as all items of a loop are alike."""
    return _ITEM.sub(f"[{ANY_ITEM}]", path) if "[" in path else path


def items_in(path: str) -> Iterator[str]:
    """Yields the paths of the items that the step is, or is inside, outermost first."""
    return (path[: found.end()] for found in _ITEM.finditer(path))


def split_item(path: str) -> tuple[str, str]:
    """Returns the path of an item's loop, and the item's name."""
    loop, _, name = path[:-1].rpartition("[")
    return loop, name


def undo_of(path: str) -> str:
    return f"{UNDOS}/{path}"


def undone_by(path: str) -> str | None:
    """Returns the path of the step that an undo is for, or None if it is no undo."""
    return path[len(UNDOS) + 1 :] if path.startswith(f"{UNDOS}/") else None


def call_path(flow: str, name: str, nth: int) -> str:
    """Returns the path of a flow's call of that function. `nth` counts those from 0."""
    return f"{flow}/{name}[{nth}]"


def name_of_call(path: str) -> str:
    return split_item(path)[0].rpartition("/")[2]


def is_within(path: str, group: str) -> bool:
    """Tells whether a step is that module or loop, or is inside it."""
    return f"{path}/".startswith((f"{group}/", f"{group}["))
