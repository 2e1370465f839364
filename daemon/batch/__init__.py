"""`postline batch`: a program run once, from an empty state.

request, settings           what to read and write
running, passes, adapters   the order of reading, posting and publishing
outputs, report             the files, and the control report
pieces, shard, shards       a split program: each pass cut by common key, posted, and put together again
splitting, threads, spark   where the shards run
spark_tasks, exchange       what Spark's workers run, and what they are handed
"""

from postline.daemon.batch.request import input_named

__all__ = ["input_named"]
