"""A workload at one size: its input files, and the outputs that DuckDB computes from them, each made once and kept."""

import hashlib
import json
import shutil
import sys

import duckdb

from benchmarks.peers.workloads import BANK

SEED = 1


def digest(*texts):
    return hashlib.sha256("".join(texts).encode()).hexdigest()[:12]


def made_once(folder, make):
    """A folder that was left half made is made again."""
    if not (folder / "ready").exists():
        print(f"Making {folder}", file=sys.stderr, flush=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        make(folder)
        (folder / "ready").touch()
    return folder


class Dataset:
    def __init__(self, cache, workload, events, keys):
        self.workload, self.name = workload, f"{workload.name}-{events}-{keys}"
        self._inputs = made_once(cache / "data" / self.name, lambda out: workload.generate(out, events, keys, SEED))
        self._outputs = made_once(self._inputs / digest(*workload.oracle.split()), self._compute)
        counts = json.loads((self._outputs / "counts.json").read_text())
        self.lines, self.rows = counts["lines"], counts["rows"]
        self.events = self.rows[workload.stream]

    def input(self, name):
        return self._inputs / f"{name}.jsonl"

    def expected(self, view):
        return self._outputs / f"{view}.parquet"

    def _compute(self, out):
        workload, lines = self.workload, {}
        with duckdb.connect(config={"temp_directory": str(out / "spill"), "preserve_insertion_order": False}) as db:
            for name, columns in workload.columns.items():
                # Only the bank's stream has a primary key. Two bids that are alike are two bids.
                select = "SELECT DISTINCT *" if workload is BANK else "SELECT *"
                source = f"read_json(?, columns = {{{columns}}})"
                db.execute(f"CREATE TABLE {name} AS {select} FROM {source}", [str(self.input(name))])
                with self.input(name).open("rb") as file:
                    lines[name] = sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 20), b""))
            db.execute(workload.oracle)
            for view in workload.outputs:
                db.sql(f"FROM {view}").write_parquet(str(out / f"{view}.parquet"))
            rows = {name: len(db.sql(f"FROM {name}")) for name in (workload.stream, *workload.outputs)}
        (out / "counts.json").write_text(json.dumps({"lines": lines, "rows": rows}))
