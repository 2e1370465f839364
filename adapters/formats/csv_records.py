"""Reads CSV: finds the header, and gives each block of rows its types.

A block of plain values takes a short way. Only one that holds local spellings is rewritten first.
"""

import re
from collections.abc import Iterator, Mapping
from io import BufferedIOBase

from postline.adapters.arrivals import Decoded
from postline.adapters.formats.blocks import Chunk, blocks
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.csv_cells import fields_of
from postline.adapters.formats.csv_header import LINE, find_header, renamed
from postline.adapters.formats.csv_rows import Rows, Text, any_rows, regular_rows, split_regular
from postline.adapters.formats.csv_spellings import Spellings
from postline.adapters.formats.fields import RECORD_BYTES_MAX, slot_names
from postline.views.plan.program import Element


class CsvReader:
    """Reads one file: either whole, or its header and then blocks of its rows as it grows."""

    def __init__(
        self,
        element: Element,
        converter: Converter,
        notes: list[str],
        columns: Mapping[str, str],
        decimal_mark: str | None,
        date_order: str | None,
    ) -> None:
        self._element, self._notes, self._columns = element, notes, columns
        self._conventions = decimal_mark, date_order
        self._converter, self._names = converter, slot_names(element)

    def read(self, file: BufferedIOBase) -> Iterator[Chunk]:
        text = Text(blocks(file), 1)
        block = text.next_block()
        if not block or block.isspace():
            return
        self.read_header(block)
        while block:
            if chunk := self._chunk(block, text):
                yield chunk
            block = text.next_block()

    def read_header(self, start: bytes) -> None:
        """Call it first, with the whole lines at the start of the file."""
        header = self._header = find_header(start, self._names, self._columns)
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
        return self._chunk(block, Text(iter(()), line))

    def _chunk(self, block: bytes, text: Text) -> Chunk | None:
        above = 0
        while text.line <= self._header.line and (end := LINE.match(block, above)):
            above, text.line = end.end(), text.line + 1
        if not (block := block[above:]):
            return None
        split = split_regular(block, text.line, self._header)
        if split and (decoded := self._decode_plain(block, split)):
            text.line = split.next_line
            return Chunk(decoded, split.originals, split.lines, len(block))
        if split and (rows := regular_rows(split, self._header)):
            text.line = split.next_line
        else:
            rows = any_rows(block, text, self._header)
        return Chunk(self._decode(rows), rows.originals, rows.lines, len(block)) if len(rows.lines) else None

    def _decode_plain(self, block: bytes, split: Rows) -> Decoded | None:
        """None unless every value means what it says, or is bad in any spelling."""
        headings, spellings = self._headings, self._spellings
        has_spare_value = any(each.buffers()[2].size for each in split.columns[len(self._header.headings) :])
        may_be_shortened = b"+" in block and b"E+" in block
        if has_spare_value or may_be_shortened or len(block) > RECORD_BYTES_MAX or not spellings.expects_points:
            return None
        cells = {slot: split.columns[place] for slot, place in headings.places.items()}
        if (fields := fields_of(self._names, cells)) is None:
            return None
        fields.ignored = len(headings.ignored) * fields.rows
        decoded = self._converter.convert(fields)
        if decoded.refusals.num_rows and spellings.could_respell(cells, decoded.refusals["row"]):
            return None
        spellings.note_plain(cells)
        return decoded

    def _decode(self, rows: Rows) -> Decoded:
        headings, spellings = self._headings, self._spellings
        cells = {slot: rows.columns[place] for slot, place in headings.places.items()}
        refusals = spellings.shortened(cells) | rows.refusals
        return self._converter.convert(headings.fields(spellings.respell(cells, rows.lines), refusals))
