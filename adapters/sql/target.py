"""One output's table: how it is checked, and how records and changed rows are written to it."""

from collections.abc import Iterator, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.adjustments import ADJUSTMENT, is_marked
from postline.adapters.contract import Unavailable, WindowChange
from postline.adapters.sql.database import StoredColumn, Table, TableDatabase, quoted, quoted_table
from postline.adapters.sql.layout import Layout, add_columns, lay_out
from postline.adapters.sql.values import slices
from postline.views.plan.program import Element
from postline.views.plan.types import TEXT

_STATEMENT_ROWS_MAX = 1 << 16


class Target:
    """Made anew for each connection, inside a transaction. Every method blocks."""

    def __init__(self, database: TableDatabase, element: Element, name: str, earlier: Layout | None) -> None:
        """`earlier` is the layout that this writer last stored for the table."""
        self.element, self.name = element, name
        self._database, self._quoted = database, quoted_table(name)
        key = element.key if element.is_window else ()
        # A hidden column of the key is stored too, since a row could not be found without it.
        self._indexes = [index for index, column in enumerate(element.columns) if not column.hidden or index in key]
        self._columns = [element.columns[index] for index in self._indexes]
        self._key = [self._indexes.index(index) for index in key]
        self.is_new, self.layout = lay_out(database, name, self._columns, self._key, element.is_window, earlier)
        self._table = self._check(database.describe(name))

    def _check(self, stored: Sequence[StoredColumn]) -> Table:
        """Every fault is told at once. They may pass, since the table can be altered while the daemon runs."""
        by_name = {column.name.lower(): column for column in stored}
        matched, faults = [], []
        for column in self._columns:
            wanted = self._database.type_for(column.type)
            if (found := by_name.pop(column.name.lower(), None)) is None:
                faults.append(f"it has no column {column.name.lower()}, of type {wanted}")
                continue
            matched.append(found)
            if not self._database.keeps(found.type, column.type):
                faults.append(f"{found.name} is {found.type}, which does not keep a {column.type}: make it {wanted}")
        faults += [
            f"{column.name} needs a value and has no default" for column in by_name.values() if column.needs_value
        ]
        if self._key and len(matched) == len(self._columns):
            key = [matched[index].name for index in self._key]
            if set(key) not in self._database.unique_keys(self.name):
                faults.append(f"it has no primary key or unique index on just ({', '.join(key)})")
        if faults:
            raise Unavailable(
                f"The table {self.name} in {self._database.name} cannot hold {self.element.name}: {'; '.join(faults)}. "
                "Alter it, or name another table."
            )
        return Table(self._quoted, matched, [column.type for column in self._columns], self._key)

    def is_empty(self) -> bool:
        return not self._database.execute(f"SELECT 1 FROM {self._quoted} LIMIT 1").fetchall()

    def append(self, rows: pa.Table) -> None:
        if is_marked(rows) and rows[ADJUSTMENT.name].null_count < rows.num_rows:
            self._append_marked(rows)
            return
        for columns in self._storable(rows.select(self._indexes), range(len(self._columns))):
            self._database.insert(self._table, columns)

    def _append_marked(self, rows: pa.Table) -> None:
        add_columns(self._database, self.name, [ADJUSTMENT])
        mark = StoredColumn(ADJUSTMENT.name, self._database.type_for(TEXT), needs_value=False)
        table = Table(self._quoted, [*self._table.columns, mark], [*self._table.kinds, TEXT], ())
        chosen = rows.select([*self._indexes, rows.schema.get_field_index(ADJUSTMENT.name)])
        for columns in self._storable(chosen, range(len(table.columns))):
            self._database.insert(table, columns)

    def apply(self, change: WindowChange) -> None:
        if change.refill or not self._key:
            self._database.execute(f"DELETE FROM {self._quoted}")  # After a TRUNCATE, readers could find it empty.
            self.append(change.rows)
            return
        for keys in self._storable(change.deleted, self._key):
            self._delete(keys)
        for columns in self._storable(change.rows.select(self._indexes), range(len(self._columns))):
            if any(columns[index].null_count for index in self._key):  # SQL finds no conflict between NULLs.
                has_null = reduce(pc.or_, (columns[index].is_null() for index in self._key))
                with_null = [column.filter(has_null) for column in columns]
                self._delete([with_null[index] for index in self._key])
                self._database.insert(self._table, with_null)
                columns = [column.filter(pc.invert(has_null)) for column in columns]
            self._database.upsert(self._table, columns)

    def _delete(self, keys: Sequence[pa.Array], nulls: Sequence[int] = (), first: int = 0) -> None:
        """In groups that are NULL in the same columns, because IS NOT DISTINCT FROM would use no index."""
        place = next((place for place in range(first, len(keys)) if keys[place].null_count), None)
        if place is not None:
            is_null = keys[place].is_null()
            self._delete([key.filter(is_null) for key in keys], [*nulls, self._key[place]], place + 1)
            self._delete([key.filter(pc.invert(is_null)) for key in keys], nulls, place + 1)
        elif len(keys[0]):
            values = {index: key for index, key in zip(self._key, keys, strict=True) if index not in nulls}
            conditions = [f"t.{quoted(self._table.names[index])} IS NULL" for index in nulls]
            if values:
                self._database.delete(self._table, values, conditions)
            else:
                self._database.execute(f"DELETE FROM {self._quoted} AS t WHERE {' AND '.join(conditions)}")

    def _storable(self, rows: pa.Table, indexes: Sequence[int]) -> Iterator[list[pa.Array]]:
        """Slices of rows that have these of the table's columns."""
        key_texts = sum(self._columns[index].type == TEXT for index in self._key)
        for batch in slices(rows, _STATEMENT_ROWS_MAX):
            yield [
                self._database.storable(values, key_texts * (index in self._key))
                for index, values in zip(indexes, batch.columns, strict=True)
            ]
