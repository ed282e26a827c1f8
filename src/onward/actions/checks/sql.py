"""The checks that ask a database: a SQL condition, a table's freshness, and an asset's version."""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

from onward.actions.checks.freshness import judge_age, seconds_since_1970
from onward.actions.databases import MAX_ROWS, Missing, Rows, Unanswered, fetch

Answer = dict[str, Any]
Source = Mapping[str, Any]


def holds(source: Source, query: str) -> Answer:
    """Checks that a query answers true."""
    return _ask(source, query, judge_truth)


def is_fresh(source: Source, table: str, column: str, max_age: float) -> Answer:
    """Checks that the latest time in a column is at most `max_age` seconds old."""
    table, column = (_identifier(name, source["type"]) for name in (table, column))
    query = f"select max({column}) from {table}"
    if source["type"] == "sqlite":  # its times are text, in formats that do not sort together
        latest_first = f"julianday({column}, 'auto') desc, {column} desc"
        query = f"select {column} from {table} order by {latest_first} limit 1"
    return is_recent(source, query, max_age)


def is_recent(source: Source, query: str, max_age: float) -> Answer:
    """Checks that the time which a query answers is at most `max_age` seconds old."""
    return _ask(source, query, lambda rows: judge_time(rows, max_age))


def version(source: Source, query: str) -> Answer:
    """Gives a query's rows as the asset's version. Their order does not count."""
    return _ask(source, query, judge_version)


def judge_truth(rows: Rows) -> Answer:
    value = _single(rows)
    if value not in (0, 1):
        raise ValueError(f"the query must answer true, false, 0 or 1, not {value!r:.60}")
    return {"holds": bool(value), "says": f"the query answered {str(bool(value)).lower()}"}


def judge_time(rows: Rows, max_age: float) -> Answer:
    return judge_age(seconds_since_1970(_single(rows)), max_age)


def judge_version(rows: Rows) -> Answer:
    if len(rows) > MAX_ROWS:
        raise ValueError(f"the query is over the limit of {MAX_ROWS} rows; aggregate them")
    # Ledgers hold a hash of `version`, so another spelling would count as a change.
    version = json.dumps(sorted(json.dumps(row, default=str) for row in rows))
    says = "; ".join(sorted(", ".join("null" if v is None else str(v) for v in r) for r in rows))
    return {"holds": True, "says": says or "no rows", "version": version}


def answer_of(find_out: Callable[[], Answer]) -> Answer:
    try:
        return find_out()
    except Missing as error:
        return {"holds": False, "says": str(error)}
    except (Unanswered, ValueError) as error:
        return {"error": str(error)}


def _ask(source: Source, query: str, judge: Callable[[Rows], Answer]) -> Answer:
    return answer_of(lambda: judge(fetch(source, query.strip().rstrip(";"))))


def _single(rows: Rows) -> Any:
    if not rows or rows == [(None,)]:
        raise Missing("the query found nothing; is the table empty?")
    if len(rows) > 1 or len(rows[0]) != 1:
        raise ValueError("the query must answer with one row of one column")
    return rows[0][0]


def _identifier(name: str, type: str) -> str:
    """Quotes a name so that it is never read as SQL. It may have a schema, and its own quotes."""
    parts = []
    for quoted, plain in re.findall(r'("(?:[^"]|"")+")|([^.]+)', name):
        folded = plain.lower() if type == "postgres" else plain  # as it would be without quotes
        parts.append(quoted or '"' + folded.replace('"', '""') + '"')
    return ".".join(parts)
