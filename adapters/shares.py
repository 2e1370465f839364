"""A source or sink as one of several: each shard of a cluster has its own, on the same topics or keys."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable
from urllib.parse import unquote_to_bytes

import pyarrow as pa

from postline.adapters.sharding import shards_of
from postline.views.plan.program import Element


@dataclass(frozen=True)
class Share:
    cluster: str
    shard: str
    number: int | None  # None for the format shard, which has the whole of each of its inputs and outputs.
    count: int
    keyed: Collection[str]  # The inputs that are divided among the shards.
    key_of: Callable[[str], Sequence[str] | None]  # The columns of an output that hold the common key.

    def takes(self, name: str, partition: int) -> bool:
        return name not in self.keyed or partition % self.count == self.number

    def own(self, window: Element, keys: Sequence[bytes]) -> list[bytes]:
        """Those of a window's keys, as `encode.keys` spells them, that are this shard's to write and to remove."""
        if self.number is None:
            return [*keys]
        names, holders = [column.name for column in window.key_columns], self.key_of(window.name) or ()
        if not holders or not set(holders) <= set(names):
            return []
        places = [names.index(name) for name in holders]
        spelled = {key: key.split(b":") for key in keys}
        commons = {key: b":".join(each[n] for n in places) for key, each in spelled.items() if len(each) == len(names)}
        texts = [text if len(places) > 1 or text == b"%00" else unquote_to_bytes(text) for text in commons.values()]
        shards = shards_of(pa.table({"key": pa.array(texts, pa.binary()).view(pa.string())}), ["key"], self.count)
        return [key for key, shard in zip(commons, shards.to_pylist(), strict=True) if shard == self.number]


@runtime_checkable
class Divisible(Protocol):
    def narrow(self, share: Share) -> None:
        """Called before it first connects. Raises SettingsError if it has something that shards cannot share."""
