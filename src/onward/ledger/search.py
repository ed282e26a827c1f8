"""Finding executions: those that match a person's filters, and those that need a person."""

import json
import re
from typing import Any, NamedTuple

from onward.ledger.backends.base import Database
from onward.ledger.sql import Page, Paging, read_page
from onward.ledger.stored_forms import EXECUTION, execution_from
from onward.rules.records import COMMAND_SYNC, ExecutionRecord

WORD = re.compile(r"[^\s\0]+")

_LISTED = ", ".join("NULL" if name == "payload" else f'"{name}"' for name in EXECUTION.names)
_WORDS = """lower(id || ' ' || coalesce("key", '') || ' ' || substr(inputs, 1, 10000))"""
_INDEXED = "(SELECT rowid AS number, words FROM search) AS s CROSS JOIN executions USING (number)"
_INDEXED_LENGTH = 3
# A sync by commands is mended through its asset, and one that has been replaced not at all.
_NEEDS_A_PERSON = (
    f"dismissed_at IS NULL AND (asset IS NULL OR workflow NOT LIKE '{COMMAND_SYNC}%'"
    " AND EXISTS (SELECT 1 FROM assets WHERE sync = executions.id))"
)


class Filters(NamedTuple):
    status: str | None = None
    workflow: str | None = None
    trigger: str | None = None
    since: float | None = None  # this and the next are of its creation
    until: float | None = None  # which is not included
    search: str | None = None
    needs_a_person: bool = False


def find(database: Database, filters: Filters, paging: Paging) -> Page[ExecutionRecord]:
    """Lists executions, without their payloads."""
    where: dict[str, Any] = {
        "status = ?": filters.status,
        "workflow = ?": filters.workflow,
        '"trigger" = ?': filters.trigger,
        _NEEDS_A_PERSON: () if filters.needs_a_person else None,
        **_within_times(database, filters),
    }
    words = [_forms_of(word) for word in WORD.findall(filters.search or "")]
    indexed = [w for w in words if database.has_search_index and len(w[0]) >= _INDEXED_LENGTH]
    if indexed:
        phrases = (" OR ".join(map(_phrase, forms)) for forms in indexed)
        where["words MATCH ?"] = " AND ".join(f"({either})" for either in phrases)
    if others := [forms for forms in words if forms not in indexed]:
        likes = (" OR ".join([f"{_WORDS} LIKE ? ESCAPE '!'"] * len(forms)) for forms in others)
        patterns = tuple(_pattern(form) for forms in others for form in forms)
        where[" AND ".join(f"({either})" for either in likes)] = patterns
    table = _INDEXED if indexed else "executions"
    return read_page(database, table, _LISTED, where, paging).map(execution_from)


def latest_failures(database: Database, since: float, limit: int) -> list[ExecutionRecord]:
    """Returns those that need a person, by when they failed, the latest first."""
    sql = (
        f"SELECT {_LISTED} FROM executions WHERE status = 'FAILED' AND {_NEEDS_A_PERSON}"
        " AND finished_at >= ? ORDER BY finished_at DESC LIMIT ?"
    )
    return list(map(execution_from, database.rows(sql, [since, limit])))


def count_interrupted(database: Database) -> int:
    """Counts the interrupted executions that need a person."""
    sql = f"SELECT count(*) FROM executions WHERE status = 'INTERRUPTED' AND {_NEEDS_A_PERSON}"
    return int(database.rows(sql)[0][0])


def with_open_approvals(database: Database, limit: int) -> list[ExecutionRecord]:
    """Returns those that ask a person, even while another step runs, the oldest first."""
    sql = (
        f"SELECT {_LISTED} FROM executions WHERE status <> 'INTERRUPTED'"
        " AND id IN (SELECT execution FROM steps WHERE status = 'AWAITING_APPROVAL')"
        " ORDER BY created_at + 0 LIMIT ?"
    )
    return list(map(execution_from, database.rows(sql, [limit])))


def _within_times(database: Database, filters: Filters) -> dict[str, Any]:
    """Bounds the numbers too, so that no execution outside those times has to be read."""
    if filters.since is None and filters.until is None:
        return {}
    span = filters.since or 0, 2.0**62 if filters.until is None else filters.until
    sql = "SELECT min(number), max(number) FROM executions"
    (numbers,) = database.rows(f"{sql} WHERE created_at >= ? AND created_at < ?", span)
    return {
        "number BETWEEN ? AND ?": tuple(number or 0 for number in numbers),
        "created_at + 0 >= ? AND created_at + 0 < ?": span,  # the sums keep it off that index
    }


def _forms_of(word: str) -> list[str]:
    """Returns the word, and how it may stand in the inputs, which are stored as JSON.

    `NAME=VALUE` also stands for an input with that value, or whose text begins with that word.
    """
    forms = [word, escaped := json.dumps(word)[1:-1]]
    name, _, value = escaped.partition("=")
    if name and value:
        wholes = f'"{value}"', f'"{value} ', f"{value},", f"{value}}}", f"{value} "
        forms += (f'"{name}": {whole}' for whole in wholes)
    return [*dict.fromkeys(forms)]


def _phrase(text: str) -> str:
    return '"{}"'.format(text.replace('"', '""'))


def _pattern(text: str) -> str:
    """Lowers only the letters that both databases do."""
    return "%{}%".format(re.sub("[!%_]", r"!\g<0>", text.encode().lower().decode()))
