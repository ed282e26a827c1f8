"""Whether a dbt node's table is there, where Onward has a driver of its own."""

from onward.actions.checks.sql import Answer, Source, answer_of
from onward.actions.databases import Missing, Unanswered, fetch

# DuckDB keeps a view whose columns, functions or files have gone, and fails when it is read.
_BROKEN_VIEW = ("Binder Error", "Catalog Error", "IO Error: No files found")


def exists(source: Source, table: str, is_built: bool) -> Answer:
    """A broken view that dbt builds is a drift, since an asset in error is never built."""

    def find_out() -> Answer:
        try:
            fetch(source, f"select 1 from {table} where 1 = 0")
        except Unanswered as error:
            if is_built and str(error).startswith(_BROKEN_VIEW):
                raise Missing(f"{table} cannot be read: {error}") from None
            raise
        return {"holds": True, "says": f"{table} exists"}

    return answer_of(find_out)
