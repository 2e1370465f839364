"""The pass: the compiled loop that takes a batch of events through the dataflow, one whole event at a time."""

from collections.abc import Callable, Collection

import pyarrow as pa

from postline.views.events import Events, order_of
from postline.views.operators.answers import Answers
from postline.views.operators.dataflow import Dataflow
from postline.views.operators.deferral import Deferral
from postline.views.operators.expiry import NOTHING_DUE, Expiries
from postline.views.operators.grouped import GroupedWindow
from postline.views.operators.inputs import StreamInput, WindowInput
from postline.views.operators.prefetch import Prefetcher
from postline.views.operators.transaction import Transaction
from postline.views.operators.waits import Waits
from postline.views.operators.window import Window
from postline.views.plan.program import Element
from postline.views.plan.types import Kind
from postline.views.runtime.arrays import Array, pack_arrays
from postline.views.runtime.buffer import attempt
from postline.views.runtime.lists import as_bytes
from postline.views.staging import Arguments, Int, Kernel, Packed, count, loop, routine, when

_WAKING = -1  # In place of an input's number.


class PostingPass:
    def __init__(self, dataflow: Dataflow) -> None:
        self._dataflow, arena = dataflow, dataflow.arena
        self.waits, self.answers = Waits(arena.cold, dataflow.awaited), Answers(arena, dataflow.reason)
        self.inputs = [
            (WindowInput if element.is_window else StreamInput)(dataflow, self.waits, self.answers, element)
            for element in dataflow.program.inputs
        ]
        self._prefetchers = [Prefetcher(dataflow, source) for source in self.inputs]
        self._cursors = [arena.cell() for _ in self.inputs]
        self.expiries, self.deferral = Expiries(dataflow, self.waits), Deferral(dataflow, self.waits)
        self._done, self._event = self.answers.done, arena.cell()
        self.kernel = arena.kernel(self._post_all)
        self.intervening_kernel = arena.kernel(self._intervene)

    def post(self, events: Events, first_event: int, is_followed: bool) -> None:
        for source in self.inputs if events.dropped else ():
            self._run_on_parked(source.number, events.dropped.get(source.element.name))
        self._run_on_parked(_WAKING, events.woken)
        positions = {name: position for position, name in enumerate(events.records)}
        arguments: list[int | Packed | None] = []
        for source, cursor in zip(self.inputs, self._cursors, strict=True):
            batch = events.records.get(name := source.element.name)
            if batch is None:
                arguments += -1, 0, None
            else:
                arguments += positions[name], len(batch), pack_arrays(_arrays_of(batch, source.element))
            cursor.held = source.inbox.end.held = 0
        self._done.held, self._event.held = 0, first_event - 1
        self.answers.has_clocks_moved.held, self._dataflow.verdicts_stand.held = 0, events.verdicts_stand
        self._dataflow.clocks.start_pass(events.time)
        self.deferral.start_pass(events, is_followed)
        arguments = [first_event, len(events), pack_arrays([order_of(events)]), *arguments]
        self._run(self.kernel, *arguments)
        if events.time.is_final:
            for _, ageing, _ in self.expiries.windows:  # In dataflow order, so that a bucket of buckets is whole.
                ageing.is_ending.held = 1
                self._run(self.kernel, *arguments)
            for _, ageing, _ in self.expiries.windows:
                ageing.is_ending.held = 0

    def _run_on_parked(self, number: int, events: pa.Array | None) -> None:
        if events is not None:
            self._done.held = 0
            self._run(self.intervening_kernel, number, len(events), pack_arrays([events]))

    def _intervene(self, arguments: Arguments) -> None:
        """Drop some parked events of the input with this number, or wake some of any."""
        number, total, events = arguments.integer(), arguments.integer(), Array(arguments.packed())
        with count(total, start=self._done.value) as index:
            self._done.value, event = index, events.item(index, 8).get(0)
            with when(number == _WAKING):
                self.waits.wake_event(event)
            for source in self.inputs:
                if isinstance(source, StreamInput) and source.parked:
                    with when(number == source.number):
                        attempt(source.drop(source.parked, event))

    def _post_all(self, arguments: Arguments) -> None:
        first_event, total, order = arguments.integer(), arguments.integer(), Array(arguments.packed())
        batches = [(arguments.integer(), arguments.integer(), arguments.span()) for _ in self.inputs]
        self.deferral.begin()
        with loop() as posting:
            self._catch_up()
            done = self._done.value
            posting.leave(done == total)
            wanted = order.item(done, 2).load(0, 16).unsigned(64)
            for (position, rows, records), source, prefetcher, cursor in zip(
                batches, self.inputs, self._prefetchers, self._cursors, strict=True
            ):
                with when(position == wanted):
                    source.inbox.reach(records, cursor.value, rows)
                    prefetcher.look_ahead(cursor.value)
                    if self._dataflow.clocks.all:
                        self._event.value = first_event + done
                        source.move_clocks(cursor.value)
                        self.answers.has_clocks_moved.value = Int.of(1)
                        self._catch_up()
                    attempt(source.arrive(records, cursor.value, first_event + done))
                    cursor.value += 1
            self._done.value = done + 1
            if self._dataflow.clocks.all:
                self.answers.has_clocks_moved.value = Int.of(0)
        self.deferral.end()

    def _catch_up(self) -> None:
        """Run what an event or the clock has made ready: retries first, since they belong to what has just posted."""
        if self._dataflow.clocks.all:
            attempt(self._retry_and_expire())
        else:
            self._retry_if_woken()

    def _retry_if_woken(self) -> None:
        with when(self.waits.any_woken.value != 0, likely=False):
            attempt(self._retry_woken())

    @routine
    def _retry_and_expire(self) -> None:
        with loop() as expiring:
            self._retry_if_woken()
            expiring.leave((status := self.expiries.run_next(self._event.value)) == NOTHING_DUE, likely=True)
            attempt(status)
        for source in self.inputs:
            if source.ids:
                source.ids.forget_old()

    @routine
    def _retry_woken(self) -> None:
        with loop() as retrying:
            woken, event, number = self.waits.first_woken()
            retrying.leave(~woken)
            for source in self.inputs:
                if isinstance(source, StreamInput) and source.parked:
                    with when(number == source.number):
                        attempt(source.retry(source.parked, event))

    def beginning(self, is_new: Callable[[Window], bool], within: Collection[str] | None) -> Callable[[], None]:
        """Compiles what gives each new view that has no key its one row, which only those `within` are told of.

        That generates nothing.
        """
        dataflow, begun = self._dataflow, self._dataflow.arena.cell()
        grouped = (window for window in dataflow.windows.values() if isinstance(window, GroupedWindow))
        # A total of totals must be there to take the first of them.
        windows = [window for window in grouped if not window.element.key and is_new(window)][::-1]

        @routine
        def post(window: GroupedWindow) -> None:
            window.begin()
            is_told = within is None or window.element.name in within
            dataflow.run_unrefusable_round(dataflow.nodes[window.element.name], within if is_told else ())

        def post_each(_: Arguments) -> None:
            for number, (window, transaction) in enumerate(zip(windows, transactions, strict=True)):
                with when(begun.value == number):
                    transaction.begin()
                    transaction.end(status := post(window))
                    attempt(status)
                    begun.value += 1

        def begin() -> None:
            nulled = dataflow.workspace.values_nulled.held
            if windows:
                self._run(kernel)
            dataflow.workspace.values_nulled.held = nulled
            for window in dataflow.windows.values():
                window.unchecked.held = 0

        transactions = [Transaction(dataflow, self.waits, dataflow.nodes[window.element.name]) for window in windows]
        kernel = dataflow.arena.kernel(post_each)
        if windows:
            kernel.compile()
        return begin

    def _run(self, kernel: Kernel, *arguments: int | Packed | None) -> None:
        if status := self._dataflow.arena.run(kernel, *arguments):
            raise RuntimeError(f"a change that cannot be refused failed with status {status}")


def _arrays_of(batch: pa.RecordBatch, element: Element) -> list[pa.Array]:
    arrays: list[pa.Array] = batch.columns
    for index, column in enumerate(element.columns):
        if column.type.kind is Kind.LIST:
            arrays[index] = as_bytes(arrays[index], column.type)
    return arrays
