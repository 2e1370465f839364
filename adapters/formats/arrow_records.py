"""Reads Arrow IPC, in its stream or its file layout. A message is a whole stream, and each row of it is a record.

A column is taken as it is if all its values fit the declared type. Other values pass through their exact text, as
in Parquet, so that only the rows that do not fit are refused.
"""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, reduce
from io import BufferedReader
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.arrivals import REFUSALS, Decoded, Messages
from postline.adapters.formats.arrow_misfits import misfits
from postline.adapters.formats.arrow_sizes import expanded_bytes, unpacked_bytes
from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.csv_header import renamed
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Refusal
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.payloads import Unpacked, joined, uncut
from postline.adapters.formats.typed_columns import as_json, as_text, flattened, of_type, originals_of
from postline.views.events import Code, Op, record_schema
from postline.views.plan.program import Element
from postline.views.plan.types import Kind

_FILE_MARK = b"ARROW1\0\0"
_UNPACKED_BYTES_MAX = 256 << 20
_LOT_BYTES = RECORD_BYTES_MAX * 3 // 4  # A lot that is within the limit of one record needs no test of each row.
_LOT_ROWS_MIN = 1 << 12
_NO_REFUSALS = REFUSALS.empty_table()


@dataclass(frozen=True)
class _Rows:
    """Some rows of a table: for each slot that it has, its values."""

    headings: Headings
    values: Mapping[int, pa.Array]
    count: int
    size: int  # In bytes, once each value stands alone.


@dataclass(frozen=True)
class _RowMessages(Messages):
    """A file's rows, which have no bytes of their own."""

    rows: _Rows
    decoder: "ArrowDecoder"

    def take(self, rows: pa.Array) -> pa.Array:
        return self.decoder.originals(self.rows, rows)


