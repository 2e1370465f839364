"""Splits an amount over rows by weight, so that the shares sum to it exactly.

Each row gets its proportion, rounded down. The units that are left go to the rows with the largest remainders, ties
to the earlier row. A negative amount gets the mirror image.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.exact import Exact, Whole
from postline.views.functions.site import Site
from postline.views.plan.selects import Share
from postline.views.plan.types import ROWS_MAX, Column, Type
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.layout import Layout, Record
from postline.views.runtime.ordered_index import Cursor, OrderedIndex
from postline.views.runtime.spool import Spool
from postline.views.staging import Bool, Int, Var, count, select, when

_REMAINDER_BITS = 192  # Holds the sum of any weights.
FanOut = Callable[[Row], AbstractContextManager[Row]]


class AllocateStep:
    def __init__(self, site: Site, shares: Sequence[Share], fan_out: FanOut, types: Sequence[Type]) -> None:
        """`types` are those of the rows that come out, which end with the shares."""
        self._site, self._shares, self._fan_out = site, shares, fan_out
        self._rows = Spool(site.arena, Layout([Column("", kind) for kind in types], remainder=_REMAINDER_BITS))
        self._ranking = OrderedIndex(site.arena, self._precedes)  # Of the rows, numbered from 1.

    @contextmanager
    def apply(self, row: Row) -> Iterator[Row]:
        self._rows.clear()
        with self._fan_out(row) as extended:
            self._rows.append().write(extended)
        self._ranking.reserve(self._rows.count.value + 1)
        for column, share in enumerate(self._shares, -len(self._shares)):
            self._split(column, share, Evaluator(self._site, row)(share.amount))
        with self._rows.each_of_event() as record:
            yield record.in_place()

    def _weight(self, share: Share, record: Record) -> Whole:
        return Exact.of(Evaluator(self._site, record.in_place())(share.weight).canonical()).numerator

    def _total_weight(self, share: Share, amount: Datum) -> Whole:
        total, bound = Var(Int.of(0, _REMAINDER_BITS)), 0
        with self._rows.each_of_event() as record:
            weight = self._weight(share, record)
            self._site.fail(weight.value < 0, "allocate has a negative weight")
            total.value += weight.value.signed(_REMAINDER_BITS)
            bound = weight.bound * ROWS_MAX
        self._site.fail(total.value == 0, "allocate has no row with a weight to take ", amount)
        return Whole(total.value, bound)

    def _split(self, column: int, share: Share, amount: Datum) -> None:
        total, whole = self._total_weight(share, amount), abs(Exact.of(amount.canonical()).numerator)
        bits = amount.number.bits
        unit, left = select(amount.number < 0, Int.of(-1, bits), Int.of(1, bits)), Var(whole.value.signed(bits))
        with self._rows.each_of_event() as record:
            quotient, remainder = (whole * self._weight(share, record)).divided(total)
            record.set(column, Datum(amount.type, (quotient.value.signed(bits) * unit,), amount.null))
            record.bytes_of("remainder").store(0, remainder.value.signed(_REMAINDER_BITS))
            left.value -= quotient.value.signed(bits)
        with when(left.value != 0):
            root = Var(Int.of(0))
            with count(self._rows.count.value + 1, start=1) as number:
                root.value = self._ranking.insert(root.value, number)
            largest = Cursor(self._ranking, root.value)
            with count(left.value.signed(64)):
                record = self._rows.at(largest.next() - 1)
                record.set(column, Datum(amount.type, (record.get(column).number + unit,)))

    def _precedes(self, a: Int, b: Int) -> Bool:
        first, second = (self._rows.at(n - 1).bytes_of("remainder").load(0, _REMAINDER_BITS) for n in (a, b))
        return (first > second) | (first == second) & (a < b)
