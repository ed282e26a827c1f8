"""`sql`: statements on a Connection, in one transaction."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import Field

from onward.definitions.steps.action import Action
from onward.definitions.steps.file_names import mistake_in_name
from onward.definitions.steps.sql_statements import mistake_in, statements_of
from onward.definitions.templates.render import is_template

SUFFIXES = (".jsonl",)
_TEMPLATE = re.compile(r"\{\{-?\s*((?:inputs|steps|item|secrets|trigger|execution)\b.*?)\s*\}\}")


class Sql(Action):
    connection: str
    query: str
    with_: dict[str, Any] = Field(default_factory=dict)
    save_as: str | None = None

    function = "onward.actions.sql:run"
    can_fail_harmlessly = True
    verbatim = ("query",)
    hints: ClassVar[dict[str, str]] = Action.hints | dict.fromkeys(
        ("params", "parameters"), "is called 'with' here"
    )

    def mistakes(self) -> Mapping[str, str]:
        found = {"query": self._mistake_in_query()}
        if self.save_as is not None and not is_template(self.save_as):
            found["saveAs"] = mistake_in_name(self.save_as, SUFFIXES)
        return {key: why for key, why in found.items() if why}

    def warnings(self) -> Mapping[str, str]:
        used = {
            name
            for database in ("postgres", "sqlite")
            for statement in statements_of(self.query, database)
            for name in statement.parameters
        }
        for name in self.with_:
            if name not in used:
                return {"with": f"the query has no :{name} outside quotes and comments"}
        return {}

    def answer_part(self, output: Any) -> Any:
        values = [value for row in output.get("rows") or () for value in row.values()]
        return bool(values[0]) if values in ([0], [1]) else values

    def _mistake_in_query(self) -> str | None:
        if template := _TEMPLATE.search(self.query):
            return (
                "it is never a template; write :value there, and add "
                f'with: {{value: "{{{{ {template[1]} }}}}"}}'
            )
        # The database is not known yet, and each has quotes of its own.
        whys = [
            mistake_in(statements_of(self.query, database), list(self.with_))
            for database in ("postgres", "sqlite")
        ]
        return whys[0] if all(whys) else None
