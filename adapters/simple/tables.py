"""The settings of an adapter that has nothing but a table for each input, or for each output."""

from collections.abc import Mapping
from pathlib import Path
from types import GenericAlias
from typing import TypeVar

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.settings import parse

S = TypeVar("S", bound=msgspec.Struct)


def tables_under(side: str, settings: Mapping[str, object], shape: type[S], folder: Path) -> dict[str, S]:
    whole = msgspec.defstruct("Settings", [(side, GenericAlias(dict, (str, shape)))])
    tables: dict[str, S] = getattr(parse(settings, whole, folder), side)
    if not tables:
        raise SettingsError(f"This adapter does nothing. Add {side}.NAME = {{ ... }}.", side)
    return tables
