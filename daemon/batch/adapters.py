"""A batch's use of adapters. It reads sources from their start and acknowledges nothing, so a service misses nothing.

To sinks it is a log of its own, named by a digest of what it has to publish. So a sink that holds a service's log or
other results refuses it, and one that holds these results, or the start of them, takes only what it lacks.
"""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, suppress
from pathlib import Path

import pyarrow as pa

from postline.adapters.arrivals import Arrival
from postline.adapters.contract import BATCH_LOG, Halted, Place, Sink, Source, Unavailable, WindowChange, Writer
from postline.adapters.files.names import file_name
from postline.adapters.formats.encode import json_lines
from postline.daemon.batch.report import SinkReport
from postline.daemon.errors import UserError
from postline.views.plan.program import Program

COMMIT_ROWS = 1 << 20  # Of each stream. A larger transaction might outlast a server's patience.
_SEND_ROWS = 1 << 16


def read_source(name: str, source: Source, post: Callable[[Arrival], None]) -> None:
    asyncio.run(_read(name, source, post))


def publish(
    program: Program, sinks: Sequence[tuple[str, Sink]], results: Mapping[str, pa.Table], folder: Path
) -> list[SinkReport]:
    """Every sink is connected before any is sent to. `folder` is the program's."""
    return asyncio.run(_publish(program, sinks, results, folder))


async def _read(name: str, source: Source, post: Callable[[Arrival], None]) -> None:
    async with _naming(f"--from {name}"), AsyncExitStack() as closing:
        closing.push_async_callback(source.close)
        await source.connect({})
        async with aclosing(source.read_waiting(streams=True)) as arrivals:
            async for arrival in arrivals:
                if arrival.parts:
                    await asyncio.to_thread(post, arrival)


async def _publish(
    program: Program, sinks: Sequence[tuple[str, Sink]], results: Mapping[str, pa.Table], folder: Path
) -> list[SinkReport]:
    async with AsyncExitStack() as closing:
        connected = []
        for name, sink in sinks:
            closing.push_async_callback(sink.close)
            own = {output: results[output] for output in sink.outputs}
            writer = _writer(program, name, own, folder)
            closing.callback(_remove_if_empty, writer.places)
            async with _naming(f"--to {name}"):
                connected.append((name, sink, own, writer.commit, await sink.connect(writer)))
        reports = []
        for name, sink, own, last, places in connected:
            async with _naming(f"--to {name}"):
                sent = await _send(program, sink, own, last, places)
            reports += [SinkReport(name, output, rows.num_rows, sent[output]) for output, rows in own.items()]
        return reports


def _writer(program: Program, adapter: str, results: Mapping[str, pa.Table], folder: Path) -> Writer:
    digest = hashlib.sha256()
    for output, rows in sorted(results.items()):
        digest.update(f"{output} {rows.num_rows}\n".encode())
        for lines in json_lines(program[output].visible_columns, rows):
            digest.update(lines)
    log_id = f"{BATCH_LOG}{digest.hexdigest()[:26]}"
    streams = [rows.num_rows for output, rows in results.items() if not program[output].is_window]
    # A sink whose other end remembers nothing keeps its place in a folder, so only such folders show who wrote to it.
    if any(path.stem == file_name(adapter) for path in folder.glob("data/places/*")):
        raise UserError(f"--to {adapter}: the service of {folder / 'data'} publishes to it. Use another adapter.")
    places = folder / ".batches" / file_name(adapter) / log_id
    for earlier in places.parent.glob("*/*") if streams else ():
        if earlier.parent != places:
            raise UserError(
                f"--to {adapter}: an earlier batch sent it other results, and records that are in both would be "
                f"doubled. To send these all the same, remove {earlier.parent}."
            )
    places.mkdir(parents=True, exist_ok=True)
    return Writer(log_id, int(time.time()) % (1 << 31), max(-(-max(streams, default=0) // COMMIT_ROWS), 1), places)


def _remove_if_empty(places: Path) -> None:
    with suppress(OSError):
        for folder in (places, *places.parents[:2]):
            folder.rmdir()


async def _send(
    program: Program, sink: Sink, results: Mapping[str, pa.Table], last: int, places: Mapping[str, Place]
) -> dict[str, int]:
    sent = dict.fromkeys(results, 0)
    for commit in range(1, last + 1):
        moved, changes = {}, []
        for output, rows in results.items():
            element, place = program[output], places.get(output, Place(0))
            if element.is_window and commit == last and place != Place(last):
                no_keys = pa.schema(column.arrow for column in element.key_columns).empty_table()
                changes.append(WindowChange(output, no_keys, rows, refill=True))
                moved[output], sent[output] = commit, rows.num_rows
            elif not element.is_window and place.commit < commit:
                share = rows.slice((commit - 1) * COMMIT_ROWS, COMMIT_ROWS)
                for start in range(0, share.num_rows, _SEND_ROWS):
                    await sink.send(output, share.slice(start, _SEND_ROWS))
                moved[output], sent[output] = commit, sent[output] + share.num_rows
        if moved:
            await sink.publish(moved, changes)
    return sent


@asynccontextmanager
async def _naming(option: str) -> AsyncIterator[None]:
    try:
        yield
    except (Unavailable, Halted) as error:
        raise UserError(f"{option}: {error}") from None
