"""Calls exits, and remembers each call: what it was given, what it read, and its effects.

So an exit is called once. An event that starts again for room gets the same effects, and so does a replay, as long as
the same code would be given the same record and read the same rows. If not, the replay rejects the event.
"""

import hashlib
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from decimal import localcontext
from functools import cached_property

import pyarrow as pa

from postline.views.events import EXIT_CALLS, Code, Posting
from postline.views.plan.procedures import Exit, Procedure
from postline.views.plan.program import Element
from postline.views.plan.types import TEXT, Column
from postline.views.rules.exit_records import HEADING, Doing, Record, Refusal, Session, message
from postline.views.rules.exit_windows import ExitStream, ExitWindow
from postline.views.rules.importing import DECIMALS, import_exit, users_traceback
from postline.views.rules.interface import Reject
from postline.views.runtime.buffer import Arena
from postline.views.runtime.messages import decode
from postline.views.staging import Callback, Int, Span, when

REASON_LENGTH_MAX = 8_000
_NOT_LOGGED = (
    "the exit would have to be called again, because it is new or has changed, or its record or the rows that it read "
    "have, and a replay never calls an exit. Apply that change with --history keep"
)


@dataclass
class _Call:
    """As EXIT_CALLS."""

    given: bytes
    requests: list[bytes]
    seen: bytes
    effects: bytes
    is_void: bool = False


def _digest(*parts: object) -> bytes:
    return hashlib.blake2b(repr(parts).encode(), digest_size=16).digest()


def _by_name(columns: Sequence[Column], values: Sequence[object]) -> list[tuple[str, str]]:
    """A new column, which is NULL in old records, leaves this as it was."""
    pairs = zip(columns, values, strict=True)
    return sorted((column.name.lower(), str(value)) for column, value in pairs if value is not None)


def _rejecting(code: Code, reason: str) -> bytes:
    if len(reason) > REASON_LENGTH_MAX:
        reason = f"{reason[: REASON_LENGTH_MAX // 2]} ... {reason[-REASON_LENGTH_MAX // 2 :]}"
    return message(Doing.REJECT, code, [reason.encode(errors="replace").decode()], [Column("reason", TEXT)])


class ExitFunction:
    def __init__(
        self, procedure: Procedure, source: Element, elements: Sequence[Element], ask: Callable[[bytes], bytes]
    ) -> None:
        if not isinstance(procedure.code, Exit):
            raise TypeError(f"{procedure.name} is compiled")
        self._procedure, self._code, self._source = procedure, procedure.code, source
        self._elements, self._ask = elements, ask
        shapes = [  # All that the bytes of its requests and effects depend on.
            (
                element.name.lower(),
                [(each.name.lower(), str(each.type)) for each in element.key_columns],
                [(each.name.lower(), str(each.type)) for each in element.columns if parameter.is_written],
                [
                    (element.columns[own].name.lower(), source.columns[its].name.lower())
                    for own, its in parameter.common
                ],
            )
            for parameter, element in zip(procedure.parameters, elements, strict=True)
        ]
        self._identity = _digest(self._code.digest, shapes)

    @cached_property
    def _function(self) -> Callable[..., object]:
        return import_exit(self._procedure.name, self._code)

    def given(self, record: Sequence[object]) -> bytes:
        return _digest(self._identity, _by_name(self._source.columns, record))

    def record_in(self, request: bytes) -> list[object]:
        return decode(request, self._source.columns)[0]

    def _seen(self, before: bytes, request: bytes, reply: bytes) -> bytes:
        columns = self._elements[HEADING.unpack_from(request)[1]].columns
        return _digest(before, _by_name(columns, decode(reply, columns)[0]) if reply else None)

    def sees_the_same(self, call: _Call) -> bool:
        seen = b""
        for request in call.requests:
            seen = self._seen(seen, request, self._ask(request))
        return seen == call.seen

    def call(self, record: list[object]) -> _Call:
        function, call = self._function, _Call(self.given(record), [], b"", b"")

        def ask(request: bytes) -> bytes:
            call.requests.append(request)
            call.seen = self._seen(call.seen, request, reply := self._ask(request))
            return reply

        session, arguments = Session(ask), list[object]([Record(self._source.title, self._source.columns, record)])
        for place, (parameter, element) in enumerate(zip(self._procedure.parameters, self._elements, strict=True)):
            common = {own: record[given] for own, given in parameter.common}
            arguments.append((ExitWindow if element.is_window else ExitStream)(session, place, element, common))
        try:
            with localcontext(DECIMALS):
                if hasattr(function(*arguments), "__next__"):
                    raise TypeError("a rule cannot yield. Post its records to a stream.")
            call.effects = b"".join(session.effects)
        except (Reject, Refusal) as error:
            call.effects = _rejecting(error.code if isinstance(error, Refusal) else Code.RAISED, str(error))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            call.effects = _rejecting(Code.RAISED, users_traceback(error))
        finally:
            session.is_over = True
        return call


class Exits:
    """The calls of one pass. `made` counts them, and goes back when an event starts again."""

    def __init__(self, arena: Arena) -> None:
        self.kept: list[object] = []  # Memory that compiled code may point into, until the pass is over.
        self.made, self._voiding = arena.cell(), Callback(self._void)
        self._calls: list[_Call] = []
        self._logged: dict[bytes, deque[_Call]] | None = None
        self._failure: BaseException | None = None

    def start_pass(self, logged: Posting | None, *, only_posted: bool) -> None:
        """Given a pass that was logged, or one whose verdicts stand, it calls nothing."""
        self.made.held, self._calls, self._logged = 0, [], None
        if logged is not None or only_posted:
            self._logged = defaultdict(deque)
            calls = logged.exit_calls.to_pylist() if logged and logged.exit_calls else []
            for call in (_Call(**fields) for fields in calls):
                if not (only_posted and call.is_void):
                    self._logged[call.given].append(call)

    def end_pass(self) -> pa.Table | None:
        calls, self._calls, self.kept = self._calls, [], []
        if failure := self._failure:
            self._failure = None
            raise failure
        return pa.table([*map(list, zip(*map(_fields, calls), strict=True))], schema=EXIT_CALLS) if calls else None

    def answer(self, function: ExitFunction, request: bytes) -> bytes:
        number, self.made.held = self.made.held, self.made.held + 1
        if number == len(self._calls):
            call = None
            try:
                call = None if self._failure else self._make(function, function.record_in(request))
            except BaseException as error:  # It cannot pass through compiled code, so it waits for the pass to end.
                self._failure = error
            self._calls.append(call or _Call(b"", [], b"", _rejecting(Code.RAISED, _NOT_LOGGED)))
        return self._calls[number].effects

    def _make(self, function: ExitFunction, record: list[object]) -> _Call | None:
        if self._logged is None:
            return function.call(record)
        alike = self._logged[function.given(record)]
        while alike:
            if function.sees_the_same(call := alike.popleft()):
                return call
        return None

    def void_since(self, first: Int) -> None:
        """Staged: the calls from this one on were for an event that did not post."""
        with when(self.made.value != first):
            (number := Span.scratch(8)).set(0, first)
            self._voiding(number)

    def _void(self, first: bytes) -> bytes:
        for call in self._calls[int.from_bytes(first, "little") : self.made.held]:
            call.is_void = True
        return b""


def _fields(call: _Call) -> tuple[object, ...]:
    return call.given, call.requests, call.seen, call.effects, call.is_void
