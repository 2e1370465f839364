"""Redis: Streams in and out, and windows as a string of JSON for each row, under `PREFIX:VIEW:KEY`."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.redis.commands import WindowKeys
from postline.adapters.redis.cursor import Cursor
from postline.adapters.redis.entries_out import OutputStream
from postline.adapters.redis.meta import META_NAME
from postline.adapters.redis.sentinel import connection_of
from postline.adapters.redis.settings import Input, Output, Settings
from postline.adapters.redis.sink import RedisSink
from postline.adapters.redis.source import RedisSource
from postline.adapters.settings import input_of, outputs_of, parse
from postline.views.plan.program import Program


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path = Path()) -> Adapter:
    given = parse(settings, Settings, folder)
    if not given.inputs and not given.outputs:
        raise SettingsError("Name at least one input or output, as in outputs.balances = {}.", "outputs")
    return Adapter(_source(given, program) if given.inputs else None, _sink(given, program) if given.outputs else None)


def _source(given: Settings, program: Program) -> RedisSource:
    streams: list[Cursor] = []
    for name, table in given.inputs.items():
        element, path = input_of(program, name), ("inputs", name)
        _check_field(table, path)
        table.check(element, path)
        if any(each.element is element or each.settings.stream == table.stream for each in streams):
            raise SettingsError(f"{element.name}, or the stream {table.stream}, is listed twice.", *path)
        streams.append(Cursor(element, table))
    return RedisSource(connection_of(given), streams)


def _sink(given: Settings, program: Program) -> RedisSink:
    windows: dict[str, WindowKeys] = {}
    streams: dict[str, OutputStream] = {}
    for element, table, path in outputs_of(program, given.outputs):
        if element.name == META_NAME:
            raise SettingsError(f"The key {given.prefix}:{META_NAME} is taken. Rename the view.", *path)
        if element.is_window:
            if msgspec.structs.replace(table, notify=False) != Output():
                raise SettingsError(f"{element.name} is a window, whose only setting is notify.", *path)
            windows[element.name] = WindowKeys(given.prefix, element, notifies=table.notify)
            continue
        if table.notify:
            raise SettingsError(f"{element.name} is a stream, which readers follow with XREAD.", *path, "notify")
        _check_field(table, path)
        table.check(element, path)
        stream = OutputStream(element, table.stream or f"{given.prefix}:{element.name}", table)
        if any(each.key == stream.key for each in streams.values()):
            raise SettingsError("Each output needs a stream of its own.", *path, "stream")
        streams[element.name] = stream
    return RedisSink(connection_of(given), given.prefix, windows, streams)


def _check_field(table: Input | Output, path: tuple[str, ...]) -> None:
    if table.format != "json" and table.field is None:
        raise SettingsError(
            'Name the field of each entry that holds the record, as in field = "data".', *path, "format"
        )
