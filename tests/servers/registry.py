"""A small stand-in for a schema registry, on a free loopback port."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


class RegistryServer:
    def __init__(self, certificates=None, authorization=None):
        self.schemas, self.subjects, self.requests = [], {}, []
        self.authorization = authorization
        self.failure = None  # A status and a body to answer everything with. The status None hangs up.
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            context.load_cert_chain(certificates.certificate, certificates.key)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema, kind="AVRO", subject="any", references=()):
        """The header of a message. `references` are pairs of a name and a subject."""
        references = [{"name": name, "subject": each, "version": len(self.subjects[each])} for name, each in references]
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return b"\0" + self._add(subject, {"schema": text, "schemaType": kind, "references": references}).to_bytes(4)

    def _add(self, subject, entry):
        if entry.get("schemaType") == "AVRO":
            del entry["schemaType"]  # It goes without saying.
        self.schemas.append(entry)
        self.subjects.setdefault(subject, []).append(len(self.schemas))
        return len(self.schemas)

    def answer(self, path, body):
        match [unquote(each) for each in urlsplit(path).path.split("/")[1:]]:
            case ["schemas", "ids", number]:
                is_known = 0 < int(number) <= len(self.schemas)
                return (200, self.schemas[int(number) - 1]) if is_known else (404, {"error_code": 40403})
            case ["subjects", subject, "versions", version] if subject in self.subjects:
                return 200, self._version(subject, int(version))
            case ["subjects", subject, "versions"] if body:
                return 200, {"id": self._add(subject, body)}
            case ["subjects", subject] if body:
                versions = (self._version(subject, n + 1) for n in range(len(self.subjects.get(subject, ()))))
                found = [each for each in versions if each["schema"] == body["schema"]]
                return (200, found[0]) if found else (404, {"error_code": 40401})
        return 404, {"error_code": 404, "message": "Not Found"}

    def _version(self, subject, version):
        number = self.subjects[subject][version - 1]
        return self.schemas[number - 1] | {"id": number, "subject": subject, "version": version}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        registry, body = self.server.registry, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        registry.requests.append(self.path)
        if registry.authorization not in (None, self.headers.get("Authorization")):
            status, reply = 401, {"error_code": 401}
        else:
            status, reply = registry.failure or registry.answer(self.path, body and json.loads(body))
        if status is None:
            self.close_connection = True
            return
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_POST = do_GET

    def log_message(self, *_):
        pass
