"""Sets up a batch's shards, on threads or on Spark."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from postline.daemon.batch.passes import Passes
from postline.daemon.batch.request import Batch
from postline.daemon.batch.shards import Shards
from postline.daemon.batch.threads import Threads
from postline.views.split import Place, Split


def start_shards(
    batch: Batch, split: Split, wanted: Sequence[str], passes: Passes, out: Path, stack: ExitStack
) -> Shards:
    """On Spark, they have done their work when this returns."""
    extracted = [*(name for name in wanted if split.places[name] is Place.SHARDED), *split.partials]
    if batch.spark is None:
        count = batch.workers or 1
        threads = Threads(split, extracted, count, stack.enter_context(ThreadPoolExecutor(count, "shard")))
        return Shards(batch.program, split, wanted, threads)
    from postline.daemon.batch.spark import Spark, exchange_folder, spark_session

    with spark_session(batch.spark) as session:
        spark = Spark(
            session, stack.enter_context(exchange_folder(batch.spark_folder or out)), split, extracted, batch.workers
        )
        passes.preview(lambda arrival, time: spark.add(replace(arrival.events, time=time)))
        spark.run()
    return Shards(batch.program, split, wanted, spark)
