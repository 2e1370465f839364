"""Splits CSV into rows and cells.

Arrow splits a block in which every line is one well-formed row. The csv module takes any other block row by row,
which keeps each row's line and bytes, so that a bad one costs only itself.
"""

import csv
import re
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.csv_header import Header
from postline.adapters.formats.fields import RECORD_BYTES_MAX, Refusal
from postline.adapters.formats.lines import count_lines, split_lines
from postline.views.events import Code

csv.field_size_limit(2 * RECORD_BYTES_MAX)  # Past this, a quote is taken to have been left open.
_QUOTING = "close each quoted value just before a separator, and double any quote inside it"


@dataclass(frozen=True)
class Rows:
    columns: list[pa.Array]  # One for each heading, without the spaces around a value. An empty cell is NULL.
    lines: pa.Array
    originals: Callable[[pa.Array], pa.Array]
    refusals: dict[int, Refusal] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Split(Rows):
    next_line: int


class Text:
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


def split_regular(block: bytes, line: int, header: Header) -> Split | None:
    """If each line is one row. Its cells are as they were written, and it has the spare columns too."""
    well_quoted, options = _dialect(header.separator, header.width)
    if b'"' in block and not pc.match_substring_regex(pa.scalar(block, pa.binary()), well_quoted).as_py():
        return None
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(block), *options)
    except pa.ArrowInvalid:
        return None
    messages, numbers = split_lines(block)
    if table.num_rows != len(messages) or not table.num_rows:
        return None
    columns = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    lines = pc.add(numbers, pa.scalar(line - 1, pa.int64()))
    return Split(columns, lines, messages.take, next_line=line + count_lines(block, messages, numbers))


@lru_cache(16)
def _dialect(separator: str, width: int) -> tuple[str, tuple[object, ...]]:
    """A pattern for blocks whose quotes are all in order, and Arrow's options."""
    escaped, names = re.escape(separator), [str(place) for place in range(width)]
    cell = rf'(?:"(?:[^"\r\n]|"")*"|[^"\r\n{escaped}]*)'
    return rf"^{cell}(?:[\r\n{escaped}]{cell})*$", (
        pyarrow.csv.ReadOptions(column_names=names, use_threads=False, block_size=1 << 27),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    )


def regular_rows(split: Rows, header: Header) -> Rows | None:
    """Tidied, unless a row is empty or has a value in a spare column."""
    columns = [_tidy(column.cast(pa.string())) for column in split.columns]
    named, spare = columns[: len(header.headings)], columns[len(header.headings) :]
    has_empty_row = all(column.null_count for column in named) and pc.coalesce(*named).null_count
    if has_empty_row or any(each.null_count < len(each) for each in spare):
        return None
    return Rows(named, split.lines, split.originals)


def _tidy(cells: pa.Array) -> pa.Array:
    trimmed = pc.ascii_trim(cells, " ")
    empty = pc.equal(trimmed, "")
    return pc.if_else(empty, None, trimmed) if empty.true_count else trimmed


def any_rows(block: bytes, text: Text, header: Header) -> Rows:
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
    return Rows(columns, pa.array(lines, pa.int64()), pa.array(originals, pa.binary()).take, refusals)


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
