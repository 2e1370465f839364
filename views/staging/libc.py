"""What compiled code takes from the C library."""

from llvmlite import ir

from postline.views.staging.control import ensure
from postline.views.staging.function import POINTER, call
from postline.views.staging.memory import Address, Span
from postline.views.staging.values import Float, Int, select

FLOAT_TEXT_BYTES = 32
_DOUBLE = ir.DoubleType()


def mathematical(name: str, *arguments: Float) -> Float:
    """A function of math.h, such as `floor` or `pow`."""
    return Float(call(name, _DOUBLE, *(argument.ir for argument in arguments)))


def find(text: Span, wanted: Span) -> Int:
    """The offset at which some bytes first occur, or -1."""
    found = Address(call("memmem", POINTER, text.address.ir, text.length.ir, wanted.address.ir, wanted.length.ir))
    offset = select(found.as_int() == 0, Int.of(-1), found.as_int() - text.address.as_int())
    return select(wanted.length == 0, Int.of(0), offset)  # Libraries differ on this.


def read_float(text: Span) -> Float:
    """The nearest to a number's text, which ends with a zero byte."""
    ensure(text.byte(text.length - 1) == 0)
    return Float(call("strtod", _DOUBLE, text.address.ir, POINTER(None)))


def write_float(number: Float, digits: Int, out: Span) -> None:
    """As `%g` does with up to 17 digits, followed by zero bytes up to FLOAT_TEXT_BYTES."""
    ensure(digits.between(1, 17))
    out = out.part(0, FLOAT_TEXT_BYTES)
    out.fill()
    call("gcvt", POINTER, number.ir, digits.signed(32).ir, out.address.ir)
