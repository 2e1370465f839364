"""Files in and out, exactly once.

In:  watching (whole files) or following (a growing one) -> reading (formats, compression) -> source
Out: sink -> rolling (a stream's files, or a window's) -> claims (each output's place, kept beside its files)
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.files.settings import Input, Output, Settings
from postline.adapters.settings import inputs_of, outputs_of, parse
from postline.views.plan.program import Element, Program

T = TypeVar("T", Input, Output)


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
    from postline.adapters.files.sink import FileSink
    from postline.adapters.files.source import FileSource

    given = parse(settings, Settings, folder)
    inputs = _checked(inputs_of(program, given.inputs))
    outputs = _checked(outputs_of(program, given.outputs))
    if not inputs and not outputs:
        raise SettingsError('Name an input or an output, as in inputs.payments = { watch = "inbox" }.')
    watched = {each.watch.resolve() for _, each in inputs if each.watch}
    for element, output in outputs:
        if output.folder.resolve() in watched:
            message = "This folder is watched, so what is written to it would be posted again."
            raise SettingsError(message, "outputs", element.name, "folder")
    return Adapter(FileSource(inputs) if inputs else None, FileSink(outputs) if outputs else None)


def _checked(uses: list[tuple[Element, T, tuple[str, str]]]) -> list[tuple[Element, T]]:
    for element, table, path in uses:
        table.check(element, path)
    return [(element, table) for element, table, _ in uses]
