"""Ids beyond a fixed hot set: they leave the engine for a shelf on disk, and return when a batch needs them.

The log notes each spill and holds what was recalled, so a replay needs no shelf.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.daemon.storage.id_shelf import IdShelf
from postline.views.engine import Engine

HOT_IDS = 1_150_000  # For each stream. With a large batch on top, they still fit a table of 50 MB.


class Spills:
    """It belongs to the engine's thread. Without shelves, ids spill only where a replay says so."""

    def __init__(self, engine: Engine) -> None:
        self.ids, self.hot_ids = engine.ids, HOT_IDS
        self.shelves: Mapping[str, IdShelf] = {}

    def use(self, shelves: Mapping[str, IdShelf], log_id: str) -> None:
        self.shelves = shelves
        for ids in self.ids.values():
            ids.key.held = int(log_id[:15], 16)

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
