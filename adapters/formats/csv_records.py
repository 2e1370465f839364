"""Reads CSV.

Arrow splits a block in which every line is one well-formed row. The csv module takes any other block row by row,
which keeps each row's line and bytes, so that a bad one costs only itself.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from io import BufferedIOBase

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from postline.adapters.arrivals import Decoded
from postline.adapters.formats.blocks import Chunk, FileError, blocks
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.csv_header import LINE, Header, find_header, renamed
from postline.adapters.formats.csv_spellings import Spellings
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Refusal, slot_names
from postline.adapters.formats.json_records import converter_of
from postline.adapters.formats.lines import split_lines
from postline.views.events import Code
from postline.views.plan.program import Element

csv.field_size_limit(2 * RECORD_BYTES_MAX)  # Past this, a quote is taken to have been left open.
_QUOTING = "close each quoted value just before a separator, and double any quote inside it"


@dataclass(frozen=True)
class _Rows:
    columns: list[pa.Array]  # One for each heading, without the spaces around a value. An empty cell is NULL.
    lines: pa.Array
    originals: Callable[[pa.Array], pa.Array]
    refusals: dict[int, Refusal] = field(default_factory=dict)


class CsvReader:
    """Reads one file: either whole, or its header and then blocks of its rows as it grows."""

    def __init__(
        self,
        element: Element,
        notes: list[str],
        columns: Mapping[str, str],
        decimal_mark: str | None,
        date_order: str | None,
    ) -> None:
        self._element, self._notes, self._columns = element, notes, columns
        self._conventions = decimal_mark, date_order
        self._converter = converter_of(element)

    def read(self, file: BufferedIOBase) -> Iterator[Chunk]:
        text = _Text(blocks(file), 1)
        block = text.next_block()
        if block.strip():
            self.read_header(block)
        while block.strip() or (block and text.line > 1):
            if chunk := self._chunk(block, text):
                yield chunk
            block = text.next_block()

    def read_header(self, start: bytes) -> None:
        """Call it first, with the whole lines at the start of the file."""
        header = self._header = find_header(start, slot_names(self._element), self._columns)
        self._headings = Headings(self._element, renamed(header.headings, self._columns))
        self._spellings = Spellings(self._element.columns, header.separator, *self._conventions)
        if header.line > 1:
            self._notes.append(f"the header is line {header.line}, and what is above it was skipped")
        self._notes += self._headings.notes

    def whole_rows(self, lines: bytes) -> int:
        """How many of these bytes are left once a row that ends within a quote is taken off."""
        if b'"' not in lines:
            return len(lines)
        separator = re.escape(self._header.separator)
        cell = rf'(?: *+"(?:[^"]++|"")*+"|(?! *"))[^\n{separator}]*+'
        rows = re.match(rf"(?:{cell}(?:{separator}{cell})*+\n)*+".encode(), lines)
        return rows.end() if rows else 0

    def read_rows(self, block: bytes, line: int) -> Chunk | None:
        """Whole rows, from this line of the file on."""
        return self._chunk(block, _Text(iter(()), line))

    def _chunk(self, block: bytes, text: "_Text") -> Chunk | None:
        above = 0
        while text.line <= self._header.line and (end := LINE.match(block, above)):
            above, text.line = end.end(), text.line + 1
        if not (block := block[above:]):
            return None
        rows = _regular_rows(block, text, self._header) or _any_rows(block, text, self._header)
        return Chunk(self._decode(rows), rows.originals, rows.lines) if len(rows.lines) else None

    def _decode(self, rows: _Rows) -> Decoded:
        headings, spellings = self._headings, self._spellings
        cells = {slot: rows.columns[place] for slot, place in headings.places.items()}
        refusals = spellings.shortened(cells) | rows.refusals
        if spellings.trusts_points:
            decoded = self._converter.convert(headings.fields(cells, refusals))
            if decoded.refusals.num_rows == len(refusals):
                return decoded
        return self._converter.convert(headings.fields(spellings.respell(cells, rows.lines), refusals))


class _Text:
    """A file's blocks, and the number of the next line to be parsed."""

    def __init__(self, blocks: Iterator[tuple[pa.Buffer, bool]], line: int) -> None:
        self._blocks, self.line, self.unparsed = blocks, line, b""

    def next_block(self) -> bytes:
        if self.unparsed:
            block, self.unparsed = self.unparsed, b""
            return block
        data, is_cut = next(self._blocks, (b"", False))
        if is_cut:
            line = self.line + bytes(data).count(b"\n") - 1
            raise FileError(f"it is over {RECORD_BYTES_MAX >> 20} MiB long. End each row with a line feed.", line)
        return bytes(data)


