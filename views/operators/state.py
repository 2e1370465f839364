"""What an engine keeps between events, by the names that snapshots store: its views' part, and its inputs'."""

from collections import Counter

from postline.views.operators.dataflow import Dataflow
from postline.views.operators.ids import LastingIds, RecentIds
from postline.views.operators.join import MATCHES
from postline.views.operators.posting_pass import PostingPass
from postline.views.operators.uses import USE_PREFIX
from postline.views.runtime.rows import Rows
from postline.views.staging import Cell

_FIRST_AFFECTED, _MISSES = "first affected", "misses"


def is_guide(name: str) -> bool:
    """Whether a stored column or counter only guides restating or a join, and may differ where results do not."""
    is_counter = name == _FIRST_AFFECTED or f".{_MISSES} " in name or name.endswith(".late rows")
    return is_counter or name.startswith(USE_PREFIX) or name == MATCHES


def view_state(dataflow: Dataflow) -> dict[str, Rows]:
    parts, rules = {name: node.tables for name, node in dataflow.nodes.items()}, Counter[str]()
    for rule, pipe in dataflow.rules:
        rules[rule.target] += bool(pipe.tables)
        parts.setdefault(f"{rule.target} rule {rules[rule.target]}", pipe.tables)
    return {f"{name.lower()}.{n}": table for name, tables in parts.items() for n, table in enumerate(tables)}


def view_cells(dataflow: Dataflow) -> dict[str, Cell]:
    cells = {"nulled": dataflow.workspace.values_nulled, _FIRST_AFFECTED: dataflow.lateness.first_affected}
    for name, window in dataflow.windows.items():
        misses = (cell for uses in window.uses.values() for cell in uses.cells)
        cells |= {f"{name.lower()}.{_MISSES} {n}": cell for n, cell in enumerate(misses)}
    return cells | _clock_cells(dataflow, of_windows=True)


def input_state(posting_pass: PostingPass) -> dict[str, Rows]:
    state: dict[str, Rows] = {"waits": posting_pass.waits}
    for source in posting_pass.inputs:
        if isinstance(source.ids, RecentIds):
            state[f"{source.element.name.lower()}.recent ids"] = source.ids.rows
        if source.parked:
            state[f"{source.element.name.lower()}.parked"] = source.parked
    return state


def input_cells(dataflow: Dataflow, posting_pass: PostingPass) -> dict[str, Cell]:
    cells = {f"{name.lower()}.late rows": cell for name, cell in dataflow.lateness.late_rows.items()}
    for source in posting_pass.inputs:
        name = source.element.name.lower()
        if isinstance(source.ids, RecentIds):
            cells[f"{name}.forgotten"] = source.ids.forgotten
        elif isinstance(source.ids, LastingIds):
            cells |= {f"{name}.id key": source.ids.key, f"{name}.spills": source.ids.spills}
    return cells | _clock_cells(dataflow, of_windows=False)


def _clock_cells(dataflow: Dataflow, *, of_windows: bool) -> dict[str, Cell]:
    """A stream has a clock only to forget ids."""
    clocks = (each for each in dataflow.clocks.all.items() if dataflow.program[each[0]].is_window == of_windows)
    return {f"{name.lower()}.{part}": cell for name, clock in clocks for part, cell in clock.cells.items()}
