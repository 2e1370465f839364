"""Runs a program over files and sources.

One thread reads and decodes ahead, the caller's posts through the same books as the service, and a third writes
the output streams. Each queue between them is bounded, so memory holds the program's state and little else.
"""

from collections import Counter, deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from typing import cast

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.files.output_folder import OutputFolder
from postline.adapters.files.reading import InputFile
from postline.daemon.batch.outputs import Outputs
from postline.daemon.batch.passes import Passes
from postline.daemon.batch.report import LookupReport, Report, SinkReport, ViewReport, input_report
from postline.daemon.batch.request import Batch
from postline.daemon.books import Books
from postline.daemon.configuration import import_exits
from postline.daemon.errors import UserError
from postline.daemon.register import PARKED_COLUMNS, REJECT_COLUMNS, as_text
from postline.views.engine import Engine
from postline.views.events import Time
from postline.views.locals import window_reader
from postline.views.plan.program import Element

_WRITES_BEHIND = 16
_FILED_ROWS = 1 << 14
_REJECTS, _PARKED = "rejects", "parked"


def run_batch(batch: Batch, folder: OutputFolder, advance: Callable[[int], None]) -> Report:
    """`advance` is told the files' bytes that have been posted. Raises UserError, FileError, CannotShow or OSError."""
    program, files, written = batch.program, batch.files, batch.outputs
    _refuse_clashes(files, written, folder)
    import_exits(program)
    published = {output for _, sink in batch.sinks for output in sink.outputs}
    wanted = [*written, *(program[name] for name in published - {element.name for element in written})]
    names, read = [element.name for element in wanted], Counter[str]()
    with ExitStack() as stack:
        shards, passes = None, Passes(batch, advance, stack)
        if batch.is_split:
            from postline.daemon.batch.splitting import start_shards
            from postline.views.split import split

            phases, out = split(program), stack.enter_context(folder).path_of(_REJECTS).parent
            shards = start_shards(batch, phases, names, passes, out, stack)
        else:
            stack.enter_context(folder)
        writing = stack.enter_context(ThreadPoolExecutor(1, "write"))
        engine = cast(Engine, shards) if shards else Engine(program, outputs=names)
        books, outputs = Books(program, engine), Outputs(folder, written, batch.orders, published)
        writes: deque[Future[None]] = deque()

        def post(arrival: Arrival, time: Time) -> None:
            read.update({name: part.decoded.records.num_rows for name, part in arrival.parts.items()})
            entry = books.post(arrival, time)
            writes.extend(writing.submit(outputs.add, *stream) for stream in entry.posting.streams.items())
            while len(writes) > _WRITES_BEHIND:
                writes.popleft().result()

        passes.post(post, closes=batch.is_split or engine.has_clocks)
        if shards:
            shards.close()
        rows_of = shards.window if shards else lambda name: window_reader(engine, name)()
        finishing = {
            each.name: writing.submit(outputs.finish_window, each, rows_of(each.name))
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


def _publish(batch: Batch, results: Mapping[str, pa.Table]) -> list[SinkReport]:
    if not batch.sinks:
        return []
    from postline.daemon.batch.adapters import publish

    return publish(batch.program, batch.sinks, results, batch.program_folder)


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
