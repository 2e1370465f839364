"""What each operator costs beside a plain keyed SUM, with few keys and with many. Run it on an idle machine.

A time is the CPU time of Engine.post, divided by the rows that its events change in the program's windows and add to
its output streams. Those rows are counted, by posting a sample of events one at a time. No view is deferred, or with
few keys an operator would see only a small share of those changes.
"""

import argparse
import gc
import math
import statistics
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from multiprocessing import get_context

import duckdb
import psutil
import pyarrow as pa

from benchmarks.operator_cases import BASE, CASES, DAY_END, hundred_views
from postline.views.engine import Engine
from postline.views.events import Events, Time, record_schema
from postline.views.operators.dataflow import Dataflow
from postline.views.plan.program import Access
from postline.views.sql import compile_program

FEW_KEYS, KEYS = 1_000, 10_000_000
BATCH_ROWS, TIMED_ROWS, SAMPLE_ROWS = 30_000, 600_000, 100
NOW = Time(now=4 * 10**15)  # After every event's time, so that each moves its clock.


class Undeferred(Dataflow):
    may_defer = False


class Run:
    """An engine for one case, filled with this many keys."""

    def __init__(self, case, keys):
        self.case, self.keys, self._next = case, keys, keys
        python = {"rules.py": case.python} if case.python else {}
        program = compile_program({"views.sql": case.sql.replace("{keys}", str(keys)), **python})
        self.engine = Engine(program, new_dataflow=Undeferred)
        for events in self._batches(case.fill, 0, keys, "i", BATCH_ROWS):
            self.post(events)

    def _batches(self, records, start, count, key, size):
        db = duckdb.connect(config={"threads": 1}).execute("SET enable_progress_bar = false")
        amount = "((hash(-i) >> 34)::BIGINT + 1)::DECIMAL(12, 0) * 0.01"
        numbers = f"SELECT i, ({key})::BIGINT AS k, {amount} AS amount FROM range({start}, {start + count}) t(i)"
        for name, columns in records.items():
            element = self.engine.program[name]
            query = f"SELECT {columns.replace('{keys}', str(self.keys))} FROM ({numbers})"
            for batch in db.sql(query).to_arrow_reader(size):
                schema = record_schema(element)
                arrays = [array.cast(field.type) for array, field in zip(batch.columns, schema, strict=False)]
                arrays.append(pa.repeat(pa.scalar(0, pa.uint8()), len(batch)))
                if element.is_window:
                    arrays.append(pa.repeat(pa.scalar(b"\1" * batch.num_columns, schema[-1].type), len(batch)))
                yield Events({name: pa.record_batch(arrays, schema=schema)}, time=NOW)

    def more(self, count, size):
        self._next += count
        return list(self._batches(self.case.timed, self._next - count, count, f"hash(i) % {self.keys}", size))

    def post(self, events):
        posting = self.engine.post(events)
        if len(posting.answers):
            raise SystemExit(f"{self.case.title}: {posting.answers['reason'][0]}")
        return posting

    def ns_an_event(self, count):
        """The median of six parts, so that neither a table's doubling nor a slow spell of the machine decides it."""
        parts = []
        for _ in range(6):
            batches, started = self.more(count // 6, BATCH_ROWS), time.thread_time_ns()
            for events in batches:
                self.post(events)
            parts.append((time.thread_time_ns() - started) / (count // 6))
        return statistics.median(parts)

    def rows_an_event(self):
        changed, before = 0, self._rows()
        for events in self.more(SAMPLE_ROWS, 1):
            changed += sum(map(len, self.post(events).streams.values()))
            after = self._rows()
            changed += len({key for key, _ in before ^ after})
            before = after
        return changed / SAMPLE_ROWS

    def _rows(self):
        rows = set()
        for element in self.engine.program.elements:
            if element.is_window and element.access is not Access.LOCAL:
                table = self.engine.rows(element.name)
                columns = (column.cast(pa.string()).to_pylist() for column in table.columns)
                rows |= {((element.name, *(row[n] for n in element.key)), row) for row in zip(*columns, strict=True)}
        return rows


def operators(keys, timed_rows):
    logarithmic = math.log(keys) / math.log(FEW_KEYS)
    print(f"\nOperators, ns for each row changed. A logarithm grows {logarithmic:.1f}x.")
    print("The SUM grows too, as it leaves the CPU's caches, so an operator's growth is judged beside the SUM's.")
    print(f"  {'':<30}{'rows':>6}{f'{FEW_KEYS:,} keys':>18}{f'{keys:,} keys':>18}{'growth':>9}{'beside':>9}")
    for case in CASES:
        run = Run(case, FEW_KEYS)
        few, rows = run.ns_an_event(timed_rows), run.rows_an_event()
        few, many = few / rows, Run(case, keys).ns_an_event(timed_rows) / rows
        gc.collect()
        if case is BASE:
            base_few, base_many = few, many
        ratios = few / base_few, many / base_many
        growth = ratios[1] / ratios[0]
        misses = ["over 3x"] * (max(ratios) > 3) + ["grows faster"] * (growth > logarithmic > 1)
        figures = f"{rows:6.1f}{few:11.0f}{ratios[0]:6.1f}x{many:11.0f}{ratios[1]:6.1f}x"
        figures += f"{many / few:8.1f}x{growth:8.1f}x"
        print(f"  {case.title:<30}{figures}  {', '.join(misses)}".rstrip(), flush=True)


def day_end(balances):
    """The time of the one event, and the most memory that it adds, for each balance."""
    run, process = Run(DAY_END, balances), psutil.Process()
    (events,) = run.more(1, 1)
    before = peak = process.memory_info().rss
    with ThreadPoolExecutor(1) as thread:
        started, posted = time.perf_counter(), thread.submit(run.post, events)
        while wait([posted], timeout=0.002).not_done:
            peak = max(peak, process.memory_info().rss)
        taken = time.perf_counter() - started
    if len(posted.result().streams["journal"]) != 2 * balances:
        raise SystemExit("day_end did not post two lines for each balance.")
    size = max(peak, process.memory_info().rss) - before
    return f"{taken:.2f} s, {1e9 * taken / balances:.0f} ns and {size / balances:.0f} bytes a balance"


def compile_time():
    sql, started = hundred_views(), time.perf_counter()
    Engine(compile_program({"views.sql": sql}))
    return time.perf_counter() - started


def in_a_new_process(function, *arguments):
    """So that no memory or machine code from earlier work is there to be used again."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def report(keys=KEYS):
    operators(keys, timed_rows=min(TIMED_ROWS, 6 * keys))
    print()
    for balances in (keys // 20, keys // 2):
        print(f"{f'day_end over {balances:,} balances':<34}{in_a_new_process(day_end, balances)}", flush=True)
    taken = in_a_new_process(compile_time)
    print(f"{'Compile time of 100 views':<34}{taken:.2f} s; under 5 s: {'met' if taken < 5 else 'MISSED'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=KEYS, help="the larger number of keys: a multiple of 1,000")
    report(parser.parse_args().keys)
