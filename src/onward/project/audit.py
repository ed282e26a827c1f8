"""Searching the audit log, a page at a time."""

from onward.ledger.ledger import Ledger
from onward.ledger.sql import Page, Paging
from onward.project.views import AuditEvent, event_view


class AuditLog:
    """Reads the audit log. Events are added only by the changes that they record."""

    def __init__(self, ledger: Ledger) -> None:
        self._audit = ledger.audit

    def page(
        self,
        limit: int,
        cursor: int | None,
        *,
        newest_first: bool = False,
        type: str | None = None,
        execution: str | None = None,
        asset: str | None = None,
        workflow: str | None = None,
        actor: str | None = None,
        since: float | None = None,
        until: float | None = None,
    ) -> Page[AuditEvent]:
        """Returns the events that match every filter given. `execution` is a whole id."""
        return self._audit.events(
            Paging(limit, cursor, newest_first),
            type=type,
            execution=execution,
            asset=asset,
            workflow=workflow,
            actor=actor,
            since=since,
            until=until,
        ).map(event_view)

    def types(self) -> list[str]:
        """Returns each type of event that the log holds."""
        return self._audit.types()
