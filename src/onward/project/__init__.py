"""The Python API, and all that the command line and the server know of Onward.

Each operation is a method of `Project`. The other files hold its larger parts and what it returns.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from onward.project.project import Project

__all__ = ["Project"]


def __getattr__(name: str) -> object:
    """Gives `Project` on demand, so that importing a view does not import the engine."""
    if name != "Project":
        raise AttributeError(f"module 'onward.project' has no attribute '{name}'")
    from onward.project.project import Project

    return Project
