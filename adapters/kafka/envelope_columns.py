"""Columns from records' keys, headers and timestamps, and deletes from tombstones, whatever the values' format.

Each of those that a record has is converted as a field would be, and takes the place of the value's own field.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters import formats
from postline.adapters.arrivals import REFUSALS, Decoded, Messages
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.fields import Refusal
from postline.adapters.formats.json_records import converter_of
from postline.adapters.kafka.merging import Share
from postline.adapters.kafka.settings import Input
from postline.adapters.kafka.unframing import keys_or_headers
from postline.views.events import Code, Op, record_schema
from postline.views.plan.program import Access, Element
from postline.views.plan.types import Column

_Read = Callable[[pa.Array], Decoded]  # From large binary with no nulls, to a row of some columns for each.
_Cells = Callable[[pa.Array], tuple[list[pa.Array], dict[int, str]]]  # Each column's text, and the faults by row.
_REFUSED = pa.scalar(int(Op.REFUSED), pa.uint8())
_HAS_FORMAT = r"^(\{\s*\"|\x00)"  # A JSON object, or a schema registry's framing.


class EnvelopeColumns:
    def __init__(self, given: Input) -> None:
        self._given, self._element = given, given.element
        self._key = self._key_reader() if given.key else None
        self._headers = {
            column: self._text_reader([column], f"the header {name}") for column, name in given.headers.items()
        }
        self._time = self._text_reader([given.timestamp], "the timestamp", "ms") if given.timestamp else None

    def with_deletes(self, decoder: formats.Decoder, messages: Messages, gone: pa.Array) -> Decoded:
        """The rows of the values, and in each tombstone's place a delete that has no key yet."""
        live, dead = _places(pc.invert(gone)), _places(gone)
        decoded = decoder.decode(Messages(messages.data, messages.starts.take(live), messages.ends.take(live)))
        schema, count = record_schema(self._element), len(dead)
        nulls = [pa.nulls(count, column.type.arrow) for column in self._element.columns]
        rest = zip((int(Op.DELETE), bytes(len(nulls))), schema.types[-2:], strict=True)
        deletes = pa.record_batch([*nulls, *(pa.repeat(pa.scalar(*each), count) for each in rest)], schema=schema)
        origins = pa.concat_arrays([live if decoded.messages is None else live.take(decoded.messages), dead])
        order = pc.sort_indices(origins)
        refusals = _moved(decoded.refusals, pc.sort_indices(order).cast(pa.int64()))
        records = pa.concat_batches([decoded.records, deletes]).take(order)
        return replace(decoded, records=records, refusals=refusals, messages=origins.take(order))

    def add(self, decoded: Decoded, share: Share, gone: pa.Array | None) -> Decoded:
        arena, places = share.messages.data, share.own(share.records.keys)
        if self._key:
            keys = keys_or_headers(arena, places)
            decoded = self._lay(decoded, keys if self._given.table.key else pc.if_else(gone, keys, None), self._key)
        for column, name in self._given.headers.items():
            decoded = self._lay(decoded, keys_or_headers(arena, places, name), self._headers[column])
        if self._time:
            times = share.own(share.records.times)
            texts = pc.if_else(pc.less(times, 0), None, times).cast(pa.large_string()).view(pa.large_binary())
            decoded = self._lay(decoded, texts, self._time)
        return decoded

    def _lay(self, decoded: Decoded, by_message: pa.Array, read: _Read) -> Decoded:
        """Put what `read` makes of these over the rows that have one, and are not refused already."""
        records, size = decoded.records, decoded.records.num_rows
        texts = by_message if decoded.messages is None else by_message.take(decoded.messages)
        has = pc.and_(texts.is_valid(), pc.not_equal(records["_op"], _REFUSED))
        if not (count := has.true_count):
            return decoded
        extra = read(texts if count == size else texts.filter(has))
        picks = None if count == size else pc.replace_with_mask(pa.arange(0, size), has, pa.arange(size, size + count))

        def laid(own: pa.Array, new: pa.Array) -> pa.Array:
            return new if picks is None else pa.concat_arrays([own, new]).take(picks)

        columns = dict(zip(records.schema.names, records.columns, strict=True))
        names = extra.records.schema.names[:-1]
        columns |= {name: laid(columns[name], extra.records[name]) for name in names}
        if self._element.is_window:
            columns["_given"] = _with_given(columns["_given"], map(records.schema.get_field_index, names), has)
        refusals = decoded.refusals
        if extra.refusals.num_rows:
            is_refused = pc.equal(laid(records["_op"], extra.records["_op"]), _REFUSED)
            columns["_op"] = pc.if_else(is_refused, _REFUSED, records["_op"])
            refusals = pa.concat_tables([refusals, _moved(extra.refusals, _places(has))]).sort_by("row")
        return replace(decoded, records=pa.record_batch(list(columns.values()), records.schema), refusals=refusals)

    def _part(self, columns: Sequence[Column], timestamp_unit: str | None = None) -> Element:
        """An input of only these columns."""
        unit = timestamp_unit or self._element.timestamp_unit
        return Element(self._element.name, Access.INPUT, is_window=False, columns=tuple(columns), timestamp_unit=unit)

    def _key_reader(self) -> _Read:
        given, table = self._given, self._given.table
        if given.key_format in ("text", "joined"):
            return self._text_reader(given.key, "the key", cells=partial(_key_cells, given))
        names = {column.name.lower() for column in given.key}
        fields = {name: field for name, field in table.columns.items() if name.lower() in names}
        registry = table.registry if given.key_format in ("avro", "protobuf") else None
        reading = msgspec.structs.replace(formats.Reading(columns=fields, registry=registry), format=given.key_format)
        decoder = formats.decoder(self._part(given.key), reading)
        return lambda keys: _blamed(decoder.decode(_messages(keys)), "the key")

    def _text_reader(
        self, columns: Sequence[Column], title: str, unit: str | None = None, cells: _Cells | None = None
    ) -> _Read:
        element = self._part(columns, unit)
        headings, converter = Headings(element, [column.name for column in columns]), converter_of(element)

        def read(data: pa.Array) -> Decoded:
            texts, faults = _as_text(data)
            found, misspelled = cells(texts) if cells else ([texts], {})
            refusals = {row: Refusal(Code.UNREADABLE, reason) for row, reason in (misspelled | faults).items()}
            return _blamed(converter.convert(headings.fields(dict(enumerate(found)), refusals)), title)

        return read


