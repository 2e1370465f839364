"""Fixed-width records, in EBCDIC or ASCII, that a COBOL copybook describes.

The copybook and the input's columns give a plan. Compiled code follows it to spell each field as text, and the one
conversion to declared types does the rest.

Both take an input's settings `copybook`, `encoding`, `columns`, `framing` and `floats`. Making a Plan checks them all,
and compiles nothing.
"""

from postline.adapters.formats.mainframe.decoder import MainframeDecoder
from postline.adapters.formats.mainframe.plan import Plan

__all__ = ["MainframeDecoder", "Plan"]
