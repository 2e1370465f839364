"""How compiled code writes one row as a MessagePack map. Decimals, dates and times are strings, as in JSON."""

from collections.abc import Sequence

import msgspec

from postline.adapters.adjustments import ADJUSTMENT
from postline.adapters.formats.encode_row import JSON_ESCAPES, Field, Line
from postline.views.plan.types import Kind
from postline.views.staging import Int, block, either, when

_NIL, _FALSE, _FLOAT_64, _SHORT_TEXT = 0xC0, 0xC2, 0xCB, 0xA0
_INTEGERS = {16: 0xD1, 32: 0xD2, 64: 0xD3}  # The first byte, by the bits that follow.
_TEXTS = {8: 0xD9, 16: 0xDA, 32: 0xDB}


def write_map(line: Line, fields: Sequence[Field]) -> None:
    if not fields or fields[-1].column != ADJUSTMENT:
        line.literal(_map_head(len(fields)))
        _write_pairs(line, fields)
    else:
        *fields, mark = fields
        with either(mark.is_null) as (ordinary, adjustment):
            with ordinary:
                line.literal(_map_head(len(fields)))
            with adjustment:
                line.literal(_map_head(len(fields) + 1))
        _write_pairs(line, fields)
        with when(~mark.is_null):
            _write_pairs(line, [mark])
    line.affix()


def _map_head(size: int) -> bytes:
    return bytes([0x80 | size]) if size < 16 else b"\xdf" + size.to_bytes(4)


def _write_pairs(line: Line, fields: Sequence[Field]) -> None:
    for field in fields:
        line.literal(msgspec.msgpack.encode(field.column.name))
        with block() as value:
            if field.column.nullable:
                with when(field.is_null, likely=False):
                    _head(line, _NIL)
                    value.leave()
            _write_value(line, field)


def _write_value(line: Line, field: Field) -> None:
    match field.column.type.kind:
        case Kind.TEXT:
            text = field.text
            with block() as headed:
                with when(text.length < 32, likely=True):
                    _head(line, text.length | _SHORT_TEXT)
                    headed.leave()
                for bits, first in _TEXTS.items():
                    with when(text.length < 1 << bits):
                        _head(line, first, text.length, bits)
                        headed.leave()
            line.room(text.length).write(0, text)
            line.at.value += text.length
        case Kind.BOOLEAN:
            _head(line, field.datum.number | _FALSE)
        case Kind.DOUBLE:
            _head(line, _FLOAT_64, field.datum.number, 64)
        case Kind.INTEGER:
            _write_integer(line, field)
        case _:
            _write_spelled(line, field)


def _write_integer(line: Line, field: Field) -> None:
    whole = field.datum.number
    number = whole.signed(64)
    with block() as written:
        if field.column.type.is_wide:
            with when(number.signed(whole.bits) != whole, likely=False):  # MessagePack's integers have 64 bits.
                _write_spelled(line, field)
                written.leave()
        with when(number.between(-32, 127)):
            _head(line, number)
            written.leave()
        for bits in (16, 32):
            with when(number.signed(bits).signed(64) == number):
                _head(line, _INTEGERS[bits], number, bits)
                written.leave()
        _head(line, _INTEGERS[64], number, 64)


def _write_spelled(line: Line, field: Field) -> None:
    """The length is known only afterwards. Only a wide number may have too many bytes for a short head."""
    is_long = field.column.type.is_wide
    if is_long:
        _head(line, _TEXTS[8])
    head = line.room(1)
    line.at.value += 1
    start = line.at.value
    field.write(line, JSON_ESCAPES)
    head.set_byte(0, line.at.value - start | (0 if is_long else _SHORT_TEXT))


def _head(line: Line, first: Int | int, number: Int | None = None, bits: int = 0) -> None:
    """A byte, and then the number's low bits, big-endian."""
    room = line.room(9)
    room.set_byte(0, first)
    if number is not None:
        room.store(1, (number << 64 - bits).swapped())
    line.at.value += 1 + bits // 8
