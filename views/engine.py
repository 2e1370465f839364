"""A compiled program and its state. Events go in and changes come out, as Arrow; one thread at a time may call it.

The state is a function of the events and their order alone, never of how they were cut into batches.
"""

import secrets
from collections.abc import Callable, Collection, Mapping, Sequence

import pyarrow as pa

from postline.views.conforming import conformed_records
from postline.views.events import ANSWERS, Events, Posting, record_schema
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.ids import LastingIds
from postline.views.operators.missing_keys import read_keys
from postline.views.operators.nodes import scratch_of
from postline.views.operators.posting_pass import PostingPass
from postline.views.operators.state import input_cells, input_state, view_cells, view_state
from postline.views.operators.waits import MISSED_KEY
from postline.views.plan.derived import with_indexes
from postline.views.plan.program import Access, Program
from postline.views.runtime.buffer import Arena, Memory
from postline.views.runtime.comparison import Comparer
from postline.views.runtime.id_entries import as_array, as_buffer
from postline.views.runtime.rows import Rows
from postline.views.runtime.schedule import END_OF_TIME
from postline.views.runtime.transfer import Copier, Copy, Saver

_NO_ANSWERS = ANSWERS.empty_table()
_PARKED = pa.schema([("event", pa.int64()), ("input", pa.string()), ("reason", pa.string())])
_COUNTERS = "counters"


