"""The register of the events that are rejected or parked now. Nearly all of it lies on disk.

An event's evidence (its original bytes, source position and time) is filed when it is first parked or rejected, and
its typed record beside it, for a retry. A parked event that is rejected takes its evidence along. Rejects are numbered
by `place`, since one that a clock generated has no event number of its own.
"""

from base64 import b64encode
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import pyarrow as pa

from postline.adapters.rejects import REJECTS
from postline.daemon.piles import Pile, Standing
from postline.views.conforming import conformed_records
from postline.views.events import Code, Outcome, record_schema
from postline.views.plan.program import Program
from postline.views.plan.types import TIMESTAMP
from postline.views.runtime.transfer import Copy

EVIDENCE = pa.schema(
    [("event", pa.int64()), ("position", pa.string()), ("time", TIMESTAMP.arrow), ("original", pa.large_binary())]
)
# What an operator has taken out of the register. `place` is NULL for a parked event. The record that retries it, if
# any, is among the same entry's events, in the same order.
WITHDRAWALS = pa.schema([("event", pa.int64()), ("input", pa.string()), ("place", pa.int64()), ("retried", pa.bool_())])

COUNTED = (
    *("parked_repeats", "parked_corrected", "parked_dropped"),
    *("rejected_repeats", "rejects_retried", "rejects_dropped", "still_rejected"),
)
REJECT_COLUMNS = REJECTS.columns
PARKED_COLUMNS = tuple(column for column in REJECT_COLUMNS if column.name != "code")
_REJECTS = pa.schema([("place", pa.int64()), *(each.arrow for each in REJECT_COLUMNS[:-2]), EVIDENCE.field("original")])
_PARKED = EVIDENCE.insert(1, pa.field("input", pa.string()))
_COUNTS = pa.schema([("input", pa.string()), ("what", pa.string()), ("count", pa.int64())])
_CODE_NAMES = pa.array(map({int(code): code.name.lower() for code in Code}.get, range(max(Code) + 1)), pa.string())


def code_names(codes: pa.ChunkedArray) -> pa.ChunkedArray:
    return _CODE_NAMES.take(codes)


def where(rows: pa.Table, mask: pa.ChunkedArray) -> pa.Table:
    """Most masks here keep every row, and counting costs far less than filtering."""
    return rows if _trues(mask) == rows.num_rows else rows.filter(mask)


def _trues(mask: pa.ChunkedArray) -> int:
    return sum(chunk.true_count for chunk in mask.chunks)


def as_text(filed: pa.Table) -> pa.Table:
    """Rejects or parked events in REJECT_COLUMNS or PARKED_COLUMNS: `original` to read, `original_base64` exact."""
    originals = filed["original"].to_pylist()
    return (
        filed.drop_columns("original")
        .append_column("original", [pa.array([each.decode(errors="replace") for each in originals], pa.string())])
        .append_column("original_base64", [pa.array([b64encode(each) for each in originals], pa.string())])
    )


def of_others(filed: pa.Table, inputs: Collection[str]) -> pa.Table:
    """The rejects or parked events that are not of these inputs."""
    import pyarrow.compute as pc

    return filed.filter(pc.invert(pc.is_in(filed["input"], pa.array([*inputs])))) if inputs else filed


def with_reasons(evidence: pa.Table, parked: pa.Table) -> pa.Table:
    """What the engine says of some parked events, with their evidence. Both are in event order."""
    import pyarrow.compute as pc

    if evidence.num_rows != parked.num_rows:
        evidence = evidence.filter(pc.is_in(evidence["event"], value_set=parked["event"]))
    return evidence.add_column(2, "reason", parked["reason"])


def by_input(rows: pa.Table) -> Iterator[tuple[str, pa.Table]]:
    import pyarrow.compute as pc

    for name in (names := rows["input"].unique().to_pylist()):
        yield name, rows if len(names) == 1 else rows.filter(pc.equal(rows["input"], name))


def in_order(keys: pa.ChunkedArray) -> pa.Array:
    return keys.combine_chunks().sort()


@dataclass(frozen=True)
class Filed:
    """The register at one moment, for any thread to read."""

    rejects: Standing
    parked: Standing
    records: Mapping[str, Standing]  # By input: `_event`, then its record's columns.


