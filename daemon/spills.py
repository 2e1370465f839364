"""Ids beyond a fixed hot set: they leave the engine for a shelf on disk, and return when a batch needs them.

The log notes each spill and holds what was recalled, so a replay needs no shelf.
"""

from collections.abc import Callable, Mapping, Sequence

import pyarrow as pa

from postline.daemon.storage.id_shelf import IdShelf
from postline.views.engine import Engine

HOT_IDS = 1_150_000  # For each stream. With a large batch on top, they still fit a table of 50 MB.


class Spills:
    """It belongs to the engine's thread. Without shelves, ids spill only where a replay says so."""

    def __init__(self, engine: Engine) -> None:
        self.ids, self.hot_ids = engine.ids, HOT_IDS
        self.shelves: dict[str, IdShelf] = {}
        self._open: Callable[[str], IdShelf] | None = None
        self._key = 0

    def use(self, open_shelf: Callable[[str], IdShelf], log_id: str) -> None:
        self.shelves, self._open, self._key = {}, open_shelf, int(log_id[:15], 16)
        self._open_all()

    def adopt(self, engine: Engine) -> None:
        self.ids = engine.ids
        self._open_all()

    def _open_all(self) -> None:
        if self._open:
            self.shelves = {name: self.shelves.get(name) or self._open(name) for name in self.ids}
            for ids in self.ids.values():
                ids.key.held = self._key

    def due(self) -> list[str]:
        return [name for name in self.shelves if self.ids[name].table.count.held >= self.hot_ids]

    def spill(self, streams: Sequence[str]) -> None:
        for name in streams:
            ids, shelf = self.ids[name], self.shelves.get(name)
            if shelf and shelf.spills == ids.spills.held:  # In a replay it may have them already.
                shelf.add(ids.table.entries())
            ids.table.clear()
            ids.spills.held += 1

    def recall(self, records: Mapping[str, pa.RecordBatch]) -> dict[str, pa.Array]:
        shelves = ((name, shelf) for name, shelf in self.shelves.items() if name in records and shelf.runs)
        recalled = {name: shelf.recall(self.ids[name].fingerprints(records[name])) for name, shelf in shelves}
        return {name: entries for name, entries in recalled.items() if len(entries)}

    def counts(self) -> dict[str, int]:
        return {name: ids.spills.held for name, ids in self.ids.items()}
