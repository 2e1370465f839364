"""The keys that a sink's windows have lost since its last publication, and the changes that they go into."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa

from postline.adapters.contract import FormerKeys, WindowChange
from postline.daemon.commits import size_of
from postline.daemon.history.shapes import Shapes, schema_of
from postline.views.plan.program import Element


class Deletions:
    def __init__(self, windows: Sequence[Element], shapes: Mapping[str, Shapes]) -> None:
        """`shapes` has each window that has a place, as seen from there."""
        self.size = 0  # In bytes.
        self._shapes = shapes
        self._nothing = {
            window.name: (schema_of(window.key_columns).empty_table(), schema_of(window.columns).empty_table())
            for window in windows
        }
        self._keys: dict[str, list[pa.Table]] = defaultdict(list)
        self._former = defaultdict(list, {window: each.unlogged() for window, each in shapes.items()})

    def add(self, window: str, commit: int, keys: pa.Table) -> None:
        self.size += size_of(keys)
        shapes = self._shapes.get(window)
        found = shapes.sorted(keys) if shapes and commit <= shapes.changed_at else keys
        if isinstance(found, FormerKeys):
            self._former[window].append(found)
        elif found is not None:
            self._keys[window].append(found)

    def take(self, rows: Mapping[str, pa.Table], refills: Collection[str]) -> list[WindowChange]:
        changes = []
        for window, (no_keys, no_rows) in self._nothing.items():
            deleted, former = self._keys.pop(window, None), self._former.pop(window, ())
            changed = rows.get(window, no_rows)
            if deleted or former or changed.num_rows or window in refills:
                keys = pa.concat_tables(deleted) if deleted else no_keys
                changes.append(WindowChange(window, keys, changed, window in refills, former))
        self.size = 0
        return changes
