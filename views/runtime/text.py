"""Text in sixteen bytes, as in Arrow's string view.

The head holds the length and the first four bytes. The tail holds the next eight, padded with zeros, or, for longer
text, where all of it lies. That is an address while the text is in use, and an offset while it is stored in a row.
"""

from __future__ import annotations

from dataclasses import dataclass

from postline.views.staging import Address, Bool, Int, Span, Var, either, select, shared, when

INLINE_BYTES = 12


@dataclass(frozen=True, eq=False)
class Text:
    head: Int
    tail: Int

    @staticmethod
    def of(text: str) -> Text:
        data = text.encode()
        head = Int.of(len(data) | int.from_bytes(data[:4], "little") << 32)
        if len(data) > INLINE_BYTES:
            return Text(head, Span.constant(data).address.as_int())
        return Text(head, Int.of(int.from_bytes(data[4:], "little")))

    @staticmethod
    def within(data: Span, start: Int, length: Int) -> Text:
        """Long text is not copied, so `data` must outlast the event."""
        content = data.part(start, length)
        with either(data.holds(start, INLINE_BYTES), likely=True) as (room, at_the_end):
            with room:
                first = data.part(start, INLINE_BYTES)
                prefix, rest = Var(first.load(0, 32)), Var(first.load(4))
            with at_the_end:
                last = Span.scratch(INLINE_BYTES)
                _pad(last, content)
                prefix.value, rest.value = last.load(0, 32), last.load(4)
        head = length | _first_bytes(prefix.value.unsigned(64), length.min(4)) << 32
        tail = _first_bytes(rest.value, (length - 4).max(0).min(8))
        return Text(head, select(length > INLINE_BYTES, content.address.as_int(), tail))

    @property
    def length(self) -> Int:
        return self.head & 0xFFFFFFFF

    @property
    def is_long(self) -> Bool:
        return self.length > INLINE_BYTES

    @property
    def long_bytes(self) -> Span:
        """The content of text that is long."""
        return Span(Address.from_int(self.tail), self.length)

    def store_inline(self, target: Span) -> None:
        """Write the content of text that is not long, padded to INLINE_BYTES."""
        target.store(0, (self.head >> 32).unsigned(32))
        target.store(4, self.tail)

    @property
    def bytes(self) -> Span:
        inline = Span.scratch(INLINE_BYTES)
        self.store_inline(inline)
        return Span(select(self.is_long, self.long_bytes.address, inline.address), self.length)

    def equals(self, other: Text) -> Bool:
        alike = self.head == other.head
        equal = Var(alike & (self.tail == other.tail))
        with when(alike & self.is_long):
            equal.value = self.long_bytes.compare(other.long_bytes) == 0
        return equal.value

    def compare(self, other: Text) -> Int:
        """Negative, zero or positive. Bytes of UTF-8 sort as code points do."""
        order = self.bytes.compare(other.bytes)
        return select(order == 0, self.length - other.length, order)


def _first_bytes(word: Int, count: Int) -> Int:
    half = count << 2  # Two shifts, because one by the whole width is undefined.
    return word & ~(Int.of(-1) << half << half)


@shared
def _pad(target: Span, content: Span) -> None:
    target.fill()
    target.write(0, content)
