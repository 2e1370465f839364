"""One sender's connection: its greeting, its lines, and the answers that it gets.

A sender that has not asked for answers gets none until it ends its half of the connection. If it closed with one
unread, its own system would reset the connection and throw away the lines that it had yet to send.
"""

import asyncio
import codecs
import hmac
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import cast

import msgspec

from postline.adapters.formats import RECORD_BYTES_MAX
from postline.adapters.inlets import Inlet

GREETING_SECONDS_MAX = 10.0
_GREETING_BYTES_MAX = 8 << 10
_WAITING_BYTES_MAX = 4 << 20
_LINGER_SECONDS = 2.0
_NO_TOKEN = 'The first line must be {"_token": "..."}, with the token of this port.'


class Greeting(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    token: str | None = msgspec.field(default=None, name="_token")
    acknowledge: bool | None = msgspec.field(default=None, name="_acknowledge")


class Answer(msgspec.Struct, omit_defaults=True):
    lines: int = 0  # So many of this connection's lines are durable, not counting the greeting.
    error: str | None = None


@dataclass(frozen=True)
class Port:
    inlet: Inlet
    host: str
    number: int
    token: str | None = field(repr=False)
    tls: ssl.SSLContext | None


class Sender(asyncio.Protocol):
    def __init__(self, port: Port, changed: Callable[["Sender"], None]) -> None:
        """`changed` is called when it connects, when it has lines to take, and when it has gone."""
        self.port, self._changed = port, changed
        self.peer = ""
        self.is_admitted = self.wants_answers = self.is_gone = False
        self.fault: str | None = None  # Why not all of its lines came.
        self._transport: asyncio.Transport
        self._waiting = bytearray()
        self._whole_bytes = 0  # Of what waits, up to the last line end.
        self._lines_taken = self._lines_durable = self._lines_answered = 0
        self._has_ended = self._is_clogged = self._is_finished = False
        self._deadline: asyncio.TimerHandle | None = None

    @property
    def has_lines(self) -> bool:
        return self._whole_bytes > 0

    def lines_waiting(self) -> int:
        return self._waiting.count(b"\n", 0, self._whole_bytes)

    def take(self) -> tuple[bytes, int, int]:
        """The whole lines that wait, how many came before them, and how many there have been with them."""
        with memoryview(self._waiting) as waiting:
            lines = bytes(waiting[: self._whole_bytes])
        del self._waiting[: self._whole_bytes]
        before, self._whole_bytes = self._lines_taken, 0
        self._lines_taken += lines.count(b"\n")
        if not self._transport.is_closing() and not self._has_ended:
            self._transport.resume_reading()
        return lines, before, self._lines_taken

    def acknowledge(self, lines: int) -> None:
        self._lines_durable = lines
        self._answer()

    def release(self) -> None:
        """Let it finish with no word of the lines taken, which will never be durable."""
        self._lines_answered = self._lines_taken
        self.acknowledge(self._lines_taken)

    def refuse(self, reason: str) -> None:
        """Take no more. Lines that came whole before the fault still post."""
        self.fault = reason
        del self._waiting[self._whole_bytes :]
        self._answer()

    def abort(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self.peer = ":".join(map(str, (transport.get_extra_info("peername") or ("unknown",))[:2]))
        if self.port.token:
            self._give(GREETING_SECONDS_MAX, lambda: self.refuse(_NO_TOKEN))
        self._changed(self)

    def data_received(self, data: bytes) -> None:
        if self.fault:
            return
        start = len(self._waiting)
        self._waiting += data
        if not self.is_admitted:
            if not self._admit(has_line=b"\n" in data):
                return
            start = 0
        first_end = self._waiting.find(b"\n", start)
        if (first_end if first_end >= 0 else len(self._waiting)) - self._whole_bytes > RECORD_BYTES_MAX:
            self.refuse(f"A line is longer than the limit of {RECORD_BYTES_MAX >> 20} MiB.")
        elif first_end >= 0:
            self._whole_bytes = self._waiting.rfind(b"\n", start) + 1
            if self._whole_bytes > _WAITING_BYTES_MAX:
                self._transport.pause_reading()
            self._changed(self)

    def _admit(self, *, has_line: bool) -> bool:
        """A web page can make a browser write to any port, but never with a brace first."""
        head = bytes(self._waiting[: _GREETING_BYTES_MAX + 1])
        if not has_line and len(head) <= _GREETING_BYTES_MAX:
            return False
        line, end, _ = head.partition(b"\n")
        greeting = _greeting(line) if end else None
        start = head.removeprefix(codecs.BOM_UTF8).lstrip()[:1]
        if self.port.token and not hmac.compare_digest(_token_of(greeting), self.port.token.encode()):
            self.refuse(_NO_TOKEN)
        elif not start and len(head) <= _GREETING_BYTES_MAX:
            return False
        elif start != b"{":
            self.refuse("This port takes JSON Lines, so the first line must be an object.")
        else:
            self.is_admitted = True
            if self._deadline:
                self._deadline.cancel()
            if greeting:
                del self._waiting[: len(line) + 1]
                self.wants_answers = bool(greeting.acknowledge)
        return self.is_admitted

    def eof_received(self) -> bool:
        if len(self._waiting) > self._whole_bytes:
            self.data_received(b"\n")  # The last line needs no end. If it was cut short, it is no JSON object.
        self._has_ended = True
        self._answer()
        return self.port.tls is None  # Over TLS neither half stays open by itself.

    def connection_lost(self, error: Exception | None) -> None:
        self.is_gone = True
        if not self._has_ended:
            self.fault = self.fault or "The connection broke."
        if self._deadline:
            self._deadline.cancel()
        self._changed(self)

    def pause_writing(self) -> None:
        self._is_clogged = True

    def resume_writing(self) -> None:
        self._is_clogged = False
        self._answer()

    def _answer(self) -> None:
        if self._transport.is_closing():
            return
        is_settled = not self.has_lines and self._lines_durable == self._lines_taken
        has_news = self._lines_durable > self._lines_answered
        if is_settled and (self._has_ended or self.fault) and not self._is_finished:
            self._is_finished = True
            if has_news or self.fault:
                self._write(Answer(self._lines_durable, self.fault))
            self._give(_LINGER_SECONDS, self.abort)  # Closing on unread lines would reset the answer away.
        elif has_news and self.wants_answers and not self._is_clogged:
            self._write(Answer(self._lines_durable))
        if self._is_finished and self._has_ended:
            self._transport.close()

    def _write(self, answer: Answer) -> None:
        self._lines_answered = answer.lines
        self._transport.write(msgspec.json.encode(answer) + b"\n")

    def _give(self, seconds: float, then: Callable[[], None]) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = asyncio.get_running_loop().call_later(seconds, then)


def _greeting(line: bytes) -> Greeting | None:
    try:
        greeting = msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=Greeting)
    except (ValueError, RecursionError):
        return None
    return None if greeting == Greeting() else greeting


def _token_of(greeting: Greeting | None) -> bytes:
    return (greeting.token or "").encode() if greeting else b""
