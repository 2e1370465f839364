"""Fields from a table of text, which is what CSV and Parquet are read into.

A table cannot leave a field out, so an empty cell stands for that: it is NULL, and an update does not set it.
"""

from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.fields import (
    OP_FIELD,
    RECORD_BYTES_MAX,
    Fields,
    Form,
    Refusal,
    field_word,
    slot_names,
)
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element
from postline.views.staging import Arguments, Int, Kernel, Var, block, count, when

_TEXT = pa.large_string()


def slot_of(heading: str, names: Sequence[str]) -> int | None:
    """Letter case does not count, and a space or a hyphen may stand for an underscore."""
    lowered, heading = [name.lower() for name in names], heading.strip().lower()
    for spelling in (heading, heading.replace(" ", "_").replace("-", "_")):
        if spelling in lowered:
            return lowered.index(spelling)
    return None


class Headings:
    """Matches a table's columns to an input's slots. Raises FileError if no row of it could post."""

    def __init__(self, element: Element, headings: Sequence[str]) -> None:
        self._names = slot_names(element)
        self.places: dict[int, int] = {}  # For each slot that the table has, its column there.
        self.ignored: list[str] = []
        for place, heading in enumerate(headings):
            slot = slot_of(heading, self._names)
            if slot is None:
                self.ignored.append(heading.strip())
            elif self.places.setdefault(slot, place) != place:
                raise FileError(f"two columns are named {self._names[slot]}: remove or rename one.")
        self._absent = [column for slot, column in enumerate(element.columns) if slot not in self.places]
        may_be_partial = element.is_window and self._names.index(OP_FIELD) in self.places
        for column in self._absent:
            if column in element.key_columns or not (column.nullable or may_be_partial) or not self.places:
                raise FileError(
                    f"there is no column {column.name}, which {element.name} needs."
                    f"{did_you_mean(column.name, self.ignored)} Add it, or rename the one that holds it."
                )

    @property
    def notes(self) -> list[str]:
        lists = {
            "columns ignored": [heading or "(no name)" for heading in self.ignored],
            "columns not in the file": [column.name for column in self._absent],
        }
        return [f"{label}: {', '.join(names)}" for label, names in lists.items() if names]

    def fields(self, cells: Mapping[int, pa.Array], refusals: Mapping[int, Refusal]) -> Fields:
        """`cells` has a column of valid text for each slot of `places`. `refusals` is by row."""
        rows = len(next(iter(cells.values())))
        absent = pa.nulls(rows, _TEXT)
        columns = [cells.get(slot, absent) for slot in range(len(self._names))]
        texts = pa.concat_arrays([column if column.type == _TEXT else column.cast(_TEXT) for column in columns])
        validity, offsets, data = texts.buffers()
        fields, long_rows = Fields(self._names, rows, data), pa.allocate_buffer(8 * rows)
        found = _PLACE(validity if texts.null_count else None, offsets, rows, len(columns), fields.words, long_rows)
        too_long = memoryview(long_rows).cast("q")[:found].tolist() if found else []
        fields.text_bytes = data.size
        refused = {row: Refusal.too_long() for row in too_long} | dict(refusals)
        for row, refusal in refused.items():
            fields.refuse(row, refusal)
        fields.ignored = len(self.ignored) * (rows - len(refused))
        return fields


def _place(arguments: Arguments) -> Int:
    """Makes a word of each cell. Returns how many rows are too long, and lists them."""
    validity, offsets, rows, slots = arguments.span(), arguments.span(), arguments.integer(), arguments.integer()
    words, long_rows, found = arguments.span(), arguments.span(), Var(Int.of(0))
    with count(rows) as row:
        size = Var(Int.of(0))
        with count(slots) as slot, block() as placed:
            cell = slot * rows + row
            with when(validity.length != 0), when(~validity.bit(cell)):
                words.set(cell, Int.of(int(Form.ABSENT)))
                placed.leave()
            start = offsets.get(cell)
            length = offsets.get(cell + 1) - start
            words.set(cell, field_word(Int.of(int(Form.SCALAR)), start, length.min(RECORD_BYTES_MAX)))
            size.value += length
        with when(size.value > RECORD_BYTES_MAX, likely=False):
            long_rows.set(found.value, row)
            found.value += 1
    return found.value


_PLACE = Kernel(_place)
