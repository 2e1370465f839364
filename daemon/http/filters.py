"""A URL's `column=value` pairs. A row passes if each named column equals one of the values given for it."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import pyarrow as pa

from postline.adapters.formats.convert import from_text
from postline.daemon.http.replies import Refusal
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element
from postline.views.plan.types import Column

Filter = Mapping[str, pa.Array]


def parse_filter(columns: Sequence[Column], pairs: Iterable[tuple[str, str]]) -> Filter:
    by_name = {column.name.lower(): column for column in columns}
    texts = defaultdict(list)
    for name, text in pairs:
        if name.lower() not in by_name:
            names = [column.name for column in columns]
            hint = did_you_mean(name, names) or f" The columns are {', '.join(names)}."
            raise Refusal(400, f"There is no column {name}.{hint}")
        texts[by_name[name.lower()]].append(text)
    wanted = {}
    for column, each in texts.items():
        try:
            wanted[column.name] = from_text(column, each)
        except ValueError as error:
            raise Refusal(400, f"Cannot filter on {column.name}: {error}") from None
    return wanted


def only_key(window: Element, wanted: Filter) -> pa.RecordBatch | None:
    """If just one key can pass, so that the index serves."""
    names = [column.name for column in window.key_columns]
    if names and all(len(wanted.get(name, ())) == 1 for name in names):
        return pa.record_batch({name: wanted[name] for name in names})
    return None


def apply_filter(rows: pa.Table, wanted: Filter) -> pa.Table:
    return rows.filter(passes(rows, wanted)) if wanted and rows.num_rows else rows


def passes(rows: pa.Table, wanted: Filter) -> pa.ChunkedArray:
    """For a filter that is not empty. NULL stands for false."""
    import pyarrow.compute as pc

    def test(column: pa.ChunkedArray, values: pa.Array) -> pa.ChunkedArray:
        if len(values) > 1 and column.type in (pa.int64(), pa.string()):  # is_in lacks decimal64.
            return pc.is_in(column, value_set=values)
        return reduce(pc.or_, (pc.equal(column, value) for value in values))

    return reduce(pc.and_, (test(rows[name], values) for name, values in wanted.items()))
