"""Writing PostgreSQL. Arrow spells the values: as CSV for COPY, and as one array a column for other statements."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from postline.adapters.sql.database import StoredColumn, Table, TableDatabase, listed, quoted, quoted_table
from postline.adapters.sql.postgres.connection import Postgres
from postline.adapters.sql.values import NOTHING, spelled
from postline.views.plan.types import BIGINT, Kind, Type

KEY_TEXT_BYTES_MAX = 2000  # An index refuses an entry of over 2,704 bytes, and each other column takes up to 24.
_NUL, _ESCAPE = "␀", "␛"
_DIGEST_LENGTH = 32
_QUOTE = pa.scalar('"', pa.string())
_CSV = pyarrow.csv.WriteOptions(include_header=False)

_TYPES = {
    Kind.BOOLEAN: "boolean",
    Kind.DOUBLE: "double precision",
    Kind.TEXT: "text",
    Kind.DATE: "date",
    Kind.TIMESTAMP: "timestamp with time zone",
}
_KEEPING = {Kind.TEXT: r"text|character varying(\(\d+\))?", Kind.TIMESTAMP: r"timestamp(\(6\))? with(out)? time zone"}
_COLUMNS = """
SELECT attname::text, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod)
                      ELSE format_type(atttypid, atttypmod) END,
       attnotnull AND NOT atthasdef AND attidentity = ''
FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
_UNIQUE_KEYS = """
SELECT ARRAY(SELECT attname::text FROM pg_attribute
             WHERE attrelid = indrelid AND attnum = ANY(indkey[:indnkeyatts - 1]))
FROM pg_index
WHERE indrelid = to_regclass($1) AND indisunique AND indimmediate AND indpred IS NULL AND indexprs IS NULL
"""


class PostgresTables(Postgres, TableDatabase):
    is_read_only = False

    def describe(self, table: str) -> list[StoredColumn]:
        return [StoredColumn(*row) for row in self.execute(_COLUMNS, quoted_table(table)).fetchall()]

    def unique_keys(self, table: str) -> list[set[str]]:
        return [set(names) for (names,) in self.execute(_UNIQUE_KEYS, quoted_table(table)).fetchall()]

    def type_for(self, kind: Type) -> str:
        return "bigint" if kind == BIGINT else _TYPES.get(kind.kind) or f"numeric({kind.precision},{kind.scale})"

    def keeps(self, stored: str, kind: Type) -> bool:
        if not kind.is_exact:
            return bool(re.fullmatch(_KEEPING.get(kind.kind, _TYPES[kind.kind]), stored))
        if numeric := re.fullmatch(r"numeric(?:\(\d+,(\d+)\))?", stored):
            return numeric[1] is None or int(numeric[1]) >= kind.scale
        return kind.scale == 0 and stored in ("smallint", "integer", "bigint")

    def storable(self, values: pa.Array, key_texts: int) -> pa.Array:
        """No text can hold a NUL, and no index a long key. Keys that differ still differ afterwards."""
        if values.type != pa.string():
            return values
        replacements = [(_ESCAPE, _ESCAPE * 2), (_NUL, _ESCAPE + _NUL)] if key_texts else []
        values = _replaced(values, [*replacements, ("\0", _NUL)])
        if key_texts and (pc.max(pc.binary_length(values)).as_py() or 0) > (limit := KEY_TEXT_BYTES_MAX // key_texts):
            return pa.array([text and _shortened(text, limit) for text in values.to_pylist()], pa.string())
        return values

    def insert(self, table: Table, rows: Sequence[pa.Array]) -> None:
        csv = pa.BufferOutputStream()
        columns = [spelled(values) if pa.types.is_timestamp(values.type) else values for values in rows]  # Quicker.
        pyarrow.csv.write_csv(pa.record_batch(columns, table.names), csv, _CSV)
        with self.cursor().copy(f"COPY {table.name} ({listed(table.names)}) FROM STDIN (FORMAT csv)") as copy:
            copy.write(memoryview(csv.getvalue()))

    def upsert(self, table: Table, rows: Sequence[pa.Array]) -> None:
        unnested = _unnested(table, range(len(rows)))
        statement = f"INSERT INTO {table.name} ({listed(table.names)}) SELECT * FROM {unnested} {table.on_conflict}"
        self.execute(statement, *map(_array, rows))

    def delete(self, table: Table, keys: Mapping[int, pa.Array], conditions: Sequence[str]) -> None:
        names = [table.names[index] for index in keys]
        equal = [f"t.{name} = k.{name}" for name in map(quoted, names)]
        using = f"{_unnested(table, keys)} AS k ({listed(names)})"
        statement = f"DELETE FROM {table.name} AS t USING {using} WHERE {' AND '.join([*equal, *conditions])}"
        self.execute(statement, *map(_array, keys.values()))


def _replaced(texts: pa.Array, replacements: Sequence[tuple[str, str]]) -> pa.Array:
    data = bytes(texts.buffers()[2] or b"")  # One search of it all is far quicker than one of each value.
    for old, new in replacements:
        if old.encode() in data:
            texts = pc.replace_substring(texts, old, new)
    return texts


def _shortened(text: str, limit: int) -> str:
    if len(data := text.encode()) <= limit:
        return text
    start = data[: max(limit - _DIGEST_LENGTH - 4, 0)].decode(errors="ignore")
    return f"{start}{_ESCAPE}#{hashlib.sha256(data).hexdigest()[:_DIGEST_LENGTH]}"


def _unnested(table: Table, indexes: Iterable[int]) -> str:
    """With no length in the types, since a cast cuts text short where storing it fails."""
    types = (re.sub(r"\(.*\)", "", table.columns[index].type) for index in indexes)
    return f"unnest({', '.join(f'${number}::{kind}[]' for number, kind in enumerate(types, 1))})"


def _array(values: pa.Array) -> str:
    """The literal of an array."""
    texts = spelled(values)
    if values.type == pa.string():
        texts = pc.binary_join_element_wise(_QUOTE, _replaced(texts, [("\\", "\\\\"), ('"', '\\"')]), _QUOTE, NOTHING)
    items = texts.fill_null("NULL") if texts.null_count else texts
    return "{" + ",".join(items.to_pylist()) + "}"
