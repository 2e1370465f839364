"""Messages from lists of bytes and back, and from payloads that hold many."""

from collections.abc import Callable, Iterable, Sequence
from itertools import accumulate

import pyarrow as pa

from postline.adapters.arrivals import Messages


def joined(records: Sequence[bytes | memoryview]) -> Messages:
    offsets = pa.array(list(accumulate(map(len, records), initial=0)), pa.int64())
    return Messages(pa.py_buffer(b"".join(records)), offsets[:-1], offsets[1:])


def apart(messages: Messages) -> list[memoryview]:
    data = memoryview(messages.data).cast("B") if messages.data.size else memoryview(b"")
    return [data[start:end] for start, end in zip(messages.starts.to_pylist(), messages.ends.to_pylist(), strict=True)]


def split_each(
    payloads: Messages, cut: Callable[[memoryview], Iterable[bytes | memoryview]]
) -> tuple[Messages, pa.Array]:
    records: list[bytes | memoryview] = []
    origins: list[int] = []
    for index, payload in enumerate(apart(payloads)):
        records += cut(payload)
        origins += [index] * (len(records) - len(origins))
    return joined(records), pa.array(origins, pa.int64())
