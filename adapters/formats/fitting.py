"""Fits an output's columns to the fields of a schema. A value is written exactly, or the output halts."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any

import msgspec
import pyarrow as pa

from postline.adapters.contract import Halted
from postline.adapters.formats.encode import Rows
from postline.adapters.formats.registry import Client
from postline.adapters.formats.settings import SchemaError, Writing
from postline.views.plan.types import Column, Kind

_CHUNK_ROWS = 1 << 12


@dataclass(frozen=True)
class Target:
    """What a field holds. A date is days, a time is ticks, and a decimal is unscaled, until `spell` has them."""

    kind: Kind | None  # None if no column fits it.
    is_nullable: bool
    scale: int = 0  # Of a decimal, or of a time's seconds.
    bounds: tuple[int, int] | None = None
    spell: Callable[[Any], object] | None = None


@dataclass(frozen=True)
class Fit:
    name: str  # The field's.
    column: Column
    target: Target

    def __post_init__(self) -> None:
        own, target = self.column.type, self.target
        if own.is_exact and target.kind in (Kind.INTEGER, Kind.DECIMAL):
            fits = own.scale <= target.scale
        else:
            fits = target.kind in (own.kind, Kind.TEXT)
        if not fits:
            raise SchemaError(f"its field {self.name} cannot hold the {own} column {self.column.name} exactly")

    def values(self, array: pa.Array) -> list[Any]:
        target = self.target
        if array.null_count and not target.is_nullable:
            raise self._halt("NULL")
        values = self._plain(array)
        known = [value for value in values if value is not None]
        if target.bounds and known and (min(known) < target.bounds[0] or max(known) > target.bounds[1]):
            raise self._halt("a value that is out of range")
        spell = target.spell
        return [None if value is None else spell(value) for value in values] if spell else values

    def _plain(self, array: pa.Array) -> list[Any]:
        own, target = self.column.type, self.target
        if target.kind is Kind.TEXT and own.kind is not Kind.TEXT:
            return [None if value is None else _text(value) for value in array.to_pylist()]
        if own.kind in (Kind.TEXT, Kind.DOUBLE, Kind.BOOLEAN):
            return list(array.to_pylist())
        if own.is_wide:
            words = array.view(pa.binary(16)).to_pylist()
            numbers = [word and int.from_bytes(word, "little", signed=True) for word in words]
        else:
            numbers = array.view(pa.int32() if own.kind is Kind.DATE else pa.int64()).to_pylist()
        shift = target.scale - (6 if own.kind is Kind.TIMESTAMP else own.scale)
        factor = 10 ** abs(shift)
        if shift < 0 and any(number and number % factor for number in numbers):
            raise self._halt("a time that is too fine")
        return [n and (n * factor if shift > 0 else n // factor) for n in numbers] if shift else numbers

    def _halt(self, what: str) -> Halted:
        return Halted(f"{self.column.name} has {what} for the field {self.name}. Change the schema to take it.")


def _text(value: object) -> str:
    return format(value, "f") if type(value) is Decimal else msgspec.json.encode(value).decode().strip('"')


def integers(bits: int, *, is_signed: bool = True) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


def identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise SchemaError(f"the name {name} is not only ASCII letters, digits and _")
    return name


def column_for(name: str, columns: Sequence[Column]) -> Column | None:
    return next((column for column in columns if column.name.lower() == name.lower()), None)


class SchemaEncoder:
    """Making one checks the schema, and may raise SchemaError. It is registered when the first row is encoded."""

    def __init__(self, writing: Writing, subject: str, kind: str, text: str, fits: Sequence[Fit]) -> None:
        if not fits:
            raise SchemaError("none of its fields has the name of a column")
        self._writing, self._registration, self._fits = writing, (subject, kind, text), fits

    @cached_property
    def _header(self) -> bytes:
        return Client(self._writing.schema_registry).register(*self._registration) if self._writing.registry else b""

    def write(self, header: bytes, records: Iterator[dict[str, Any]], suffix: bytes) -> list[bytes]:
        raise NotImplementedError

    def encode(self, rows: Rows, suffix: bytes = b"") -> pa.ChunkedArray:
        names, chunks = [fit.name for fit in self._fits], []
        for batch in pa.table(rows).to_batches(_CHUNK_ROWS):
            columns = [fit.values(batch[fit.column.name]) for fit in self._fits]
            records = (dict(zip(names, row, strict=False)) for row in zip(*columns, strict=True))
            try:
                chunks.append(self.write(self._header, records, suffix))
            except (ValueError, TypeError) as error:
                raise Halted(f"A row does not fit its schema: {str(error)[:200]}. Change the schema.") from None
        return pa.chunked_array(chunks, pa.binary())