class Engine:
    def __init__(
        self,
        program: Program,
        *,
        outputs: Collection[str] | None = None,
        watches: Sequence[tuple[str, str]] = (),
        capacity: int = 1024,
        seed: int | None = None,
        cold_memory: Memory | None = None,
        keeps_parked: Collection[str] = (),
        begins: bool = True,
        new_dataflow: Callable[[Arena, Program, Collection[str], Collection[str]], Dataflow] = Dataflow,
    ) -> None:
        """Compile a program.

        `outputs` limits the streams and deletions in a Posting. `watches` are the (watcher, window) pairs that
        `changed_rows` serves. `capacity` is the rows that each structure starts with, and `seed` that of the hashes.
        Parked events are kept in `cold_memory`, also for the inputs in `keeps_parked`, which cannot park any more.
        An engine that will take over from another does not begin.
        """
        self.program, self.next_event, self._untidy = program, 0, 0
        readable = [
            e for e in program.elements if e.access is Access.OUTPUT or (e.is_window and e.access is Access.INPUT)
        ]
        emitted = [element.name for element in readable if outputs is None or element.name in outputs]
        arena = Arena(capacity, secrets.randbits(63) if seed is None else seed, cold_memory)
        self.cold_memory = arena.cold.memory
        self.dataflow = new_dataflow(arena, with_indexes(program), emitted, keeps_parked)
        self._windows = self.dataflow.windows
        self._marks = {(watcher, name): self._windows[name].table.add_marks(watcher) for watcher, name in watches}
        self.posting_pass = PostingPass(self.dataflow)
        self.waits = waits = self.posting_pass.waits
        self._missed_keys = Copier(waits, [waits.layout.columns[MISSED_KEY]], lambda wait, _: [wait.get(MISSED_KEY)])
        self._schemas = {element.name: record_schema(element) for element in program.inputs}
        self._readers = {name: Copier(w.table, w.element.columns, w.show) for name, w in self._windows.items()}
        self._parked = {
            source.element.name: Copier(rows, rows.layout.columns[:2], lambda record, _: record.read()[:2])
            for source in self.posting_pass.inputs
            if (rows := source.parked)
        }
        self.ids = {s.element.name: s.ids for s in self.posting_pass.inputs if isinstance(s.ids, LastingIds)}
        self.view_state, self.view_cells = view_state(self.dataflow), view_cells(self.dataflow)
        self.input_state, self.input_cells = (
            input_state(self.posting_pass),
            input_cells(self.dataflow, self.posting_pass),
        )
        self._state, self._cells = self.view_state | self.input_state, self.view_cells | self.input_cells
        self._comparers = {
            name: Comparer(window.table, window.element.columns, window.element.key, window.show)
            for name, window in self._windows.items()
            if window.table.marks
        }
        checks = [check for _, check in self.dataflow.checks]
        self._all_rows = [*self._state.values(), *scratch_of(self.dataflow.nodes.values(), checks)]
        self._arrears: list[Rows] = [each.rows for each in self.dataflow.arrears.values()]  # Tidied only when empty.
        self.savers = {name: Saver(rows) for name, rows in self._state.items()}
        self.posting_pass.kernel.compile()
        if begins:
            self.posting_pass.beginning(bool, None)()

    @property
    def has_clocks(self) -> bool:
        """Whether a tick can change anything."""
        return bool(self.dataflow.clocks.all)

    @property
    def can_defer(self) -> bool:
        return bool(self._arrears)

    @property
    def can_share_passes(self) -> bool:
        """Whether events that were logged at different times give the same results in one pass."""
        return not (self.has_clocks or self.dataflow.workspace.reads_now)

    @property
    def quiet_us(self) -> int:
        """How much time can pass before a row expires or a bucket closes."""
        return min((ageing.quiet_us for _, ageing, _ in self.posting_pass.expiries.windows), default=END_OF_TIME)

    @property
    def withheld_time(self) -> int | None:
        """The latest event time that a bound keeps a clock from, if any."""
        times = (clock.withheld for clock in self.dataflow.clocks.all.values())
        return max((time for time in times if time is not None), default=None)

    @property
    def values_nulled(self) -> int:
        """How many values an expiry has left NULL, because they could not be computed."""
        return self.dataflow.workspace.values_nulled.held

    @property
    def late_rows(self) -> dict[str, int]:
        """By window that an ASOF lookup reads: the changes that came after an event that they would have served."""
        return {name: cell.held for name, cell in self.dataflow.lateness.late_rows.items()}

    @property
    def first_affected(self) -> int | None:
        """No earlier event has missed a late row of a window that restates. Any thread may ask."""
        first = self.dataflow.lateness.first_affected.held
        return None if first == END_OF_TIME else first

    def forget_lateness(self) -> None:
        self.dataflow.lateness.first_affected.held = END_OF_TIME

    def ir(self) -> str:
        """The LLVM IR of a pass."""
        return self.posting_pass.kernel.ir()

    @property
    def parking_inputs(self) -> list[str]:
        return [*self._parked]

    def conformed(self, records: Mapping[str, pa.RecordBatch]) -> dict[str, pa.RecordBatch]:
        """Records that may have been made for an earlier version of their inputs."""
        return {name: conformed_records(batch, self._schemas[name]) for name, batch in records.items()}

    def post(self, events: Events, logged: Posting | None = None, *, is_followed: bool = False) -> Posting:
        """One pass, which releases the GIL. Given what was `logged` for these events, it calls no exit.

        If it `is_followed`, the next call must be to `post` again, and deferred views may wait for that.
        """
        for name, records in events.records.items():
            if not records.schema.equals(self._schemas[name]):
                raise TypeError(f"records for {name} have the schema {records.schema}")
        for name, entries in events.recalled.items():
            self.ids[name].table.add(as_buffer(entries))
        first_event = self.next_event
        if exits := self.dataflow.exits:
            exits.start_pass(logged, only_posted=events.verdicts_stand)
        self.posting_pass.expiries.start_pass(logged.generated_rejects if logged and events.verdicts_stand else None)
        self.posting_pass.post(events, first_event, is_followed)
        self.next_event += len(events)
        self._untidy += 1 + len(events)
        if self._untidy >= self.dataflow.arena.capacity >> 4:  # Small passes would spend a tenth of their time here.
            self._untidy = 0
            for rows in self._all_rows + self._arrears * (not is_followed):
                rows.tidy()
        streams: dict[str, pa.Table] = {}
        deletions: dict[str, pa.Table] = {}
        for name, outbox in self.dataflow.outboxes.items():
            if (table := outbox.take()) is not None:
                (deletions if name in self._windows else streams)[name] = table
        answers = self.posting_pass.answers.outbox.take()
        return Posting(
            first_event,
            _NO_ANSWERS if answers is None else answers,
            streams,
            deletions,
            self.posting_pass.expiries.rejects.take(),
            self.posting_pass.answers.retries.take() if answers is not None else None,
            exits.end_pass() if exits else None,
        )

    def rows(self, window: str) -> pa.Table:
        """A copy of every row, hidden columns included."""
        return self._readers[window].every()

    def copy(self, window: str) -> Copy:
        """As `rows`, in slices. Of a large window only one copy, or one snapshot, can be under way."""
        return self._readers[window].slices()

    def is_large(self, window: str) -> bool:
        """Whether a copy has several slices. Any thread may ask."""
        return self._readers[window].is_large

    def compile_copy(self, window: str | None) -> None:
        """Any thread may call this, to spare the engine's own a pause. With no window, it is for a snapshot."""
        for copier in [self._readers[window]] if window else self.savers.values():
            if window or not copier.is_empty:
                copier.every_kernel.compile()

    def find(self, window: str, keys: pa.RecordBatch) -> pa.Table:
        """The rows that have these whole keys, which are in the window's key columns."""
        return self._readers[window].found(keys)

    def changed_rows(self, watcher: str, window: str) -> pa.Table:
        """The present rows that have changed since this watcher last asked, or since a restore, each once."""
        return self._readers[window].marked(self._marks[watcher, window])

    def forget_changes(self, watcher: str, window: str) -> None:
        """As `changed_rows`, for a watcher that takes every row instead."""
        marks = self._marks[watcher, window]
        marks.replace(marks.capacity.held)

    def forget_all_changes(self) -> None:
        for watcher, window in self._marks:
            self.forget_changes(watcher, window)

    def compare(self, window: str, other: pa.Table, *, is_whole: bool) -> pa.Array:
        """For a window that is watched: see Comparer."""
        return self._comparers[window].compare(other, is_whole=is_whole)

    def compile_parked(self) -> None:
        """As `compile_copy`, for finding, dropping and waking parked events."""
        for kernel in (
            self.posting_pass.intervening_kernel,
            *(copier.found_kernel for copier in self._parked.values()),
        ):
            kernel.compile()

    def parked(self, among: pa.Array | None = None) -> pa.Table:
        """The event, input and reason of each event that is still parked, of all or some, in order of arrival."""
        tables = [_PARKED.empty_table()]
        for name, copier in self._parked.items():
            events, reasons = (
                copier.every() if among is None else copier.found(pa.record_batch([among], ["n"]))
            ).columns
            tables.append(pa.table([events, pa.repeat(name, len(events)), reasons], schema=_PARKED))
        return pa.concat_tables(tables).sort_by("event")

    def missing_keys(self, window: str) -> pa.Table:
        """The whole keys of an input window for which events are parked, each once, in its key columns."""
        return read_keys(self.program[window], self._missed_keys.every().column(0))

    def parked_summary(self) -> dict[str, tuple[int, int]]:
        """For each input that has parked events, their count and the number of the oldest."""
        return {
            source.element.name: (parked.count.held, parked.oldest.held)
            for source in self.posting_pass.inputs
            if (parked := source.parked) and parked.count.held
        }

    def window_sizes(self) -> dict[str, tuple[int, int]]:
        """The rows and bytes that each element holds, with the bytes of the indexes and inner queries that it needs."""
        sizes: dict[str, tuple[int, int]] = {}
        for node in self.dataflow.nodes.values():
            if node.tables:
                rows, size = sizes.get(title := node.element.title, (0, 0))
                own_rows = node.tables[0].count.held if node.element.part_of is None and node.window else rows
                sizes[title] = own_rows, size + sum(table.size_bytes for table in node.tables)
        return sizes

    def lookup_counts(self) -> list[tuple[str, str, int, int]]:
        """For each lookup: its view, its window, and how often it has found a row and has not."""
        steps = [step for pipe in self.dataflow.pipes for step in pipe.lookups]
        return [(step.owner, step.window.element.title, step.found.held, step.missed.held) for step in steps]

    def snapshot(self) -> dict[str, pa.Table]:
        """The whole state, as logical rows."""
        return {name: copy.rest() for name, copy in self.copy_state().items()}

    def copy_state(self) -> dict[str, Copy]:
        """As `snapshot`, in slices."""
        counters = {"next_event": [self.next_event], **{name: [cell.held] for name, cell in self._cells.items()}}
        tables = {f"{name.lower()}.ids": {"entry": as_array(ids.table.entries())} for name, ids in self.ids.items()}
        copies = {name: Copy.of(pa.table(columns)) for name, columns in (tables | {_COUNTERS: counters}).items()}
        return copies | {name: saver.slices() for name, saver in self.savers.items()}

    def restore(self, tables: Mapping[str, pa.Table]) -> None:
        """Replace the state by a snapshot."""
        self.posting_pass.deferral.forget_vetting()
        for name, saver in self.savers.items():
            saver.load(tables[name])
        for name, ids in self.ids.items():
            ids.table.clear()
            ids.table.add(as_buffer(tables[f"{name.lower()}.ids"]["entry"].combine_chunks()))
        (counters,) = tables[_COUNTERS].to_pylist()
        self.next_event = counters["next_event"]
        for name, cell in self._cells.items():
            cell.held = counters[name]

    def restore_views(self, tables: Mapping[str, pa.Table]) -> dict[str, pa.Table]:
        """As `restore`, for a replay: without ids or parked events. Gives the latter instead, by input."""
        self.posting_pass.deferral.forget_vetting()
        for name in self.view_state:
            self.savers[name].load(tables[name])
        for name, cell in self.view_cells.items():
            cell.held = tables[_COUNTERS][name][0].as_py()
        parked = {element.name: tables.get(f"{element.name.lower()}.parked") for element in self.program.inputs}
        return {name: table for name, table in parked.items() if table is not None}
