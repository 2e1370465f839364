"""Decodes records by a plan, and says in words what is wrong with each that it refuses."""

import struct
from collections.abc import Iterator
from io import BufferedIOBase

import pyarrow as pa

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.blocks import BLOCK_BYTES, FileError
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Fields, Refusal, slot_names
from postline.adapters.formats.json_records import converter_of
from postline.adapters.formats.mainframe.framing import DESCRIPTOR_BYTES, Cutter
from postline.adapters.formats.mainframe.plan import Plan
from postline.adapters.formats.mainframe.records import FAULTED, PROGRESS, WALK, Trouble
from postline.adapters.formats.mainframe.steps import Way
from postline.adapters.formats.payloads import bounds
from postline.adapters.formats.reasons import shown
from postline.views.events import Code

_BOUND = struct.Struct("q")
_SHOWN_BYTES_MAX = 24
_DESCRIBED_BYTES_MAX = 0xFFFF
_NUMBERS = {Way.ZONED: "a number of its picture", Way.PACKED: "a packed number of its picture"}
_CHECK = "check the copybook, the encoding and the framing"


class MainframeDecoder:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._names, self._converter = slot_names(plan.element), converter_of(plan.element)
        self._cutter = Cutter(plan.framing, plan.record_bytes, is_ebcdic=plan.code_page.is_ebcdic)
        self._skipped = DESCRIPTOR_BYTES if plan.framing == "rdw" else 0
        self._arguments = (
            *(pa.py_buffer(plan.packed_steps()), pa.py_buffer(bytes(plan.tables)), plan.code_page.blank),
            *(plan.record_bytes_min, plan.record_bytes, self._skipped, plan.text_bytes_max),
        )
        WALK.compile()
        self._cutter.kernel.compile()

    @property
    def notes(self) -> list[str]:
        lists = {"items ignored": self._plan.ignored, "columns not in the copybook": self._plan.absent}
        return [f"{label}: {', '.join(names)}" for label, names in lists.items() if names]

    def split(self, payloads: Messages) -> tuple[Messages, pa.Array]:
        """The records in some payloads, and the payload of each."""
        return self._cutter.split(payloads)

    def cut(self, data: bytes, *, is_last: bool) -> tuple[Messages, int]:
        """The records at the start of a piece of a file, and the bytes that they take up. May raise FileError."""
        records, taken = self._cutter.cut(data, is_whole=False)
        if self._skipped and not taken and len(data) > _DESCRIBED_BYTES_MAX:
            raise FileError(f"{data[:DESCRIPTOR_BYTES].hex(' ')} is not a record descriptor word: {_CHECK}.")
        if not taken and len(data) > RECORD_BYTES_MAX + len(b"\r\n"):
            raise FileError(f'it has no line end in {RECORD_BYTES_MAX >> 20} MiB: set framing = "fixed".')
        if is_last and taken < len(data):
            records, taken = self._cutter.cut(data, is_whole=True)
        return records, taken

    def read(self, stream: BufferedIOBase) -> Iterator[Messages]:
        """A file's records, a block at a time. May raise FileError."""
        rest, is_last = b"", False
        while not is_last:
            block = stream.read(max(BLOCK_BYTES, len(rest)))
            data, is_last = rest + block, not block
            records, taken = self.cut(data, is_last=is_last)
            rest = data[taken:]
            if len(records):
                yield records

    def decode(self, messages: Messages) -> Decoded:
        rows, plan = len(messages), self._plan
        words, notes = bytearray(8 * rows * len(self._names)), bytearray(PROGRESS.size + FAULTED.size * rows)
        usual_bytes = min(rows * plan.record_bytes, messages.data.size)
        text = pa.allocate_buffer(usual_bytes + 4 * rows * len(self._names) + plan.text_bytes_max, resizable=True)
        starts, ends = bounds(messages)
        given = *self._arguments, messages.data, starts, ends, rows
        while True:
            WALK(*given, pa.py_buffer(words), text, pa.py_buffer(notes))
            done, text_bytes, faults = PROGRESS.unpack_from(notes)
            if done == rows:
                break
            text.resize(2 * text.size)
        fields = Fields(self._names, rows, text)
        memoryview(fields.words).cast("B")[:] = words if rows else b""
        fields.text_bytes, fields.ignored = text_bytes, len(plan.ignored) * (rows - faults)
        for row, trouble, number, n in FAULTED.iter_unpack(notes[PROGRESS.size :][: FAULTED.size * faults]):
            (start,), (end,) = _BOUND.unpack_from(starts, 8 * row), _BOUND.unpack_from(ends, 8 * row)
            record = bytes(memoryview(messages.data)[start:end])
            fields.refuse(row, self._explain(record, Trouble(trouble), number, n))
        return self._converter.convert(fields)

    def _explain(self, whole: bytes, trouble: Trouble, number: int, n: int) -> Refusal:
        plan, record = self._plan, whole[self._skipped :]
        step, match, table = plan.steps[number]
        if trouble is Trouble.DESCRIPTOR:
            what = f"{whole[:DESCRIPTOR_BYTES].hex(' ')} is not the record descriptor word of {len(whole):,} bytes"
            return Refusal(Code.UNREADABLE, f"{what}: {_CHECK}")
        if trouble is Trouble.LENGTH or match is None:
            what = f"the record is {len(record):,} bytes long, and the copybook describes {plan.record_bytes:,}"
            return Refusal(Code.UNREADABLE, f'{what}: {_CHECK}, which is "{plan.framing}"')
        offset = step.offset + (n * match.item.tables[-1].size if table else 0)
        field = record[offset : offset + step.size]
        name = f"{table}[{n + 1}].{match.column.name}" if table else match.column.name
        spelling = "".join(plan.code_page.characters[byte] or "?" for byte in field[:_SHOWN_BYTES_MAX])
        held = f"{shown(spelling.encode())} " if step.way <= Way.ZONED else ""
        where = f"{name}: {match.item.name}, at byte {offset + 1}, holds {held}(hex {field[:_SHOWN_BYTES_MAX].hex()})"
        if trouble is Trouble.COUNT:
            return Refusal(Code.BAD_VALUE, f"{where}, which is not a count of up to {n} items that the record has")
        wanted = f"{plan.code_page.name} text" if step.way is Way.TEXT else _NUMBERS.get(step.way, "a number")
        return Refusal(Code.BAD_VALUE, f"{where}, which is not {wanted}: {_CHECK}")
