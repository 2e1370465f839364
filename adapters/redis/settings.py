"""The adapter's table in the configuration."""

from typing import Annotated, Literal

import msgspec

from postline.adapters.formats import Reading, Writing
from postline.adapters.tls import Tls

_Name = Annotated[str, msgspec.Meta(min_length=1)]


class Input(Reading, kw_only=True):
    stream: _Name
    field: _Name | None = None  # The one that holds the record. Without it, an entry's fields are the columns.
    removed: Literal["halt", "skip"] = "halt"  # When entries have gone before they were read.


class Output(Writing, kw_only=True):
    stream: _Name | None = None
    field: _Name | None = None
    maxlen: Annotated[int, msgspec.Meta(ge=1, lt=2**62)] | None = None
    notify: bool = False


class Settings(msgspec.Struct, kw_only=True):
    url: str
    username: str | None = None
    password: str | None = None
    tls: Tls | None = None
    sentinels: list[str] = []
    prefix: _Name = "postline"
    inputs: dict[str, Input] = {}
    outputs: dict[str, Output] = {}
