"""Draws the state diagrams in architecture.md from the transition tables."""

import re
from pathlib import Path

from onward.rules.transitions import EXECUTION_TRANSITIONS, STEP_TRANSITIONS

PAGE = Path(__file__).parent / "background/architecture.md"
TABLES = {"executions": EXECUTION_TRANSITIONS, "steps": STEP_TRANSITIONS}


def redrawn(page: str) -> str:
    """A diagram's last line is a comment that names its table."""
    for name, table in TABLES.items():
        arrows = [f"  {old} --> {new}" for old in table for new in sorted(table[old])]
        diagram = "\n".join(["```mermaid", "stateDiagram-v2", *arrows, f"  %% {name}", "```"])
        page, count = re.subn(f"```mermaid\n[^`]*%% {name}\n```", diagram, page)
        if count != 1:
            raise ValueError(f"{PAGE.name} needs one Mermaid block that ends in '%% {name}'")
    return page


if __name__ == "__main__":
    PAGE.write_text(redrawn(PAGE.read_text()))
