"""The register of rejected and parked events.

An event's evidence (its original bytes, source position and time) is filed once, when it is first parked or
rejected. Rejections are filed apart and joined to it on reading, so a parked event that is later rejected keeps its
evidence, and settling a parked event costs nothing until enough of them are worth sweeping out.

An event that a clock generated has no number or evidence of its own, so its rejection is filed whole, with its place
among the others.
"""

from base64 import b64encode
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa

from postline.adapters.rejects import REJECTS
from postline.views.events import Code
from postline.views.plan.types import TIMESTAMP

EVIDENCE = pa.schema(
    [("event", pa.int64()), ("position", pa.string()), ("time", TIMESTAMP.arrow), ("original", pa.large_binary())]
)
_REJECTIONS = pa.schema([("event", pa.int64()), ("input", pa.int64()), ("code", pa.int64()), ("reason", pa.string())])
_SETTLED = pa.schema([("event", pa.int64())])
_MERGED_BYTES_MAX = 1 << 20

REJECT_COLUMNS = REJECTS.columns
_GENERATED = pa.schema(
    [*(column.arrow for column in REJECT_COLUMNS[:-2]), ("original", pa.large_binary()), ("place", pa.int64())]
)
PARKED_COLUMNS = tuple(column for column in REJECT_COLUMNS if column.name != "code")


def code_names(codes: pa.ChunkedArray) -> pa.ChunkedArray:
    names = {code.value: code.name.lower() for code in Code}
    return pa.array([names.get(number) for number in range(max(Code) + 1)], pa.string()).take(codes)


def as_text(filed: pa.Table) -> pa.Table:
    """Rejects or parked events in REJECT_COLUMNS or PARKED_COLUMNS: `original` to read, `original_base64` exact."""
    originals = filed["original"].to_pylist()
    return (
        filed.drop_columns("original")
        .append_column("original", [pa.array([each.decode(errors="replace") for each in originals], pa.string())])
        .append_column("original_base64", [pa.array([b64encode(each) for each in originals], pa.string())])
    )


def _counts(names: pa.ChunkedArray) -> Counter[str]:
    counted = names.value_counts().to_pylist() if len(names) else []
    return Counter({each["values"]: each["counts"] for each in counted})


def _place(evidence: pa.Table, event: int) -> int:
    return bisect_left(evidence["event"], event, key=lambda each: each.as_py())


def _joined(events: pa.Table, evidence: pa.Table) -> pa.Table:
    import pyarrow.compute as pc

    return _beside(events, evidence.take(pc.index_in(events["event"], value_set=evidence["event"])))


def _beside(events: pa.Table, evidence: pa.Table) -> pa.Table:
    return pa.table({name: table[name] for table in (events, evidence) for name in table.column_names})


class _Pile:
    """A table that grows at its end. Small additions merge like the carries of a counter, so chunks stay few."""

    def __init__(self, first: pa.Table) -> None:
        self._tables = [first]
        self.rows: int = first.num_rows

    def add(self, table: pa.Table) -> None:
        self.rows += table.num_rows
        while self._tables and self._tables[-1].nbytes <= min(2 * table.nbytes, _MERGED_BYTES_MAX):
            table = pa.concat_tables([self._tables.pop(), table]).combine_chunks()
        self._tables.append(table)

    def whole(self) -> pa.Table:
        return pa.concat_tables(self._tables)


class Register:
    def __init__(self, input_names: Sequence[str]) -> None:
        self._input_names = input_names
        self._evidence = _Pile(EVIDENCE.empty_table())  # In event order.
        self._rejections = _Pile(_REJECTIONS.empty_table())
        self._settled = _Pile(_SETTLED.empty_table())
        self._generated = _Pile(_GENERATED.empty_table())
        self.generated_counts = Counter[str]()

    @property
    def reject_count(self) -> int:
        return self._rejections.rows + self._generated.rows

    def file(self, evidence: pa.Table) -> None:
        self._evidence.add(evidence)

    def reject(self, answers: pa.Table) -> None:
        if answers.num_rows:
            self._rejections.add(answers.select(_REJECTIONS.names))

    def reject_generated(self, rejects: pa.Table, now_us: int) -> pa.Table:
        """Takes GENERATED_REJECTS, and gives them as `rejects` will."""
        import pyarrow.compute as pc

        inputs = pc.binary_join_element_wise("changes(", rejects["window"], ")", "")
        reasons = pc.binary_join_element_wise(rejects["key"], rejects["reason"], ": ")
        alike = zip(("clock", now_us, b"", self._rejections.rows), _GENERATED.types[4:], strict=True)
        rest = (pa.repeat(pa.scalar(value, kind), rejects.num_rows) for value, kind in alike)
        table = pa.table([rejects["event"], inputs, code_names(rejects["code"]), reasons, *rest], schema=_GENERATED)
        self._generated.add(table)
        self.generated_counts += _counts(inputs)
        return table.drop_columns("place")

    def settle(self, answers: pa.Table) -> None:
        """Note that these parked events have posted."""
        if answers.num_rows:
            self._settled.add(answers.select(_SETTLED.names))
            if 2 * self._settled.rows >= self._evidence.rows:
                self._sweep()

    def filed_at_us(self, event: int) -> int:
        evidence = self._evidence.whole()
        return int(evidence["time"][_place(evidence, event)].value)

    def rejects(self) -> pa.Table:
        rejects = self.with_evidence(self._named(self._rejections.whole()))
        if not self._generated.rows:
            return rejects
        placed = rejects.append_column("place", [pa.arange(0, rejects.num_rows)])
        return pa.concat_tables([self._generated.whole(), placed]).sort_by("place").drop_columns("place")

    def as_rejects(self, answers: pa.Table, fresh: pa.Table) -> pa.Table:
        """Some rejections as `rejects` gives them. `fresh` is the evidence filed last, which is often just theirs."""
        if answers["event"].equals(fresh["event"]):
            return _beside(self._named(answers), fresh)
        import pyarrow.compute as pc

        evidence, span = self._evidence.whole(), pc.min_max(answers["event"]).as_py()
        near = evidence[_place(evidence, span["min"]) : _place(evidence, span["max"]) + 1]
        return _joined(self._named(answers), near.filter(pc.is_in(near["event"], value_set=answers["event"])))

    def with_evidence(self, events: pa.Table) -> pa.Table:
        """Add the evidence of each filed `event`."""
        return _joined(events, self._evidence.whole())

    def _named(self, rejections: pa.Table) -> pa.Table:
        inputs = pa.array(self._input_names, pa.string()).take(rejections["input"])
        named = [rejections["event"], inputs, code_names(rejections["code"]), rejections["reason"]]
        return pa.table(named, names=_REJECTIONS.names)

    def snapshot(self) -> dict[str, pa.Table]:
        piles = {"evidence": self._evidence, "rejections": self._rejections, "settled": self._settled}
        return {name: pile.whole() for name, pile in piles.items()} | {"generated": self._generated.whole()}

    def restore(self, tables: Mapping[str, pa.Table]) -> None:
        self._evidence = _Pile(tables["evidence"])
        self._rejections = _Pile(tables["rejections"])
        self._settled = _Pile(tables["settled"])
        self._generated = _Pile(tables["generated"])
        self.generated_counts = _counts(tables["generated"]["input"])

    def _sweep(self) -> None:
        import pyarrow.compute as pc

        evidence = self._evidence.whole()
        settled = pc.is_in(evidence["event"], value_set=self._settled.whole()["event"])
        self._evidence = _Pile(evidence.filter(pc.invert(settled)))
        self._settled = _Pile(_SETTLED.empty_table())
