"""What a batch is asked to do."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from postline.daemon.errors import UserError
from postline.views.faults import did_you_mean
from postline.views.locals import can_show, why_hidden
from postline.views.plan.program import Access, Element, Program
from postline.views.plan.types import Kind

if TYPE_CHECKING:
    from postline.adapters.contract import Sink, Source
    from postline.adapters.files.reading import InputFile
    from postline.adapters.ordering import Order


@dataclass(frozen=True)
class Batch:
    program: Program
    program_folder: Path
    files: Sequence[InputFile]
    window_sources: Sequence[tuple[str, Source]]
    stream_sources: Sequence[tuple[str, Source]]
    outputs: Sequence[Element]
    orders: Mapping[str, Order]
    sinks: Sequence[tuple[str, Sink]]
    workers: int | None = None  # How many shards.
    spark: str | None = None  # The URL of its master.
    spark_folder: Path | None = None

    @property
    def is_split(self) -> bool:
        return self.spark is not None or (self.workers or 1) > 1


def input_named(program: Program, name: str) -> Element:
    element = program.find(name)
    if element is None or element.access is not Access.INPUT:
        names = [each.name for each in program.inputs]
        raise UserError(f"{name} is not an input.{did_you_mean(name, names)} The inputs are {', '.join(names)}.")
    return element


def outputs_named(program: Program, only: Sequence[str] | None, show_local: bool = False) -> list[Element]:
    """Every OUTPUT element, or those named, among which may be input windows."""
    outputs = [e for e in program.elements if e.access is Access.OUTPUT or (show_local and can_show(e))]
    if only is None:
        return outputs
    readable = {
        element.name.lower(): element
        for element in program.elements
        if element in outputs or (element.access is Access.INPUT and element.is_window)
    }
    for name in only:
        if name.lower() not in readable:
            if (element := program.find(name)) and element.access is Access.LOCAL:
                raise UserError(f"--only: {why_hidden(element)}")
            names = [element.name for element in readable.values()]
            raise UserError(
                f"--only: {name} is not an output.{did_you_mean(name, names)} Choose from {', '.join(names)}."
            )
    return [element for name, element in readable.items() if name in map(str.lower, only)]


def order_named(outputs: Sequence[Element], argument: str) -> tuple[str, Order]:
    """From VIEW=COLUMN,COLUMN:desc."""
    name, _, terms = argument.partition("=")
    view = next((each for each in outputs if each.name.lower() == name.lower()), None)
    if view is None:
        hint = did_you_mean(name, [each.name for each in outputs])
        raise UserError(f"--sort: {name} is not written.{hint} Give VIEW=COLUMN,..., such as journal=day,amount:desc.")
    columns = {each.name.lower(): each.name for each in view.visible_columns if each.type.kind is not Kind.LIST}
    order = []
    for term in terms.lower().split(","):
        column = term.strip().removesuffix(":desc").removesuffix(":asc")
        if column not in columns:
            raise UserError(f"--sort: {view.name} has no column {column}. Choose from {', '.join(columns.values())}.")
        order.append((columns[column], term.strip().endswith(":desc")))
    return view.name, order
