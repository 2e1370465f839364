"""Writes Avro: by a schema file, or else by a schema that is made from the columns."""

import io
import json
from collections.abc import Iterator
from functools import partial
from typing import Any, cast

import fastavro
from fastavro.schema import SchemaParseException, UnknownType

from postline.adapters.formats import logical
from postline.adapters.formats.avro.plan import meaning_of, scale_of
from postline.adapters.formats.fitting import Fit, SchemaEncoder, Target, column_for, identifier, integers
from postline.adapters.formats.settings import SchemaError, Writing, schema_text
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, DIGITS_MAX, Column, Kind

_TYPES: dict[Kind, object] = {
    Kind.BOOLEAN: "boolean",
    Kind.INTEGER: "long",
    Kind.DOUBLE: "double",
    Kind.TEXT: "string",
    Kind.DATE: {"type": "int", "logicalType": "date"},
    Kind.TIMESTAMP: {"type": "long", "logicalType": "timestamp-micros"},
}
_KINDS = {"boolean": Kind.BOOLEAN, "double": Kind.DOUBLE, "string": Kind.TEXT, "enum": Kind.TEXT}


class AvroEncoder(SchemaEncoder):
    def __init__(self, element: Element, writing: Writing, subject: str) -> None:
        text, fits = schema_text(writing.schema) if writing.schema else _schema_of(element), []
        try:
            self._schema = fastavro.parse_schema(json.loads(text), named := dict[str, Any]())
            for field in cast(Any, self._schema)["fields"]:
                target = _target(field["type"], named)
                if column := column_for(field["name"], element.visible_columns):
                    fits.append(Fit(field["name"], column, target))
                elif "default" not in field and not target.is_nullable:
                    raise SchemaError(f"its field {field['name']} has no default, and {element.name} no such column")
        except (SchemaParseException, UnknownType, ValueError, LookupError, TypeError, AttributeError) as error:
            raise SchemaError(f"it is not the Avro schema of a record ({type(error).__name__}: {error})") from None
        super().__init__(writing, subject, "AVRO", text, fits)

    def write(self, header: bytes, records: Iterator[dict[str, Any]], suffix: bytes) -> list[bytes]:
        messages = []
        for record in records:
            fastavro.schemaless_writer(datum := io.BytesIO(), self._schema, record)
            messages.append(header + datum.getvalue() + suffix)
        return messages


def _schema_of(element: Element) -> str:
    fields = list(map(_field_of, element.visible_columns))
    return json.dumps({"type": "record", "name": identifier(element.name), "namespace": "postline", "fields": fields})


def _field_of(column: Column) -> dict[str, object]:
    own, name = column.type, identifier(column.name)
    kind = _TYPES.get(own.kind)
    if own.is_exact and own != BIGINT:
        kind = {"type": "bytes", "logicalType": "decimal", "precision": own.precision, "scale": own.scale}
    return {"name": name, "type": ["null", kind], "default": None} if column.nullable else {"name": name, "type": kind}


def _target(schema: Any, named: dict[str, Any]) -> Target:
    branches = schema if isinstance(schema, list) else [schema]
    others = [branch for branch in branches if branch != "null"]
    target = partial(Target, is_nullable=len(others) < len(branches))
    if len(others) != 1:
        return target(None)
    schema = named.get(others[0], {"type": others[0]}) if isinstance(others[0], str) else others[0]
    kind, meaning = schema["type"], meaning_of(schema)
    if meaning in logical.DECIMALS and kind in ("bytes", "fixed"):
        highest = 10 ** schema.get("precision", DIGITS_MAX) - 1
        spell = partial(int.to_bytes, length=schema["size"], signed=True) if kind == "fixed" else logical.decimal_bytes
        return target(Kind.DECIMAL, scale=scale_of(schema), bounds=(-highest, highest), spell=spell)
    if kind not in ("int", "long"):
        return target(_KINDS.get(kind))
    bounds = integers(32 if kind == "int" else 64)
    if ticks := logical.TICKS_PER_SECOND.get(meaning):
        return target(Kind.TIMESTAMP, scale=len(str(ticks)) - 1, bounds=bounds)
    return target(Kind.DATE if meaning in logical.DATES else Kind.INTEGER, bounds=bounds)
