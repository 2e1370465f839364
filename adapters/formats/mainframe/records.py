"""The compiled walk through records. It is compiled once, and knows each input by its plan.

A table is written as a JSON list, since that is how the conversion to declared types takes one.
"""

import struct
from collections.abc import Callable
from enum import IntEnum

from postline.adapters.formats.fields import Form, field_word
from postline.adapters.formats.mainframe.framing import DESCRIPTOR_BYTES, described_length
from postline.adapters.formats.mainframe.steps import NULL, STEP_BYTES, WRONG, StagedStep, Trait, Way
from postline.adapters.formats.mainframe.values import read_field
from postline.views.functions.scalars import Flaw, read_number
from postline.views.staging import Arguments, Block, Bool, Int, Kernel, Span, Var, block, count, loop, select, when

PROGRESS = struct.Struct("3q")  # The rows done, the bytes of text written, and the count of what follows.
FAULTED = struct.Struct("4q")  # A row, its Trouble, the number of a step, and the occurrence from 0.


class Trouble(IntEnum):
    LENGTH = 0
    DESCRIPTOR = 1
    FIELD = 2
    COUNT = 3


class _Walk:
    def __init__(self, arguments: Arguments) -> None:
        self._steps, self._tables, self._blank = arguments.span(), arguments.span(), arguments.integer()
        self._shortest, self._longest, self._skipped, self._room = (arguments.integer() for _ in range(4))
        self._data, self._starts, self._ends = arguments.span(), arguments.span(), arguments.span()
        self._rows, self._words, self._out = arguments.integer(), arguments.span(), arguments.span()
        notes = arguments.span()
        self._progress, self._faulted = notes.part(0, PROGRESS.size), notes.rest(PROGRESS.size)
        self._row, self._at, self._faults = (Var(self._progress.get(n)) for n in range(3))

    def run(self) -> None:
        """Stops early if the text of another record might not fit."""
        with loop() as rows:
            rows.leave((self._row.value == self._rows) | ~self._out.holds(self._at.value, self._room))
            with block() as record:
                self._read_record(record)
            self._row.value += 1
        for index, each in enumerate((self._row, self._at, self._faults)):
            self._progress.set(index, each.value)

    def _refuse(self, record: Block, condition: Bool, trouble: Trouble, step: Int | int = 0, n: Int | int = 0) -> None:
        with when(condition, likely=False):
            for index, number in enumerate((self._row.value, trouble, step, n)):
                self._faulted.item(self._faults.value, FAULTED.size).set(index, Int.of(number))
            self._faults.value += 1
            record.leave()

    def _read_record(self, scope: Block) -> None:
        start = self._starts.get(self._row.value)
        whole = self._data.part(start, self._ends.get(self._row.value) - start)
        with when(self._skipped == DESCRIPTOR_BYTES):
            self._refuse(scope, described_length(whole) != whole.length, Trouble.DESCRIPTOR)
        record = whole.rest(self._skipped)
        self._refuse(scope, record.length < self._shortest, Trouble.LENGTH)
        with count(record.length, start=self._longest) as at:
            self._refuse(scope, record.byte(at) != self._blank, Trouble.LENGTH)

        def read(number: Int, n: Int, stride: Int) -> Int:
            words = self._steps.item(number, STEP_BYTES)
            step = StagedStep(words)
            bytes_on = record.rest((step.offset + n * stride).min(record.length))
            length = read_field(words, self._tables, bytes_on, self._blank, self._out.rest(self._at.value))
            self._refuse(scope, (length == WRONG) & ~step.has(Trait.IS_ALTERNATIVE), Trouble.FIELD, number, n)
            return length.max(NULL)

        number, place = Var(Int.of(0)), Var(self._row.value)
        with loop() as slots:
            slots.leave(number.value * STEP_BYTES == self._steps.length)
            step, first, word = self._step(number.value), self._at.value, Var(Int.of(Form.ABSENT))
            with when(step.way < Way.LIST, likely=True):
                length = read(number.value, Int.of(0), Int.of(0))
                word.value = select(length < 0, Int.of(Form.NULL), field_word(Int.of(Form.SCALAR), first, length))
                self._at.value += length.max(0)
            with when(step.way == Way.LIST, likely=False):
                self._read_list(scope, number.value, record.length, read)
                word.value = field_word(Int.of(Form.OTHER), first, self._at.value - first)
                number.value += 1 + step.scale
            self._words.set(place.value, word.value)
            number.value, place.value = number.value + 1, place.value + self._rows

    def _step(self, number: Int) -> StagedStep:
        return StagedStep(self._steps.item(number, STEP_BYTES))

    def _write(self, text: bytes | Span) -> None:
        piece = Span.constant(text) if isinstance(text, bytes) else text
        self._out.write(self._at.value, piece)
        self._at.value += piece.length

    def _read_list(self, scope: Block, number: Int, record_bytes: Int, read: Callable[[Int, Int, Int], Int]) -> None:
        table = self._step(number)
        items = Var(table.digits)
        with when(self._step(number + 1).way != Way.ABSENT):
            text = self._out.part(self._at.value, read(number + 1, Int.of(0), Int.of(0)).max(0))
            flaw = read_number(text, Int.of(0), result := Span.scratch(16))
            items.value = result.get(0)
            is_beyond = table.digits.below(items.value) | (result.get(1) != 0)
            trimmed = select(self._shortest + self._skipped == 0, table.size - 1, Int.of(0))  # As a line may be.
            is_missing = (items.value > 0) & (table.offset + items.value * table.size - trimmed > record_bytes)
            self._refuse(scope, (flaw != Flaw.NONE) | is_beyond | is_missing, Trouble.COUNT, number + 1, table.digits)
        self._write(b"[ ")
        with count(items.value) as n:
            self._write(b"{")
            with count(number + 2 + table.scale, start=number + 2) as inner:
                field, before = self._step(inner), self._at.value
                self._write(self._tables.part(field.label, field.label_bytes))
                length = read(inner, n, table.size)
                self._at.value += length.max(0)
                self._write(b'",')
                self._at.value = select(length < 0, before, self._at.value)
            self._at.value -= (self._out.byte(self._at.value - 1) == ord(",")).as_int()
            self._write(b"},")
        self._out.set_byte(self._at.value - 1, ord("]"))


def _walk(arguments: Arguments) -> None:
    _Walk(arguments).run()


WALK = Kernel(_walk)
