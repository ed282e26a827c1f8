"""`forEach`: the list that a step is repeated for."""

import json
import re
from typing import Annotated, Any, ClassVar

from pydantic import AfterValidator, BeforeValidator, model_validator

from onward.core.rows.reading import AnyCase
from onward.definitions.fields import Integer, Text, between
from onward.definitions.scalars import describe
from onward.definitions.steps.control import AddItems, Control, StartContext
from onward.definitions.steps.file_keys import FILE_HINTS, FileKeys
from onward.definitions.templates.render import (
    as_expression,
    is_expression_over,
    is_template,
    render,
)
from onward.errors import Refused


def _items(value: Any) -> Any:
    if isinstance(value, str):
        if re.fullmatch(
            r"(?!(inputs|steps|trigger|vars)\.)[\w./-]+\.(csv|tsv|jsonl|ndjson|xlsx)", value
        ):
            raise ValueError(f"to read a file, write forEach: {{file: {value}}}")
        return as_expression(value)
    if not isinstance(value, list):
        raise ValueError(f"expected a list, or a template that gives one, not {describe(value)}")
    return value


def _key(text: str) -> str:
    if is_template(text):
        return text
    if re.match(r"item($|[.\[])", text):
        return as_expression(text)
    if is_expression_over(text, "item"):  # unless a column has just that name
        return as_expression(
            f"item[{text!r}] if item is mapping and {text!r} in item else ({text})"
        )
    if re.match(r"(inputs|steps|trigger|vars)\.\w+.*[|~(]", text):
        raise ValueError("every item would have the same one; make it from item")
    return as_expression(f"item[{text!r}]")


class ForEach(FileKeys, Control):
    items: Annotated[Any, BeforeValidator(_items)] = None
    file: Text | None = None
    key: Annotated[Text, AfterValidator(_key)] | None = None
    concurrency: Annotated[Integer, between(1, 1024)] = 1
    tolerate_failures: Annotated[Integer, between(0, 10**9)] = 0

    hints: ClassVar[dict[str, str]] = FILE_HINTS

    @model_validator(mode="before")
    @classmethod
    def _from_a_list(cls, data: Any) -> Any:
        return data if isinstance(data, dict) else {"items": data}

    @model_validator(mode="after")
    def _has_one_source(self) -> "ForEach":
        if (self.items is None) == (self.file is None):
            raise ValueError("give either 'items' or 'file'")
        if why := self.mistake_in_reading(self.file):
            raise ValueError(why)
        return self

    def item_from(self, stored: str) -> Any:
        """Returns an item as templates see it. A file's columns match in any letter case."""
        item = json.loads(stored)
        return AnyCase(item) if self.file is not None and isinstance(item, dict) else item

    def start(self, start: StartContext) -> AddItems:
        if self.file is not None:
            file = render(self.file, start.scope, "forEach.file", is_text=True) or ""
            sheet = render(self.sheet, start.scope, "forEach.sheet", is_text=True)
            return AddItems(file=file, reading=self.reading._replace(sheet=sheet))
        if not isinstance(items := render(self.items, start.scope, "forEach"), list):
            hint = "; to give JSON, a command writes it to $ONWARD_OUTPUT" * isinstance(items, str)
            found = "null" if items is None else describe(items)
            raise Refused(f"forEach: expected a list, not {found}{hint}")
        return AddItems(items)
