"""Rows as bytes, in Arrow's stream format, to be stored or sent to another process."""

import pyarrow as pa


def packed_buffer(rows: pa.RecordBatch | pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, rows.schema) as writer:
        writer.write(rows)
    return sink.getvalue()


def packed(rows: pa.RecordBatch | pa.Table) -> bytes:
    return bytes(packed_buffer(rows))


def unpacked(data: bytes) -> pa.RecordBatch:
    """For what was packed as one batch."""
    return pa.ipc.open_stream(data).read_next_batch()


def unpacked_table(data: bytes) -> pa.Table:
    return pa.ipc.open_stream(data).read_all()
