"""Shards on Spark. The batch's passes are written to a folder, and one job cuts, shuffles and posts them.

The job writes what each shard made of each pass to that folder too, through Spark's committer, which keeps one attempt
of each task. Only then are the passes taken through the books.
"""

import os
import secrets
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from postline.daemon.batch import exchange, spark_tasks
from postline.daemon.batch.pieces import Piece
from postline.daemon.batch.shard import NULLED, Tables
from postline.daemon.errors import UserError
from postline.views.events import Events
from postline.views.split import Split

_FILE_BYTES = 32 << 20
_SETTINGS = {
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": str(sys.stderr.isatty()).lower(),
    "spark.sql.catalogImplementation": "in-memory",
    "spark.sql.files.ignoreMissingFiles": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    # A row is a whole pass, of a megabyte or so, and Spark's batches are sized for rows of a hundred bytes.
    "spark.sql.execution.arrow.maxRecordsPerBatch": "8",
    "spark.sql.parquet.columnarReaderBatchSize": "8",
    "spark.hadoop.parquet.block.size": str(8 << 20),
    "spark.hadoop.parquet.page.size.row.check.min": "1",
    "spark.hadoop.parquet.page.size.row.check.max": "8",
    "spark.hadoop.parquet.enable.dictionary": "false",
    "spark.hadoop.mapreduce.fileoutputcommitter.algorithm.version": "1",
}


@contextmanager
def spark_session(url: str) -> Iterator[Any]:
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise UserError("--spark needs an extra: pip install 'postline[spark]'.") from None
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise UserError("--spark needs Java 17 or later. Install it, or set JAVA_HOME.")
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with _naming(f"Spark did not start at {url}"):
        session = SparkSession.builder.master(url).appName("postline batch").config(map=dict(_SETTINGS)).getOrCreate()
    try:
        yield session
    finally:
        session.stop()


@contextmanager
def exchange_folder(parent: Path) -> Iterator[Path]:
    """Not a private one, since Spark's workers may run as another user."""
    folder = parent.resolve() / f".unfinished-spark-{secrets.token_hex(8)}"
    (folder / "passes").mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


class Spark:
    """Call `add` with each pass, then `run`, and then `post` with each again."""

    def __init__(self, session: Any, folder: Path, split: Split, wanted: Sequence[str], count: int | None) -> None:
        self._session, self._folder, self._split, self._wanted = session, folder, split, wanted
        self._asked, self.count = count, 0
        self._sizes: list[int] = []
        self._unwritten: list[pa.RecordBatch] = []
        self._next_event = self._posted = 0

    def add(self, events: Events) -> None:
        whole = Piece(events, self._next_event, pa.arange(0, 0))
        self._unwritten.append(exchange.Packet(0, len(self._sizes), exchange.packed_piece(whole)).row)
        self._sizes.append(len(events))
        self._next_event += len(events)
        if sum(row.nbytes for row in self._unwritten) >= _FILE_BYTES:
            self._write()

    def _write(self) -> None:
        rows, self._unwritten = pa.Table.from_batches(self._unwritten, exchange.SCHEMA), []
        path = self._folder / "passes" / f"{len(self._sizes):012}.parquet"
        pq.write_table(rows, path, row_group_size=8, use_dictionary=False, write_statistics=False)

    def run(self) -> None:
        if self._unwritten:
            self._write()
        self.count = self._asked or self._session.sparkContext.defaultParallelism
        # Its own name starts with a dot, which Spark would take for a hidden file's if it were the last in a path.
        source, target = (f"file://{self._folder / name}" for name in ("passes", "posted"))
        with _naming("Spark's job failed"):
            passes = self._session.read.schema(exchange.SPARK_SCHEMA).parquet(_literally(source))
            pieces = _map_in_arrow(passes, partial(spark_tasks.cut_passes, self._split.keys, self.count))
            shuffled = pieces.repartitionById(self.count, "shard").sortWithinPartitions("shard", "number")
            post = partial(spark_tasks.post_pieces, self._split, self._wanted, len(self._sizes))
            _map_in_arrow(shuffled, post).write.parquet(target)
        self._packets = exchange.packets_of(self._folder / "posted")

    def post(self, events: Events, first_event: int) -> Sequence[Tables]:
        number, self._posted = self._posted, self._posted + 1
        packets = sorted(islice(self._packets, self.count))
        if [packet[:2] for packet in packets] != [(shard, number) for shard in range(self.count)]:
            raise self._incomplete()
        return [exchange.unpacked(packet.tables) for packet in packets]

    def closing(self) -> Iterator[tuple[int, Tables]]:
        closed = 0
        for packet in self._packets:
            tables = exchange.unpacked(packet.tables)
            closed += NULLED in tables
            yield packet.shard, tables
        if closed != self.count:
            raise self._incomplete()

    def _incomplete(self) -> UserError:
        cure = "Give --spark-folder a folder that every worker has at the same path."
        return UserError(f"--spark: some of the job's results are not in {self._folder.parent}. {cure}")


def _literally(path: str) -> str:
    """Spark reads a path as a pattern."""
    return "".join(f"\\{each}" if each in "{}[]*?\\" else each for each in path)


def _map_in_arrow(rows: Any, task: Callable[[spark_tasks.Batches], spark_tasks.Batches]) -> Any:
    """As DataFrame.mapInArrow, which asks for pandas although it does not use it."""
    from pyspark.sql.udf import UserDefinedFunction
    from pyspark.util import PythonEvalType

    function = UserDefinedFunction(task, exchange.SPARK_SCHEMA, evalType=PythonEvalType.SQL_MAP_ARROW_ITER_UDF)
    column: Any = function(*map(rows.__getitem__, rows.columns))
    return type(rows)(rows._jdf.mapInArrow(column._jc, False, None), rows.sparkSession)


@contextmanager
def _naming(what: str) -> Iterator[None]:
    """Spark's errors are of many classes, and hold a Java stack, which it has logged already."""
    try:
        yield
    except Exception as error:
        lines = (line.strip() for line in str(error).splitlines() if not line.startswith(("\t", " ")))
        raise UserError(f"--spark: {what}: {' '.join(filter(None, lines))[:1000]}") from None
