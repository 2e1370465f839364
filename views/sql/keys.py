"""The key of a view that filters, projects or unites windows.

A row is known by its branch and by its key in that branch's window. Selected columns carry these where they can, and
hidden columns carry the rest.
"""

from collections.abc import Sequence

from postline.views.plan.expressions import Expression, Literal
from postline.views.plan.types import DOUBLE
from postline.views.sql.literals import integer

Values = list[Expression]


def infer_key(
    sources: Sequence[Sequence[Expression]], rows: list[Values], columns: list[Values]
) -> tuple[list[int], list[Values]]:
    """The key's indexes, and the hidden columns that it needs after the selected ones.

    `sources` has each branch's key, and `rows` what it selects.
    `columns` has the same values column by column, in their common types.
    """
    key: list[int] = []
    hidden: list[Values] = []

    def hide(values: Values) -> None:
        key.append(len(columns) + len(hidden))
        hidden.append(values)

    if len(sources) > 1:
        key += [index for index, values in enumerate(columns) if _labels_branches(values)][:1]
        if not key:
            hide([integer(number) for number in range(1, len(sources) + 1)])
    # Each branch's parts that the key still lacks, in order.
    lacking: list[dict[Expression, None]] = [dict.fromkeys(parts) for parts in sources]
    shared = [index for index, values in enumerate(columns) if _carries_keys(index, values, rows, lacking)]
    for branch, parts in enumerate(lacking):
        while parts:
            part = next(iter(parts))
            index = next((index for index in shared if rows[branch][index] == part), None)
            if index is None:
                hide([part if other == branch else Literal(None, part.type) for other in range(len(sources))])
                del parts[part]
            else:
                key.append(index)
                for row, others in zip(rows, lacking, strict=True):
                    others.pop(row[index], None)
    return key, hidden


def _labels_branches(values: Values) -> bool:
    return len({value for value in values if isinstance(value, Literal)}) == len(values)


def _carries_keys(index: int, values: Values, rows: list[Values], keys: list[dict[Expression, None]]) -> bool:
    merges_integers = values[0].type == DOUBLE and any(row[index].type != DOUBLE for row in rows)
    return not merges_integers and all(row[index] in parts for row, parts in zip(rows, keys, strict=True))
