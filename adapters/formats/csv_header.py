"""Finds a CSV file's header, separator and width, by looking for the names that its input declares."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.cells import slot_of

HEADER_LINES_MAX = 50
LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_SEPARATORS = ",;\t|"
_SAMPLE_LINES, _SAMPLE_BYTES = 200, 1 << 17
_Candidate = tuple[int, int, str, tuple[str, ...]]  # The columns that a line names, its width, separator and cells.


@dataclass(frozen=True)
class Header:
    line: int  # From 1.
    separator: str
    headings: list[str]  # Up to the last that is not empty.
    width: int  # The cells of a row. Any beyond the headings are empty, as a separator at the end of a line leaves.


def renamed(headings: Sequence[str], columns: Mapping[str, str]) -> list[str]:
    """`columns` gives a column the heading that holds it. Another heading with that column's name is then ignored."""
    if not columns:
        return list(headings)
    fields = [field.strip() for field in columns.values()]
    found = {place: slot for place, each in enumerate(headings) if (slot := slot_of(each, fields)) is not None}
    names = list(columns)
    taken = [names[slot] for slot in found.values()]
    return [
        names[found[place]] if place in found else each if slot_of(each, taken) is None else f"{each} (replaced)"
        for place, each in enumerate(headings)
    ]


def find_header(start: bytes, names: Sequence[str], columns: Mapping[str, str]) -> Header:
    """The first line that names the most columns."""
    lines = start[:_SAMPLE_BYTES].splitlines()[: HEADER_LINES_MAX + _SAMPLE_LINES]
    best: _Candidate = 0, 0, "", ()
    line = 0
    for number, text in enumerate(lines[:HEADER_LINES_MAX], 1):
        found = _as_header(text, tuple(names), tuple(columns.items()))
        if found[0] > best[0]:
            best, line = found, number
        if best[0] >= len(names) - 1:  # Only _op is left, which few files have.
            break
    named, _, separator, cells = best
    if not named:
        first = lines[0].decode("utf-8-sig", errors="replace").strip()[:80]
        raise FileError(
            f"none of its first {HEADER_LINES_MAX} lines is a header that names any of {', '.join(names[:-1])}. "
            f"It starts {first!r}. Add a header, and save the file as CSV in UTF-8."
        )
    headings = list(cells[: _filled(cells)])
    if {text.count(separator.encode()) for text in lines[line:]} <= {len(cells) - 1}:
        return Header(line, separator, headings, len(cells))
    # A row that is wider than its fellows may have had a value split in two, so only one width is right.
    rows = [_cells(text, separator) for text in lines[line:]]
    widths = Counter([len(cells), *(len(row) for row in rows if 0 < _filled(row) <= len(headings) <= len(row))])
    widths[len(cells)] -= 1
    return Header(line, separator, headings, widths.most_common(1)[0][0])


@lru_cache(16)  # The files of one input mostly share their header.
def _as_header(line: bytes, names: tuple[str, ...], columns: tuple[tuple[str, str], ...]) -> _Candidate:
    candidates = []
    for separator in _SEPARATORS:
        cells = _cells(line, separator)
        slots = {slot_of(cell, names) for cell in renamed(cells, dict(columns))} - {None}
        candidates.append((len(slots), len(cells), separator, tuple(cells)))
    return max(candidates, key=lambda candidate: candidate[:2])


def _cells(line: bytes, separator: str) -> list[str]:
    try:
        return next(
            csv.reader([line.decode("utf-8-sig", errors="replace")], delimiter=separator, skipinitialspace=True), []
        )
    except csv.Error:
        return []


def _filled(cells: Sequence[str]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell.strip()), default=0)
