"""Files in and out, exactly once.

In:  watching (whole files) or following (a growing one) -> reading (formats, compression) -> source
Out: sink -> rolling (streams) or window_file -> claims (each output's place, kept beside its files)
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.files.settings import Input, Output, Settings
from postline.adapters.settings import input_of, output_of, parse
from postline.views.plan.program import Element, Program

T = TypeVar("T", Input, Output)


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path = Path()) -> Adapter:
    from postline.adapters.files.sink import FileSink
    from postline.adapters.files.source import FileSource

    given = parse(settings, Settings, folder)
    inputs = _checked("inputs", given.inputs, input_of, program)
    outputs = _checked("outputs", given.outputs, output_of, program)
    if not inputs and not outputs:
        raise SettingsError('Name an input or an output, as in inputs.payments = { watch = "inbox" }.')
    watched = {each.watch.resolve() for _, each in inputs if each.watch}
    for element, output in outputs:
        if output.folder.resolve() in watched:
            message = "This folder is watched, so what is written to it would be posted again."
            raise SettingsError(message, "outputs", element.name, "folder")
    return Adapter(FileSource(inputs) if inputs else None, FileSink(outputs) if outputs else None)


def _checked(
    section: str, tables: Mapping[str, T], find: Callable[[Program, str], Element], program: Program
) -> list[tuple[Element, T]]:
    found: dict[str, tuple[Element, T]] = {}
    for name, table in tables.items():
        element = find(program, name)
        if element.name in found:
            raise SettingsError(f"{element.name} is listed twice.", section, name)
        table.check(element, (section, name))
        found[element.name] = element, table
    return list(found.values())
