"""What compiled code takes from the C library."""

from postline.views.staging.control import ensure
from postline.views.staging.memory import NULL, Address, Span
from postline.views.staging.values import Float, Int, call, select

FLOAT_TEXT_BYTES = 32


def mathematical(name: str, *arguments: Float) -> Float:
    """A function of math.h, such as `floor` or `pow`."""
    return Float(call(name, "double", *arguments))


def find(text: Span, wanted: Span) -> Int:
    """The offset at which some bytes first occur, or -1."""
    found = Address(call("memmem", "ptr", text.address, text.length, wanted.address, wanted.length))
    offset = select(found.as_int() == 0, Int.of(-1), found.as_int() - text.address.as_int())
    return select(wanted.length == 0, Int.of(0), offset)  # Libraries differ on this.


def read_float(text: Span) -> Float:
    """The nearest to a number's text, which ends with a zero byte."""
    ensure(text.byte(text.length - 1) == 0)
    return Float(call("strtod", "double", text.address, NULL))


def write_float(number: Float, digits: Int, out: Span) -> None:
    """As `%g` does with up to 17 digits, followed by zero bytes up to FLOAT_TEXT_BYTES."""
    ensure(digits.between(1, 17))
    out = out.part(0, FLOAT_TEXT_BYTES)
    out.fill()
    call("gcvt", "ptr", number, digits.signed(32), out.address)
