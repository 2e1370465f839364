"""How a revision's windows differ from the live ones. Changed rows are marked for the sinks, and gone keys gathered."""

from collections import defaultdict

import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from postline.daemon.history.shapes import schema_of
from postline.views.conforming import respelled
from postline.views.engine import Engine
from postline.views.plan.program import Element
from postline.views.plan.types import Kind
from postline.views.runtime.comparison import CHANGED, GONE

_NUMBERS = (Kind.INTEGER, Kind.DECIMAL, Kind.DOUBLE)


class WindowDifference(Struct):
    rows_before: int
    rows_after: int
    added: int
    changed: int
    removed: int
    totals: dict[str, tuple[str | None, str | None]]  # Of each numeric column outside the key: before and after.


class Differences:
    def __init__(self) -> None:
        self.windows: dict[str, WindowDifference] = {}
        self._gone: dict[str, list[pa.Table]] = defaultdict(list)

    def deletions(self) -> dict[str, pa.Table]:
        """In the columns that each key had before. It may name keys that are there again."""
        return {name: pa.concat_tables(tables) for name, tables in self._gone.items() if any(map(len, tables))}

    def compare_whole(self, engine: Engine, name: str, before: Element | None, rows: pa.Table | None) -> None:
        """`before` is the live window, if there is one, and `rows` all that it has at the engine's commit."""
        after, rows_after = engine.program[name], engine.rows(name)
        changed = removed = 0
        if before and rows is not None:
            fates = self.compare(engine, name, before, rows, is_whole=True)
            changed, removed = (pc.equal(fates, pa.scalar(fate, pa.uint8())).true_count for fate in (CHANGED, GONE))
        old, new = _totals(before, rows) if before else {}, _totals(after, rows_after)
        totals, count = {column: (old.get(column), new.get(column)) for column in old | new}, len(rows or ())
        added = len(rows_after) - count + removed
        self.windows[name] = WindowDifference(count, len(rows_after), added, changed, removed, totals)

    def compare(
        self, engine: Engine, name: str, before: Element, rows: pa.Table, *, is_whole: bool = False
    ) -> pa.Array:
        """`rows` are some that the live window has, or keys that it has lost."""
        after, keys = engine.program[name], rows.select([column.name for column in before.key_columns])
        alike = respelled(rows, schema_of(after.columns))
        if (alike := respelled(keys, schema_of(after.key_columns)) if alike is None else alike) is not None:
            fates = engine.compare(name, alike, is_whole=is_whole)
        else:
            engine.compare(name, schema_of(after.columns).empty_table(), is_whole=True)
            fates = pa.repeat(pa.scalar(GONE, pa.uint8()), len(rows))
        if before.key:
            self._gone[name].append(keys.filter(pc.equal(fates, pa.scalar(GONE, pa.uint8()))))
        return fates

    def note_gone(self, name: str, before: Element, keys: pa.Table) -> None:
        """Keys that the revision's window has lost since it was compared. The live one may have had them."""
        schema = schema_of(before.key_columns)
        if (alike := respelled(keys, schema)) is not None:
            self._gone[name].append(alike)
        elif keys.num_rows > 1 and respelled(keys[:0], schema) is not None:  # Some have more digits than it could hold.
            self.note_gone(name, before, keys[: len(keys) // 2])
            self.note_gone(name, before, keys[len(keys) // 2 :])


def _totals(window: Element, rows: pa.Table) -> dict[str, str | None]:
    totals = {}
    for index, column in enumerate(window.columns):
        if index not in window.key and not column.hidden and column.type.kind in _NUMBERS:
            exact = column.type.kind is not Kind.DOUBLE
            total = pc.sum(rows[index].cast(pa.decimal256(76, column.type.scale)) if exact else rows[index]).as_py()
            totals[column.name] = None if total is None else f"{total:f}"
    return totals
