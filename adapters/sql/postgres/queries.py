"""Reading PostgreSQL. The server spells every value, so none is ever a Python number."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from postline.adapters.contract import Halted
from postline.adapters.sql.database import QueryDatabase, Row, Survey, quoted, quoted_table
from postline.adapters.sql.postgres.connection import Postgres
from postline.views.plan.types import BIGINT, TEXT, Kind, Type

_INTEGERS = ("smallint", "integer", "bigint")
_TEXTS = ("text", "character varying", "character")
_SOUGHT_AS = {Kind.INTEGER: "numeric", Kind.DECIMAL: "numeric", Kind.TIMESTAMP: "timestamptz"}
_is_uuid = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}").fullmatch

_SEQUENCE = """
SELECT seqrelid::bigint, seqincrement > 0 AND seqcache = 1 AND NOT seqcycle, pg_is_in_recovery(),
       has_sequence_privilege(seqrelid, 'SELECT, USAGE')
FROM pg_sequence WHERE seqrelid = pg_get_serial_sequence($1, $2)::regclass
"""
# Taking a number locks its sequence until the transaction ends, and the locks are read after the statement's snapshot
# is taken. So whoever took a lower number than the highest that shows is either listed or has ended.
# A prepared transaction has no pid, and not the name that it had before.
_WRITERS = """
ARRAY(SELECT CASE WHEN pid IS NOT NULL THEN virtualtransaction END FROM pg_locks
      WHERE relation = $1::oid AND mode = 'RowExclusiveLock' AND pid IS DISTINCT FROM pg_backend_pid())
"""


class PostgresQueries(Postgres, QueryDatabase):
    is_read_only = True

    def columns_of(self, relation: str) -> list[tuple[str, str]]:
        columns = self.execute(f"SELECT * FROM {relation} LIMIT 0").description
        types = self.execute("SELECT unnest($1::oid[])::regtype::text", [each.type_code for each in columns])
        return [(column.name, kind) for column, (kind,) in zip(columns, types.fetchall(), strict=True)]

    def selected(self, column: str) -> str:
        return f"q.{quoted(column)}::text"

    def as_text(self, values: Row) -> tuple[pa.Array, Sequence[int]]:
        return pa.array(values, pa.large_string()), ()

    def among(self, columns: Sequence[tuple[str, str, Type]], keys: Sequence[Row]) -> tuple[str, Sequence[object]]:
        names, types, tests = zip(*(_sought(*column) for column in columns), strict=True)
        possible = [key for key in keys if all(test(value) for test, value in zip(tests, key, strict=True))]
        arrays = ", ".join(f"${number}::text[]::{kind}[]" for number, kind in enumerate(types, 1))
        values = [[key[place] for key in possible] for place in range(len(columns))]
        return f"({', '.join(names)}) IN (SELECT * FROM unnest({arrays}))", values

    def surveyor(self, table: str, column: str) -> Callable[[], Survey]:
        found = self.execute(_SEQUENCE, quoted_table(table), column).fetchall()
        sequence, is_in_order, is_replica, is_readable = found[0] if found else (None, False, False, False)
        if not is_in_order:
            raise Halted(
                f"{table}.{column} must be an identity or serial column that counts up, with CACHE 1 and NO CYCLE. "
                "With any other, a row that commits late could be skipped."
            )
        if is_replica:
            raise Halted(
                f"{self.name} is a replica, which cannot tell what is yet to commit. Read {table} at its primary."
            )
        issued = "coalesce(pg_sequence_last_value($1::oid), 0)" if is_readable else "NULL"
        statement = f"SELECT (SELECT max({quoted(column)}) FROM {quoted_table(table)}), {issued}, {_WRITERS}"

        def survey() -> Survey:
            ((highest, last, writers),) = self.execute(statement, sequence).fetchall()
            return Survey(highest, last, frozenset(writers))

        return survey


def _sought(name: str, stored: str, declared: Type) -> tuple[str, str, Callable[[str], object]]:
    """What to compare, in which type, and a test of whether a key could be there: one that cannot would fail the query.

    Where it can it compares the column as it is stored, so that its index serves.
    """
    column = f"q.{quoted(name)}"
    if declared == TEXT and stored == "uuid":
        return column, stored, _is_uuid
    if declared == TEXT and stored in _INTEGERS:
        return column, "bigint", lambda text: re.fullmatch(r"-?[0-9]{1,19}", text) and abs(int(text)) < 2**63
    if declared == TEXT or stored in _TEXTS:
        compared = (column, "bpchar") if stored == "character" else (f"{column}::text", "text")
        return *compared, lambda text: "\0" not in text
    return column, "bigint" if declared == BIGINT else _SOUGHT_AS.get(declared.kind, str(declared)), bool
