"""An input's query, and its rows on their way to the engine.

Rows are kept as a table of text: a column for each of the input's, then `_op`, and then the reason, if there is one,
to refuse the row whatever it holds. They go through the same conversion as a file's.
"""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from operator import itemgetter

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.arrivals import Decoded, Part
from postline.adapters.contract import Unavailable
from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.cells import Headings
from postline.adapters.formats.fields import Refusal, slot_names
from postline.adapters.formats.json_records import converter_of
from postline.adapters.sql.database import CHUNK_ROWS, QueryDatabase, Row, quoted, quoted_table
from postline.adapters.sql.settings import Input
from postline.adapters.sql.values import slices
from postline.views.events import Code
from postline.views.plan.program import Element

ARRIVAL_ROWS_MAX = 1 << 16
_logger = logging.getLogger(__name__)


class Query:
    """Made anew for each connection, since the database's columns may have changed. Every method blocks."""

    def __init__(self, database: QueryDatabase, element: Element, given: Input) -> None:
        self._database, self._element = database, element
        # On a line of its own, so that a comment at its end ends there.
        relation = quoted_table(given.table) if given.table else f"(\n{str(given.query).rstrip().rstrip(';')}\n)"
        self._from = f"{relation} AS q"
        self._columns = database.columns_of(self._from)
        try:
            self._headings = Headings(element, [name for name, _ in self._columns])
        except FileError as error:
            raise Unavailable(f"In the {'table' if given.table else 'query'} for {element.name}, {error}") from None
        self._places = {slot: place for slot, place in self._headings.places.items() if slot < len(element.columns)}
        if absent := [column.name for slot, column in enumerate(element.columns) if slot not in self._places]:
            _logger.warning("%s gives %s no %s, which will be NULL.", database.name, element.name, ", ".join(absent))
        self._selected = [database.selected(self._columns[place][0]) for place in self._places.values()]
        self._converter = converter_of(element)
        self._schema = pa.schema((name, pa.large_string()) for name in [*slot_names(element), "refusal"])

    def read_all(self) -> pa.Table:
        return self._read("")[0]

    def read_keys(self, keys: Sequence[Row]) -> pa.Table:
        """The rows that have these keys, which are text."""
        element = self._element
        columns = [(*self._columns[self._places[slot]], element.columns[slot].type) for slot in element.key]
        condition, parameters = self._database.among(columns, keys)
        return self._read(f"WHERE {condition}", parameters)[0]

    def read_range(self, column: str, after: int, last: int, limit: int) -> tuple[pa.Table, pa.Array]:
        """The first rows whose numbers in a column are in that range, and the numbers."""
        number, mark = f"q.{quoted(column)}", self._database.mark
        clauses = f"WHERE {number} > {mark}1 AND {number} <= {mark}2 ORDER BY {number} LIMIT {limit}"
        texts, (numbers,) = self._read(clauses, (after, last), also=[number])
        return texts, pa.array(numbers, pa.int64())

    def _read(
        self, clauses: str, parameters: Sequence[object] = (), also: Sequence[str] = ()
    ) -> tuple[pa.Table, list[list[object]]]:
        selected = ", ".join([*self._selected, *also])
        cursor = self._database.execute(f"SELECT {selected} FROM {self._from} {clauses}", *parameters)
        batches, others = [], list[list[object]]([] for _ in also)
        while rows := cursor.fetchmany(CHUNK_ROWS):
            self._database.note_activity()
            columns = [tuple(map(itemgetter(place), rows)) for place in range(len(rows[0]))]  # Quicker than zip.
            batches.append(self._as_text(columns, len(rows)))
            for other, values in zip(others, columns[len(self._selected) :], strict=True):
                other += values
        return pa.Table.from_batches(batches, self._schema), others

    def _as_text(self, columns: Sequence[Row], count: int) -> pa.RecordBatch:
        cells: dict[int, pa.Array] = {}
        reasons: dict[int, str] = {}
        for slot, values in zip(self._places, columns, strict=False):
            cells[slot], unreadable = self._database.as_text(values)
            reasons |= dict.fromkeys(unreadable, f"{self._element.columns[slot].name} is not UTF-8 text")
        if reasons:
            cells[len(self._schema) - 1] = pa.array(map(reasons.get, range(count)), pa.large_string())
        return self.texts(cells, count)

    def texts(self, cells: Mapping[int, pa.Array], count: int) -> pa.RecordBatch:
        """Rows that are NULL but for some slots."""
        nulls = pa.nulls(count, pa.large_string())
        return pa.RecordBatch.from_arrays([cells.get(n, nulls) for n in range(len(self._schema))], schema=self._schema)

    def parts(self, texts: pa.Table, where: str, numbers: pa.Array) -> Iterator[Part]:
        """A row's position is `where` and its number."""
        start = 0
        for batch in slices(texts, ARRIVAL_ROWS_MAX):
            reasons, refusals = batch.column(batch.num_columns - 1), {}
            if reasons.null_count < len(reasons):
                rows = pc.indices_nonzero(reasons.is_valid()).to_pylist()
                refusals = {row: Refusal(Code.BAD_VALUE, reasons[row].as_py()) for row in rows}
            positions = partial(_positions, where, numbers.slice(start, len(batch)))
            yield Part(self._decode(batch, refusals), partial(_originals, batch), positions)
            start += len(batch)

    def keys_alone(self, texts: pa.Table) -> pa.Table:
        """The records, were they NULL but for their keys. A record that is refused may have lost even a sound key."""
        batches = slices(texts, ARRIVAL_ROWS_MAX)
        keys = (self.texts({slot: each.column(slot) for slot in self._element.key}, len(each)) for each in batches)
        return pa.Table.from_batches([self._decode(each, {}).records for each in keys])

    def _decode(self, texts: pa.RecordBatch, refusals: Mapping[int, Refusal]) -> Decoded:
        self._database.note_activity()
        return self._converter.convert(self._headings.fields(dict(enumerate(texts.columns[:-1])), refusals))


def _positions(where: str, numbers: pa.Array, rows: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(where, numbers.take(rows).cast(pa.string()), "").fill_null(f"{where}deleted")


def _originals(texts: pa.RecordBatch, rows: pa.Array) -> pa.Array:
    """As JSON that could be posted again."""
    records = texts.remove_column(texts.num_columns - 1).take(rows).to_pylist()
    given = ({name: text for name, text in record.items() if text is not None} for record in records)
    return pa.array([json.dumps(record, ensure_ascii=False).encode() for record in given], pa.binary())
