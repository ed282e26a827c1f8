"""The Python API, and all that the command line and the server know of Onward.

`Project` is the public API, and returns the views of `views.py`. What front ends need and users do
not is in the other files, and may change with any release: `server.py` runs a server, and gives
each request an `OpenProject`, whose parts are named for what they read.

No ledger, plan or part of the engine is handed to a front end. It gets views, other plain values,
and objects of this package that keep such things to themselves.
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
