"""A web server, a mail server and a listener for lines, each on a thread, which keep what they are sent."""

import json
import socketserver
import ssl
import threading
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from aiosmtpd.controller import Controller

from tests.servers.server import free_ports


def server_context(certificates):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.load_cert_chain(certificates.certificate, certificates.key)
    return context


@contextmanager
def _serving(server):
    server.taken, server.port, server.daemon_threads = [], server.server_address[1], True
    server.handle_error = lambda *_: None  # Senders are killed, and refuse certificates.
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    try:
        yield server
    finally:
        server.shutdown()
        server.server_close()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.taken.append((self.path, self.headers, body))
        self.send_response(self.server.statuses.pop(0) if self.server.statuses else 204)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


def web_server(*statuses, certificates=None, handler=_Hook):
    """It answers with these statuses, and then with 204. `taken` has each request's path, headers and body."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), handler)
    server.statuses = list(statuses)
    if certificates:
        server.socket = server_context(certificates).wrap_socket(server.socket, server_side=True)
    return _serving(server)


class _Lines(socketserver.StreamRequestHandler):
    def handle(self):
        with suppress(ConnectionError):
            for count, line in enumerate(self.rfile):  # The first is the greeting.
                if count and line.endswith(b"\n"):
                    self.server.taken.append(json.loads(line))
                    self.wfile.write(b'{"lines": %d}\n' % count)


def line_listener():
    return _serving(socketserver.ThreadingTCPServer(("127.0.0.1", 0), _Lines))


class _Mailbox:
    def __init__(self):
        self.taken = []
        self.refusals = {}
        (self.port,) = free_ports(1)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        self.taken.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"


@contextmanager
def mail_server(**options):
    mailbox = _Mailbox()
    controller = Controller(
        mailbox, "127.0.0.1", mailbox.port, server_hostname="localhost", ready_timeout=60, **options
    )
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
