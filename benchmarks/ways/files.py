"""Files in and out, beside scripts on pyarrow's own readers and writers. In, each batch is a file or an append."""

import io
from functools import partial

import msgspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet

from benchmarks.ways.harness import JOURNAL, Case
from benchmarks.ways.rigs import serving

SCHEMA = pa.schema(
    {"id": pa.int64(), "account": pa.string(), "amount": pa.decimal128(18, 2), "at": pa.timestamp("us", "UTC")}
)
_read_json = partial(pyarrow.json.read_json, parse_options=pyarrow.json.ParseOptions(explicit_schema=SCHEMA))
READERS = {
    "jsonl": _read_json,
    "jsonl.gz": _read_json,
    "csv": partial(pyarrow.csv.read_csv, convert_options=pyarrow.csv.ConvertOptions(column_types=SCHEMA)),
    "parquet": pyarrow.parquet.read_table,
}


def table_of(batch):
    return pa.table({name: [getattr(each, name) for each in batch.payments] for name in SCHEMA.names}, SCHEMA)


def content(batch, format):
    if format == "parquet":
        pyarrow.parquet.write_table(table_of(batch), file := io.BytesIO())
        return file.getvalue()
    if format == "csv":
        rows = (f"{each.id},{each.account},{each.amount},{each.at:%FT%TZ}\n" for each in batch.records())
        return "".join(["id,account,amount,at\n", *rows]).encode()
    return pa.compress(batch.json_lines(), "gzip", asbytes=True) if format.endswith(".gz") else batch.json_lines()


def deliveries(trial, format):
    """For each batch, a call that moves its file into the inbox. The file is taken away afterwards."""
    draft = trial.folder / "draft"
    for number, batch in enumerate(trial.batches()):
        draft.write_bytes(content(batch, format))
        path = trial.folder / f"inbox/{number}.{format}"
        yield partial(draft.rename, path)
        path.unlink()


def sync_table(trial, table):
    trial.sync(b"".join(batch.serialize() for batch in table.to_batches()))


async def watch(format, trial):
    (trial.folder / "inbox").mkdir()
    async with serving(
        trial, {"type": "files", "inputs": {"payments": {"watch": "inbox", "settle_seconds": 0}}}
    ) as rig:
        for deliver in deliveries(trial, format):
            with trial.timed():
                deliver()
                await rig.committed()


async def plain_watch(format, trial):
    (inbox := trial.folder / "inbox").mkdir()
    for deliver in deliveries(trial, format):
        with trial.timed():
            deliver()
            for path in inbox.iterdir():
                sync_table(trial, READERS[format](path))


async def follow(trial):
    async with serving(trial, {"type": "files", "inputs": {"payments": {"follow": "feed.jsonl"}}}) as rig:
        with (trial.folder / "feed.jsonl").open("ab", buffering=0) as feed:
            for batch in trial.batches():
                lines = batch.json_lines()
                with trial.timed():
                    feed.write(lines)
                    await rig.committed()


async def plain_follow(trial):
    path = trial.folder / "feed.jsonl"
    with path.open("ab", buffering=0) as feed, path.open("rb") as tail:
        for batch in trial.batches():
            lines = batch.json_lines()
            with trial.timed():
                feed.write(lines)
                sync_table(trial, _read_json(pa.py_buffer(tail.read())))


async def roll(format, trial):
    outputs = {"journal": {"folder": "out", "format": format}}
    async with serving(trial, {"type": "files", "outputs": outputs}, sql=JOURNAL) as rig:
        for batch in trial.batches():
            deliver = rig.outbound(batch)
            with trial.timed():
                await deliver()


async def plain_roll(format, trial):
    """As with Postline, what is synced is the log, and the output is one file that stays open."""
    writer = {"csv": pyarrow.csv.CSVWriter, "parquet": pyarrow.parquet.ParquetWriter}.get(format)
    encode = msgspec.json.Encoder().encode_lines
    with (trial.folder / "out").open("wb") as file, writer(file, SCHEMA) if writer else file as out:
        for batch in trial.batches():
            table = table_of(batch)
            with trial.timed():
                sync_table(trial, table)
                out.write(table if writer else encode(batch.payments))


CASES = [
    *(Case(f"files in, {f}", partial(watch, f), partial(plain_watch, f), f in ("jsonl", "csv")) for f in READERS),
    Case("files in, followed", follow, plain_follow),
    *(Case(f"files out, {f}", partial(roll, f), partial(plain_roll, f)) for f in ("jsonl", "csv", "parquet")),
]
