"""Why an event did not post, in words and with its values. Compiled code writes it, since refusals can be many."""

from collections.abc import Iterable, Iterator
from itertools import groupby

from postline.views.events import Code
from postline.views.functions.spelling import SPELLING_BYTES_MAX, spell
from postline.views.plan.types import DOUBLE, TEXT, Type
from postline.views.runtime.buffer import Arena, Buffer
from postline.views.runtime.datum import Datum, Row
from postline.views.runtime.text import Text
from postline.views.staging import FALSE, Bool, Int, Span, give, shared, when

Phrase = str | Span | Datum  # A span holds words, and a value is spelt as in SQL.


def listing(names: Iterable[str], values: Row) -> Iterator[Phrase]:
    """As in `account = 'A1', currency = 'EUR'`."""
    for position, (name, value) in enumerate(zip(names, values, strict=True)):
        yield from (", " if position else "", name, " = ", value)


class Reason:
    def __init__(self, arena: Arena) -> None:
        self._buffer, self._length = Buffer(arena, arena.capacity), arena.cell()

    def say(self, *phrases: Phrase) -> None:
        """Replace the reason. What does not fit is only counted, and `text` then asks for room."""
        out, at = self._buffer.span, Int.of(0)
        for are_words, group in groupby(phrases, lambda phrase: isinstance(phrase, str)):
            run = list(group)
            if are_words:
                at = _append(out, at, Span.constant("".join(map(str, run)).encode()))
            for value in run:
                if isinstance(value, Span):
                    at = _append(out, at, value)
                elif isinstance(value, Datum):
                    at = _append_value(out, at, value.type, value.null, *value.words)
        self._length.value = at

    def reject(self, condition: Bool, code: Code, *phrases: Phrase) -> None:
        """Give the code, if the condition holds."""
        if condition is not FALSE:
            with when(condition, likely=False):
                self.say(*phrases)
                give(code)

    @property
    def held(self) -> str:
        """For Python: as much of it as there was room for."""
        return self._buffer.memory[: min(self._length.held, self._buffer.capacity.held)].decode(errors="replace")

    def text(self) -> Datum:
        """May give FULL."""
        self._buffer.require(self._length.value + 16)
        return Datum.of_text(Text.within(self._buffer.span, Int.of(0), self._length.value))


@shared
def _append(out: Span, at: Int, words: Span) -> Int:
    with when(out.holds(at, words.length)):
        out.write(at, words)
    return at + words.length


@shared
def _append_value(out: Span, at: Int, kind: Type, null: Bool, *words: Int) -> Int:
    value = Datum(kind, words)
    with when(null):
        give(_append(out, at, Span.constant(b"NULL")))
    if kind == TEXT:
        quote = Span.constant(b"'")
        return _append(out, _append(out, _append(out, at, quote), value.text.bytes), quote)
    if kind == DOUBLE:
        return _append(out, at, Span.constant(b"(a DOUBLE)"))
    spelling = Span.scratch(SPELLING_BYTES_MAX)
    return _append(out, at, spelling.part(0, spell(value, spelling)))
