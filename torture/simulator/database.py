"""A real ledger in memory, which tells of each commit and can fail at any."""

from contextlib import contextmanager
from functools import cache

from onward.ledger.backends.sqlite import Sqlite
from onward.ledger.migrate import migrate

_ANY = "= ANY (?)"
_WATCHES = """
CREATE TEMP TRIGGER a AFTER UPDATE OF status ON executions WHEN old.status <> new.status
    BEGIN SELECT seen('execution', new.id, NULL, old.status, new.status); END;
CREATE TEMP TRIGGER b AFTER UPDATE OF status ON steps WHEN old.status <> new.status
    BEGIN SELECT seen('step', new.execution, new.path, old.status, new.status); END;
CREATE TEMP TRIGGER e AFTER INSERT ON steps WHEN new.status <> 'PENDING'
    BEGIN SELECT seen('step', new.execution, new.path, 'PENDING', new.status); END;
CREATE TEMP TRIGGER g AFTER UPDATE OF added_to ON steps
    WHEN old.added_to NOT LIKE '@%' AND new.added_to IS NULL
    BEGIN SELECT seen('dropped', new.execution, new.path, NULL, NULL); END;
CREATE TEMP TRIGGER c AFTER INSERT ON audit
    BEGIN SELECT seen('event', new.execution, new.step, new.type, new.reason); END;
CREATE TEMP TRIGGER f AFTER INSERT ON executions
    BEGIN SELECT seen('created', new.id, new.workflow, new.scheduled_at, new.payload); END;
CREATE TEMP TRIGGER h AFTER UPDATE OF is_unconfirmed ON attempts
    WHEN new.is_unconfirmed <> old.is_unconfirmed BEGIN SELECT seen(
        iif(new.is_unconfirmed, 'lost', 'heard'), new.execution, new.step, new.mark, new.number
    ); END;
CREATE TEMP TRIGGER i AFTER DELETE ON executions
    BEGIN SELECT seen('pruned', old.id, old.uid, old.status, NULL); END;
CREATE TEMP TRIGGER d AFTER INSERT ON attempts
    BEGIN SELECT seen('attempt', new.execution, new.step, new.mark, new.number); END;
"""


@cache
def _empty():
    migrate(database := Sqlite(":memory:"))
    return database._connection.serialize("main")


class WatchedDatabase(Sqlite):
    """All share it, which is as good as a connection each, since no two transactions overlap."""

    def __init__(self, gap, mishap, on_commit):
        super().__init__(":memory:")
        self._gap, self._mishap, self._on_commit, self._seen = gap, mishap, on_commit, []
        self._connection.create_scalar_function("seen", lambda *row: self._seen.append(row))
        self._connection.deserialize("main", _empty())
        self.run(_WATCHES)

    def rows(self, sql, values=()):
        if sql.endswith(_ANY):  # the one query between hosts that only PostgreSQL understands
            (values,) = values  # `json_each` would crash SQLite 3.51 after a `deserialize`
            sql = sql.replace(_ANY, f"IN ({', '.join('?' * len(values))})")
        return super().rows(sql, values)

    def contents(self):
        return self._connection.serialize("main")

    def replace(self, contents):
        self.run("".join(f"DROP TRIGGER {name};" for name in "abcdefghi"))
        self._connection.deserialize("main", contents)
        self.run(_WATCHES)

    @contextmanager
    def transaction(self, *, writes=True, is_shared=False):
        if self.is_in_transaction or not writes:
            with super().transaction(writes=writes):
                yield
            return
        self._gap()
        self._seen = seen = []
        with super().transaction():
            yield
            self._mishap()
        self._on_commit(seen)
        self._mishap()  # a commit can land, and its reply be lost
        self._gap()
