"""Windows in Redis: a string of JSON for each row, under `PREFIX:VIEW:KEY`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.redis.connection import Connection
from postline.adapters.redis.meta import META_NAME
from postline.adapters.redis.sink import RedisSink
from postline.adapters.settings import output_of, parse
from postline.views.plan.program import Element, Program


class _Output(msgspec.Struct):
    pass


class _Settings(msgspec.Struct):
    url: str
    outputs: dict[str, _Output]
    prefix: Annotated[str, msgspec.Meta(min_length=1)] = "postline"


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path = Path()) -> Adapter:
    given = parse(settings, _Settings, folder)
    windows: dict[str, Element] = {}
    for output in given.outputs:
        window = output_of(program, output)
        if not window.is_window:
            cure = "Send it to Kafka, or publish a view of it that has a GROUP BY."
            raise SettingsError(f"{window.name} is a stream, and Redis holds only windows. {cure}", "outputs", output)
        if window.name == META_NAME:
            raise SettingsError(f"The key {given.prefix}:{META_NAME} is taken. Rename the view.", "outputs", output)
        if window.name in windows:
            raise SettingsError(f"{window.name} is listed twice.", "outputs", output)
        windows[window.name] = window
    if not windows:
        raise SettingsError("Name at least one window, as in outputs.balances = {}.", "outputs")
    return Adapter(None, RedisSink(Connection(given.url), given.prefix, list(windows.values())))