class Register:
    """By input, `counts` has each of COUNTED, which explain what is filed now by the answers that were given."""

    def __init__(self, program: Program, kept: Callable[[pa.Table], pa.Table]) -> None:
        self._kept, self._rejects, self._parked = kept, Pile(_REJECTS, kept), Pile(_PARKED, kept)
        self._records: dict[str, Pile] = {}
        self.adopt(program)
        self._next_place = 0
        self.counts = defaultdict[str, Counter[str]](Counter)

    def adopt(self, program: Program) -> None:
        """Its inputs may have more columns, and there may be more of them."""
        self._names = pa.array([element.name for element in program.inputs], pa.string())
        old, self._records = self._records, {}
        for element in program.inputs:
            schema, pile = record_schema(element).insert(0, pa.field("_event", pa.int64())), old.get(element.name)
            self._records[element.name] = (
                pile if pile and next(pile.now.slices()).schema == schema else Pile(schema, self._kept)
            )
            for rows in pile.now.slices() if pile and pile is not self._records[element.name] else ():
                for batch in rows.to_batches():
                    records = conformed_records(batch.drop_columns("_event"), schema.remove(0))
                    self._records[element.name].add(pa.table(records.add_column(0, "_event", batch["_event"])))

    @property
    def reject_count(self) -> int:
        return sum(counts["still_rejected"] for counts in self.counts.values())

    @property
    def generated_counts(self) -> dict[str, int]:
        return {name: counts["generated"] for name, counts in self.counts.items() if counts["generated"]}

    def filed(self) -> Filed:
        return Filed(self._rejects.now, self._parked.now, {name: pile.now for name, pile in self._records.items()})

    def file(self, answers: pa.Table, evidence: pa.Table, records: Mapping[str, pa.RecordBatch]) -> pa.Table | None:
        """Take note of a pass, and give its new rejects. `evidence` is that of the events which it filed first."""
        import pyarrow.compute as pc

        answers = where(answers, pc.not_equal(answers["outcome"], int(Outcome.DUPLICATE)))
        answers = answers.set_column(1, "input", self._names.take(answers["input"]))
        if _trues(answers["repeat"]):
            repeats, answers = answers.filter(answers["repeat"]), answers.filter(pc.invert(answers["repeat"]))
            self._count("parked_repeats", _having(repeats, Outcome.PARKED))
            self._count("rejected_repeats", _having(repeats, Outcome.REJECTED))
        has_retries = bool(answers["row"].null_count)
        first = answers.filter(pc.is_valid(answers["row"])) if has_retries else answers
        for name, own in by_input(first):
            taken = pa.Table.from_batches([records[name].take(own["row"].combine_chunks())])
            self._records[name].add(taken.add_column(0, "_event", own["event"]))
        evidence = evidence.add_column(1, "input", first["input"])
        parks = pc.equal(first["outcome"], int(Outcome.PARKED))
        if _trues(parks):
            self._parked.add(evidence.filter(parks))
            evidence = evidence.filter(pc.invert(parks))
        rejections = _having(answers, Outcome.REJECTED)
        if has_retries:
            evidence = pa.concat_tables([evidence, self._parked.now.find(in_order(rejections["event"]))])
            evidence = evidence.take(pc.index_in(rejections["event"], value_set=evidence["event"]))
            self._parked.remove(in_order(answers.filter(pc.is_null(answers["row"]))["event"]))
            self._forget_records(_having(answers, Outcome.POSTED))
        if not rejections.num_rows:
            return None
        verdicts = [rejections["event"], rejections["input"], code_names(rejections["code"]), rejections["reason"]]
        return self._reject([*verdicts, *evidence.columns[2:]])

    def reject_generated(self, rejects: pa.Table, now_us: int) -> pa.Table:
        """Takes GENERATED_REJECTS, and gives them as `file` would."""
        import pyarrow.compute as pc

        inputs = pc.binary_join_element_wise("changes(", rejects["window"], ")", "")
        reasons = pc.binary_join_element_wise(rejects["key"], rejects["reason"], ": ")
        alike = zip(("clock", now_us, b""), EVIDENCE.types[1:], strict=True)
        evidence = (pa.repeat(pa.scalar(value, kind), rejects.num_rows) for value, kind in alike)
        self._count("generated", pa.table({"input": inputs}))
        return self._reject([rejects["event"], inputs, code_names(rejects["code"]), reasons, *evidence])

    def withdraw(self, withdrawals: pa.Table) -> None:
        """They are all rejects or all parked, and all retried or all dropped."""
        is_retried = withdrawals["retried"][0].as_py()
        if withdrawals["place"].null_count:
            self._parked.remove(in_order(withdrawals["event"]))
            self._count("parked_corrected" if is_retried else "parked_dropped", withdrawals)
        else:
            self._rejects.remove(in_order(withdrawals["place"]))
            self._count("rejects_retried" if is_retried else "rejects_dropped", withdrawals)
            self._count("still_rejected", withdrawals, -1)
        self._forget_records(withdrawals)

    def parked_at_us(self, event: int) -> int:
        return int(self._parked.now.find(pa.array([event], pa.int64()))["time"][0].value)

    def copy_state(self) -> dict[str, Copy]:
        counts = sorted((name, what, count) for name, each in self.counts.items() for what, count in each.items())
        tables = {
            "counts": pa.Table.from_pylist([dict(zip(_COUNTS.names, each, strict=True)) for each in counts], _COUNTS),
            "places": pa.table({"next": [self._next_place]}),
        }
        copies = {name: Copy(pile.now.slices()) for name, pile in self._piles().items()}
        return copies | {name: Copy.of(table) for name, table in tables.items()}

    def restore(self, tables: Mapping[str, pa.Table]) -> None:
        for name, pile in self._piles().items():
            pile.load(tables[name])
        self._next_place = tables["places"]["next"][0].as_py()
        self.counts.clear()
        for each in tables["counts"].to_pylist():
            self.counts[each["input"]][each["what"]] = each["count"]

    def _piles(self) -> dict[str, Pile]:
        records = {f"records/{name.lower()}": pile for name, pile in self._records.items()}
        return {"rejects": self._rejects, "parked": self._parked, **records}

    def _reject(self, columns: list[pa.ChunkedArray]) -> pa.Table:
        first, self._next_place = self._next_place, self._next_place + len(columns[0])
        rejects = pa.table([pa.arange(first, self._next_place), *columns], schema=_REJECTS)
        self._rejects.add(rejects)
        self._count("still_rejected", rejects)
        return rejects.drop_columns("place")

    def _forget_records(self, events: pa.Table) -> None:
        for name, own in by_input(events):
            if name in self._records:
                self._records[name].remove(in_order(own["event"]))

    def _count(self, what: str, events: pa.Table, sign: int = 1) -> None:
        for each in events["input"].value_counts().to_pylist() if events.num_rows else ():
            self.counts[each["values"]][what] += sign * each["counts"]


def _having(answers: pa.Table, outcome: Outcome) -> pa.Table:
    import pyarrow.compute as pc

    return where(answers, pc.equal(answers["outcome"], int(outcome)))
