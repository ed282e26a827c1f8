"""Which notifications each account has read: all up to its mark, and single ones after that."""

from onward.ledger.backends.base import Database

_UNREAD = (
    "FROM notifications WHERE number > ? AND NOT EXISTS"
    " (SELECT 1 FROM notifications_read WHERE notification = number AND account = ?)"
)


class ReadMarks:
    def __init__(self, database: Database) -> None:
        self._database = database

    def count_unread(self, account: str, mark: int, limit: int) -> int:
        sql = f"SELECT count(*) FROM (SELECT 1 {_UNREAD} LIMIT ?) AS unread"
        return int(self._database.rows(sql, [mark, account, limit])[0][0])

    def unread_between(self, account: str, mark: int, first: int, last: int) -> set[int]:
        sql = f"SELECT number {_UNREAD} AND number <= ?"
        rows = self._database.rows(sql, [max(mark, first - 1), account, last])
        return {number for (number,) in rows}

    def add(self, account: str, number: int) -> None:
        self._database.run(
            "INSERT INTO notifications_read (notification, account)"
            " SELECT number, name FROM notifications, accounts"
            " WHERE number = ? AND name = ? AND number > inbox_read ON CONFLICT DO NOTHING",
            [number, account],
        )

    def advance(self, account: str, mark: int) -> None:
        sql = "UPDATE accounts SET inbox_read = ? WHERE name = ? AND inbox_read < ?"
        self._database.run(sql, [mark, account, mark])
        sql = "DELETE FROM notifications_read WHERE notification <= ? AND account = ?"
        self._database.run(sql, [mark, account])
