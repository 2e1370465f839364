"""Records as bytes, to and from Arrow.

Each format only finds a record's fields, as text. One conversion then gives them their declared types, so a value
means the same in every format, and a bad record costs only itself.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages, Part
from postline.adapters.formats.encode import JsonEncoder, MsgpackEncoder, Rows
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.lines import split_lines
from postline.adapters.formats.payloads import Unpacked
from postline.adapters.formats.settings import DEFAULT_ENCODING, Reading, Writing
from postline.views.plan.program import Element

__all__ = ["RECORD_BYTES_MAX", "Decoder", "Encoder", "Reading", "Writing", "decoder", "encoder", "part", "split_lines"]

_JSON = Reading()
Partitions = Callable[[], tuple[Sequence[str], pa.Array]]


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
    """The first one that a process makes for a format compiles the code that all of them run."""
    match reading.format:
        case "msgpack":
            from postline.adapters.formats.msgpack_records import MsgpackDecoder

            return MsgpackDecoder(element, reading.columns)
        case "avro":
            from postline.adapters.formats.avro.reading import AvroDecoder

            return AvroDecoder(element, reading)
        case "protobuf":
            from postline.adapters.formats.protobuf.reading import ProtobufDecoder

            return ProtobufDecoder(element, reading)
        case "debezium":
            from postline.adapters.formats.debezium import DebeziumDecoder

            return DebeziumDecoder(element, reading)
        case "arrow":
            from postline.adapters.formats.arrow_records import ArrowDecoder

            return ArrowDecoder(element, reading.columns)
        case "copybook" if reading.copybook:
            from postline.adapters.formats.mainframe import MainframeDecoder, Plan

            encoding = reading.encoding or DEFAULT_ENCODING
            return MainframeDecoder(
                Plan(element, reading.copybook, encoding, reading.columns, reading.framing, reading.floats)
            )
        case "json":
            return JsonDecoder(element, reading.columns)
    raise ValueError(f"these settings for the format {reading.format} have not been checked")


def encoder(element: Element, writing: Writing, subject: str) -> Encoder:
    """Of the visible columns. `subject` names their schema in a registry, as in "balances-value"."""
    match writing.format:
        case "msgpack":
            return MsgpackEncoder(element.visible_columns)
        case "avro":
            from postline.adapters.formats.avro.writing import AvroEncoder

            return AvroEncoder(element, writing, subject)
        case "protobuf":
            from postline.adapters.formats.protobuf.writing import ProtobufEncoder

            return ProtobufEncoder(element, writing, subject)
    return JsonEncoder(element.visible_columns)


def part(
    decoded: Decoded,
    messages: Messages,
    positions: Callable[[pa.Array], pa.Array],
    partitions: Partitions | None = None,
) -> Part:
    """A Part from functions that go by message, though a message may have given no row or several."""
    origins = decoded.messages
    if origins is None:
        return Part(decoded, messages.take, positions, partitions, messages.data.size)

    def by_row(by_message: Partitions) -> tuple[Sequence[str], pa.Array]:
        names, indexes = by_message()
        return names, indexes.take(origins)

    originals = decoded.originals if isinstance(decoded, Unpacked) and decoded.rows == len(origins) else None
    return Part(
        decoded,
        originals or (lambda rows: messages.take(origins.take(rows))),
        lambda rows: positions(origins.take(rows)),
        partial(by_row, partitions) if partitions else None,
        messages.data.size,
    )
