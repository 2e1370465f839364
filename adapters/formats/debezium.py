"""Reads Debezium's change events, in JSON or Avro, as records with an `_op`.

An event gives no record (a tombstone), one, or two (a change of key). Its values are given their usual spellings, by
its own schema if it carries one, and are then converted like any others.
"""

import binascii
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.avro.reading import AvroDecoder
from postline.adapters.formats.connect import Shape, Spell, by_schema, spell_fields, without_schema
from postline.adapters.formats.fields import OP_FIELD, RECORD_BYTES_MAX, Refusal
from postline.adapters.formats.json_records import JsonDecoder, unreadable
from postline.adapters.formats.lines import split_lines
from postline.adapters.formats.paths import slot_paths
from postline.adapters.formats.payloads import apart
from postline.adapters.formats.settings import Reading
from postline.views.events import Code
from postline.views.plan.program import Element

_UNCHANGED = b"__debezium_unavailable_value"
_UNCHANGED_AS_BYTES = binascii.b2a_base64(_UNCHANGED, newline=False)
_UNCHANGED_VALUES = (_UNCHANGED.decode(), _UNCHANGED_AS_BYTES.decode(), [_UNCHANGED.decode()])
_SIGNS = _UNCHANGED[:5], _UNCHANGED_AS_BYTES[:5]  # Short text is found more quickly.
_LAYOUTS_REMEMBERED = 64
_NOT_AN_EVENT = 'the record is not a Debezium change event, with "op", "before" and "after"'

_Row = dict[str, Any]


class _Change(msgspec.Struct, gc=False):
    op: str | None = None
    before: _Row | None = None
    after: _Row | None = None


class _Event(_Change, gc=False):
    schema: msgspec.Raw = msgspec.Raw()
    payload: _Change | msgspec.UnsetType | None = msgspec.UNSET


_event = msgspec.json.Decoder(_Event | None, float_hook=msgspec.Raw).decode
_encode = msgspec.json.Encoder().encode_lines


class DebeziumDecoder:
    def __init__(self, element: Element, reading: Reading) -> None:
        self._element, self._json = element, JsonDecoder(element, reading.columns)
        paths = [path.lower() for path in slot_paths(element, reading.columns)]
        self._keys = {name for slot in element.key for name in (paths[slot], paths[slot].partition(".")[0])}
        self._avro = AvroDecoder(element, reading) if reading.registry or reading.schema else None
        self._unaided = {} if self._avro else without_schema(element, paths, reading.decimals)
        self._layout = lru_cache(_LAYOUTS_REMEMBERED)(self._layout_of)

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        return (self._avro or self._json).split(payloads)

    def decode(self, messages: Messages) -> Decoded:
        texts, faults = self._avro.as_json(messages) if self._avro else (messages, {})
        records: list[_Row] = []
        origins: list[int] = []
        refusals: dict[int, Refusal] = {}
        # One search of them all is far quicker than one of each, and mostly finds nothing.
        pieces = apart(texts)
        may_be_partial = _has_sign(b"".join(pieces))
        for index, text in enumerate(pieces):
            try:
                if index not in faults:
                    self._add_records(text, may_be_partial and _has_sign(text.tobytes()), records)
                elif messages.starts[index] != messages.ends[index]:
                    raise faults[index]
            except Refusal as refusal:
                refusals[len(records)] = refusal.with_traceback(None)
                records.append({})
            while len(origins) < len(records):
                origins.append(index)
        decoded = self._json.decode_rewritten(split_lines(_encode(records))[0], refusals)
        return Decoded(decoded.records, decoded.refusals, decoded.ignored_fields, pa.array(origins, pa.int64()))

    def _add_records(self, text: memoryview, is_partial: bool, records: list[_Row]) -> None:
        if len(text) > RECORD_BYTES_MAX:
            raise Refusal.too_long()
        try:
            event = _event(text) if text else None
            change = event if event is None or event.payload is msgspec.UNSET else event.payload
            if event is not None and change is not None and change.op != "m":
                self._add_change(change, bytes(event.schema) if event.schema else b"", is_partial, records)
        except msgspec.ValidationError as error:
            raise Refusal(Code.UNREADABLE, f"{_NOT_AN_EVENT}: {error}") from None
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            raise unreadable(text, error) from None

    def _add_change(self, change: _Change, schema: bytes, is_partial: bool, records: list[_Row]) -> None:
        before, row = change.before, change.before if change.op == "d" else change.after
        if change.op in ("c", "r") and row is not None and not is_partial:  # As nearly all of a snapshot or a stream.
            records.append(_record(row, self._layout(schema, *row)[1], "upsert"))
            return
        if change.op not in ("c", "r", "u", "d") or row is None:
            raise self._refusal(change.op)
        if change.op in ("u", "d") and not self._element.is_window:
            records.append(_record({}, {}, "update" if change.op == "u" else "delete"))
            return
        keys, spells = self._layout(schema, *row)
        if change.op == "d":
            records.append(_record({name: row[name] for name in keys}, spells, "delete"))
            return
        keeps_key = change.op == "u"
        if keeps_key and before and any(before.get(name) not in (None, row[name]) for name in keys):
            records.append(_record({name: before.get(name) for name in keys}, spells, "delete"))
            keeps_key = False
        is_whole = not is_partial or self._restore(row, before or {}, keeps_key)
        records.append(_record(row, spells, "upsert" if is_whole else "update"))

    def _restore(self, row: _Row, before: _Row, keeps_key: bool) -> bool:
        """Take each value that is marked as unchanged from `before`, or else leave it out. Whether none was."""
        size = len(row)
        for name in [name for name in row if row[name] in _UNCHANGED_VALUES and self._json.wanted.wants(name)]:
            if before.get(name) not in (None, *_UNCHANGED_VALUES):
                row[name] = before[name]
            elif keeps_key:
                del row[name]
            else:
                cure = "give the table REPLICA IDENTITY FULL, or have the connector select the column again"
                raise Refusal(Code.BAD_VALUE, f"{name}: it is marked as unchanged, but the row has a new key: {cure}")
        return len(row) == size

    def _refusal(self, op: str | None) -> Refusal:
        if op == "t":
            name = self._element.name
            return Refusal(Code.BAD_VALUE, f"the table was truncated, but {name} keeps its rows: delete them by key")
        if op in ("c", "r", "u", "d"):
            return Refusal(Code.UNREADABLE, f'the change event has no row in "{"before" if op == "d" else "after"}"')
        return Refusal(Code.UNREADABLE, _NOT_AN_EVENT)

    def _layout_of(self, schema: bytes, *names: str) -> tuple[list[str], dict[str, Spell]]:
        """The fields that make the key, and how to spell those that need it."""
        envelope = msgspec.json.decode(schema or b"null", type=Shape | None) or Shape()
        if shapes := [shape for part in envelope.fields if part.field == "after" for shape in part.fields]:
            spells = {shape.field: by_schema(shape) for shape in shapes if self._json.wanted.wants(shape.field)}
        else:
            spells = {name: self._unaided.get(name.lower()) for name in names}
        return [name for name in names if name.lower() in self._keys], {n: s for n, s in spells.items() if s}


def _has_sign(text: bytes) -> bool:
    return text.find(_SIGNS[0]) >= 0 or text.find(_SIGNS[1]) >= 0


def _record(row: _Row, spells: Mapping[str, Spell], op: str) -> _Row:
    spell_fields(spells, row)
    row[OP_FIELD] = op
    return row
