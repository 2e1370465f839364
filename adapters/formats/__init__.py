"""Records as bytes, to and from Arrow.

Each format only finds a record's fields, as text. One conversion then gives them their declared types, so a value
means the same in every format, and a bad record costs only itself.
"""

from collections.abc import Callable, Sequence
from typing import Protocol

import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages, Part
from postline.adapters.formats.encode import JsonEncoder, Rows
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.lines import split_lines
from postline.adapters.formats.settings import Reading, Writing
from postline.views.plan.program import Element

__all__ = ["RECORD_BYTES_MAX", "Decoder", "Encoder", "Reading", "Writing", "decoder", "encoder", "part", "split_lines"]

_JSON = Reading()


class Decoder(Protocol):
    """Its methods block, and threads may share it."""

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        """The messages in payloads that may each hold many, and for each the int64 index of its payload."""

    def decode(self, messages: Messages) -> Decoded:
        """Raises Unavailable while a schema registry is."""


class Encoder(Protocol):
    def encode(self, rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
        """A binary value for each row. It blocks, and may raise Unavailable or Halted for a schema registry."""


def decoder(element: Element, reading: Reading = _JSON) -> Decoder:
    """The first one that a process makes compiles the code that all of them run."""
    if reading.format == "msgpack":
        from postline.adapters.formats.msgpack_records import MsgpackDecoder

        return MsgpackDecoder(element, reading.columns)
    return JsonDecoder(element, reading.columns)


def encoder(element: Element, writing: Writing, subject: str) -> Encoder:
    """Of the visible columns. `subject` names their schema in a registry, as in "balances-value"."""
    if writing.format == "msgpack":
        from postline.adapters.formats.msgpack_records import MsgpackEncoder

        return MsgpackEncoder(element.visible_columns)
    return JsonEncoder(element.visible_columns)


def part(
    decoded: Decoded,
    messages: Messages,
    positions: Callable[[pa.Array], pa.Array],
    partitions: Callable[[], tuple[Sequence[str], pa.Array]] | None = None,
) -> Part:
    """A Part from functions that go by message, though a message may have given no row or several."""
    origins = decoded.messages
    if origins is None:
        return Part(decoded, messages.take, positions, partitions)

    def partitions_by_row() -> tuple[Sequence[str], pa.Array]:
        names, indexes = partitions()  # type: ignore[misc]
        return names, indexes.take(origins)

    return Part(
        decoded,
        lambda rows: messages.take(origins.take(rows)),
        lambda rows: positions(origins.take(rows)),
        partitions and partitions_by_row,
    )
