"""The settings that say how records are spelled. An adapter's input and output tables subclass these."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.tls import Tls
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element


class Registry(msgspec.Struct, frozen=True, kw_only=True):
    url: str
    username: str | None = None
    password: str | None = None
    token: str | None = None
    tls: Tls | None = None

    def __repr__(self) -> str:
        return "Registry(...)"


class Reading(msgspec.Struct, kw_only=True):
    format: Literal["json", "msgpack", "avro", "protobuf", "debezium", "arrow", "copybook"] = "json"
    columns: dict[str, str] = {}  # For a column, the field that holds it, with dots between nested names.
    registry: str | Registry | None = None
    schema: Path | None = None
    copybook: Path | None = None
    encoding: str | None = None

    def check(self, element: Element, path: Sequence[str]) -> None:
        """`path` leads to this table. It compiles nothing, and leaves the network alone."""
        names = [*(column.name for column in element.columns), "_op"]
        for name in self.columns:
            if name.lower() not in map(str.lower, names):
                message = f"{element.name} has no column {name}.{did_you_mean(name, names)}"
                raise SettingsError(message, *path, "columns", name)


class Writing(msgspec.Struct, kw_only=True):
    format: Literal["json", "msgpack", "avro", "protobuf"] = "json"
    registry: str | Registry | None = None
    schema: Path | None = None

    def check(self, element: Element, path: Sequence[str]) -> None:
        """As for Reading."""
        if self.format in ("json", "msgpack") and (self.registry or self.schema):
            raise SettingsError(f"The format {self.format} has no schema.", *path, "format")
