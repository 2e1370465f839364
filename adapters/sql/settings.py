"""The settings of a SQL adapter, and which of them make sense for a program."""

from typing import Annotated

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.settings import inputs_of, outputs_of
from postline.adapters.tls import Tls
from postline.views.operators.missing_keys import names_missing_key
from postline.views.plan.lineage import selects_into
from postline.views.plan.program import Element, Program

_DAY_SECONDS = 86_400
_Text = Annotated[str, msgspec.Meta(min_length=1, pattern=r"^[^\x00]*$")]
_Seconds = Annotated[float, msgspec.Meta(gt=0, le=_DAY_SECONDS)]


class Input(msgspec.Struct):
    """The settings that are not given are None, so that one for the other kind of input can be refused."""

    table: _Text | None = None
    query: _Text | None = None
    load: bool | None = None
    refresh_seconds: Annotated[float, msgspec.Meta(ge=0)] | None = None
    fetch_missing: bool | None = None
    increasing: _Text | None = None
    poll_seconds: _Seconds | None = None


class _Output(msgspec.Struct):
    table: _Text | None = None


class Settings(msgspec.Struct):
    url: str
    inputs: dict[str, Input] = {}
    outputs: dict[str, _Output] = {}
    tls: Tls | None = None
    timeout_seconds: _Seconds = 60.0
    places_table: _Text = "postline_places"


def checked_inputs(settings: Settings, program: Program) -> list[tuple[Element, Input]]:
    inputs = []
    for element, given, (_, name) in inputs_of(program, settings.inputs):
        if (given.table is None) == (given.query is None):
            raise SettingsError("Give either a table or a query.", "inputs", name)
        kind, others = (
            ("a window", ("increasing", "poll_seconds"))
            if element.is_window
            else ("a stream", ("load", "refresh_seconds", "fetch_missing"))
        )
        for other in others:
            if getattr(given, other) is not None:
                raise SettingsError(f"{element.name} is {kind}, which takes no {other}.", "inputs", name, other)
        if element.is_window:
            _check_window(element, given, program, name)
        elif given.table is None or given.increasing is None:
            raise SettingsError(
                f"{element.name} is a stream, so it needs a table and the column by which the database numbers its "
                'rows, as in { table = "payments", increasing = "id" }. A query cannot tell which rows are new.',
                "inputs",
                name,
            )
        inputs.append((element, given))
    return inputs


def can_fetch(window: Element, program: Program) -> bool:
    return any(asks for _, asks in _lookups(window, program))


def _lookups(window: Element, program: Program) -> list[tuple[str, bool]]:
    """For each lookup of the window: its view, and whether a miss asks for the key."""
    return [
        (element.title, names_missing_key(window, lookup))
        for element in program.elements
        for select in selects_into(program, element)
        for lookup in select.lookups
        if lookup.window == window.name
    ]


def _check_window(window: Element, given: Input, program: Program, name: str) -> None:
    if any(rule.target == window.name for rule in program.rules):
        raise SettingsError(
            f"An INSERT INTO changes {window.name}, and the database's rows would undo that at each start. "
            "Load a window of its own, and join the two.",
            "inputs",
            name,
        )
    if given.fetch_missing and not can_fetch(window, program):
        reason = f"No JOIN parks for the whole key of {window.name}, so no key would be fetched."
        raise SettingsError(reason, "inputs", name, "fetch_missing")
    if given.load is False:
        blind = [title for title, asks in _lookups(window, program) if not asks]
        blind += [element.title for element in program.elements if window.name in element.sources]
        if given.fetch_missing is False or not can_fetch(window, program):
            reason = f"{window.name} would stay empty, since only a JOIN on its whole key fetches a missing row."
            raise SettingsError(reason, "inputs", name, "load")
        if blind:
            reason = f"{window.name} must be loaded, or {blind[0]} would miss the rows that no event has asked for."
            raise SettingsError(reason, "inputs", name, "load")


def output_tables(settings: Settings, program: Program) -> list[tuple[Element, str]]:
    """Each output and its table. A name of ours is in lower case, so that SQL finds it without quotes."""
    outputs = []
    taken = {settings.places_table.lower(): "the places"}
    for element, given, path in outputs_of(program, settings.outputs):
        table = given.table or element.name.lower()
        if table.lower() in taken:
            raise SettingsError(f"The table {table} already holds {taken[table.lower()]}.", *path)
        taken[table.lower()] = element.name
        outputs.append((element, table))
    return outputs
