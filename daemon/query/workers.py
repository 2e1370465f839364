"""The daemon's side of the conversation with a worker. A worker that is left in mid-conversation is killed."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Mapping

import pyarrow as pa

from postline.daemon.query.limits import Limits, QueryError
from postline.daemon.query.messages import LENGTH, Failed, Message, Window, pack, unpack

_INHERITED = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "PYTHONDONTWRITEBYTECODE")
_ENVIRONMENT = {
    "TZ": "UTC",
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # The others reserve more than the worker's limit.
    "MALLOC_ARENA_MAX": "1",
}
_ROWS_PER_PIECE = 1 << 14
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class Worker:
    def __init__(self, limits: Limits) -> None:
        """Blocks. The event loop's own way to start a process would fork, and so pause a large daemon."""
        self._limits = limits
        self._socket, theirs = socket.socketpair()
        command = [sys.executable, "-P", "-m", "postline.daemon.query", str(limits.memory_mib)]
        environment = _ENVIRONMENT | {name: os.environ[name] for name in _INHERITED if name in os.environ}
        with theirs:
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=subprocess.DEVNULL, env=environment, process_group=0
            )
        self._socket.setblocking(False)
        self.kill = weakref.finalize(self, _kill, self._process, self._socket)
        self.is_idle = True

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def send(self, message: Message) -> None:
        self.is_idle = False
        await self._write(pack(message))

    async def send_windows(self, windows: Mapping[str, pa.Table]) -> None:
        for name, rows in windows.items():
            await self.send(Window(name))
            await self._write(rows.schema.serialize())
            for batch in rows.to_batches(_ROWS_PER_PIECE):
                await self._write(batch.serialize())
            await self._write(_END_OF_STREAM)

    async def receive(self) -> Message:
        message = unpack(await self._read(*LENGTH.unpack(await self._read(LENGTH.size))))
        if isinstance(message, Failed):
            self.is_idle = message.status == 400  # Any other may have left it large, or with rows unread.
            raise QueryError(message.message, message.status)
        return message

    async def _write(self, data: bytes | pa.Buffer) -> None:
        try:
            await asyncio.get_running_loop().sock_sendall(self._socket, memoryview(data).cast("B"))
        except ConnectionError:
            raise await self._death() from None
        await asyncio.sleep(0)  # A write that need not wait gives the loop no turn.

    async def _read(self, size: int) -> bytes:
        data = bytearray()
        while len(data) < size:
            try:
                piece = await asyncio.get_running_loop().sock_recv(self._socket, size - len(data))
            except ConnectionError:
                piece = b""
            if not piece:
                raise await self._death()
            data += piece
        return bytes(data)

    async def _death(self) -> QueryError:
        status = await asyncio.to_thread(self._process.wait)
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        limit = (
            f"It may have needed more memory than the machine has, or than the limit of {self._limits.memory_mib} MiB"
        )
        return QueryError(f"The query's process ended ({how}). {limit}. Posting is not affected.", 500)


def _kill(process: subprocess.Popen[bytes], connection: socket.socket) -> None:
    process.kill()
    connection.close()
    threading.Thread(target=process.wait, daemon=True).start()  # Giving back much memory takes a while.
