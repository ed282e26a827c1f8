"""What a loop does with the rows of its file, as far as its templates show."""

from onward.core.rows.reading import AnyCase, Use, matching_name
from onward.definitions.templates.render import TemplateError, references, render
from onward.definitions.workflows.node import Node


def use_of_rows(loop: Node) -> Use:
    assert loop.for_each
    read = _columns_in([text for _, text in loop.step.templates()])
    if loop.output_is_used or loop.artifacts_are_used:  # other steps may then see whole items
        read = None
    when = loop.step.when
    key = _columns_in([loop.for_each.key or ""]) or ()

    def is_key(column: str) -> bool:
        return len(key) == 1 and matching_name(column, key) is not None

    def is_skipped(row: dict[str, str]) -> bool:
        if not when or any(used.root != "item" for used in references(when)):
            return False
        try:
            return not render(when, {"item": AnyCase(row)})
        except TemplateError:
            return False

    return Use(read, is_key, is_skipped)


def _columns_in(templates: list[str]) -> set[str] | None:
    """Returns the columns that the templates name, or None if they may read any."""
    names = [used.name for text in templates for used in references(text) if used.root == "item"]
    columns = {name for name in names if name and not hasattr(dict, name)}
    return columns if columns.issuperset(names) else None
