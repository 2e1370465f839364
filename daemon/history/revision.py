"""A revision: a change to the rules, or to the past. It is logged at the commit where it takes effect."""

from collections.abc import Sequence
from typing import Literal

import msgspec
import pyarrow as pa

NOT_YET = 1 << 62  # The commit of a revision that is still being worked out.


class Revision(msgspec.Struct, frozen=True, omit_defaults=True):
    """`keep` and `rebuild` apply a program. `restate` has late rows count from the start, unless it is `refused`."""

    kind: Literal["keep", "rebuild", "restate", "refused"]
    commit: int = NOT_YET
    texts: dict[str, str] = {}  # The program's files.
    cut: int = 0  # The late rows that were logged up to this commit are dealt with.
    first_affected: int = 0  # No earlier event is.
    pins: dict[str, bytes] = {}  # By window, as Arrow: the records that its changed keys had come to at the cut.
    frames: int = 0  # In its file of adjustments.
    reasons: list[str] = []  # For a refusal.
    is_settled: bool = False  # No row has come late since the refusal's cut.


def encoded(revisions: Sequence[Revision]) -> bytes:
    return msgspec.msgpack.encode(revisions)


def decoded(data: bytes) -> tuple[Revision, ...]:
    return msgspec.msgpack.decode(data, type=tuple[Revision, ...])


def packed(records: pa.RecordBatch | pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, records.schema) as writer:
        writer.write(records)
    return bytes(sink.getvalue())


def unpacked(data: bytes) -> pa.RecordBatch:
    return pa.ipc.open_stream(data).read_next_batch()


def unpacked_table(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
