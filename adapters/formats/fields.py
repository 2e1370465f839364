"""The fields of many records, found but not yet converted.

An input has a slot for each column, then one for `_op`. Each slot has a word for each record, which says where the
field's text lies and what form it has. The text is valid UTF-8, and stays where it arrived unless it had to be
rewritten.
"""

import json
from collections.abc import Collection, Iterable, Sequence
from enum import IntEnum
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.staging import Int

RECORD_BYTES_MAX = 16 << 20
NESTING_MAX = 64
OP_FIELD = "_op"

_FORM_BITS, _LENGTH_BITS = 3, 26
FORM_MASK = (1 << _FORM_BITS) - 1
_quoted = json.JSONEncoder(ensure_ascii=False).encode
Word = TypeVar("Word", int, Int)


class Form(IntEnum):
    ABSENT = 0
    NULL = 1
    SCALAR = 2
    ESCAPED = 3  # A JSON string that is still to be rewritten.
    OTHER = 4  # A list, an object or bytes. The text describes it, and for a column of lists it is the JSON.
    REFUSED = 5  # In the slot of `_op`: the whole record is.


def field_word(form: Word, start: Word, length: Word) -> Word:
    return (start << _LENGTH_BITS | length) << _FORM_BITS | form


def field_extent(word: Word) -> tuple[Word, Word]:
    """The start and the length."""
    return word >> _FORM_BITS + _LENGTH_BITS, word >> _FORM_BITS & (1 << _LENGTH_BITS) - 1


def slot_names(element: Element) -> list[str]:
    return [*(column.name for column in element.columns), OP_FIELD]


class Refusal(Exception):
    """A record that cannot be taken apart."""

    def __init__(self, code: Code, reason: str) -> None:
        self.code, self.reason = code, reason

    @staticmethod
    def too_long() -> "Refusal":
        return Refusal(Code.TOO_LARGE, f"the record is over {RECORD_BYTES_MAX >> 20} MiB long: send less in one record")

    @staticmethod
    def too_deep() -> "Refusal":
        return Refusal(Code.TOO_LARGE, f"the record is nested more than {NESTING_MAX} levels deep: flatten it")


def _parsed_field(value: object) -> tuple[Form, bytes]:
    """Of parsed JSON, in which a number is text and an object is a tuple of pairs. May raise Refusal."""
    if isinstance(value, str):
        return Form.SCALAR, value.encode()
    if isinstance(value, bool):
        return Form.SCALAR, b"true" if value else b"false"
    if value is None:
        return Form.NULL, b""
    level: list[Any] = [value]
    for _ in range(NESTING_MAX - 1):
        inside = (item if type(each) is list else item[1] for each in level for item in each)
        level = [item for item in inside if type(item) in (list, tuple)]
        if not level:
            return Form.OTHER, b"[...]" if type(value) is list else b"{...}"
    raise Refusal.too_deep()


def _as_json(value: object, depth: int = 0) -> str:
    """A parsed list of objects as JSON in which each field's value is a string or null, or else fits no field."""
    if type(value) is list and depth == 0:
        return f"[{','.join(_as_json(item, 1) for item in value)}]"
    if type(value) is tuple and depth == 1:
        members = (f"{_quoted(str(name))}:{_as_json(each, 2)}" for name, each in value)
        return f"{{{','.join(members)}}}"
    form, text = _parsed_field(value)
    return (
        "null"
        if form is Form.NULL
        else _quoted(text.decode())
        if form is Form.SCALAR
        else f"[{_quoted(text.decode())}]"
    )


class Fields:
    """Whoever finds the fields fills in `words`, slot after slot, and keeps the two counts."""

    def __init__(
        self,
        names: Sequence[str],
        rows: int,
        data: pa.Buffer | None = None,
        lists: Collection[str] = (),
        spare: int = 0,
    ) -> None:
        """`lists` names the columns of lists, in lower case. `spare` slots follow the rest, for the finder's use."""
        self.names, self.rows, self.data, self._lists = names, rows, data, lists
        self.words = pa.allocate_buffer(8 * rows * (len(names) + spare))
        self.rewritten = bytearray()  # Its offsets follow on from those of `data`.
        self.text_bytes = 0  # No less than the length of all the fields together.
        self.ignored = 0
        self.refusals: list[tuple[int, Code, str]] = []
        self._words = memoryview(self.words).cast("q") if rows else memoryview(b"")
        self._data_bytes = 0 if data is None else data.size

    def of_slot(self, slot: int) -> pa.Buffer:
        return self.words.slice(8 * slot * self.rows, 8 * self.rows)

    def copy(self, source: int, target: int) -> None:
        self._words[target * self.rows :][: self.rows] = self._words[source * self.rows :][: self.rows]

    def text(self, slot: int, row: int) -> bytes:
        start, length = field_extent(self._words[slot * self.rows + row])
        if self.data is not None and start < self._data_bytes:
            return memoryview(self.data)[start : start + length].tobytes()
        start -= self._data_bytes
        return bytes(self.rewritten[start : start + length])

    def put(self, slot: int, row: int, form: int, text: bytes = b"") -> None:
        self._words[slot * self.rows + row] = field_word(form, self._data_bytes + len(self.rewritten), len(text))
        self.rewritten += text
        self.text_bytes += len(text)

    def put_record(self, row: int, members: Iterable[tuple[str, Form, bytes]]) -> None:
        """Replace a record with these (name, form, text). May raise Refusal."""
        words, ignored = self._words[row :: self.rows], 0
        for each in range(len(words)):
            words[each] = 0
        for name, form, text in members:
            slot = self._slots.get(name.lower())
            if slot is None:
                ignored += 1
            elif words[slot]:
                reason = f"the field {self.names[slot]} is given twice (letter case does not count): give it once"
                raise Refusal(Code.UNREADABLE, reason)
            else:
                self.put(slot, row, form, text)
        self.ignored += ignored

    def put_parsed(self, row: int, members: Sequence[tuple[object, object]]) -> None:
        """Replace a record with the (name, value) that a library found."""
        spelled = [(str(name), *_parsed_field(value)) for name, value in members]
        for index, (name, value) in enumerate(members if self._lists else ()):
            if type(value) is list and str(name).lower() in self._lists:
                spelled[index] = str(name), Form.OTHER, (text := _as_json(value).encode())
                if len(text) >> _LENGTH_BITS:
                    raise Refusal.too_long()
        self.put_record(row, spelled)

    @cached_property
    def _slots(self) -> dict[str, int]:
        return {name.lower(): slot for slot, name in enumerate(self.names)}

    def refuse(self, row: int, refusal: Refusal) -> None:
        self.put(len(self.names) - 1, row, Form.REFUSED)
        self.refusals.append((row, refusal.code, refusal.reason))
