"""The pass: the compiled loop that takes a batch of events through the dataflow, one whole event at a time."""

import pyarrow as pa

from postline.views.events import Events
from postline.views.operators.answers import Answers
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.inputs import StreamInput, WindowInput
from postline.views.operators.prefetch import Prefetcher
from postline.views.operators.transaction import Transaction
from postline.views.operators.waits import Waits
from postline.views.operators.window import GroupedWindow
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.buffer import FULL, OK, attempt
from postline.views.staging import FALSE, Arguments, Int, Packed, loop, routine, when


class PostingPass:
    def __init__(self, dataflow: Dataflow) -> None:
        self._dataflow, arena = dataflow, dataflow.arena
        self.waits, self.answers = Waits(arena), Answers(arena, dataflow.reason)
        self.inputs = [
            (WindowInput if element.is_window else StreamInput)(dataflow, self.waits, self.answers, element)
            for element in dataflow.program.inputs
        ]
        self._prefetchers = [Prefetcher(dataflow, source) for source in self.inputs]
        self._cursors = [arena.cell() for _ in self.inputs]
        self._done = arena.cell()
        self.kernel = arena.kernel(self._post_all)

    def post(self, events: Events, first_event: int) -> None:
        positions = {name: position for position, name in enumerate(events.records)}
        arguments: list[int | Packed | None] = []
        for source, cursor in zip(self.inputs, self._cursors, strict=True):
            batch = events.records.get(name := source.element.name)
            arguments += (-1, 0, None) if batch is None else (positions[name], len(batch), pack_arrays(batch.columns))
            cursor.held = source.inbox.end.held = 0
        self._done.held = 0
        self._dataflow.arena.run(self.kernel, first_event, len(events), pack_arrays([_order_of(events)]), *arguments)

    def _post_all(self, arguments: Arguments) -> None:
        first_event, total, order = arguments.integer(), arguments.integer(), Array(arguments.packed())
        batches = [(arguments.integer(), arguments.integer(), arguments.span()) for _ in self.inputs]
        with loop() as posting:
            with when(self.waits.any_woken.value != 0, likely=False):
                attempt(self._retry_woken())
            done = self._done.value
            posting.leave(done == total)
            wanted = order.item(done, 2).load(0, 16).unsigned(64)
            for (position, rows, records), source, prefetcher, cursor in zip(
                batches, self.inputs, self._prefetchers, self._cursors, strict=True
            ):
                with when(position == wanted):
                    source.inbox.reach(records, cursor.value, rows)
                    prefetcher.look_ahead(cursor.value)
                    attempt(source.arrive(records, cursor.value, first_event + done))
                    cursor.value += 1
            self._done.value = done + 1

    @routine
    def _retry_woken(self) -> None:
        with loop() as retrying:
            woken, event, number = self.waits.first_woken()
            retrying.leave(~woken)
            for source in self.inputs:
                if isinstance(source, StreamInput) and source.parked:
                    with when(number == source.number):
                        attempt(source.retry(source.parked, event))

    def begin(self, window: GroupedWindow) -> str | None:
        """Give a view with no key its one row, as an event of its own. Returns the reason, if that fails."""
        dataflow, arena = self._dataflow, self._dataflow.arena
        transaction = Transaction(dataflow, self.waits, window.element)

        @routine
        def post() -> None:
            window.begin()
            dataflow.run_rounds(window.element.name, transaction.reached)

        def post_or_answer(_: Arguments) -> Int:
            transaction.begin()
            transaction.end(status := post())
            with when((status != OK) & (status != FULL)):
                attempt(self.answers.give(Int.of(0), Int.of(0), Int.of(0), status, FALSE))
            return status

        arena.run(arena.kernel(post_or_answer))
        failure = self.answers.take()
        return None if failure is None else str(failure["reason"][0])


def _order_of(events: Events) -> pa.Array:
    if events.order is not None:
        return events.order
    runs = (position.to_bytes(2, "little") * len(batch) for position, batch in enumerate(events.records.values()))
    return pa.Array.from_buffers(pa.uint16(), len(events), [None, pa.py_buffer(b"".join(runs))])
