"""A window that restates may reach streams by ASOF JOIN alone, since a replay has its late rows from the start."""

from postline.views.plan.lineage import opened_windows, selects_into, upstream_windows
from postline.views.plan.program import Program
from postline.views.sql.catalog import Catalog


def check_restating(program: Program, catalog: Catalog) -> None:
    for name, span in catalog.restating.items():
        window = program[name]
        if window.retention or window.event_time is not None or any(rule.target == name for rule in program.rules):
            catalog.faults.add(span, f"{name} can restate only if it has no retention, event_time or INSERT INTO.")
        for procedure in program.procedures:
            if name in upstream_windows(program, opened_windows(program, [procedure])):
                cure = "Read it by ASOF JOIN, in a view for the rule, or use 'keep'."
                catalog.faults.add(
                    span, f"{procedure.name} reads {name} as it stands, which restating would alter. {cure}"
                )
        for element in program.elements:
            lookups = (lookup for select in selects_into(program, element) for lookup in select.lookups)
            read = [lookup.window for lookup in lookups if not lookup.as_of] + [element.changes_of or ""]
            if name in upstream_windows(program, read):
                cure = "Read it by ASOF JOIN, or use 'keep'."
                catalog.faults.add(
                    span, f"{element.title} reads {name} as it stands, which restating would alter. {cure}"
                )
