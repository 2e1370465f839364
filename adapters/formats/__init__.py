"""Records as bytes, to and from Arrow.

Each format only finds a record's fields, as text. One conversion then gives them their declared types, so a value
means the same in every format, and a bad record costs only itself.
"""

from typing import Protocol

from postline.adapters.arrivals import Decoded, Messages
from postline.adapters.formats.fields import RECORD_BYTES_MAX
from postline.adapters.formats.json_records import JsonDecoder
from postline.adapters.formats.lines import split_lines
from postline.views.plan.program import Element

__all__ = ["RECORD_BYTES_MAX", "Decoder", "decoder", "split_lines"]


class Decoder(Protocol):
    def decode(self, messages: Messages) -> Decoded:
        """A row for each message. It blocks, and threads may share it."""


def decoder(element: Element, format: str) -> Decoder:
    """For "json" or "msgpack". The first one that a process makes compiles the code that all of them run."""
    if format == "json":
        return JsonDecoder(element)
    if format == "msgpack":
        from postline.adapters.formats.msgpack_records import MsgpackDecoder

        return MsgpackDecoder(element)
    raise ValueError(f'there is no format "{format}": use "json" or "msgpack"')
