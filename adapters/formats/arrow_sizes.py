"""How much memory an Arrow message would take. Compression and dictionaries let a short one stand for very much."""

import struct

import pyarrow as pa
import pyarrow.compute as pc

_VALUE_BYTES = 16


def unpacked_bytes(message: pa.ipc.Message) -> int:
    """Arrow makes room for what each compressed buffer claims, and has no call that tells those claims beforehand."""
    if message.type not in ("record batch", "dictionary"):
        return 0
    data, body = memoryview(message.metadata), memoryview(message.body or b"")

    def number(form: str, at: int) -> int:
        return int(struct.unpack_from(f"<{form}", data, at)[0])

    def follow(table: int, field: int) -> int:
        """Where a field of a flatbuffer's table points, or 0 if it is not there."""
        places, entry = table - number("i", table), 4 + 2 * field
        place = entry < number("H", places) and number("H", places + entry)
        return place and table + place + number("I", table + place)

    batch = follow(number("I", 0), 2)
    batch = follow(batch, 1) if message.type == "dictionary" else batch
    if not follow(batch, 3) or not (buffers := follow(batch, 2)):
        return len(body)
    extents = struct.iter_unpack("<2Q", data[buffers + 4 :][: 16 * number("I", buffers)])
    return sum(max(size, int.from_bytes(body[at : at + 8], "little", signed=True)) for at, size in extents if size)


def expanded_bytes(values: pa.Array) -> int:
    """About the size of a valid array once each value stands alone."""
    kind, size = values.type, _VALUE_BYTES * len(values)
    if pa.types.is_dictionary(kind):
        entries = values.dictionary
        if pa.types.is_string(entries.type) or pa.types.is_large_string(entries.type):
            return size + int(pc.sum(pc.binary_length(entries).take(values.indices), min_count=0).as_py())
        return size if pa.types.is_primitive(entries.type) else size + len(values) * expanded_bytes(entries)
    if pa.types.is_string_view(kind) or pa.types.is_binary_view(kind):
        views = memoryview(values.buffers()[1] or b"")[16 * values.offset :][: 16 * len(values)]
        return size + (sum(views.cast("I")[::4]) if views else 0)
    if isinstance(values, pa.ExtensionArray):
        return expanded_bytes(values.storage)
    if pa.types.is_struct(kind):
        return size + sum(expanded_bytes(values.field(n)) for n in range(kind.num_fields))
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind) or pa.types.is_run_end_encoded(kind):
        return size + len(values) * expanded_bytes(values.values)
    if pa.types.is_primitive(kind) or pa.types.is_decimal(kind):  # Far quicker than `nbytes`.
        return size + int(kind.bit_width) * len(values) // 8
    return size + int(expanded_bytes(values.values) if hasattr(values, "values") else values.nbytes)
