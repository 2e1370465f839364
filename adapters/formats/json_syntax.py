"""Steps over the pieces of JSON, in machine code. What a Cursor steps over is valid, and it gives up on all else."""

from string import hexdigits

from postline.adapters.formats.fields import FORM_MASK, NESTING_MAX, Form, field_extent, field_word
from postline.adapters.formats.peek import PEEK_BYTES, peek
from postline.views.functions.scalars import digit_bits
from postline.views.staging import (
    Arguments,
    Block,
    Bool,
    Int,
    Kernel,
    Span,
    Var,
    any_of,
    block,
    count,
    either,
    give,
    loop,
    routine,
    select,
    shared,
    when,
)

_MEANINGS = bytes(dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True)).get(byte, 0) for byte in range(256))
_HEXADECIMAL = bytes(int(chr(byte), 16) if chr(byte) in hexdigits else 255 for byte in range(256))
UNESCAPE_SLACK_BYTES = PEEK_BYTES  # Plain text is copied so many at a time.


class Cursor:
    """Anything malformed leaves `scan`. Reading may run past `end`, but then no brace closes the record."""

    def __init__(self, data: Span, start: Int, end: Int, scan: Block) -> None:
        self.at, self.data, self.end, self._scan = Var(start), data, end, scan

    def require(self, condition: Bool) -> None:
        self._scan.leave(~condition, likely=False)

    def ahead(self) -> Span:
        return peek(self.data, self.at.value)

    def skip_space(self) -> None:
        self.at.value = skip_space(self.data, self.at.value, self.end)

    def next_mark(self) -> Int:
        """Steps over any whitespace, and the byte after it, which it returns."""
        self.skip_space()
        self.at.value += 1
        self.require(self.at.value <= self.end)
        return self.data.byte(self.at.value - 1)

    def rest_of_string(self) -> Bool:
        """Whether it has an escape."""
        result = skip_string(self.data, self.at.value, self.end)
        self.at.value = result >> 1
        self.require(self.at.value <= self.end)
        return result & 1 != 0

    def value(self, *, may_nest: bool = True) -> tuple[Int, Int, Int]:
        """Its form, start and length."""
        start, text = self.at.value, self.ahead()
        first, form, quotes = text.byte(0), Var(Int.of(Form.SCALAR)), Var(Int.of(0))
        with block() as found:
            with when(first == ord('"')):
                quotes.value = Int.of(1)
                length = text.matches(1, 32, any_of=b'"\\', below=ord(" ")).trailing_zeros().min(32)
                self.at.value = start + length + 2
                found.leave(text.byte(length + 1) == ord('"'), likely=True)
                self.at.value = start + length + 1
                form.value = select(self.rest_of_string(), Int.of(Form.ESCAPED), form.value)
                found.leave()
            with when((first - ord("0")).below(10) | (first == ord("-"))):
                self._number(text)
                found.leave()
            for word, word_form in ((b"null", Form.NULL), (b"true", Form.SCALAR), (b"false", Form.SCALAR)):
                with when(text.load(0) & (1 << 8 * len(word)) - 1 == int.from_bytes(word, "little")):
                    self.at.value, form.value = start + len(word), Int.of(word_form)
                    found.leave()
            self.at.value = _skip_valid(self.data, start, self.end) if may_nest else self.end
            form.value = Int.of(Form.OTHER)
        self.require(self.at.value.below(self.end))
        return form.value, start + quotes.value, self.at.value - start - 2 * quotes.value

    def _number(self, text: Span) -> None:
        digits = digit_bits(text, 64)
        at = Var((text.byte(0) == ord("-")).as_int())

        def skip_digits() -> Int:
            run = (~(digits >> at.value)).trailing_zeros()
            at.value += run
            self.require((run > 0) & (at.value < 62))  # A longer number is left to the library.
            return run

        leading_zero = text.byte(at.value) == ord("0")
        self.require((skip_digits() == 1) | ~leading_zero)
        with when(text.byte(at.value) == ord(".")):
            at.value += 1
            skip_digits()
        with when(text.byte(at.value) | 0x20 == ord("e"), likely=False):
            sign = text.byte(at.value + 1)
            at.value += ((sign == ord("+")) | (sign == ord("-"))).as_int() + 1
            skip_digits()
        self.at.value += at.value


