"""Shows one picture after another: in place on a terminal, and elsewhere each below the last."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

Style = Literal["", "bold", "green", "yellow", "red"]
Picture = Sequence[tuple[str, Style]]  # Paragraphs that are already printable. Nothing in them is read as markup.


@contextmanager
def screen() -> Iterator[Callable[[Picture], None]]:
    if not sys.stdout.isatty():
        yield lambda picture: print(*(text for text, _ in picture), sep="\n", flush=True)
        return
    from rich.live import Live
    from rich.text import Text

    with Live(auto_refresh=False) as live:
        yield lambda picture: live.update(Text("\n").join(Text(*each) for each in picture), refresh=True)
