"""Finds an adapter's code by its `type`: built in, or offered by an installed package. Only what is used is imported.

An entry point in the group `postline.adapters` names the type, and gives a module or class that has `build`.
"""

import importlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from postline.adapters.contract import Adapter, SettingsError
from postline.views.plan.program import Program

if TYPE_CHECKING:
    from importlib.metadata import EntryPoints

Builder = Callable[[str, Mapping[str, object], Program, Path], Adapter]

_BUILT_IN = ("kafka", "redis", "mqtt", "tcp", "webhook", "smtp", "sql", "files")
_EXTRAS = {"aiosmtplib": "smtp"}  # By the library that is missing.


def is_type(kind: str) -> bool:
    return kind in _BUILT_IN or kind in _offered().names


def type_names() -> list[str]:
    return [*_BUILT_IN, *sorted(_offered().names.difference(_BUILT_IN))]


def builder(kind: str) -> Builder:
    try:
        owner = importlib.import_module(f"postline.adapters.{kind}") if kind in _BUILT_IN else _load(kind)
        build: Builder = owner.build
    except (ImportError, AttributeError) as error:
        if isinstance(error, ModuleNotFoundError) and (extra := _EXTRAS.get(str(error.name))):
            raise SettingsError(f"This needs an extra: pip install 'postline[{extra}]'.", "type") from None
        raise SettingsError(f"The type {kind} cannot be loaded: {error}.", "type") from None
    return build


def _load(kind: str) -> Any:
    offers = _offered().select(name=kind)
    if len(targets := sorted({offer.value for offer in offers})) > 1:
        raise SettingsError(f"Both {targets[0]} and {targets[1]} offer this type. Uninstall one.", "type")
    return offers[kind].load()


def _offered() -> "EntryPoints":
    from importlib.metadata import entry_points  # Slow to import and to ask, and most programs never need it.

    return entry_points(group="postline.adapters")
