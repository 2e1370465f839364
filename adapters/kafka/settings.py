"""A Kafka adapter's settings, checked against the program. A topic serves one input or one output."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.settings import input_of, output_of, parse
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element, Program
from postline.views.plan.types import Column

MARKER_TOPIC = "postline-markers"
_DEFAULT_PORT = 9092
_BROKER = re.compile(r"(?:\[(?P<bracketed>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")

Broker = tuple[str, int]


@dataclass(frozen=True)
class Input:
    element: Element
    topic: str
    format: Literal["json", "msgpack"]


@dataclass(frozen=True)
class Output:
    element: Element
    topic: str
    key: tuple[Column, ...]

    @property
    def is_keyed(self) -> bool:
        return self.element.is_window or bool(self.key)


class _InputTable(msgspec.Struct):
    topic: str
    format: Literal["json", "msgpack"] = "json"


class _OutputTable(msgspec.Struct):
    topic: str
    key: list[str] | None = None


class _Table(msgspec.Struct):
    brokers: str | list[str]
    inputs: dict[str, _InputTable] = {}
    outputs: dict[str, _OutputTable] = {}


def read_settings(
    settings: Mapping[str, object], program: Program, folder: Path
) -> tuple[list[Broker], list[Input], list[Output]]:
    table = parse(settings, _Table, folder)
    addresses = table.brokers.split(",") if isinstance(table.brokers, str) else table.brokers
    brokers = [_broker(address.strip()) for address in addresses or [""]]
    inputs = [Input(input_of(program, name), given.topic, given.format) for name, given in table.inputs.items()]
    outputs = [_output(program, name, given) for name, given in table.outputs.items()]
    if not inputs and not outputs:
        raise SettingsError('This adapter does nothing. Add inputs.NAME = { topic = "..." }, or outputs.NAME.')
    paths = [*(("inputs", name) for name in table.inputs), *(("outputs", name) for name in table.outputs)]
    _check_uses(paths, [*inputs, *outputs])
    return brokers, inputs, outputs


def _broker(address: str) -> Broker:
    found = _BROKER.fullmatch(address)
    if not found or not 0 < (port := int(found["port"] or _DEFAULT_PORT)) < 1 << 16:
        raise SettingsError("Give each broker as host:port, with commas between them.", "brokers")
    return found["bracketed"] or found["host"], port


def _output(program: Program, name: str, given: _OutputTable) -> Output:
    element, path = output_of(program, name), ("outputs", name, "key")
    if given.key is None:
        return Output(element, given.topic, element.key_columns if element.is_window else ())
    if element.is_window:
        raise SettingsError(f"{element.name} is a window, so its records carry its own key. Remove this.", *path)
    columns = {column.name.lower(): column for column in element.visible_columns}
    for word in given.key:
        if word.lower() not in columns:
            hint = did_you_mean(word, [column.name for column in columns.values()])
            raise SettingsError(f"{element.name} has no column {word}.{hint}", *path)
    return Output(element, given.topic, tuple(columns[word.lower()] for word in given.key))


def _check_uses(paths: Sequence[tuple[str, str]], uses: Sequence[Input | Output]) -> None:
    for index, (path, use) in enumerate(zip(paths, uses, strict=True)):
        if not _TOPIC.fullmatch(use.topic):
            raise SettingsError("A topic's name is 1 to 249 letters, digits, dots, - and _.", *path, "topic")
        if use.topic == MARKER_TOPIC:
            raise SettingsError(f"Postline keeps its own places in {MARKER_TOPIC}. Use another topic.", *path, "topic")
        for (side, name), earlier in zip(paths, uses[:index], strict=False):
            if earlier.topic == use.topic:
                harm = "their records would mix" if side == path[0] else "what is published would be posted again"
                message = f"{side}.{name} uses {use.topic} too, so {harm}. Give each a topic of its own."
                raise SettingsError(message, *path, "topic")
            if side == path[0] and earlier.element is use.element:
                raise SettingsError(f"{side}.{name} already stands for {use.element.name}.", *path)
