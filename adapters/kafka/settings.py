"""A Kafka adapter's settings, checked against the program. A topic serves one input or one output."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.formats.settings import Reading, Writing
from postline.adapters.kafka.access import Access, Sasl, read_access
from postline.adapters.rejects import REJECTS
from postline.adapters.settings import input_of, output_of, parse
from postline.adapters.tls import Tls
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element, Program
from postline.views.plan.types import BIGINT, TIMESTAMP, Column

MARKER_TOPIC = "postline-markers"
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_GAP = re.compile(r"(?P<partition>(?P<topic>.+)\[[0-9]+\])@(?P<first>[0-9]{1,19})-(?P<last>[0-9]{1,19})")
_Name = Annotated[str, msgspec.Meta(min_length=1, max_length=255)]


class InputTable(Reading, kw_only=True):
    topic: str
    key: str | list[str] | None = None
    key_format: Literal["text", "joined", "json", "msgpack", "avro", "protobuf"] | None = None
    headers: dict[str, _Name] = msgspec.field(default_factory=dict)  # For a column, the header that holds it.
    timestamp: str | None = None
    accept_gaps: list[str] = msgspec.field(default_factory=list)
    accept_topic_id: str | None = None


class _OutputTable(Writing, kw_only=True):
    topic: str
    key: str | list[str] | None = None
    headers: dict[str, _Name] = msgspec.field(default_factory=dict)


class _DeadLetters(msgspec.Struct):
    topic: str


class _Table(msgspec.Struct):
    brokers: str | list[str]
    tls: Tls | None = None
    sasl: Sasl | None = None
    group: _Name | None = None
    inputs: dict[str, InputTable] = {}
    outputs: dict[str, _OutputTable] = {}
    dead_letters: _DeadLetters | None = None


@dataclass(frozen=True)
class Input:
    element: Element
    table: InputTable
    key: tuple[Column, ...]  # What the keys of tombstones hold and, if the table names them, those of all records.
    headers: Mapping[Column, str]
    timestamp: Column | None
    gaps: Sequence[tuple[str, range]]  # Offsets of partitions that may be skipped, if they have expired.

    @property
    def topic(self) -> str:
        return self.table.topic

    @property
    def key_format(self) -> str:
        return self.table.key_format or ("text" if len(self.key) == 1 else "joined")


@dataclass(frozen=True)
class Output:
    element: Element
    topic: str
    key: tuple[Column, ...] = ()
    headers: Mapping[Column, str] = field(default_factory=dict)
    writing: Writing = field(default_factory=Writing)

    @property
    def is_keyed(self) -> bool:
        return self.element.is_window or bool(self.key)


@dataclass(frozen=True)
class Settings:
    access: Access
    group: str | None
    inputs: Sequence[Input]
    outputs: Sequence[Output]


def read_settings(settings: Mapping[str, object], program: Program, folder: Path) -> Settings:
    table = parse(settings, _Table, folder)
    access = read_access(table.brokers, table.tls, table.sasl)
    inputs = {("inputs", name): _input(program, name, given) for name, given in table.inputs.items()}
    outputs: dict[tuple[str, ...], Output] = {
        ("outputs", name): _output(program, name, given) for name, given in table.outputs.items()
    }
    if table.dead_letters:
        outputs["dead_letters",] = Output(REJECTS, table.dead_letters.topic)
    if not inputs and not outputs:
        raise SettingsError('This adapter does nothing. Add inputs.NAME = { topic = "..." }, or outputs.NAME.')
    _check_uses([*inputs.items(), *outputs.items()])
    return Settings(access, table.group, list(inputs.values()), list(outputs.values()))


def _input(program: Program, name: str, given: InputTable) -> Input:
    element, path = input_of(program, name), ("inputs", name)
    given.check(element, path)
    key = _columns(element, given.key or (), *path, "key")
    headers = _headers(element, given.headers, *path, "headers")
    times = _columns(element, given.timestamp or (), *path, "timestamp")
    if times and times[0].type not in (TIMESTAMP, BIGINT):
        raise SettingsError(f"{times[0].name} must be a TIMESTAMP, or a BIGINT of milliseconds.", *path, "timestamp")
    named = [*key, *headers, *times]
    if twice := [column.name for column in named if named.count(column) > 1]:
        raise SettingsError(f"{twice[0]} is named twice among key, headers and timestamp.", *path)
    if not key and element.is_window:
        key = tuple(column for column in element.key_columns if column not in named)
    if given.key_format and not key:
        raise SettingsError("Name the columns that the key holds, with the setting key.", *path, "key_format")
    if given.key_format == "text" and len(key) > 1:
        raise SettingsError('A key of several columns is "joined" by colons, or has a format.', *path, "key_format")
    if given.key_format in ("avro", "protobuf") and not given.registry:
        raise SettingsError(f"A key in {given.key_format} needs the setting registry.", *path, "key_format")
    gaps = [_gap(text, given.topic, *path, "accept_gaps") for text in given.accept_gaps]
    return Input(element, given, key, headers, times[0] if times else None, gaps)


def _gap(text: str, topic: str, *path: str) -> tuple[str, range]:
    found = _GAP.fullmatch(text)
    if not found or found["topic"] != topic:
        raise SettingsError(f'Name each gap by its first and last offset, as in "{topic}[0]@120-450".', *path)
    return found["partition"], range(int(found["first"]), int(found["last"]) + 1)


def _output(program: Program, name: str, given: _OutputTable) -> Output:
    element, path = output_of(program, name), ("outputs", name)
    given.check(element, path)
    if element.is_window and given.key is not None:
        message = f"{element.name} is a window, so its records carry its own key. Remove this."
        raise SettingsError(message, *path, "key")
    key = element.key_columns if element.is_window else _columns(element, given.key or (), *path, "key")
    return Output(element, given.topic, key, _headers(element, given.headers, *path, "headers"), given)


def _headers(element: Element, headers: Mapping[str, str], *path: str) -> dict[Column, str]:
    return dict(zip(_columns(element, list(headers), *path), headers.values(), strict=True))


def _columns(element: Element, names: str | Sequence[str], *path: str) -> tuple[Column, ...]:
    columns = {column.name.lower(): column for column in element.visible_columns}
    words = [names] if isinstance(names, str) else names
    for word in words:
        if word.lower() not in columns:
            hint = did_you_mean(word, [column.name for column in columns.values()])
            raise SettingsError(f"{element.name} has no column {word}.{hint}", *path)
    return tuple(columns[word.lower()] for word in words)


def _check_uses(uses: Sequence[tuple[tuple[str, ...], Input | Output]]) -> None:
    for index, (path, use) in enumerate(uses):
        if not _TOPIC.fullmatch(use.topic):
            raise SettingsError("A topic's name is 1 to 249 letters, digits, dots, - and _.", *path, "topic")
        if use.topic == MARKER_TOPIC:
            raise SettingsError(f"Postline keeps its own places in {MARKER_TOPIC}. Use another topic.", *path, "topic")
        for other, earlier in uses[:index]:
            same_side = type(earlier) is type(use)
            if earlier.topic == use.topic:
                harm = "their records would mix" if same_side else "what is published would be posted again"
                message = f"{'.'.join(other)} uses {use.topic} too, so {harm}. Give each a topic of its own."
                raise SettingsError(message, *path, "topic")
            if same_side and earlier.element is use.element:
                raise SettingsError(f"{'.'.join(other)} already stands for {use.element.name}.", *path)
