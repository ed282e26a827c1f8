"""The definitions that executions run, each stored once under its hash."""

from typing import TYPE_CHECKING

from onward.definitions.workflows.outline import Outline
from onward.errors import Refused, in_words
from onward.ledger.backends.base import Database

if TYPE_CHECKING:
    from onward.definitions.workflows.plan import Plan

_CACHED_PLANS = 128


class Definitions:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._plans: dict[str, Plan] = {}

    def add(self, plan: "Plan") -> None:
        hash = plan.definition.hash
        if not self._database.rows("SELECT 1 FROM definitions WHERE hash = ?", [hash]):
            row = hash, plan.definition.to_stored(), plan.outline.to_stored()
            columns = ("hash", "content", "outline")
            self._database.insert("definitions", columns, [row], "ON CONFLICT DO NOTHING")
        if hash not in self._plans:
            self._cache(hash, plan)

    def plan(self, hash: str) -> "Plan":
        if hash not in self._plans:
            from onward.definitions.workflows.definition import Definition
            from onward.definitions.workflows.plan import Plan

            content = self._column("content", hash)
            try:
                self._cache(hash, Plan(Definition.from_stored(content)))
            except OSError:  # as when an import finds no free descriptor, which passes
                raise
            except Exception as error:
                raise Refused(f"its stored definition cannot be read: {in_words(error)}") from error
        return self._plans[hash]

    def outline(self, hash: str) -> Outline:
        """Needs the models only for a definition that an older release stored."""
        stored = hash not in self._plans and Outline.from_stored(self._column("outline", hash))
        return stored or self.plan(hash).outline

    def _column(self, name: str, hash: str) -> str:
        sql = f"SELECT {name} FROM definitions WHERE hash = ?"
        value: str = self._database.rows(sql, [hash])[0][0]
        return value

    def _cache(self, hash: str, plan: "Plan") -> None:
        if len(self._plans) >= _CACHED_PLANS:
            del self._plans[next(iter(self._plans))]
        self._plans[hash] = plan
