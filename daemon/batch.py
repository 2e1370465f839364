"""Runs a program over files and sources: windows first, then streams in the order given.

One thread reads and decodes ahead, the caller's posts through the same books as the service, and a third writes
the output streams. Each queue between them is bounded, so memory holds the program's state and little else.
"""

import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import Sink, Source
from postline.adapters.files.ordering import Order
from postline.adapters.files.output_folder import OutputFolder
from postline.adapters.files.reading import InputFile
from postline.daemon.batch_outputs import Outputs
from postline.daemon.batch_report import LookupReport, Report, SinkReport, ViewReport, input_report
from postline.daemon.books import Books
from postline.daemon.configuration import import_exits
from postline.daemon.errors import UserError
from postline.daemon.register import PARKED_COLUMNS, REJECT_COLUMNS, as_text
from postline.views.engine import Engine
from postline.views.events import Time
from postline.views.faults import did_you_mean
from postline.views.locals import can_show, why_hidden, window_reader
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Kind

_READ_AHEAD = 48  # Chunks: enough to keep the reader busy while the program compiles.
_WRITES_BEHIND = 16
_FILED_ROWS = 1 << 14
_REJECTS, _PARKED = "rejects", "parked"
T = TypeVar("T")


@dataclass(frozen=True)
class Batch:
    program: Program
    program_folder: Path
    files: Sequence[InputFile]
    window_sources: Sequence[tuple[str, Source]]
    stream_sources: Sequence[tuple[str, Source]]
    outputs: Sequence[Element]
    orders: Mapping[str, Order]
    sinks: Sequence[tuple[str, Sink]]


def input_named(program: Program, name: str) -> Element:
    element = program.find(name)
    if element is None or element.access is not Access.INPUT:
        names = [each.name for each in program.inputs]
        raise UserError(f"{name} is not an input.{did_you_mean(name, names)} The inputs are {', '.join(names)}.")
    return element


def outputs_named(program: Program, only: Sequence[str] | None, show_local: bool = False) -> list[Element]:
    """Every OUTPUT element, or those named, among which may be input windows."""
    outputs = [e for e in program.elements if e.access is Access.OUTPUT or (show_local and can_show(e))]
    if only is None:
        return outputs
    readable = {
        element.name.lower(): element
        for element in program.elements
        if element in outputs or (element.access is Access.INPUT and element.is_window)
    }
    for name in only:
        if name.lower() not in readable:
            if (element := program.find(name)) and element.access is Access.LOCAL:
                raise UserError(f"--only: {why_hidden(element)}")
            names = [element.name for element in readable.values()]
            raise UserError(
                f"--only: {name} is not an output.{did_you_mean(name, names)} Choose from {', '.join(names)}."
            )
    return [element for name, element in readable.items() if name in map(str.lower, only)]


def order_named(outputs: Sequence[Element], argument: str) -> tuple[str, Order]:
    """From VIEW=COLUMN,COLUMN:desc."""
    name, _, terms = argument.partition("=")
    view = next((each for each in outputs if each.name.lower() == name.lower()), None)
    if view is None:
        hint = did_you_mean(name, [each.name for each in outputs])
        raise UserError(f"--sort: {name} is not written.{hint} Give VIEW=COLUMN,..., such as journal=day,amount:desc.")
    columns = {each.name.lower(): each.name for each in view.visible_columns if each.type.kind is not Kind.LIST}
    order = []
    for term in terms.lower().split(","):
        column = term.strip().removesuffix(":desc").removesuffix(":asc")
        if column not in columns:
            raise UserError(f"--sort: {view.name} has no column {column}. Choose from {', '.join(columns.values())}.")
        order.append((columns[column], term.strip().endswith(":desc")))
    return view.name, order


