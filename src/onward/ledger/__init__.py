"""This package holds all the SQL on Onward's own state, and decides nothing.

`ledger.py` loads and saves executions, and each other table has a file. The SQL is the same on
SQLite and PostgreSQL, but for `backends`, what only hosts ask in `hosts.py`, and the index that
`search.py` uses. Every commit is flushed before it returns.
"""
