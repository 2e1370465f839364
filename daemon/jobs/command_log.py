"""A command's output. All of it is scanned, by RE2, in linear time. Its start and its end are kept."""

import codecs
from collections.abc import Sequence

import pyarrow as pa

from postline.adapters.secrets import concealed

LOG_BYTES_MAX = 1 << 20
ERRORS_MAX = 20
_LINE_CHARACTERS_MAX = 1 << 16
_OVERLAP_CHARACTERS = 256  # Of a longer line's pieces, so that no pattern is missed between them.


def matches(lines: pa.Array, patterns: Sequence[str]) -> pa.Array:
    """Raises ArrowInvalid for a pattern that is not one."""
    import pyarrow.compute as pc

    any_of = "|".join(f"(?:{pattern})" for pattern in patterns) or r"[^\s\S]"
    return pc.match_substring_regex(lines, any_of, ignore_case=True)


class CommandLog:
    def __init__(self, error_patterns: Sequence[str], ignore_patterns: Sequence[str], gives: Sequence[str]) -> None:
        self.errors: list[str] = []  # The first lines that match.
        self.error_count = 0
        self.values: dict[str, str] = {}
        self.last_line = ""
        self._error_patterns, self._ignore_patterns = error_patterns, ignore_patterns
        self._givings = [f"^{name}=" for name in gives]
        self._gives = gives
        self._decoder = codecs.getincrementaldecoder("utf-8-sig")("replace")
        self._unended = ""
        self._head, self._tail, self._bytes = bytearray(), bytearray(), 0

    def keep(self, text: bytes) -> None:
        """Without scanning it."""
        room = LOG_BYTES_MAX // 2 - len(self._head)
        self._bytes += len(text)
        self._head += text[:room]
        self._tail += text[room:]
        del self._tail[: -LOG_BYTES_MAX // 2]

    def add(self, output: bytes) -> None:
        """Give no bytes at its end."""
        self.keep(output)
        text = (self._unended + self._decoder.decode(output, not output)).replace("\r", "\n")
        lines, _, self._unended = text.rpartition("\n")
        if not output or len(self._unended) > _LINE_CHARACTERS_MAX:
            lines, self._unended = text, self._unended[-_OVERLAP_CHARACTERS:]
        if lines.strip():
            self._scan(lines)

    def content(self) -> bytes:
        left_out = self._bytes - len(self._head) - len(self._tail)
        gap = f"\n[postline: {left_out:,} bytes are left out here]\n".encode() * bool(left_out)
        return concealed((self._head + gap + self._tail).decode(errors="replace")).encode()

    def _scan(self, text: str) -> None:
        import pyarrow.compute as pc

        lines = pc.split_pattern(pa.array([text], pa.string()), "\n").flatten()
        self.last_line = text.rstrip().rpartition("\n")[2]
        for line in lines.filter(matches(lines, self._givings)).to_pylist():
            name, _, value = line.partition("=")
            if name in self._gives:
                self.values[name] = value
        found = lines.filter(matches(lines, self._error_patterns))
        found = found.filter(pc.invert(matches(found, self._ignore_patterns)))
        self.error_count += len(found)
        self.errors += found[: ERRORS_MAX - len(self.errors)].to_pylist()
