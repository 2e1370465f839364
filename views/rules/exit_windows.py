"""The windows and streams that an exit is handed. They behave as those of a compiled rule do.

Rows are fetched one at a time, as they are wanted. The exit's own changes lie over them, and are listed as effects.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from postline.views.events import Code
from postline.views.plan.program import Element
from postline.views.plan.types import Column
from postline.views.rules.exit_records import Asking, Doing, Record, Refusal, Session, held, message, stored
from postline.views.rules.parameters import by_column, require_writable, updatable_column, whole_key
from postline.views.runtime.messages import decode

Key = tuple[Any, ...]


class ExitStream:
    def __init__(self, session: Session, place: int, element: Element, common: Mapping[int, object]) -> None:
        self._session, self._place, self._element, self._common = session, place, element, common

    def _values(self, given: Mapping[str, object]) -> list[Any]:
        require_writable(element := self._element)
        values = by_column(element, self._common, given.items())
        return [stored(values.get(index), element, column) for index, column in enumerate(element.columns)]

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
            self._rows[key] = (row := Record(self._element.name, self._element.columns, values, self._update)), values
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
        keys, last, added = self._stored_keys(backwards), None, self._added
        waiting = next(keys, None)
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
                waiting = next(keys, None)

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
            key = tuple(map(held, values, self._element.key_columns))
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
        row, kept = self._rows[key]
        kept[:] = values
        if key in self._deleted:
            self._deleted.remove(key)
            self._fronts.clear()
        return row

    def insert(self, /, **columns: object) -> Record:
        return self._write(columns, must_be_new=True)

    def upsert(self, /, **columns: object) -> Record:
        return self._write(columns, must_be_new=False)

    def _update(self, values: list[Any], name: str, value: object) -> None:
        element, index = self._element, updatable_column(self._element, name)
        if (key := self._key_of(values)) in self._deleted:
            raise Refusal(Code.KEY_MISSING, f"{element.name} has no row with {self._spelt(key)}")
        changed = [*values[:index], stored(value, element, element.columns[index]), *values[index + 1 :]]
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
