"""A loopback proxy in front of one server, whose connections can be cut or fall silent."""

import selectors
import socket
import struct
import threading
from contextlib import suppress

_HOST = "127.0.0.1"


def _as_kafka_spells(port):
    return _HOST.encode() + struct.pack(">i", port)


class Proxy:
    """While `is_cut`, every connection is closed. One that is used while `is_silent` stays silent for good."""

    def __init__(self, server_port):
        self._server_port, self._listener = server_port, socket.create_server((_HOST, 0))
        self.port = self._listener.getsockname()[1]
        self.is_cut = self.is_silent = self._is_closed = False
        self._selector, self._thread = selectors.DefaultSelector(), threading.Thread(target=self._serve)
        self._peers, self._silenced = {}, set()

    def __enter__(self):
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._is_closed = True
        self._thread.join()
        self._listener.close()
        self._selector.close()

    def _serve(self):
        while not self._is_closed:
            for key, _ in self._selector.select(0.05):
                if key.fileobj is self._listener:
                    self._accept()
                elif key.fileobj in self._peers:
                    self._forward(key.fileobj)
            while self._peers and (self.is_cut or self._is_closed):
                self._drop(next(iter(self._peers)))

    def _accept(self):
        client, _ = self._listener.accept()
        try:
            server = socket.create_connection((_HOST, self._server_port))
        except OSError:
            client.close()
            return
        for end, peer in (client, server), (server, client):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._peers[end] = peer
            self._selector.register(end, selectors.EVENT_READ)

    def _forward(self, end):
        peer, data = self._peers[end], b""
        if self.is_silent:
            self._silenced |= {end, peer}
        with suppress(OSError):
            data = end.recv(1 << 16)
            if end not in self._silenced:
                # A Kafka broker tells its clients its address, and they must come back here.
                peer.sendall(data.replace(_as_kafka_spells(self._server_port), _as_kafka_spells(self.port)))
        if not data:
            self._drop(end)
            if end not in self._silenced and peer in self._peers:
                self._drop(peer)

    def _drop(self, end):
        del self._peers[end]
        self._selector.unregister(end)
        end.close()
