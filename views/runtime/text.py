"""Text in sixteen bytes, as in Arrow's string view.

The head holds the length and the first four bytes. The tail holds the next eight, padded with zeros, or, for longer
text, the address of all of it.
"""

from __future__ import annotations

from dataclasses import dataclass

from postline.views.staging import Address, Bool, Int, Span, Var, either, select, shared, when

INLINE_BYTES = 12
_MASKS = b"\xff" * INLINE_BYTES + bytes(INLINE_BYTES)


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
        head, tail = Var(length), Var(length)
        with either((length <= INLINE_BYTES) & data.holds(start, INLINE_BYTES), likely=True) as (short, otherwise):
            with short:
                content, mask = (
                    data.part(start, INLINE_BYTES),
                    Span.constant(_MASKS).part(INLINE_BYTES - length, INLINE_BYTES),
                )
                head.value = length | (content.load(0, 32) & mask.load(0, 32)).unsigned(64) << 32
                tail.value = content.load(4) & mask.load(4)
            with otherwise:
                words = Span.scratch(16)
                _view(words, data.part(start, length))
                head.value, tail.value = words.get(0), words.get(1)
        return Text(head.value, tail.value)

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

    def leading_bytes(self) -> Int:
        """The first eight, padded with zeros."""
        word = Var(self.head >> 32 | self.tail << 32)
        with when(self.is_long):
            word.value = self.long_bytes.load(0)
        return word.value

    def equals(self, other: Text) -> Bool:
        alike = self.head == other.head
        equal = Var(alike & (self.tail == other.tail))
        with when(alike & self.is_long, likely=False):
            equal.value = self.long_bytes.compare(other.long_bytes) == 0
        return equal.value

    def compare(self, other: Text) -> Int:
        """Negative, zero or positive. Bytes of UTF-8 sort as code points do."""
        order = self.bytes.compare(other.bytes)
        return select(order == 0, self.length - other.length, order)


@shared
def _view(words: Span, content: Span) -> None:
    words.part(0, 16).fill()
    words.store(0, content.length.unsigned(32))
    with either(content.length > INLINE_BYTES) as (long, short):
        with long:
            words.store(4, content.load(0, 32))
            words.store(8, content.address.as_int())
        with short:
            words.write(4, content)
