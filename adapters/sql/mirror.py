"""Keeps a window equal to its query, or to as much of it as events have asked for.

It reads the rows to their end, compares them with the window as the engine holds it, and only then posts anything.
So it keeps no place: after any failure the next comparison finds what is left to do.
"""

import math
import time
from collections.abc import AsyncGenerator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from postline.adapters.arrivals import Arrival, Part
from postline.adapters.holdings import Holdings
from postline.adapters.sql.database import QueryDatabase, Row, Session
from postline.adapters.sql.differences import compare
from postline.adapters.sql.query import Query
from postline.adapters.sql.settings import Input
from postline.adapters.sql.values import in_one_batch, slices, spelled, spelled_rows
from postline.views.events import record_schema
from postline.views.plan.program import Element

REFRESH_SECONDS = 60.0
KEYS_PER_QUERY = 1000
ASK_AGAIN_SECONDS_MIN, ASK_AGAIN_SECONDS_MAX = 0.25, 10.0
_CONTESTED = pa.scalar(
    "the query gives this key more than once, with different values: make it give one row a key", pa.large_string()
)


class Mirror:
    def __init__(self, session: Session[QueryDatabase], window: Element, given: Input, fetches: bool) -> None:
        self.window, self.fetches = window, fetches
        self.holdings: Holdings | None = None
        self.refresh_at = 0.0  # Like all its times, on the monotonic clock.
        self._session, self._given = session, given
        self._refresh_seconds = REFRESH_SECONDS if given.refresh_seconds is None else given.refresh_seconds
        self._no_rows = pa.schema(column.arrow for column in window.columns).empty_table()
        self._record_schema = record_schema(window)
        self._query: Query
        self._asked: dict[Row, tuple[float, float]] = {}  # For each missing key: when to ask again, and the last wait.
        self._rejected: set[Row] = set()  # Rows that can never post, which are not filed again at each refresh.

    def prepare(self, database: QueryDatabase) -> None:
        self._query = Query(database, self.window, self._given)
        self._asked = {}

    @property
    def lag(self) -> int:
        return len(self._asked)

    @property
    def ask_at(self) -> float:
        return min((at for at, _ in self._asked.values()), default=math.inf)

    async def refresh(self) -> AsyncGenerator[Arrival, None]:
        parts: Sequence[Part] = []
        loads = self._given.load is not False or self.holdings is None  # Without holdings no key can be asked for.
        if loads or self._refresh_seconds:
            held = await self.holdings.rows(self.window.name) if self.holdings else self._no_rows
            parts = await self._session.run(lambda _: self._compare(self._read(None if loads else held), held, True))
        for part in parts:
            yield Arrival({self.window.name: part})
        self.refresh_at = time.monotonic() + (self._refresh_seconds or math.inf)

    def _read(self, like: pa.Table | None) -> pa.Table:
        """Every row, or those that have the keys of these."""
        if like is None:
            return self._query.read_all()
        batches = slices(like.select(self.window.key), KEYS_PER_QUERY)
        found = [self._query.read_keys(spelled_rows(keys)) for keys in batches]
        return pa.concat_tables([pa.Table.from_batches([self._query.texts({}, 0)]), *found])

    async def due_keys(self, holdings: Holdings) -> list[tuple[pa.RecordBatch, list[Row]]]:
        """The missing keys that it is time to ask for, in batches, each typed and as text."""
        missing = await holdings.missing_keys(self.window.name)
        if not missing.num_rows:
            self._asked = {}
            return []
        typed, now, due = in_one_batch(missing), time.monotonic(), []
        keys, before, self._asked = spelled_rows(typed), self._asked, {}
        for place, key in enumerate(keys):
            at, wait = before.get(key, (now, 0.0))
            if at <= now:
                wait = min(max(2 * wait, ASK_AGAIN_SECONDS_MIN), ASK_AGAIN_SECONDS_MAX)
                at = now + wait
                due.append(place)
            self._asked[key] = at, wait
        batches = (due[start : start + KEYS_PER_QUERY] for start in range(0, len(due), KEYS_PER_QUERY))
        return [(typed.take(pa.array(places, pa.int64())), [keys[place] for place in places]) for places in batches]

    async def fetch(self, holdings: Holdings, typed: pa.RecordBatch, keys: Sequence[Row]) -> list[Arrival]:
        held = await holdings.rows(self.window.name, typed)  # An event also waits if its row fails the rest of the ON.
        parts = await self._session.run(lambda _: self._compare(self._query.read_keys(keys), held, False))
        return [Arrival({self.window.name: part}) for part in parts]

    def _compare(self, texts: pa.Table, held: pa.Table, is_whole: bool) -> list[Part]:
        """What to post. If the rows are the whole of what the window should hold, any other is deleted."""
        rejected = self._rejected
        if is_whole:
            self._rejected = set()
        if not texts.num_rows and not (is_whole and held.num_rows):
            return []
        window, last, where = self.window, texts.num_columns - 1, f"{self.window.name}, row "
        numbers = pa.arange(1, texts.num_rows + 1)
        parts = list(self._query.parts(texts, where, numbers))
        records = pa.Table.from_batches([part.decoded.records for part in parts], self._record_schema)
        if any(part.decoded.refusals.num_rows for part in parts):
            keys = self._query.keys_alone(texts)
            for slot in window.key:
                records = records.set_column(slot, records.field(slot), keys.column(slot))
        found = compare(window, records, held)
        if found.changed.true_count == texts.num_rows and not (is_whole and found.gone.true_count):
            return parts

        reasons = pc.if_else(found.contested, _CONTESTED, texts.column(last).combine_chunks())
        texts = texts.set_column(last, texts.field(last), reasons)
        hopeless = pc.indices_nonzero(pc.or_(found.unsound, found.contested))
        places = pa.concat_arrays([pc.indices_nonzero(found.changed), self._newly_rejected(texts, hopeless, rejected)])
        texts, numbers = texts.take(places), numbers.take(places)
        if is_whole and (count := found.gone.true_count):
            gone = held.filter(found.gone)
            cells = {slot: spelled(gone.column(slot).combine_chunks()) for slot in window.key}
            deletions = self._query.texts(cells | {len(window.columns): pa.repeat("delete", count)}, count)
            texts = pa.concat_tables([texts, pa.Table.from_batches([deletions])])
            numbers = pa.concat_arrays([numbers, pa.nulls(count, pa.int64())])
        return list(self._query.parts(texts, where, numbers))

    def _newly_rejected(self, texts: pa.Table, places: pa.Array, before: set[Row]) -> pa.Array:
        columns = texts.take(places).columns if len(places) else []
        rows = list(zip(*(column.to_pylist() for column in columns), strict=True))
        new = places.filter(pa.array([row not in before for row in rows], pa.bool_()))
        self._rejected.update(rows)
        return new
