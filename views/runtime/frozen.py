"""Some rows as they stood at one moment, while they go on changing.

Each row is taken once: by a reader that comes to it, or else just before it changes, when it is set aside.
"""

import pyarrow as pa

from postline.views.runtime.buffer import Arena, Buffer
from postline.views.staging import Int, Span, shared, when

_COUNT_BYTES = 8


class Frozen:
    def __init__(self, arena: Arena, width: int) -> None:
        self._width = width
        self.top = arena.cell()  # The rows from this one on did not exist then. It is 0 while nothing is frozen.
        self._taken = Buffer(arena, 0)  # A bit for each row.
        self._aside = Buffer(arena, 0)  # A count, then rows. There is room for all, which costs nothing until used.

    def begin(self, top: int) -> None:
        self._taken.replace(top // 8 + 1)
        self._aside.replace(_COUNT_BYTES + top * self._width)
        self.top.held = top

    def end(self) -> None:
        self.top.held = 0
        self._taken.replace(0)
        self._aside.replace(0)

    def preserve(self, row: Int, record: Span) -> None:
        """Call before a row changes."""
        with when(row < self.top.value, likely=False):
            _set_aside(self._taken.span, self._aside.span, row, record)

    def taken(self) -> pa.Buffer:
        return self._taken.view()

    def aside(self) -> pa.Buffer:
        view = self._aside.view()
        return view.slice(_COUNT_BYTES, int.from_bytes(view[:_COUNT_BYTES].to_pybytes(), "little") * self._width)


@shared
def _set_aside(taken: Span, aside: Span, row: Int, record: Span) -> None:
    with when(~taken.bit(row)):
        taken.set_bit(row)
        aside.write(_COUNT_BYTES + aside.get(0) * record.length, record)
        aside.set(0, aside.get(0) + 1)
