"""What the daemon and a worker say to each other. Each message is a length, then MessagePack.

    daemon   Question             Window…  Begin
    worker             Wanted                      Learned…  Lines…  Answered

A worker may say Failed at any of its turns. Each Window is followed by its rows, as an Arrow stream.
"""

import struct
from collections.abc import Collection, Iterable, Mapping

import msgspec

from postline.daemon.query.limits import Limits
from postline.views.plan.types import Column

LENGTH = struct.Struct("<Q")

Span = tuple[int, int]  # The least and the greatest: days for a DATE, and microseconds for a TIMESTAMP.
Extent = dict[str, Span]  # Of the values in each of some columns. One that has no value is left out.
ALL = (-(2**63), 2**63)


class Table(msgspec.Struct, frozen=True):
    """An element, as a query sees it."""

    name: str
    columns: tuple[Column, ...]
    is_window: bool
    is_input: bool


class Need(msgspec.Struct, frozen=True):
    """The columns that are read. A record is not needed if it has NULL, or a value outside its span, in `spans`."""

    columns: Collection[str]
    spans: Mapping[str, Span]

    def span(self, column: str) -> Span:
        return self.spans.get(column, ALL)

    def meets(self, extent: Extent, columns: Iterable[str]) -> bool:
        """Whether a segment may hold such a record, given the extent of these columns in it."""
        return bool(extent) and all(
            name in extent and extent[name][0] <= self.spans[name][1] and self.spans[name][0] <= extent[name][1]
            for name in columns
            if name in self.spans
        )


class Question(msgspec.Struct, tag=True):
    sql: str
    tables: list[Table]
    unreadable: dict[str, str]  # Why, by name in lower case.
    limits: Limits


class Wanted(msgspec.Struct, tag=True):
    needs: dict[str, Need]  # By table.


class Window(msgspec.Struct, tag=True):
    name: str


class Begin(msgspec.Struct, tag=True):
    commit: int
    log_folder: bytes
    log_id: str
    extents: dict[str, dict[int, Extent]]  # By stream, and by the first commit of a segment.


class Learned(msgspec.Struct, tag=True):
    stream: str
    segment: int
    extent: Extent


class Lines(msgspec.Struct, tag=True):
    data: bytes


class Answered(msgspec.Struct, tag=True):
    types: dict[str, str]
    is_bloated: bool  # The worker holds so much memory that it should not be kept.


class Failed(msgspec.Struct, tag=True):
    message: str
    status: int


Message = Question | Wanted | Window | Begin | Learned | Lines | Answered | Failed
_DECODER: msgspec.msgpack.Decoder[Message] = msgspec.msgpack.Decoder(Message)


def pack(message: Message) -> bytes:
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body


def unpack(body: bytes) -> Message:
    return _DECODER.decode(body)
