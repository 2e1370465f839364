"""Which row a trace's URL means: `column=value`, `_null=column`, and `_key=value` for the rest of the key, in order."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from postline.daemon.commit_loop import CommitLoop
from postline.daemon.copying import nothing, read_window
from postline.daemon.http.filters import apply_filter, parse_filter
from postline.daemon.http.replies import Refusal
from postline.daemon.surroundings import run_on
from postline.views.plan.program import Element

_IN_ORDER, _NULL = "_key", "_null"
Values = dict[str, pa.Array]  # One for each of some columns.


async def key_of(loop: CommitLoop, window: Element, pairs: Sequence[tuple[str, str]]) -> Values:
    """Where readers do not see all of the key, any columns will do that pick out one of the present rows."""
    values = await run_on(loop.executors.background, partial(given_key, window, pairs))
    if _shows_key(window):
        return {column.name: values[column.name] for column in window.key_columns}
    _, rows, _ = await read_window(loop, window.name, None, nothing)
    return await run_on(loop.executors.background, partial(_only_match, window, rows, values))


def _shows_key(window: Element) -> bool:
    return not any(column.hidden for column in window.key_columns)


def given_key(window: Element, pairs: Sequence[tuple[str, str]]) -> Values:
    key = [column for column in window.key_columns if not column.hidden]
    columns = {each.name.lower(): each for each in (key if _shows_key(window) else window.visible_columns)}
    wanted = f"one value for each of {', '.join(each.name for each in key)}" if key else "no key"
    advice = f"A row of {window.name} is traced by {wanted if _shows_key(window) else 'COLUMN=VALUE, once for each'}."
    named = [(value, None) if name == _NULL else (name, value) for name, value in pairs if name != _IN_ORDER]
    if strangers := [name for name, _ in named if name.lower() not in columns]:
        raise Refusal(400, f"{strangers[0]} is not a column of the {'key' if _shows_key(window) else 'view'}. {advice}")
    texts = {columns[name.lower()]: text for name, text in named}
    rest, in_order = [each for each in key if each not in texts], [text for name, text in pairs if name == _IN_ORDER]
    if len(texts) < len(named) or len(in_order) > len(rest) or (len(in_order) < len(rest) and _shows_key(window)):
        raise Refusal(400, advice)
    texts |= dict(zip(rest, in_order, strict=False))
    parsed = parse_filter([*texts], [(column.name, text) for column, text in texts.items() if text is not None])
    return {column.name: parsed.get(column.name, pa.nulls(1, column.type.arrow)) for column in texts}


def _only_match(window: Element, rows: pa.Table, values: Values) -> Values:
    for name, value in values.items():
        rows = rows.filter(rows[name].is_null()) if value.null_count else apply_filter(rows, {name: value})
    if rows.num_rows != 1:
        need = f"{window.name} does not show all of its key, so give COLUMN=VALUE for just one of its present rows"
        raise Refusal(400, f"{need}. {rows.num_rows:,} rows match.")
    return {
        each.name: rows.column(index).combine_chunks()
        for each, index in zip(window.key_columns, window.key, strict=True)
    }
