"""Fields from a table of text, which is what CSV and Parquet are read into.

A table cannot leave a field out, so an empty cell stands for that: it is NULL, and an update does not set it.
"""

from collections.abc import Mapping, Sequence
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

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
        columns = [cells[slot] if slot in cells else pa.nulls(rows, pa.string()) for slot in range(len(self._names))]
        texts = pa.concat_arrays([column.cast(pa.large_string()) for column in columns])
        _, offsets, data = texts.buffers()
        starts, lengths = pa.Array.from_buffers(pa.int64(), len(texts), [None, offsets]), pc.binary_length(texts)
        sizes = reduce(pc.add, (lengths.slice(slot * rows, rows).fill_null(0) for slot in cells))
        too_long = pc.indices_nonzero(pc.greater(sizes, RECORD_BYTES_MAX)).to_pylist()

        lengths = pc.min_element_wise(lengths, RECORD_BYTES_MAX, skip_nulls=False)
        words = pc.add(pc.multiply(starts, field_word(0, 1, 0)), pc.multiply(lengths, field_word(0, 0, 1)))
        words = pc.add(words, int(Form.SCALAR)).fill_null(int(Form.ABSENT))
        fields = Fields(self._names, rows, data)
        memoryview(fields.words)[:] = memoryview(words.buffers()[1])[: fields.words.size]
        fields.text_bytes = data.size
        refused = {row: Refusal.too_long() for row in too_long} | dict(refusals)
        for row, refusal in refused.items():
            fields.refuse(row, refusal)
        fields.ignored = len(self.ignored) * (rows - len(refused))
        return fields
