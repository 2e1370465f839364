"""The records, windows and streams that an exit is handed. They behave as those of a compiled rule do.

Rows are fetched one at a time, as they are wanted. The exit's own changes lie over them, and are listed as effects.
"""

from __future__ import annotations

import math
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Context, Decimal
from enum import IntEnum
from typing import Any

from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import BIGINT, DIGITS_MAX, Column, Kind
from postline.views.rules.parameters import by_column, require_writable, updatable_column, whole_key
from postline.views.rules.values import column_named
from postline.views.runtime.messages import decode, encode
from postline.views.sql.literals import Mistyped

Key = tuple[Any, ...]
_WIDE = Context(prec=4 * DIGITS_MAX)
_CLASSES: dict[Kind, tuple[type, ...]] = {
    Kind.BOOLEAN: (bool,),
    Kind.INTEGER: (int, Decimal),
    Kind.DECIMAL: (int, Decimal),
    Kind.DOUBLE: (float, int),
    Kind.TEXT: (str,),
    Kind.DATE: (date,),
    Kind.TIMESTAMP: (datetime,),
}


class Asking(IntEnum):
    """Followed by a parameter's place and a key. The numbers are stored, as are those of Doing."""

    FIND = 0
    FIRST = 1
    NEXT = 2
    LAST = 3
    PREVIOUS = 4


class Doing(IntEnum):
    PUT = 0  # A parameter's place, and a row.
    DELETE = 1  # A parameter's place, and a key.
    REJECT = 2  # A code, and the reason.


