"""Finding the code in a template: its `{{ }}` and `{% %}` tags."""

import re
from collections.abc import Callable

STRING = r""""(?>(?:[^"\\]++|\\.)*)"|'(?>(?:[^'\\]++|\\.)*)'"""
_IN_TAG = rf"[\w\s]++|{STRING}|\{{[^{{}}]*+\}}|(?![%}}]\}})."
TAG = re.compile(rf"\{{[{{%](?>(?:{_IN_TAG})*)(?:[%}}]\}})?", re.S)
_RAW = re.compile(r"\{%[-+]?\s*raw\s*[-+]?%\}.*?(?:\{%[-+]?\s*endraw\s*[-+]?%\}|\Z)", re.S)
_RAW_OR_TAG = re.compile(f"({_RAW.pattern})|{TAG.pattern}", re.S)


def tags_in(template: str) -> list[str]:
    """Returns a template's tags, with their braces, less those in a `raw` block."""
    return TAG.findall(_RAW.sub("", template))


def with_tags_changed(template: str, change: Callable[[str], str]) -> str:
    """Returns the template with each tag replaced, except those in a `raw` block."""
    return _RAW_OR_TAG.sub(lambda found: found[1] or change(found[0]), template)
