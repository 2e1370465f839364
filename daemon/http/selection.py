"""The part of an element's changes that one subscriber's filter lets through.

A row that changes so as not to pass must be deleted at the subscriber, but the engine does not say whether it passed
before. So with a filter beyond the key, the keys that the subscriber holds are remembered. Where they are too many, or
unknown because it resumed, every such row is deleted, which does no harm.
"""

import pyarrow as pa

from postline.adapters.formats import encode
from postline.daemon.http.filters import Filter, apply_filter, passes
from postline.views.plan.program import Element

HELD_BYTES_MAX = 256 << 10
_NO_KEYS = pa.array([], pa.binary())


class Selection:
    def __init__(self, element: Element, wanted: Filter) -> None:
        self.key = element.key_columns if element.is_window else ()
        self.columns = (*element.visible_columns, *(column for column in self.key if column.hidden))
        self._is_window = element.is_window
        self._key_names = [column.name for column in self.key]
        self._by_key = {name: values for name, values in wanted.items() if name in self._key_names}
        self._by_rest = {name: values for name, values in wanted.items() if name not in self._key_names}
        self._held: pa.Array | None = None
        self._only_row: list[bytes] | None = None  # As last sent, of a window with no key.

    def restart(self) -> None:
        """The subscriber is about to get a snapshot."""
        self._held, self._only_row = _NO_KEYS if self._by_rest else None, []

    def of_deleted(self, keys: pa.Table) -> pa.Table:
        return self._release(apply_filter(keys, self._by_key))

    def of_rows(self, rows: pa.Table, is_snapshot: bool) -> tuple[pa.Table | None, pa.Table]:
        """The keys to delete, and the rows to write."""
        if not self._is_window:
            return None, apply_filter(rows, self._by_rest)
        if not self.key:
            return self._of_only_row(apply_filter(rows, self._by_rest))
        rows = apply_filter(rows, self._by_key)
        if not self._by_rest or not rows.num_rows:
            return None, rows
        import pyarrow.compute as pc

        passed = pc.fill_null(passes(rows, self._by_rest), False)
        gone = None if is_snapshot else self._release(rows.select(self._key_names).filter(pc.invert(passed)))
        rows = rows.filter(passed)
        self._hold(rows)
        return gone, rows

    def _of_only_row(self, rows: pa.Table) -> tuple[pa.Table | None, pa.Table]:
        """Its key has no columns."""
        before, self._only_row = self._only_row, encode.json_rows(self.columns, rows).to_pylist()
        if before == self._only_row:
            return None, rows.slice(0, 0)
        return None if rows.num_rows else pa.table({"row": [1]}).select([]), rows

    def _hold(self, rows: pa.Table) -> None:
        if self._held is not None and rows.num_rows:
            if rows.num_rows <= HELD_BYTES_MAX:
                self._held = pa.concat_arrays([self._held, self._spelled(rows)]).unique()
            if max(rows.num_rows, self._held.nbytes) > HELD_BYTES_MAX:
                self._held = None

    def _release(self, keys: pa.Table) -> pa.Table:
        """Those of the keys that the subscriber may hold."""
        if self._held is None or not keys.num_rows:
            return keys
        import pyarrow.compute as pc

        spelled = self._spelled(keys)
        were_held = pc.is_in(spelled, value_set=self._held)
        self._held = self._held.filter(pc.invert(pc.is_in(self._held, value_set=spelled.filter(were_held))))
        return keys.filter(were_held)

    def _spelled(self, rows: pa.Table) -> pa.Array:
        return encode.keys(self.key, rows).combine_chunks()
