"""What a simple sink is handed: a run of one output's records, already encoded.

A stream's records have `_sequence`, which counts them from 1 and is the same whenever one is sent again. A window's
records are those that an input window takes: a row, or a key with `_op` "delete".
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from postline.adapters import formats
from postline.adapters.contract import SettingsError, WindowChange
from postline.adapters.formats import encode
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, TEXT, Column

_SEQUENCE, _OP = Column("_sequence", BIGINT, nullable=False), Column("_op", TEXT, nullable=False)


@dataclass(frozen=True)
class Parcel:
    encoded: pa.Array  # Binary. In JSON each ends with a line feed.
    origin: str  # The log, the output, and how many of its records came before these.
    is_json: bool
    row_keys: list[bytes] | None = None  # A window's: for each record, its row's key as `encode.keys` spells it.
    deletes: bool = False  # Whether they are all deletions. Otherwise none is.
    has_key: bool = True  # False for the one row of a window that has, or had, no key.

    def __len__(self) -> int:
        return len(self.encoded)

    @cached_property
    def records(self) -> list[bytes]:
        records: list[bytes] = self.encoded.to_pylist()
        return [record[:-1] for record in records] if self.is_json else records

    @cached_property
    def lines(self) -> bytes:
        """The records end to end, which in JSON is JSON Lines."""
        _, offsets, data = self.encoded.buffers()
        bounds, first = memoryview(offsets)[: 4 * (self.encoded.offset + len(self) + 1)].cast("i"), self.encoded.offset
        return bytes(memoryview(data)[bounds[first] : bounds[-1]])

    @cached_property
    def key(self) -> str:
        """For idempotency: the same if this parcel is sent again, and never the same for another."""
        digest = hashlib.sha256(self.origin.encode())
        digest.update(self.lines)
        return digest.hexdigest()[:32]


@dataclass(frozen=True)
class Run:
    """Encoded records of one kind, from which parcels are cut."""

    encoded: pa.ChunkedArray
    row_keys: list[bytes] | None = None
    deletes: bool = False
    has_key: bool = True

    def only(self, rows: list[int]) -> "Run":
        keys = None if self.row_keys is None else [self.row_keys[row] for row in rows]
        return replace(self, encoded=self.encoded.take(pa.array(rows, pa.int64())), row_keys=keys)

    def cut(self, records_max: int) -> Iterator[tuple[pa.Array, list[bytes] | None]]:
        done = 0
        for chunk in self.encoded.chunks:
            for start in range(0, len(chunk), records_max):
                piece = chunk.slice(start, records_max)
                yield piece, None if self.row_keys is None else self.row_keys[done : done + len(piece)]
                done += len(piece)


def check_names(element: Element) -> None:
    added = _OP if element.is_window else _SEQUENCE
    if any(column.name.lower() == added.name for column in element.visible_columns):
        raise SettingsError(
            f"This sink adds {added.name} to records, so give that column of {element.name} a new name."
        )


class Packer:
    """Encodes one output. Making one compiles, and its methods block."""

    def __init__(self, element: Element, writing: formats.Writing, *, with_keys: bool) -> None:
        self.is_json = writing.format == "json"
        self._element, self._with_keys = element, with_keys
        self._suffix = b"\n" if self.is_json else b""
        shown = element.visible_columns if element.is_window else (*element.visible_columns, _SEQUENCE)
        self._encoder = formats.encoder(replace(element, columns=shown, key=()), writing, f"{element.name}-value")

    def records(self, records: pa.Table, first: int) -> Run:
        numbered = records.append_column(_SEQUENCE.arrow, pa.arange(first, first + records.num_rows))
        return Run(self._encoder.encode(numbered, self._suffix))

    def change(self, change: WindowChange) -> list[Run]:
        """The deletions of former keys and of those that have not come back, and then the rows."""
        key, rows, deleted = self._element.key_columns, change.rows, change.deleted
        runs = [_deletions(former.columns, former.keys, ()) for former in change.former]
        row_keys = _keys(key, rows) if self._with_keys or deleted.num_rows else None
        if not self._element.key and change.refill and not rows.num_rows:
            runs.append(_deletions((), deleted, ()))
        elif deleted.num_rows:
            runs.append(_deletions(key, deleted, row_keys or ()))
        if rows.num_rows:
            runs.append(Run(self._encoder.encode(rows, self._suffix), row_keys, has_key=bool(key)))
        return runs


def _deletions(key: Sequence[Column], deleted: pa.Table, present: Sequence[bytes]) -> Run:
    if not key:
        return Run(pa.chunked_array([[b'{"_op":"delete"}\n']], pa.binary()), [b""], deletes=True, has_key=False)
    marked = deleted.append_column(_OP.arrow, pa.repeat("delete", deleted.num_rows))
    keys, spared = _keys(key, deleted), set(present)
    gone = {each: row for row, each in enumerate(keys) if each not in spared}
    return Run(encode.json_rows((*key, _OP), marked, b"\n"), keys, deletes=True).only(list(gone.values()))


def _keys(key: Sequence[Column], rows: pa.Table) -> list[bytes]:
    keys: list[bytes] = encode.keys(key, rows).to_pylist() if key else [b""] * rows.num_rows
    return keys
