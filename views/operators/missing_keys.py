"""The key that a parked event lacks, for a source that can fetch it.

A miss spells it as text, so that one column of the waits holds a key of any window: the window's name, and then each
value after a comma. A name and a text come after their length in bytes, as in `5:cards,3'A,1',42`.
"""

import pyarrow as pa

from postline.views.functions.reason import Phrase
from postline.views.plan.program import Access, Element
from postline.views.plan.selects import Lookup
from postline.views.plan.types import DOUBLE, TEXT
from postline.views.runtime.datum import Datum, Row


def names_missing_key(window: Element, lookup: Lookup) -> bool:
    """Only a whole key will do: an event posts on the first row that serves it, and would not see the others."""
    is_whole = sorted(column for column, _ in lookup.keys) == sorted(window.key) and lookup.as_of is None
    is_spelled = all(column.type != DOUBLE for column in window.key_columns)
    return window.access is Access.INPUT and window.parks and lookup.must_find and is_whole and is_spelled


def spell_key(window: Element, key: Row) -> list[Phrase]:
    phrases: list[Phrase] = [_heading(window)]
    for value in key:
        phrases += [",", Datum.of_int(value.text.length), value] if value.type == TEXT else [",", value]
    return phrases


def read_keys(window: Element, spelled: pa.ChunkedArray) -> pa.Table:
    """Those that are of this window, each once, in its key columns."""
    import pyarrow.compute as pc

    heading, columns = _heading(window), window.key_columns
    texts: list[list[bytes]] = [[] for _ in columns]
    own = spelled.filter(pc.starts_with(spelled, heading)).unique().cast(pa.binary())
    for key in own.to_pylist():
        rest = key[len(heading.encode()) + 1 :]
        for column, values in zip(columns, texts, strict=True):
            if column.type == TEXT:
                length, _, rest = rest.partition(b"'")
                value, rest = rest[: int(length)], rest[int(length) + 2 :]
            else:
                value, _, rest = rest.partition(b",")
            values.append(value)
    schema = pa.schema([column.arrow for column in columns])
    return pa.table([pa.array(values, pa.string()) for values in texts], names=schema.names).cast(schema)


def _heading(window: Element) -> str:
    return f"{len(window.name.encode())}:{window.name}"
