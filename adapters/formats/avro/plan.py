"""Turns a writer's schema into steps that rewrite its records as JSON. A new schema thus compiles no machine code."""

import json
import struct
from collections.abc import Collection, Sequence
from enum import IntEnum
from typing import Any

from postline.adapters.formats import logical
from postline.adapters.formats.encode_row import STRIDE
from postline.adapters.formats.settings import SchemaError

STEP = struct.Struct("5q")  # An Act, its two numbers, and the start and length of the text to write before it.
VARIABLE = -1  # A size that the record gives.


class Act(IntEnum):
    CHOOSE = 0  # Read an index below the first number, and pass over that many steps.
    JUMP = 1  # To the step that the first number names.
    TEXT = 2
    INTEGER = 3
    DECIMAL = 4  # Its size and scale.
    INSTANT = 5  # Its ticks a second.
    CALL = 6
    RETURN = 7
    DATE = 8
    BOOLEAN = 9
    FLOAT = 10  # Its size.
    BYTES = 11  # Its size.
    SCALED_DECIMAL = 12  # A scale, then the bytes.
    OPEN = 13  # An array or a map.
    NEXT = 14  # Go on to an item, or else write the bracket that is the second number, and jump.


_PLAIN = {
    "string": (Act.TEXT, 0),
    "int": (Act.INTEGER, 0),
    "long": (Act.INTEGER, 0),
    "boolean": (Act.BOOLEAN, 0),
    "float": (Act.FLOAT, 4),
    "double": (Act.FLOAT, 8),
}


def plan_of(texts: Sequence[str], wanted: Collection[str]) -> bytes:
    """For the last schema, which may refer to the others. A field goes by an alias if only that is `wanted`."""
    planner = _Planner(wanted)
    try:
        entry = planner.step(Act.JUMP)
        for text in texts[:-1]:
            planner.value(json.loads(text), "")
        planner.land(entry)
        planner.value(json.loads(texts[-1]), "")
        planner.step(Act.RETURN)
        return planner.packed()
    except KeyError as error:
        raise SchemaError(f"it is not a valid Avro schema: {error} is missing, or is not a type") from None
    except (ValueError, TypeError, AttributeError, RecursionError, struct.error) as error:
        raise SchemaError(f"it is not a valid Avro schema: {error}") from None


class _Planner:
    def __init__(self, wanted: Collection[str]) -> None:
        self._wanted, self._pending = wanted, ""
        self._steps: list[list[int]] = []
        self._texts = bytearray()
        self._named: dict[str, int] = {}

    def packed(self) -> bytes:
        """The steps, and then their texts."""
        texts_start = STEP.size * len(self._steps)
        steps = (STEP.pack(*step[:3], texts_start + step[3], step[4]) for step in self._steps)
        return b"".join([*steps, self._texts, bytes(STRIDE)])

    def step(self, act: Act, first: int = 0, second: int = 0) -> int:
        text, self._pending = self._pending.encode(), ""
        self._steps.append([act, first, second, len(self._texts), len(text)])
        self._texts += text
        return len(self._steps) - 1

    def land(self, *jumps: int) -> None:
        """Aim these at the step to come. No text is pending."""
        for jump in jumps:
            self._steps[jump][1] = len(self._steps)

    def value(self, schema: Any, namespace: str) -> None:
        if isinstance(schema, list):
            self._choice(schema, namespace)
            return
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind = schema["type"]
        if not isinstance(kind, str):
            self.value(kind, namespace)
        elif kind in ("record", "error", "enum", "fixed"):
            self._define(schema, namespace)
        elif kind in ("array", "map"):
            self._items(schema, namespace)
        elif kind == "null":
            self._pending += "null"
        elif kind == "bytes":
            self._bytes(schema, VARIABLE)
        elif kind in ("int", "long") and meaning_of(schema) in logical.DATES:
            self.step(Act.DATE)
        elif kind == "long" and meaning_of(schema) in logical.TICKS_PER_SECOND:
            self.step(Act.INSTANT, logical.TICKS_PER_SECOND[meaning_of(schema)])
        elif kind in _PLAIN:
            self.step(*_PLAIN[kind])
        else:
            self.step(Act.CALL, self._named.get(f"{namespace}.{kind}") or self._named[kind])

    def _define(self, schema: dict[str, Any], namespace: str) -> None:
        name, namespace = schema["name"], schema.get("namespace", namespace)
        name = name if "." in name or not namespace else f"{namespace}.{name}"
        call, over = self.step(Act.CALL), self.step(Act.JUMP)
        self.land(call)
        self._named[name] = len(self._steps)
        if schema["type"] == "enum":
            self._choice([_Symbol(symbol) for symbol in schema["symbols"]], "")
        elif schema["type"] == "fixed":
            self._bytes(schema, max(schema["size"], 0))
        elif name == logical.VARIABLE_DECIMAL and [each["type"] for each in schema["fields"]] == ["int", "bytes"]:
            self.step(Act.SCALED_DECIMAL)
        else:
            self._fields(schema["fields"], name.rpartition(".")[0])
        self.step(Act.RETURN)
        self.land(over)

    def _fields(self, fields: list[dict[str, Any]], namespace: str) -> None:
        own = {field["name"].lower() for field in fields}
        self._pending += "{"
        for index, field in enumerate(fields):
            names = [field["name"], *(alias for alias in field.get("aliases", ()) if alias.lower() not in own)]
            name = next((name for name in names if name.lower() in self._wanted), field["name"])
            self._pending += f"{',' if index else ''}{json.dumps(name, ensure_ascii=False)}:"
            self.value(field["type"], namespace)
        self._pending += "}"

    def _choice(self, branches: list[Any], namespace: str) -> None:
        self.step(Act.CHOOSE, len(branches))
        exits = []
        for jump, branch in [(self.step(Act.JUMP), branch) for branch in branches]:
            self.land(jump)
            if isinstance(branch, _Symbol):
                self._pending += json.dumps(branch)
            else:
                self.value(branch, namespace)
            exits.append(self.step(Act.JUMP))
        self.land(*exits)

    def _items(self, schema: dict[str, Any], namespace: str) -> None:
        is_map = schema["type"] == "map"
        self._pending += "{" if is_map else "["
        self.step(Act.OPEN)
        head = self.step(Act.NEXT, 0, ord("}" if is_map else "]"))
        if is_map:
            self.step(Act.TEXT)
            self._pending += ":"
        self.value(schema["values" if is_map else "items"], namespace)
        self._pending += ","
        self.step(Act.JUMP, head)
        self.land(head)

    def _bytes(self, schema: dict[str, Any], size: int) -> None:
        if meaning_of(schema) in logical.DECIMALS:
            self.step(Act.DECIMAL, size, scale_of(schema))
        else:
            self.step(Act.BYTES, size)


class _Symbol(str):
    """Of an enum."""


def meaning_of(schema: dict[str, Any]) -> str:
    """Its logical type, or else the name that Kafka Connect gave it."""
    return str(schema.get("logicalType") or schema.get("connect.name"))


def scale_of(schema: dict[str, Any]) -> int:
    return int(schema.get("scale", schema.get("connect.parameters", {}).get("scale", 0)))
