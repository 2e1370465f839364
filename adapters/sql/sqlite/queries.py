"""Reading SQLite, in which any value may have any type. Its own CAST would round a REAL, so we spell the values."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress

import pyarrow as pa

from postline.adapters.contract import Halted
from postline.adapters.sql.database import QueryDatabase, Row, Survey, quoted
from postline.adapters.sql.sqlite.connection import Sqlite
from postline.views.plan.types import BIGINT, BOOLEAN, Kind, Type

_ARROW = {bytes: pa.large_binary(), int: pa.int64(), float: pa.float64()}


class SqliteQueries(Sqlite, QueryDatabase):
    mode = "rw"  # One that is read-only could not roll back what a writer left when it was killed.

    def open(self) -> None:
        super().open()
        self.execute("PRAGMA query_only = ON").connection.text_factory = bytes  # Or one bad text would fail them all.

    def columns_of(self, relation: str) -> list[tuple[str, str]]:
        return [(name, "") for name, *_ in self.execute(f"SELECT * FROM {relation} LIMIT 0").description]

    def selected(self, column: str) -> str:
        return f"q.{quoted(column)}"

    def as_text(self, values: Row) -> tuple[pa.Array, Sequence[int]]:
        kinds = set(map(type, values)) - {type(None)} or {bytes}
        if len(kinds) == 1:
            with suppress(pa.ArrowInvalid):
                return pa.array(values, _ARROW[kinds.pop()]).cast(pa.large_string()), ()
        texts = [None if value is None else _text(value) for value in values]
        pairs = enumerate(zip(values, texts, strict=True))
        unreadable = [row for row, (value, text) in pairs if type(value) is bytes and str(text).encode() != value]
        return pa.array(texts, pa.large_string()), unreadable

    def among(self, columns: Sequence[tuple[str, str, Type]], keys: Sequence[Row]) -> tuple[str, Sequence[object]]:
        # Bound as text, they take their columns' affinity, but a computed column has none.
        readers = [int if kind == BIGINT else "true".__eq__ if kind == BOOLEAN else str for _, _, kind in columns]
        is_time = [kind.kind is Kind.TIMESTAMP for _, _, kind in columns]  # One instant has many spellings.

        def compared(terms: Sequence[str]) -> str:
            return ", ".join(
                f"julianday({term})" if timed else term for term, timed in zip(terms, is_time, strict=True)
            )

        rows = ", ".join([f"({compared('?' * len(columns))})"] * len(keys))
        parameters = [read(value) for key in keys for read, value in zip(readers, key, strict=True)]
        names = compared([self.selected(name) for name, _, _ in columns])
        return f"({names}) IN (SELECT * FROM (VALUES {rows}))", parameters

    def surveyor(self, table: str, column: str) -> Callable[[], Survey]:
        key = self.execute("SELECT lower(name) = lower(?2) FROM pragma_table_info(?1) WHERE pk", table, column)
        creation = self.execute("SELECT sql FROM sqlite_master WHERE name = ?1 COLLATE NOCASE", table).fetchall()
        if key.fetchall() != [(1,)] or not re.search(rb"(?i)\bAUTOINCREMENT\b", creation[0][0]):
            raise Halted(
                f"{table}.{column} must be INTEGER PRIMARY KEY AUTOINCREMENT. "
                "With any other, a new row could get a number that has been read, and be skipped."
            )
        statement = (
            f"SELECT (SELECT max({quoted(column)}) FROM {quoted(table)}), "
            "coalesce((SELECT seq FROM sqlite_sequence WHERE name = ?1 COLLATE NOCASE), 0)"
        )
        return lambda: Survey(*self.execute(statement, table).fetchall()[0])  # With one writer, commits are in order.


def _text(value: bytes | int | float) -> str:
    """A REAL has the shortest digits that stand for it alone, as Arrow gives them."""
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return str(value) if isinstance(value, int) else str(pa.scalar(value, pa.float64()).cast(pa.string()).as_py())
