"""Gives their usual spellings to the values in Kafka Connect's JSON: decimals in base64, and times as numbers.

Without a schema, base64 does not tell its scale, and `1050` may be base64 or digits. Neither is guessed.
"""

import binascii
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import msgspec

from postline.adapters.formats import logical
from postline.adapters.formats.fields import Refusal
from postline.adapters.formats.reasons import shown
from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import Kind

Spell = Callable[[Any], object]
_BASE64 = re.compile(r"[A-Za-z0-9+/]+={0,2}")


class Shape(msgspec.Struct):
    """A schema."""

    name: str | None = None
    field: str = ""
    parameters: dict[str, str] = {}
    fields: list["Shape"] = []
    items: "Shape | None" = None


def spell_fields(spells: Mapping[str, Spell], row: Any) -> object:
    if type(row) is dict:
        for name, spell in spells.items():
            if (value := row.get(name)) is not None:
                row[name] = spell(value)
    return row


def by_schema(shape: Shape) -> Spell | None:
    if shape.name in logical.DECIMALS:
        try:
            return partial(_decimal, int(shape.parameters["scale"]))
        except (KeyError, ValueError):
            raise Refusal(Code.UNREADABLE, f"the event's schema gives the decimal {shape.field} no scale") from None
    if shape.name == logical.VARIABLE_DECIMAL:
        return _variable_decimal
    if shape.name in logical.DATES:
        return _date
    if ticks := logical.TICKS_PER_SECOND.get(shape.name or ""):
        return lambda value: logical.instant_of(value, ticks) if type(value) is int else value
    if shape.items and (item := by_schema(shape.items)):
        return lambda value: list(map(item, value)) if type(value) is list else value
    spells = {field.field: spell for field in shape.fields if (spell := by_schema(field))}
    return partial(spell_fields, spells) if spells else None


def without_schema(element: Element, paths: Sequence[str], decimals: Mapping[str, int] | str) -> dict[str, Spell]:
    """By the columns' own types, and the setting `decimals`."""
    scales = {} if isinstance(decimals, str) else {name.lower(): scale for name, scale in decimals.items()}
    spells: dict[str, Spell] = {}
    for column, path in zip(element.columns, paths, strict=False):
        if column.name.lower() in scales:
            spells[path] = partial(_decimal, scales[column.name.lower()])
        elif column.type.kind is Kind.DATE:
            spells.setdefault(path, _date)
        elif (column.type.is_exact or column.type.kind is Kind.DOUBLE) and decimals != "string":
            spells.setdefault(path, partial(_number, column.name))
    return spells


def _date(value: object) -> object:
    return logical.date_of(value) if type(value) is int else value


def _decimal(scale: int, value: object) -> object:
    if type(value) is not str:
        return _variable_decimal(value)  # Or a number, as the converter may be told to write.
    try:
        return logical.decimal_of(binascii.a2b_base64(value, strict_mode=True), scale)
    except ValueError:
        return logical.misfit(f"not base64: {value[:40]}")


def _variable_decimal(value: Any) -> object:
    is_one = type(value) is dict and type(value.get("scale")) is int and type(value.get("value")) is str
    return _decimal(value["scale"], value["value"]) if is_one else value


def _number(name: str, value: object) -> object:
    if type(value) is int:
        return value
    if type(value) is str and _BASE64.fullmatch(value) and len(value) % 4 == 0:
        raise Refusal(
            Code.BAD_VALUE,
            f"{name}: {shown(value.encode())} may be a decimal in base64, and the event has no schema to say: set "
            f'decimals = {{ {name} = SCALE }} to its scale in the database, or decimals = "string" if it is digits',
        )
    return _variable_decimal(value)
