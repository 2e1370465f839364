"""Lets staged code read input many bytes at a time, even at the end of its buffer."""

from postline.views.staging import Int, Span, Var, shared, when

PEEK_BYTES = 64


def peek(data: Span, at: Int) -> Span:
    """The PEEK_BYTES from `at`, which must not be negative. Those past the end of the data are zero."""
    address = Var(data.address + at)
    with when(~data.holds(at, PEEK_BYTES), likely=False):
        padded = Span.scratch(PEEK_BYTES)
        _pad(padded, data, at)
        address.value = padded.address
    return Span(address.value, PEEK_BYTES)


@shared
def _pad(padded: Span, data: Span, at: Int) -> None:
    padded.fill()
    padded.write(0, data.rest(at.min(data.length)))