class Refusal(Exception):
    """What a window or stream refuses. Unless the exit catches it, the event is rejected with this code."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(reason)
        self.code = code


def message(kind: int, number: int, values: Sequence[object], columns: Sequence[Column]) -> bytes:
    parts = (encode(value, column.type) for value, column in zip(values, columns, strict=True))
    return b"".join([encode(kind, BIGINT), encode(number, BIGINT), *parts])


def _held(value: Any, column: Column) -> object:
    """The value as it would be read back."""
    kind = column.type
    if value is None:
        return None
    is_mistaken = kind.kind is not Kind.BOOLEAN and issubclass(
        type(value), datetime if kind.kind is Kind.DATE else bool
    )
    if is_mistaken or not issubclass(type(value), _CLASSES[kind.kind]):
        raise TypeError(f"{column.name} is {kind}, and cannot hold a {type(value).__name__}")
    if kind.is_exact:
        exact = Decimal(value)
        if not exact.is_finite() or (exact and exact.adjusted() >= kind.precision - kind.scale):
            raise Refusal(Code.ARITHMETIC, f"a value for {column.name} does not fit {kind}")
        if (held := exact.quantize(Decimal(1).scaleb(-kind.scale, _WIDE), context=_WIDE)) != exact:
            raise Refusal(Code.BAD_VALUE, f"{column.name} has {kind.scale} places, and is given more. Round it.")
        if kind == BIGINT and not -(2**63) <= held < 2**63:
            raise Refusal(Code.ARITHMETIC, f"a value for {column.name} does not fit {kind}")
        return int(held) if kind.kind is Kind.INTEGER else held or held.copy_abs()
    if kind.kind is Kind.DOUBLE and not math.isfinite(value := value + 0.0):
        raise Refusal(Code.ARITHMETIC, f"a value for {column.name} does not fit {kind}")
    if kind.kind is Kind.TIMESTAMP:
        if value.utcoffset() is None:
            raise TypeError(f"{column.name} is an instant, so its datetime needs a time zone")
        return value.astimezone(UTC)
    return str.__str__(value) if kind.kind is Kind.TEXT else value


def _stored(value: object, element: Element, column: Column) -> object:
    if value is None and not column.nullable:
        raise Refusal(Code.BAD_VALUE, f"{column.name} is missing or NULL, and {element.name} must have it")
    return _held(value, column)


@dataclass
class Session:
    """One call. Once it is over, the pass has gone on, and nothing may be asked."""

    ask: Callable[[bytes], bytes]
    effects: list[bytes] = field(default_factory=list)
    is_over: bool = False

    def require_open(self) -> None:
        if self.is_over:
            raise RuntimeError("a window or stream can be used only during the call that it was handed to")


class Record:
    __slots__ = ("_Record__columns", "_Record__title", "_Record__values", "_Record__window")

    def __init__(self, title: str, columns: Sequence[Column], values: list[Any], window: ExitWindow | None = None):
        for name, value in (("title", title), ("columns", columns), ("values", values), ("window", window)):
            object.__setattr__(self, f"_Record__{name}", value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_Record__"):  # As `copy` asks, before there is anything.
            raise AttributeError(name)
        try:
            index = column_named(self.__columns, self.__title, name)
        except Mistyped as error:
            raise AttributeError(str(error)) from None
        value, fields = self.__values[index], self.__columns[index].type.fields
        return [Record("An item of this list", fields, item) for item in value] if fields and value else value

    def __setattr__(self, name: str, value: object) -> None:
        if self.__window is None:
            raise AttributeError("Only a row of a window can be changed, not a record.")
        self.__window.update(self.__values, name, value)

    def __repr__(self) -> str:
        shown = (f"{c.name}={value!r}" for c, value in zip(self.__columns, self.__values, strict=True) if not c.hidden)
        return f"{self.__title}({', '.join(shown)})"


class ExitStream:
    def __init__(self, session: Session, place: int, element: Element, common: Mapping[int, object]) -> None:
        self._session, self._place, self._element, self._common = session, place, element, common

    def _values(self, given: Mapping[str, object]) -> list[Any]:
        require_writable(element := self._element)
        values = by_column(element, self._common, given.items())
        return [_stored(values.get(index), element, column) for index, column in enumerate(element.columns)]

    def _do(self, doing: Doing, values: Sequence[object], columns: Sequence[Column]) -> None:
        self._session.require_open()
        self._session.effects.append(message(doing, self._place, values, columns))

    def post(self, /, **columns: object) -> None:
        if self._element.is_window:
            raise AttributeError(f"{self._element.name} is a window. Use insert or upsert.")
        self._do(Doing.PUT, self._values(columns), self._element.columns)


class ExitWindow(ExitStream):
    def __init__(self, session: Session, place: int, element: Element, common: Mapping[int, object]) -> None:
        super().__init__(session, place, element, common)
        self._rows: dict[Key, tuple[Record, list[Any]]] = {}  # Each that the exit has seen or made.
        self._keys: dict[Record, Key] = {}
        self._deleted: set[Key] = set()
        self._added: list[Key] = []  # In order: those that the table does not have.
        self._fronts: dict[bool, Key] = {}  # At each end: the table's rows up to this key have all been deleted.

    def _key_of(self, values: Sequence[object]) -> Key:
        return tuple(values[index] for index in self._element.key)

    def _hold(self, values: list[Any]) -> Key:
        if (key := self._key_of(values)) not in self._rows:
            self._rows[key] = (row := Record(self._element.name, self._element.columns, values, self)), values
            self._keys[row] = key
        return key

    def _ask(self, asking: Asking, key: Sequence[object]) -> Key | None:
        self._session.require_open()
        reply = self._session.ask(message(asking, self._place, key, self._element.key_columns))
        return self._hold(decode(reply, self._element.columns)[0]) if reply else None

    def _stored_keys(self, backwards: bool) -> Iterator[Key]:
        start, step = (Asking.LAST, Asking.PREVIOUS) if backwards else (Asking.FIRST, Asking.NEXT)
        front, is_at_front = self._fronts.get(backwards), True
        if front and self._added and (self._added[-1] > front if backwards else self._added[0] < front):
            front = None  # The walk stops before them, and they may be back by the time it goes on.
        key = self._ask(step, front) if front else self._ask(start, [*map(self._common.get, self._element.key)])
        while key is not None:
            if is_at_front := is_at_front and key in self._deleted and self._fronts.get(backwards) == front:
                self._fronts[backwards] = front = key
            yield key
            key = self._ask(step, key)

    def _walk(self, backwards: bool) -> Iterator[Record]:
        stored, last, added = self._stored_keys(backwards), None, self._added
        waiting = next(stored, None)
        while True:
            if last is None:
                place = len(added) - 1 if backwards else 0
            else:
                place = (bisect_left(added, last) - 1 if backwards else bisect_right(added, last)) if added else 0
            own = added[place] if 0 <= place < len(added) else None
            is_stored = own is None or (waiting is not None and (waiting > own if backwards else waiting < own))
            if (last := waiting if is_stored else own) is None:
                return
            if last not in self._deleted:
                yield self._rows[last][0]
            if is_stored:
                waiting = next(stored, None)

    def __iter__(self) -> Iterator[Record]:
        return self._walk(backwards=False)

    def __reversed__(self) -> Iterator[Record]:
        return self._walk(backwards=True)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return self.first() is not None

    def first(self) -> Record | None:
        return next(iter(self), None)

    def last(self) -> Record | None:
        return next(reversed(self), None)

    def _is_known(self, key: Key) -> bool:
        return key in self._rows or self._ask(Asking.FIND, key) is not None

    def get(self, /, *given: object, **by_name: object) -> Record | None:
        values = whole_key(self._element, self._common, given, by_name)
        try:
            key = tuple(map(_held, values, self._element.key_columns))
        except Refusal:
            return None
        return self._rows[key][0] if None not in key and self._is_known(key) and key not in self._deleted else None

    def _write(self, given: Mapping[str, object], must_be_new: bool) -> Record:
        values = self._values(given)
        if not self._is_known(key := self._key_of(values)):
            self._added.insert(bisect_left(self._added, key), self._hold(values))
        elif must_be_new and key not in self._deleted:
            raise Refusal(Code.KEY_EXISTS, f"{self._element.name} already has {self._spelt(key)}")
        self._do(Doing.PUT, values, self._element.columns)
        row, held = self._rows[key]
        held[:] = values
        if key in self._deleted:
            self._deleted.remove(key)
            self._fronts.clear()
        return row

    def insert(self, /, **columns: object) -> Record:
        return self._write(columns, must_be_new=True)

    def upsert(self, /, **columns: object) -> Record:
        return self._write(columns, must_be_new=False)

    def update(self, values: list[Any], name: str, value: object) -> None:
        element, index = self._element, updatable_column(self._element, name)
        if (key := self._key_of(values)) in self._deleted:
            raise Refusal(Code.KEY_MISSING, f"{element.name} has no row with {self._spelt(key)}")
        changed = [*values[:index], _stored(value, element, element.columns[index]), *values[index + 1 :]]
        self._do(Doing.PUT, changed, element.columns)
        values[:] = changed

    def delete(self, row: Record, /) -> None:
        require_writable(self._element)
        if (key := self._keys.get(row)) is None:
            raise TypeError(f"This is not a row of {self._element.name}.")
        if key not in self._deleted:
            self._do(Doing.DELETE, key, self._element.key_columns)
            self._deleted.add(key)

    def _spelt(self, key: Key) -> str:
        values = (f"'{value}'" if isinstance(value, str) else value for value in key)
        return ", ".join(f"{c.name} = {value}" for c, value in zip(self._element.key_columns, values, strict=True))
