"""The audit log."""

from collections.abc import Mapping, Sequence

from onward.ledger.backends.base import Database
from onward.ledger.notifications import Notifications
from onward.ledger.sql import Columns, Page, Paging, distinct_values, read_page
from onward.rules.records import Event, Outlook

_EVENT = Columns(Event._fields)
_WHOLE = Paging()
_COUNTED = 10_000


class Audit:
    def __init__(self, database: Database, notifications: Notifications) -> None:
        self._database = database
        self._notifications = notifications

    def add(self, event: Event, subject: str = "") -> None:
        """Adds an event and, if its type has one, a notification that `subject` heads."""
        self.add_all([(event, subject, None)])

    def add_all(self, events: Sequence[tuple[Event, str, Outlook | None]]) -> None:
        if events:
            self._database.keep_order()  # readers go on from the last number that they saw
            self._database.insert("audit", _EVENT.names, [event for event, *_ in events])
        for told in events:
            self._notifications.take(*told)

    def events(
        self,
        paging: Paging = _WHOLE,
        *,
        type: str | None = None,
        execution: str | None = None,
        asset: str | None = None,
        workflow: str | None = None,
        actor: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> Page[Event]:
        given = {"execution": execution, "asset": asset, "workflow": workflow}
        given |= {"type": type, "actor": actor}
        equal = {column: value for column, value in given.items() if value is not None}
        indexed = self._narrowest(equal)
        filters: dict[str, object] = {"at >= ?": since, "at < ?": until}
        for column, value in equal.items():  # with `|| ''`, a column's index is not used
            filters[f"{column} = ?" if column == indexed else f"{column} || '' = ?"] = value
        return read_page(self._database, "audit", _EVENT.list, filters, paging).map(Event._make)

    def _narrowest(self, equal: Mapping[str, str]) -> str | None:
        """Returns the column whose index has the fewest events to look through."""
        if len(equal) < 2 or "execution" in equal:
            return next(iter(equal), None)
        sql = f"SELECT count(*) FROM (SELECT 1 FROM audit WHERE {{}} = ? LIMIT {_COUNTED}) AS found"
        return min(
            equal, key=lambda name: self._database.rows(sql.format(name), [equal[name]])[0][0]
        )

    def types(self) -> list[str]:
        return distinct_values(self._database, "audit", "type")

    def latest(self) -> int:
        return int(self._database.rows("SELECT coalesce(max(number), 0) FROM audit")[0][0])

    def events_after(self, number: int) -> dict[int, Event]:
        sql = f"SELECT number, {_EVENT.list} FROM audit WHERE number > ? ORDER BY number"
        return {row[0]: Event(*row[1:]) for row in self._database.rows(sql, [number])}
