"""`sql`: statements on a Connection, in one transaction."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from onward.definitions.fields import Text
from onward.definitions.scalars import as_typed, describe
from onward.definitions.steps.action import Action
from onward.definitions.steps.file_keys import FILE_HINTS, FileKeys
from onward.definitions.steps.file_names import mistake_in_name
from onward.definitions.steps.sql_statements import mistake_in, statements_of
from onward.definitions.templates.render import is_template

SUFFIXES = (".jsonl",)
_DIALECTS = ("postgres", "sqlite")  # validation knows no database, and each has its own quotes
_NAME = r'([^\W\d]\w*|"[^"\0]+")'


def _columns(value: Any) -> Any:
    if isinstance(value, list) and value and all(isinstance(as_typed(n), str) for n in value):
        return {as_typed(name): name for name in value}
    if isinstance(value, dict) and value:
        return value
    raise ValueError("expected a list of names, or a mapping of the table's to the file's")


class Load(FileKeys):
    file: Text
    table: Text
    columns: Annotated[
        dict[str, Text] | None,
        BeforeValidator(_columns),
        WithJsonSchema({"type": ["array", "object"]}),
    ] = None

    hints: ClassVar[dict[str, str]] = FILE_HINTS | {
        "into": "is called 'table' here",
        **dict.fromkeys(
            ("mode", "replace", "truncate", "create"),
            "is not a key of a load; empty or create the table in the step's 'before'",
        ),
    }


class Sql(Action):
    connection: str
    before: str | None = None
    load: Load | None = None
    query: str | None = None
    with_: dict[str, Any] = Field(default_factory=dict)
    save_as: str | None = None

    function = "onward.actions.sql:run"
    can_fail_harmlessly = True
    verbatim = ("before", "query")
    hints: ClassVar[dict[str, str]] = Action.hints | dict.fromkeys(
        ("params", "parameters"), "is called 'with' here"
    )

    @model_validator(mode="after")
    def _has_work(self) -> "Sql":
        if self.query is None and self.load is None:
            raise ValueError("'query' is missing; give that, a 'load' or both")
        return self

    def mistakes(self) -> Mapping[str, str]:
        found = {
            key: self._mistake_in_query(query) for key, query in self.untemplated_code().items()
        }
        if self.load:
            is_known = not is_template(table := self.load.table)
            why = mistake_in_table(table) if is_known else None
            found["load"] = why or self.load.mistake_in_reading(self.load.file)
        elif self.before is not None:
            found["before"] = "it runs before a 'load', and there is none; put it in 'query'"
        if self.save_as is not None and not is_template(self.save_as):
            found["saveAs"] = mistake_in_name(self.save_as, SUFFIXES)
        if self.save_as is not None and self.query is None:
            found["saveAs"] = "it keeps the rows of a 'query', and there is none"
        return {key: why for key, why in found.items() if why}

    def warnings(self) -> Mapping[str, str]:
        used = {
            name
            for database in _DIALECTS
            for query in self.untemplated_code().values()
            for statement in statements_of(query, database)
            for name in statement.parameters
        }
        for name in self.with_:
            if name not in used:
                return {"with": f"the query has no :{name} outside quotes and comments"}
        return {}

    def answer_part(self, output: Any) -> Any:
        values = [value for row in output.get("rows") or () for value in row.values()]
        return bool(values[0]) if values in ([0], [1]) else values

    def untemplated_code(self) -> dict[str, str]:
        queries = {"before": self.before, "query": self.query}
        return {key: query for key, query in queries.items() if query is not None}

    def _mistake_in_query(self, query: str) -> str | None:
        whys = [mistake_in(statements_of(query, database), self.with_) for database in _DIALECTS]
        return whys[0] if all(whys) else None


def mistake_in_table(name: str) -> str | None:
    """Says what is wrong with a table's name, which goes into a statement as it is."""
    if re.fullmatch(rf"{_NAME}(\.{_NAME}){{0,2}}", name):
        return None
    return f"""{describe(name)} is not a table's name, such as sales.orders or '"Old orders"'"""
