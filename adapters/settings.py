"""An adapter's table from the configuration, checked against a msgspec Struct and against the program."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import inspect

from postline.adapters.contract import SettingsError
from postline.views.faults import did_you_mean
from postline.views.plan.program import Access, Element, Program

S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")

_TOML_WORDS = {"object": "table", "str": "string", "int": "integer", "bool": "boolean"}


def parse(settings: Mapping[str, object], shape: type[S], folder: Path) -> S:
    """A setting that is declared as a Path is taken from the program's folder, unless it is absolute."""
    _check(settings, inspect.type_info(shape), ())
    try:
        return msgspec.convert(settings, shape, strict=False, dec_hook=partial(_path, folder))
    except msgspec.ValidationError as error:
        raise SettingsError(str(error)) from None


def _path(folder: Path, _: type, value: object) -> Path:
    if not isinstance(value, str) or not value:
        raise TypeError("Expected a path")
    return folder / value


def _check(value: object, shape: inspect.Type, path: tuple[str, ...]) -> None:
    """Walk the tables, because msgspec's own errors leave out the keys that lead to a fault."""
    if isinstance(shape, inspect.UnionType) and isinstance(value, Mapping):
        shape = next((one for one in shape.types if isinstance(one, inspect.StructType | inspect.DictType)), shape)
    if isinstance(shape, inspect.DictType) and isinstance(value, Mapping):
        for key, item in value.items():
            _check(item, shape.value_type, (*path, key))
    elif isinstance(shape, inspect.StructType):
        if not isinstance(value, Mapping):
            raise SettingsError("This must be a table, such as {}.", *path)
        _check_table(value, shape, path)


def _check_table(table: Mapping[str, object], shape: inspect.StructType, path: tuple[str, ...]) -> None:
    fields = {field.encode_name: field for field in shape.fields}
    for key in table:
        if key not in fields:
            known = f" The settings here are {', '.join(fields)}." if fields else " This table takes none."
            raise SettingsError(f"There is no setting {key}.{did_you_mean(key, fields) or known}", *path, key)
    for declared in msgspec.structs.fields(shape.cls):
        key = declared.encode_name
        if key in table:
            _check(table[key], fields[key].type, (*path, key))
            _check_value(table[key], declared.type, fields[key].type, (*path, key))
        elif declared.required:
            raise SettingsError(f"The setting {key} is missing.", *path)


def _check_value(value: object, annotation: object, shape: inspect.Type, path: tuple[str, ...]) -> None:
    try:
        # Not strict: what the environment supplies is always text.
        msgspec.convert(value, annotation, strict=False, dec_hook=partial(_path, Path()))
    except msgspec.ValidationError as error:
        if isinstance(shape, inspect.LiteralType):
            raise SettingsError(f"This must be one of {', '.join(map(str, shape.values))}.", *path) from None
        reason = re.sub(r"`(\w+)( \| null)?`", lambda word: _TOML_WORDS.get(word[1], word[1]), str(error))
        raise SettingsError(f"{reason.rstrip('.')}.", *path) from None


def inputs_of(program: Program, tables: Mapping[str, T]) -> list[tuple[Element, T, tuple[str, str]]]:
    """For each table under `inputs`: its element, itself, and its path for a SettingsError."""
    return _once_each([(input_of(program, name), table, ("inputs", name)) for name, table in tables.items()])


def outputs_of(program: Program, tables: Mapping[str, T]) -> list[tuple[Element, T, tuple[str, str]]]:
    return _once_each([(output_of(program, name), table, ("outputs", name)) for name, table in tables.items()])


def _once_each(uses: list[tuple[Element, T, tuple[str, str]]]) -> list[tuple[Element, T, tuple[str, str]]]:
    for index, (element, _, path) in enumerate(uses):
        if any(element is earlier for earlier, _, _ in uses[:index]):
            raise SettingsError(f"{element.name} is listed twice.", *path)
    return uses


@contextmanager
def within(*path: str) -> Iterator[None]:
    """A SettingsError from the block is about a setting in this table."""
    try:
        yield
    except SettingsError as error:
        error.path = (*path, *error.path)
        raise


def input_of(program: Program, name: str) -> Element:
    """The element that `inputs.NAME` stands for."""
    element = program.find(name)
    if element is None:
        hint = did_you_mean(name, [element.name for element in program.inputs])
        raise SettingsError(f"The program has no input {name}.{hint}", "inputs", name)
    if element.access is not Access.INPUT:
        raise SettingsError(f"{element.name} is not an INPUT, so nothing can be posted to it.", "inputs", name)
    return element


def output_of(program: Program, name: str) -> Element:
    """The element that `outputs.NAME` stands for."""
    element = program.find(name)
    if element is None:
        hint = did_you_mean(name, [element.name for element in program.elements if element.access is not Access.LOCAL])
        raise SettingsError(f"The program has no stream, window or view {name}.{hint}", "outputs", name)
    if element.access is Access.LOCAL:
        raise SettingsError(f"{element.name} is LOCAL, so it cannot be read.", "outputs", name)
    return element