class ArrowDecoder:
    def __init__(self, element: Element, columns: Mapping[str, str]) -> None:
        self._element, self._columns, self._json = element, columns, JsonDecoder(element)
        self._schema, self._is_nested = record_schema(element), any("." in path for path in columns.values())
        self._headings = lru_cache(64)(lambda *names: Headings(element, renamed(names, columns)))

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return uncut(payloads)

    def read(self, stream: BufferedReader) -> Iterator[Messages]:
        """A file's rows, a lot at a time. May raise FileError, or an error of Arrow's."""
        is_file = stream.peek(len(_FILE_MARK)).startswith(_FILE_MARK)
        stream.read(len(_FILE_MARK) if is_file else 0)
        for batch in pa.ipc.open_stream(stream):
            batch.validate(full=True)
            for rows in self._lots(batch):
                nowhere = pa.repeat(0, rows.count)
                yield _RowMessages(pa.py_buffer(b""), nowhere, nowhere, rows, self)
        if is_file and not stream.read().endswith(_FILE_MARK[:-2]):
            raise FileError("it is cut short. Write it again.")

    def decode(self, messages: Messages) -> Decoded:
        if isinstance(messages, _RowMessages):
            return self._convert(messages.rows)
        lots: list[tuple[int, _Rows | None, Decoded]] = []
        for index, (start, end) in enumerate(zip(messages.starts.to_pylist(), messages.ends.to_pylist(), strict=True)):
            try:
                lots += [(index, *lot) for lot in self._unpack(messages.data.slice(start, end - start))]
            except Refusal as refusal:
                lots.append((index, None, self._json.decode_rewritten(joined([b"{}"]), {0: refusal})))
        if not lots:
            nothing = pa.array([], pa.int64())
            return Decoded(pa.RecordBatch.from_pylist([], self._schema), _NO_REFUSALS, 0, nothing)
        batches = [decoded.records for _, _, decoded in lots]
        firsts = list(accumulate(map(len, batches), initial=0))
        refusals = [
            decoded.refusals.set_column(0, "row", pc.add(decoded.refusals["row"], first))
            for first, (_, _, decoded) in zip(firsts, lots, strict=False)
            if decoded.refusals.num_rows
        ]

        def originals(rows: pa.Array) -> pa.Array:
            if len(lots) == 1 and (table := lots[0][1]):
                return self.originals(table, rows)
            places, texts = dict[int, list[int]](), dict[int, bytes]()
            for row in (wanted := rows.to_pylist()):
                places.setdefault(bisect_right(firsts, row) - 1, []).append(row)
            for lot, own in places.items():
                index, table, _ = lots[lot]
                take = partial(self.originals, table) if table else messages.take
                found = take(pa.array([row - firsts[lot] if table else index for row in own], pa.int64()))
                texts.update(zip(own, found.to_pylist(), strict=True))
            return pa.array([texts[row] for row in wanted], pa.binary())

        origins = [pa.repeat(pa.scalar(n, pa.int64()), len(each.records)) for n, _, each in lots]
        return Unpacked(
            batches[0] if len(batches) == 1 else pa.concat_batches(batches),
            pa.concat_tables(refusals) if refusals else _NO_REFUSALS,
            sum(decoded.ignored_fields for _, _, decoded in lots),
            origins[0] if len(origins) == 1 else pa.concat_arrays(origins),
            originals=originals,
            rows=firsts[-1],
        )

    def _unpack(self, data: pa.Buffer) -> list[tuple[_Rows, Decoded]]:
        if data.size > RECORD_BYTES_MAX:
            raise Refusal.too_long()
        data = data.slice(len(_FILE_MARK)) if data[: len(_FILE_MARK)] == _FILE_MARK else data
        data = pa.py_buffer(data.to_pybytes()) if data.address % 8 else data  # Arrow's code counts on alignment.
        try:
            _limit(sum(map(unpacked_bytes, pa.ipc.MessageReader.open_stream(data))))
            batches = list(pa.ipc.open_stream(data))
            _limit(sum(len(batch) for batch in batches) * 16 * len(self._schema))
            for batch in batches:
                batch.validate(full=True)
            _limit(sum(expanded_bytes(values) for batch in batches for values in batch.columns))
            return [(rows, self._convert(rows)) for batch in batches for rows in self._lots(batch)]
        except FileError as error:
            raise Refusal(Code.UNREADABLE, str(error).rstrip(".")) from None
        except (pa.ArrowException, OSError, ValueError, struct.error) as error:
            raise Refusal(Code.UNREADABLE, f"the message is not one whole Arrow IPC stream: {error}"[:300]) from None

    def _lots(self, batch: pa.RecordBatch) -> Iterator[_Rows]:
        names, columns = batch.schema.names, batch.columns
        if self._is_nested and len(batch):
            flat, paths = flattened(pa.table(batch)), {path.lower() for path in self._columns.values()}
            inner = [n for n, name in enumerate(flat.column_names) if name.lower() in paths and name not in names]
            names += [flat.column_names[n] for n in inner]
            columns += [flat.column(n).combine_chunks() for n in inner]
        if not (rows := len(batch)):
            return
        headings = self._headings(*names)
        values = {slot: columns[n] for slot, n in headings.places.items()}
        if (size := sum(map(expanded_bytes, values.values()))) <= _LOT_BYTES:
            yield _Rows(headings, values, rows, size)
            return
        step = max(rows * _LOT_BYTES // size, _LOT_ROWS_MIN)
        for first in range(0, rows, step):
            lot = {slot: each.slice(first, step) for slot, each in values.items()}
            yield _Rows(headings, lot, min(step, rows - first), sum(map(expanded_bytes, lot.values())))

    def _texts(self, rows: Mapping[int, pa.Array]) -> dict[int, pa.Array]:
        columns, texts = self._element.columns, {}
        for slot, values in rows.items():
            is_list = slot < len(columns) and columns[slot].type.kind is Kind.LIST
            texts[slot] = as_json(columns[slot], values) if is_list else as_text(self._schema.names[slot], values)
        return texts

    def originals(self, table: _Rows, rows: pa.Array) -> pa.Array:
        texts = self._texts({slot: _take(values, rows) for slot, values in table.values.items()})
        return originals_of({self._schema.names[slot]: each for slot, each in texts.items()})

    def _convert(self, rows: _Rows) -> Decoded:
        columns = self._element.columns
        is_plain = len(columns) not in rows.values and _may_cast(rows)  # An `_op` changes what a NULL means.
        typed = {
            n: of_type(columns[n].type, values, is_validated=True) for n, values in rows.values.items() if is_plain
        }
        others = {slot: values for slot, values in rows.values.items() if typed.get(slot) is None}
        bad, refusals = self._sift(rows.headings, others, typed) if is_plain and others else (None, _NO_REFUSALS)
        if others and bad is None:
            decoded = self._by_text(rows.headings, others)
            arrays, refusals = decoded.records.columns, decoded.refusals
        else:
            arrays = [None if n in typed else pa.nulls(rows.count, each.type.arrow) for n, each in enumerate(columns)]
            arrays += [_zeros(kind, rows.count) for kind in self._schema.types[len(columns) :]]
            if bad is not None:
                arrays[len(columns)] = pc.multiply(bad.cast(pa.uint8()), pa.scalar(int(Op.REFUSED), pa.uint8()))
        arrays = [array if typed.get(slot) is None else typed[slot] for slot, array in enumerate(arrays)]
        records = pa.RecordBatch.from_arrays(arrays, schema=self._schema)
        return Decoded(records, refusals, len(rows.headings.ignored) * rows.count)

    def _by_text(self, headings: Headings, columns: Mapping[int, pa.Array]) -> Decoded:
        return self._json.converter.convert(headings.fields(self._texts(columns), {}))

    def _sift(
        self, headings: Headings, others: Mapping[int, pa.Array], typed: dict[int, pa.Array | None]
    ) -> tuple[pa.Array | None, pa.Table]:
        """If these columns fit but for rows that are refused, add them to `typed`, and give those rows as a mask."""
        types = {slot: self._element.columns[slot].type for slot in others}
        bad = reduce(pc.or_, (misfits(types[slot], values) for slot, values in others.items()))
        if not bad.true_count or any(pa.types.is_string_view(values.type) for values in others.values()):
            return None, _NO_REFUSALS
        places, good = pc.indices_nonzero(bad).cast(pa.int64()), pc.invert(bad)
        fitted = {slot: of_type(types[slot], _only(values, good), is_validated=True) for slot, values in others.items()}
        if any(values is None for values in fitted.values()):
            return None, _NO_REFUSALS
        refusals = self._by_text(headings, {slot: values.take(places) for slot, values in others.items()}).refusals
        if refusals.num_rows < len(places):
            return None, _NO_REFUSALS
        typed |= fitted
        return bad, refusals.set_column(0, "row", places)


def _limit(size: int) -> None:
    if size > _UNPACKED_BYTES_MAX:
        reason = f"the message unpacks to over {_UNPACKED_BYTES_MAX >> 20} MiB: send fewer rows in one message"
        raise Refusal(Code.TOO_LARGE, reason)


def _may_cast(rows: _Rows) -> bool:
    """Not if a row might be over the limit of a record, nor with an odd scale, on which Arrow's casts crash."""
    decimals = (values.type for values in rows.values.values() if pa.types.is_decimal(values.type))
    are_usual = all(0 <= kind.scale <= kind.precision for kind in decimals)
    return are_usual and rows.size <= RECORD_BYTES_MAX


def _take(values: pa.Array, rows: pa.Array) -> pa.Array:
    try:
        return values.take(rows)
    except pa.ArrowNotImplementedError:
        return pa.concat_arrays([values[:0], *(values.slice(row, 1) for row in rows.to_pylist())])


def _only(values: pa.Array, kept: pa.Array) -> pa.Array:
    """The rest become NULL."""
    if pa.types.is_primitive(values.type) and not values.offset and not values.null_count:  # Nothing need be copied.
        return pa.Array.from_buffers(values.type, len(values), [kept.buffers()[1], values.buffers()[1]])
    return values.take(pc.if_else(kept, pa.arange(0, len(kept)), None))


def _zeros(kind: pa.DataType, count: int) -> pa.Array:
    return pa.Array.from_buffers(kind, count, [None, pa.py_buffer(bytes(kind.byte_width * count))])
