"""One SELECT: each row of its source goes through the steps, each of which is a `with` block around the next."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial

from postline.views.functions.evaluator import Evaluator
from postline.views.functions.site import Site
from postline.views.operators.allocate import AllocateStep
from postline.views.operators.lookup import LookupStep
from postline.views.operators.totals import Totals
from postline.views.plan.program import Element
from postline.views.plan.selects import Allocate, Filter, Lookup, Running, Select, Step, Unnest
from postline.views.runtime.datum import Row, joined
from postline.views.runtime.lists import each_struct
from postline.views.runtime.rows import LIVE
from postline.views.runtime.table import Reach, Table
from postline.views.staging import Bool, when

Stage = Callable[[Site, Row], AbstractContextManager[Row]]


class Pipe:
    def __init__(
        self, site: Site, select: Select, source: Element, look_up: Callable[[Site, Lookup], LookupStep]
    ) -> None:
        self.select, self._site, self._look_up = select, site, look_up
        self.lookups: list[LookupStep] = []
        self.tables: list[Table] = []
        self.running: list[tuple[Running, Totals, Table]] = []
        self.reaches: list[Reach] = []
        self._types = [column.type for column in source.columns]
        self._stages = [self._stage(step) for step in select.steps]

    @contextmanager
    def each_selected(self, row: Row, retracts: Bool) -> Iterator[Row]:
        site = self._site.repeating(retracts)
        with _through(self._stages, site, row) as extended:
            yield [*map(Evaluator(site, extended), self.select.columns)]

    def _stage(self, step: Step) -> Stage:
        match step:
            case Filter():
                return partial(_filter, step)
            case Lookup():
                self.lookups.append(lookup := self._look_up(self._site, step))
                key = {lookup.window.stored_index(column): value for column, value in step.keys}
                self.reaches.append((lookup.window.table, key))
                self._types += [each.type for each in step.aggregates or lookup.window.element.columns]
                return lambda _, row: lookup.apply(row)
            case Unnest():
                self._types += [field.type for field in step.items.type.fields]
                return partial(_unnest, step)
            case Running():
                totals = Totals(self._site, step.partition, step.aggregates)
                self.tables += [table := Table(self._site.arena, totals.columns, totals.key), *totals.bags]
                self.running.append((step, totals, table))
                self.reaches += totals.reaches(table)
                self._types += [aggregate.type for aggregate in step.aggregates]
                return partial(_running, totals, table)
            case Allocate():
                fan_out = partial(_through, [self._stage(inner) for inner in step.steps], self._site)
                self._types += [share.amount.type for share in step.shares]
                allocation = AllocateStep(self._site, step.shares, fan_out, self._types)
                return lambda _, row: allocation.apply(row)


@contextmanager
def _through(stages: Sequence[Stage], site: Site, row: Row) -> Iterator[Row]:
    with ExitStack() as blocks:
        for stage in stages:
            row = blocks.enter_context(stage(site, row))
        yield row


@contextmanager
def _filter(step: Filter, site: Site, row: Row) -> Iterator[Row]:
    with when(Evaluator(site, row)(step.condition).is_true):
        yield row


@contextmanager
def _unnest(step: Unnest, site: Site, row: Row) -> Iterator[Row]:
    with each_struct(Evaluator(site, row)(step.items), step.items.type, at_least_one=step.outer) as fields:
        site.fan_out()
        yield joined(row, fields)


@contextmanager
def _running(totals: Totals, table: Table, _: Site, row: Row) -> Iterator[Row]:
    key = totals.key_of(row)
    partition = table.obtain(key)
    partition["state"] = LIVE
    totals.fold(partition, key, row)
    totals.finish(partition)
    yield joined(row, totals.read(partition)[len(key) :])