@shared
def _skip_valid(data: Span, start: Int, end: Int) -> Int:
    """The place after a list or an object, or `end` if it is malformed or too deep."""
    with block() as scan:
        # A bit for each open bracket, set for a brace, below one bit that marks how many there are.
        cursor, opened = Cursor(data, start, end, scan), Var(Int.of(1))
        with loop() as values:
            mark = cursor.next_mark()
            with block() as item:
                with either(mark | 0x20 == ord("{")) as (nested, scalar):
                    with nested:
                        cursor.require(opened.value >> NESTING_MAX - 1 == 0)
                        opened.value = opened.value << 1 | (mark == ord("{")).as_int()
                        cursor.skip_space()
                        item.leave(cursor.ahead().byte(0) != mark + 2)
                    with scalar:
                        cursor.require(opened.value != 1)
                        cursor.at.value -= 1
                        cursor.value(may_nest=False)
                with loop():
                    mark = cursor.next_mark()
                    item.leave(mark == ord(","))
                    cursor.require(mark == ord("]") + (opened.value & 1) * 0x20)
                    opened.value >>= 1
                    with when(opened.value == 1):
                        give(cursor.at.value)
            values.repeat(opened.value & 1 == 0)
            cursor.require(cursor.next_mark() == ord('"'))
            cursor.rest_of_string()
            cursor.require(cursor.next_mark() == ord(":"))
    return end


@routine
def skip_space(data: Span, start: Int, end: Int) -> Int:
    with count(end, start=start) as at:
        byte = data.byte(at)
        with when(~any_of(byte == space for space in b" \t\r\n")):
            give(at)
    return end


@shared
def skip_string(data: Span, start: Int, end: Int) -> Int:
    """From inside a string: twice the place after it, plus one if it has an escape. Past `end` if it is malformed."""
    at, escaped = Var(start), Var(Int.of(0))
    with loop() as text:
        text.leave(at.value >= end)
        piece = peek(data, at.value)
        stops, quotes = Var(piece.matches(0, PEEK_BYTES, any_of=b'"\\', below=ord(" "))), _among(piece, b'"')
        with when(stops.value & -stops.value & ~quotes != 0):
            escapes = _usual_escapes(piece)
            stops.value &= ~(escapes | _usual_characters(piece))
            escaped.value |= (escapes & (stops.value - 1 & ~stops.value) != 0).as_int()
        at.value += (plain := stops.value.trailing_zeros())
        text.repeat(plain == PEEK_BYTES)
        ahead = peek(data, at.value).load(0, 32).unsigned(64)
        with when(ahead & 0xFF == ord('"')):
            give(2 * (at.value + 1) + escaped.value)
        length = Var(_character_bytes(ahead))
        with when(ahead & 0xFF == ord("\\")):
            escaped.value, length.value = Int.of(1), _escape(data, at.value) & 0xFF
        text.leave(length.value == 0)
        at.value += length.value
    return 2 * (end + 1)


def _among(piece: Span, characters: bytes) -> Int:
    return piece.matches(0, PEEK_BYTES, any_of=characters)


def _between(piece: Span, lowest: int, highest: int) -> Int:
    """Both must be on one side of 0x80."""
    early, not_late = (piece.matches(0, PEEK_BYTES, any_of=b"", below=each) for each in (lowest, highest + 1))
    return not_late & ~early


def _usual_escapes(piece: Span) -> Int:
    """The backslashes of those that lie within it, less surrogates and those that escape a quote or a backslash."""
    digits = digit_bits(piece, PEEK_BYTES) | _between(piece, ord("a"), ord("f")) | _between(piece, ord("A"), ord("F"))
    pairs = digits & digits >> 1
    units = _among(piece, b"u") & (pairs & pairs >> 2 & ~_among(piece, b"dD")) >> 1
    return _among(piece, b"\\") & (units | _among(piece, b"/nrt")) >> 1


def _usual_characters(piece: Span) -> Int:
    """The bytes of those of two or three that lie within it, less any whose first byte limits its second."""
    tails = piece.matches(0, PEEK_BYTES, any_of=b"", below=0xC0)
    twos = _between(piece, 0xC2, 0xDF) & tails >> 1
    threes = _between(piece, 0xE1, 0xEF) & ~_among(piece, b"\xed") & tails >> 1 & tails >> 2
    return twos * 0b11 | threes * 0b111


def _character_bytes(ahead: Int) -> Int:
    """The length of the UTF-8 character beyond ASCII that four bytes start with, or 0 if they start with none."""
    first, pair = ahead & 0xFF, (ahead & 0xFF) << 8 | ahead >> 8 & 0xFF
    two = first.between(0xC2, 0xDF) & (ahead & 0xC000 == 0x8000)
    three = pair.between(0xE0A0, 0xEFBF) & ~pair.between(0xEDA0, 0xEDBF) & (ahead & 0xC0C000 == 0x808000)
    four = pair.between(0xF090, 0xF48F) & (ahead & 0xC0C0C000 == 0x80808000)
    return 2 * two.as_int() + 3 * three.as_int() + 4 * four.as_int()


