"""Prints constraints for pip: the lowest version of each library that pyproject.toml allows.

The tools of the tests stay at their usual versions, and pip chooses the rest.
"""

import tomllib
from itertools import chain
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def constraints():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    tools = {canonicalize_name(Requirement(tool).name) for tool in extras.pop("dev")}
    for library in map(Requirement, chain(project["dependencies"], *extras.values())):
        for bound in library.specifier:
            if bound.operator == ">=":
                yield f"{library.name}=={bound.version}"
    for pin in (ROOT / "constraints.txt").read_text().split():
        if canonicalize_name(Requirement(pin).name) in tools:
            yield pin


if __name__ == "__main__":
    print(*constraints(), sep="\n")