def run_batch(batch: Batch, folder: OutputFolder, advance: Callable[[int], None]) -> Report:
    """`advance` is told the files' bytes that have been posted. Raises UserError, FileError, CannotShow or OSError."""
    program, files, written = batch.program, batch.files, batch.outputs
    _refuse_clashes(files, written, folder)
    import_exits(program)
    published = {output for _, sink in batch.sinks for output in sink.outputs}
    wanted = [*written, *(program[name] for name in published - {element.name for element in written})]
    read = Counter[str]()
    with folder, _ahead(_arrivals(files)) as arrivals, ThreadPoolExecutor(1, "write") as writing:
        books = Books(program, Engine(program, outputs=[element.name for element in wanted]))
        outputs = Outputs(folder, written, batch.orders, published)
        writes: deque[Future[None]] = deque()

        def post(arrival: Arrival, *, is_final: bool = False) -> None:
            read.update({name: part.decoded.records.num_rows for name, part in arrival.parts.items()})
            entry = books.post(arrival, Time(time.time_ns() // 1000, is_final=is_final))
            writes.extend(writing.submit(outputs.add, *stream) for stream in entry.posting.streams.items())
            while len(writes) > _WRITES_BEHIND:
                writes.popleft().result()

        _read_sources(batch.window_sources, post)
        for arrival, done in arrivals:
            post(arrival)
            advance(done)
        _read_sources(batch.stream_sources, post)
        if books.engine.has_clocks:
            post(Arrival({}), is_final=True)
        finishing = {
            each.name: writing.submit(outputs.finish_window, each, window_reader(books.engine, each.name)())
            if each.is_window
            else writing.submit(outputs.finish_stream, each)
            for each in wanted
        }
        for write in writes:
            write.result()
        results = {name: future.result() for name, future in finishing.items()}
        examples, any_parked = _write_unposted(books, folder), bool(books.parked_summary())
        sinks = _publish(batch, results)
        folder.publish()
    if not any_parked:
        folder.path_of(_PARKED).unlink(missing_ok=True)  # An earlier run's would be taken for this one's.
    return Report(
        inputs=[input_report(books, element.name, read[element.name]) for element in program.inputs],
        lookups=[LookupReport(*counts) for counts in books.engine.lookup_counts()],
        views=[ViewReport(each.name, outputs.rows[each.name], str(folder.path_of(each.name))) for each in written],
        sinks=sinks,
        notes=[f"{file.path}: {note}" for file in files for note in file.notes],
        examples=examples,
        rejects_file=str(folder.path_of(_REJECTS)),
        parked_file=str(folder.path_of(_PARKED)) if any_parked else None,
        generated_rejects=books.generated_rejects,
        values_nulled=books.engine.values_nulled,
    )


def _refuse_clashes(files: Sequence[InputFile], outputs: Sequence[Element], folder: OutputFolder) -> None:
    for element in outputs:
        if element.name.lower() in (_REJECTS, _PARKED):
            raise UserError(f"a batch writes its own {element.name} file: rename that view, or leave it out by --only.")
        if folder.is_claimed(element.name):
            raise UserError(f"a files adapter publishes {element.name} to this folder: choose another --out.")
    for path in map(folder.path_of, (_REJECTS, _PARKED, *(element.name for element in outputs))):
        if path.exists() and any(path.samefile(file.path) for file in files):
            raise UserError(f"{path} is an input, and would be replaced: choose another --out.")


def _read_sources(sources: Sequence[tuple[str, Source]], post: Callable[[Arrival], None]) -> None:
    for name, source in sources:
        from postline.daemon.batch_adapters import read_source

        read_source(name, source, post)


def _publish(batch: Batch, results: Mapping[str, pa.Table]) -> list[SinkReport]:
    if not batch.sinks:
        return []
    from postline.daemon.batch_adapters import publish

    return publish(batch.program, batch.sinks, results, batch.program_folder)


def _arrivals(files: Sequence[InputFile]) -> Iterator[tuple[Arrival, int]]:
    before = 0
    for file in sorted(files, key=lambda each: not each.element.is_window):
        for part, done in file.parts():
            yield Arrival({file.element.name: part}), before + done
        before += file.size


@contextmanager
def _ahead(items: Iterator[T]) -> Iterator[Iterator[T]]:
    """The same items, made on a thread of their own from now on."""
    thread = ThreadPoolExecutor(1, "read")

    def order() -> Future[T | None]:
        return thread.submit(lambda: next(items, None))

    def collect(coming: deque[Future[T | None]]) -> Iterator[T]:
        while (item := coming.popleft().result()) is not None:
            coming.append(order())
            yield item

    try:
        yield collect(deque(order() for _ in range(_READ_AHEAD)))
    finally:
        thread.shutdown(cancel_futures=True)


def _write_unposted(books: Books, folder: OutputFolder) -> list[str]:
    """Write the rejects, and the parked events if there are any. Gives a line for the first few of each."""
    examples = []
    for name, columns, filed in (
        (_REJECTS, REJECT_COLUMNS, books.rejects()),
        (_PARKED, PARKED_COLUMNS, books.parked()),
    ):
        if filed.num_rows or name == _REJECTS:
            writer = folder.create(name, columns)
            for start in range(0, filed.num_rows, _FILED_ROWS):
                writer.write(as_text(filed.slice(start, _FILED_ROWS)))
        first = filed.slice(0, 3).drop_columns(["time", "original"]).to_pylist()
        examples += [f"{each['position']}: {each.get('code', _PARKED)}: {each['reason']}" for each in first]
    return examples