@shared
def _escape(data: Span, at: Int) -> Int:
    """256 times the character that an escape stands for, plus its length. 0 if it is malformed."""
    text, code = peek(data, at), Var(Int.of(0))
    with when((meaning := Span.constant(_MEANINGS).byte(text.byte(1))) != 0):
        give(meaning << 8 | 2)
    with count(12, step=6) as unit, block() as read:
        with block() as malformed:
            malformed.leave(text.load(unit, 16) != int.from_bytes(b"\\u", "little"))
            a, b, c, d = (Span.constant(_HEXADECIMAL).byte(text.byte(unit + n)) for n in range(2, 6))
            malformed.leave(a | b | c | d > 15)
            code.value = code.value << 16 | a << 12 | b << 8 | c << 4 | d
            read.leave(code.value.between(0xD800, 0xDFFF) | (unit > 0))
            give(code.value << 8 | 6)
        give(0)
    is_pair = code.value & 0xFC00_FC00 == 0xD800_DC00
    return is_pair.as_int() * (0x10000 + (code.value >> 6 & 0xFFC00 | code.value & 0x3FF) << 8 | 12)


def _take_escape(data: Span, at: Var[Int]) -> Int:
    """Steps over one that is valid, and gives its character. The usual kind of `\\u` needs no call."""
    text = peek(data, at.value)
    digits = text.load(2, 32).unsigned(64)
    nibbles = (digits & 0x0F0F0F0F) + 9 * (digits >> 6 & 0x01010101)
    code = Var(nibbles << 12 & 0xF000 | nibbles & 0x0F00 | nibbles >> 12 & 0xF0 | nibbles >> 24)
    with either((text.byte(1) == ord("u")) & (code.value >> 12 != 0xD)) as (usual, other):
        with usual:
            at.value += 6
        with other:
            escape = _escape(data, at.value)
            code.value, at.value = escape >> 8, at.value + (escape & 0xFF)
    return code.value


def _unescape(arguments: Arguments) -> Int:
    """Rewrites each ESCAPED field, and gives the bytes used. It may write UNESCAPE_SLACK_BYTES beyond those."""
    words, data, out, written = arguments.span(), arguments.span(), arguments.span(), Var(Int.of(0))
    with count(words.length >> 3) as n, when(words.get(n) & FORM_MASK == Form.ESCAPED):
        (start, length), first = field_extent(words.get(n)), written.value
        at = Var(start)
        with loop() as text:
            ahead = peek(data, at.value)
            plain = _among(ahead, b"\\").trailing_zeros()
            out.write(written.value, ahead)
            written.value += plain.min(start + length - at.value)
            at.value += plain
            text.leave(at.value >= start + length)
            text.repeat(plain == UNESCAPE_SLACK_BYTES)
            code = _take_escape(data, at)
            tail = (code >= 0x80).as_int() + (code >= 0x800).as_int() + (code >= 0x10000).as_int()
            lead = (Int.of(0xF0E0C000) >> 8 * tail | code >> 6 * tail) & 0xFF
            sixes = code >> 12 & 0x3F | (code >> 6 & 0x3F) << 8 | (code & 0x3F) << 16 | 0x808080
            out.store(written.value, lead | sixes >> 8 * (3 - tail) << 8)
            written.value += tail + 1
        words.set(n, field_word(Int.of(Form.SCALAR), data.length + first, written.value - first))
    return written.value


@routine
def skip_nested(data: Span, start: Int, end: Int) -> Int:
    """The place after the matching bracket, whatever lies between. Past `end` if there is none, or -1 if too deep."""
    at, depth = Var(start), Var(Int.of(1))
    with loop() as text:
        text.leave(at.value >= end)
        byte = data.byte(at.value)
        at.value += 1
        with when(byte == ord('"')):
            at.value = skip_string(data, at.value, end) >> 1
        depth.value += (byte | 0x20 == ord("{")).as_int() - (byte | 0x20 == ord("}")).as_int()
        with when((depth.value == 1) | (depth.value > NESTING_MAX)):
            give(select(depth.value == 1, at.value, Int.of(-1)))
    return end + 1


UNESCAPE = Kernel(_unescape)