def _regular_rows(block: bytes, text: _Text, header: Header) -> _Rows | None:
    separator = re.escape(header.separator)
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{separator}]*)'
    well_quoted = rf"^{cell}(?:[\r\n{separator}]{cell})*$"
    if b'"' in block and not pc.match_substring_regex(pa.scalar(block), well_quoted).as_py():
        return None
    names = [str(place) for place in range(header.width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=len(block) + 1),
            pyarrow.csv.ParseOptions(delimiter=header.separator),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    messages, numbers = split_lines(block)
    columns = [_tidy(column.combine_chunks()) for column in table.columns]
    named, spare = columns[: len(header.headings)], columns[len(header.headings) :]
    has_empty_row = all(column.null_count for column in named) and pc.coalesce(*named).null_count
    if table.num_rows != len(messages) or has_empty_row or any(each.null_count < len(each) for each in spare):
        return None
    lines = pc.add(numbers, text.line - 1)
    text.line += block.count(b"\n")
    return _Rows(named, lines, messages.take)


def _tidy(cells: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(cells, " ")
    empty = pc.equal(trimmed, "")
    return pc.if_else(empty, None, trimmed) if empty.true_count else trimmed


def _any_rows(block: bytes, text: _Text, header: Header) -> _Rows:
    """The rows that start in the block. The last may end in a later one."""
    waiting, taken = deque(block.splitlines(keepends=True)), list[bytes]()
    end = text.line + len(waiting)

    def feed() -> Iterator[str]:
        while True:
            if not waiting:
                waiting.extend(text.next_block().splitlines(keepends=True))
            if not waiting:
                return
            taken.append(waiting.popleft())
            text.line += 1
            yield taken[-1].decode(errors="replace")

    reader = csv.reader(feed(), delimiter=header.separator, skipinitialspace=True, strict=True)
    rows, lines, originals, refusals = [], list[int](), [], {}
    width = len(header.headings)
    while (line := text.line) < end:
        taken.clear()
        try:
            cells = next(reader)
        except csv.Error:
            if len(taken) > 1:
                raise FileError(
                    f"a quote is not closed, so the rows after it run together: {_QUOTING}.", line
                ) from None
            cells = None
        if cells is not None and not "".join(cells).strip():
            continue
        original = b"".join(taken).rstrip(b"\r\n")
        if refusal := _fault(cells, original, header):
            refusals[len(lines)] = refusal
        rows.append([""] * width if refusal or cells is None else cells[:width])
        lines.append(line)
        originals.append(original)
    text.unparsed = b"".join(waiting)
    columns = [_tidy(pa.array(column, pa.string())) for column in zip(*rows, strict=True)]
    return _Rows(columns, pa.array(lines, pa.int64()), pa.array(originals, pa.binary()).take, refusals)


def _fault(cells: list[str] | None, original: bytes, header: Header) -> Refusal | None:
    try:
        original.decode()
    except UnicodeDecodeError as error:
        return Refusal(Code.UNREADABLE, f"the row is not UTF-8 text, at byte {error.start}: save the file as UTF-8")
    if cells is None:
        return Refusal(Code.UNREADABLE, f"the row has a stray quote: {_QUOTING}")
    named = len(header.headings)
    if len(cells) == header.width and not "".join(cells[named:]).strip():
        return None
    if len(cells) == header.width:
        found = f"a value beyond the header's {named} columns"
    else:
        found = f"too {'few' if len(cells) < header.width else 'many'} cells, {len(cells)} for {header.width}"
    return Refusal(
        Code.UNREADABLE, f"the row has {found}: give one for each column, and quote any that holds {header.separator!r}"
    )