def _key_cells(given: Input, keys: pa.Array) -> tuple[list[pa.Array], dict[int, str]]:
    cells, faults = _unjoin(keys, given.key) if given.key_format == "joined" else ([keys], {})
    if not given.table.key_format:  # Taken for text, such a key would quietly delete nothing.
        rows = _places(pc.match_substring_regex(keys, _HAS_FORMAT)).to_pylist()
        faults |= dict.fromkeys(rows, "it does not look like plain text: say what it is with the setting key_format")
    return cells, faults


def _unjoin(keys: pa.Array, columns: Sequence[Column]) -> tuple[list[pa.Array], dict[int, str]]:
    """Undoes `encode.keys`."""
    is_odd = pc.not_equal(pc.count_substring(keys, ":"), len(columns) - 1)
    parts = pc.split_pattern(pc.if_else(is_odd, ":" * (len(columns) - 1), keys), ":")
    cells = []
    for index in range(len(columns)):
        texts = pc.list_element(parts, index)
        texts = pc.if_else(pc.equal(texts, "%00"), None, texts)
        cells.append(pc.replace_substring(pc.replace_substring(texts, "%3A", ":"), "%25", "%"))
    reason = f"it must be spelled {':'.join(column.name for column in columns)}, with %3A for a colon inside a value"
    return cells, dict.fromkeys(_places(is_odd).to_pylist(), reason)


def _as_text(data: pa.Array) -> tuple[pa.Array, dict[int, str]]:
    try:
        return data.cast(pa.large_string()), {}
    except pa.ArrowInvalid:
        originals = data.to_pylist()
        texts = [each.decode(errors="replace") for each in originals]
        rows = [row for row, text in enumerate(texts) if text.encode() != originals[row]]
        return pa.array(texts, pa.large_string()), dict.fromkeys(rows, "it is not UTF-8 text")


def _messages(data: pa.Array) -> Messages:
    _, offsets, content = data.buffers()
    bounds = pa.Array.from_buffers(pa.int64(), len(data) + 1, [None, offsets], offset=data.offset)
    return Messages(content, bounds[:-1], bounds[1:])


def _blamed(decoded: Decoded, title: str) -> Decoded:
    if not (refusals := decoded.refusals).num_rows:
        return decoded
    reasons = pc.binary_join_element_wise(f"in {title}", refusals["reason"], ": ")
    return replace(decoded, refusals=pa.table([refusals["row"], refusals["code"], reasons], schema=REFUSALS))


def _with_given(given: pa.Array, indexes: Iterable[int], has: pa.Array) -> pa.Array:
    width = given.type.byte_width
    marks = bytearray(given.buffers()[1][given.offset * width : (given.offset + len(given)) * width])
    for index in indexes:
        before = pa.Array.from_buffers(pa.uint8(), len(given), [None, pa.py_buffer(marks[index::width])])
        marks[index::width] = pc.bit_wise_or(before, has.cast(pa.uint8())).buffers()[1][: len(given)].to_pybytes()
    return pa.Array.from_buffers(given.type, len(given), [None, pa.py_buffer(marks)])


def _places(mask: pa.Array) -> pa.Array:
    return pc.indices_nonzero(mask).cast(pa.int64())


def _moved(refusals: pa.Table, rows: pa.Array) -> pa.Table:
    return refusals.set_column(0, "row", rows.take(refusals["row"]))
