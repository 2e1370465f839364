"""Writing SQLite. It has no exact decimal, so a DECIMAL is text, in a column whose affinity leaves text alone."""

from collections.abc import Iterator, Mapping, Sequence

import pyarrow as pa

from postline.adapters.sql.database import Row, StoredColumn, Table, TableDatabase, listed, quoted
from postline.adapters.sql.sqlite.connection import Sqlite
from postline.adapters.sql.values import spelled
from postline.views.plan.types import HUGEINT, Kind, Type

# Never INTEGER, which as a primary key would stand for the rowid.
_TYPES = {Kind.BOOLEAN: "INT", Kind.INTEGER: "BIGINT", Kind.DOUBLE: "REAL"}
_AFFINITIES = {"INTEGER": ["INT"], "TEXT": ["CHAR", "CLOB", "TEXT"], "BLOB": ["BLOB"], "REAL": ["REAL", "FLOA", "DOUB"]}
_KEEPING = {
    Kind.BOOLEAN: ("INTEGER", "NUMERIC"),
    Kind.INTEGER: ("INTEGER", "NUMERIC", "TEXT"),
    Kind.DECIMAL: ("TEXT",),
    Kind.DOUBLE: ("REAL", "NUMERIC"),
    Kind.TEXT: ("TEXT",),
    Kind.DATE: ("TEXT", "NUMERIC"),
    Kind.TIMESTAMP: ("TEXT", "NUMERIC"),
}


class SqliteTables(Sqlite, TableDatabase):
    mode = "rwc"

    def open(self) -> None:
        super().open()
        if self.execute("PRAGMA page_count").fetchall() == [(0,)]:  # Another's file keeps its own kind of journal.
            self.execute("PRAGMA journal_mode = WAL").fetchall()
        self.execute("PRAGMA synchronous = FULL")

    def describe(self, table: str) -> list[StoredColumn]:
        needs_value = """"notnull" AND dflt_value IS NULL AND NOT (pk AND upper(type) = 'INTEGER')"""
        rows = self.execute(f"SELECT name, type, {needs_value} FROM pragma_table_info(?1)", table).fetchall()
        return [StoredColumn(*row) for row in rows]

    def unique_keys(self, table: str) -> list[set[str]]:
        def names(statement: str, of: str) -> set[str]:
            return {name for (name,) in self.execute(statement, of).fetchall()}

        indexes = names('SELECT name FROM pragma_index_list(?1) WHERE "unique" AND NOT partial', table)
        primary = names("SELECT name FROM pragma_table_info(?1) WHERE pk", table)
        return [primary, *(names("SELECT name FROM pragma_index_info(?1)", index) for index in indexes)]

    def type_for(self, kind: Type) -> str:
        return _TYPES.get(kind.kind, "TEXT")

    def keeps(self, stored: str, kind: Type) -> bool:
        declared = stored.upper() or "BLOB"
        matches = (affinity for affinity, words in _AFFINITIES.items() if any(word in declared for word in words))
        return next(matches, "NUMERIC") in ("BLOB", *_KEEPING[kind.kind])

    def insert(self, table: Table, rows: Sequence[pa.Array]) -> None:
        self.cursor().executemany(_insertion(table), _bound(table, dict(enumerate(rows))))

    def upsert(self, table: Table, rows: Sequence[pa.Array]) -> None:
        self.cursor().executemany(f"{_insertion(table)} {table.on_conflict}", _bound(table, dict(enumerate(rows))))

    def delete(self, table: Table, keys: Mapping[int, pa.Array], conditions: Sequence[str]) -> None:
        equal = [f"t.{quoted(table.names[index])} = ?" for index in keys]
        statement = f"DELETE FROM {table.name} AS t WHERE {' AND '.join([*equal, *conditions])}"
        self.cursor().executemany(statement, _bound(table, keys))


def _insertion(table: Table) -> str:
    return f"INSERT INTO {table.name} ({listed(table.names)}) VALUES ({', '.join('?' * len(table.names))})"


def _bound(table: Table, columns: Mapping[int, pa.Array]) -> Iterator[Row]:
    return zip(*(_values(table.kinds[index], values) for index, values in columns.items()), strict=True)


def _values(kind: Type, values: pa.Array) -> list[object]:
    if kind == HUGEINT:  # Past 64 bits its column would make a REAL of text, but it leaves a BLOB of digits alone.
        texts = spelled(values).to_pylist()
        return [text and (int(text) if -(2**63) <= int(text) < 2**63 else text.encode()) for text in texts]
    is_spelled = pa.types.is_decimal(values.type) or pa.types.is_temporal(values.type)
    bound: list[object] = (spelled(values) if is_spelled else values).to_pylist()
    return bound
