"""A SELECT whose Logic Text has WRITEs. Each is a branch of the SELECT itself, or a posting rule into a stream."""

from collections.abc import Sequence
from dataclasses import replace

from postline.views.plan.expressions import Expression
from postline.views.sql import operations
from postline.views.sql.conversions import NULL, is_faulty
from postline.views.sql.from_clause import FromClause
from postline.views.sql.joins import plan_rows
from postline.views.sql.outputs import Branch, Output, with_values
from postline.views.sql.parts import draft
from postline.views.sql.query_binder import QueryBinder
from postline.views.sql.rewrites import references_in, substituted
from postline.views.sql.rows import Rows, all_of, conjuncts
from postline.views.sql.selection import Stage, Write
from postline.views.sql.source import Abandoned, Name, Refusal


def plan_filter_writes(clause: FromClause, binder: QueryBinder) -> list[Write]:
    """Plan the WRITEs of WHERE, which see every record, and give the others."""
    writes, source = binder.selection.writes, clause.first.element
    for write in writes:
        if source is None:
            raise Abandoned
        if source.is_window:
            raise Refusal(write.span, "WRITE makes records from those of a stream. Read one, or changes(window).")
        if write.stage is Stage.FILTER:
            if not (write.is_input and write.files):
                raise Refusal(write.span, "A filter can only WRITE(SOURCE=INPUT, DEST=FILE={stream}).")
            rows = Rows(binder.queries.parts, binder.numbering, source)
            rows.place(clause.first.offset, range(len(source.columns)))
            rows = rows if rows.knows(write.condition) else plan_rows(clause, [], binder)
            _post(write, _branches(rows, [write])[0])
    return [write for write in writes if write.stage is not Stage.FILTER]


def plan_writes(writes: list[Write], whole: Branch, qualify: Sequence[Expression]) -> list[Branch]:
    """The SELECT's own branches. `whole` is as bound, and is written last unless there are WRITEs in output logic."""
    row = [output.value for output in whole.outputs]
    if not any(write.stage is Stage.OUTPUT for write in writes):
        writes = [*writes, Write(whole.span, all_of(qualify) or operations.TRUE, row, (), False, Stage.OUTPUT)]
    elif all(write.files for write in writes):
        writes = [*writes, Write(whole.span, operations.FALSE, row, (), False, Stage.OUTPUT)]
    own = []
    for write, branch in zip(writes, _branches(whole.rows, writes), strict=True):
        if write.files:
            _post(write, branch)
            continue
        if write.is_input and len(write.row) != len(row):
            counts = f"The source has {len(write.row)} columns, and this SELECT {len(row)}"
            raise Refusal(write.span, f"{counts}. SELECT *, or write to DEST=FILE={{stream}}.")
        values = [*(output.value for output in branch.outputs), *[NULL] * len(row)]
        own.append(replace(branch, outputs=with_values(whole.outputs, values)))
    return own


def _branches(rows: Rows, writes: Sequence[Write]) -> list[Branch]:
    """The steps are taken once for all of them, and each computes its values only if it is reached."""
    read = [list(map(rows.read, (write.condition, *write.row))) for write in writes]
    if any(is_faulty(*values) for values in read):
        raise Abandoned
    source, steps = rows.source, rows.steps
    if steps and len(writes) > 1:
        needed = references_in(*(value for values in read for value in values)) or rows.columns[:1]
        source, steps = rows.parts.add(draft([rows.select(needed)], None)), []
        moved: dict[Expression, Expression] = {old: replace(old, index=n) for n, old in enumerate(needed)}
        read = [[substituted(value, moved) for value in values] for values in read]
    branches = []
    for write, (condition, *values) in zip(writes, read, strict=True):
        own = Rows(rows.parts, rows.numbering, source)
        own.steps = list(steps)
        own.widen(rows.columns[len(source.columns) :] if steps else ())
        own.keep(conjuncts(condition))
        outputs = [Output(Name(f"COL.{n}", write.span), value, write.span) for n, value in enumerate(values, 1)]
        branches.append(Branch(write.span, own, outputs))
    return branches


def _post(write: Write, branch: Branch) -> None:
    branch.rows.parts.catalog.writes.append((write, branch))
