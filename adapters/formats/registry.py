"""A client of a Confluent-style schema registry. A message names its schema: a zero byte, then a 32-bit id.

Only an answer about the id itself counts against a record. Any other failure is Unavailable, so that nothing is
rejected for the registry's sake. That an id is unknown is never remembered, since it may be given out at any moment.
"""

import base64
import http.client
import struct
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.formats.fields import Refusal
from postline.adapters.formats.settings import Registry, SchemaError
from postline.adapters.tls import Tls
from postline.views.events import Code

HEADER = struct.Struct(">BI")
_WAIT_SECONDS_MAX = 10
_REPLY_BYTES_MAX = 16 << 20
_REFERENCES_MAX = 1000
_SCHEMA_NOT_FOUND = 40403
_QUERIES = {"AVRO": "", "PROTOBUF": "format=serialized"}  # A registry that knows this saves compiling the text.
_MEDIA_TYPE = "application/vnd.schemaregistry.v1+json"

T = TypeVar("T")


@dataclass(frozen=True)
class Schema:
    text: str
    references: dict[str, str]  # The text of each by its name, after those that it needs itself.


class _Reference(msgspec.Struct):
    name: str
    subject: str
    version: int


class _Reply(msgspec.Struct):
    id: int | None = None
    schema: str | None = None
    kind: str = msgspec.field(name="schemaType", default="AVRO")
    references: list[_Reference] | None = None
    error_code: int = 0
    message: str = ""


class Client:
    """It blocks, and threads may share it."""

    def __init__(self, registry: Registry) -> None:
        url = urlsplit(registry.url)
        self._name, self._root = f"The schema registry at {url.netloc}", url.path.rstrip("/")
        self._headers = {"Accept": f"{_MEDIA_TYPE}, application/json", "Content-Type": _MEDIA_TYPE}
        if registry.token:
            self._headers["Authorization"] = f"Bearer {registry.token}"
        elif registry.username:
            pair = f"{registry.username}:{registry.password or ''}".encode()
            self._headers["Authorization"] = f"Basic {base64.b64encode(pair).decode()}"
        self._lock = threading.Lock()
        self._connection = (
            http.client.HTTPSConnection(
                url.netloc, timeout=_WAIT_SECONDS_MAX, context=(registry.tls or Tls()).client_context()
            )
            if url.scheme == "https"
            else http.client.HTTPConnection(url.netloc, timeout=_WAIT_SECONDS_MAX)
        )

    def __del__(self) -> None:
        self._connection.close()

    def schema(self, number: int, kind: str) -> Schema | None:
        """None if there is no such id. Raises SchemaError if it is of another kind."""
        if number >= 2**31:
            return None
        status, reply = self._ask("GET", f"/schemas/ids/{number}?{_QUERIES[kind]}".rstrip("?"))
        if reply.error_code == _SCHEMA_NOT_FOUND:
            return None
        text, references = self._text(status, reply), dict[str, str]()
        if reply.kind != kind:
            raise SchemaError(f"it is {reply.kind}, not {kind}")
        self._gather(reply, kind, references, set())
        return Schema(text, references)

    def _gather(self, reply: _Reply, kind: str, texts: dict[str, str], seen: set[str]) -> None:
        for reference in reply.references or ():
            if reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > _REFERENCES_MAX:
                    raise SchemaError(f"it refers to over {_REFERENCES_MAX} others")
                path = f"/subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
                status, inner = self._ask("GET", f"{path}&{_QUERIES[kind]}".rstrip("&"))
                self._gather(inner, kind, texts, seen)
                texts[reference.name] = self._text(status, inner)

    def register(self, subject: str, kind: str, text: str) -> bytes:
        """The header for messages of this schema. One that is there already needs no right to write."""
        path, body = f"/subjects/{quote(subject, safe='')}", msgspec.json.encode({"schema": text, "schemaType": kind})
        status, reply = self._ask("POST", path, body)
        if status == http.client.NOT_FOUND:
            status, reply = self._ask("POST", f"{path}/versions", body)
        if status in (http.client.CONFLICT, http.client.UNPROCESSABLE_ENTITY):
            raise Halted(
                f"{self._name} refuses the schema for {subject}: {reply.message[:500].rstrip('.')}. "
                "Change the subject's compatibility, or give a schema that it accepts."
            )
        if status != http.client.OK or reply.id is None or not 0 <= reply.id < 2**31:
            raise self._failure(status)
        return HEADER.pack(0, reply.id)

    def _text(self, status: int, reply: _Reply) -> str:
        if status != http.client.OK or reply.schema is None:
            raise self._failure(status)
        return reply.schema

    def _failure(self, status: int) -> Unavailable:
        if status in (http.client.UNAUTHORIZED, http.client.FORBIDDEN):
            return Unavailable(f"{self._name} refuses access (HTTP {status}). Check the credentials.")
        return Unavailable(f"{self._name} did not give what was asked for (HTTP {status}). Check it, and its URL.")

    def _ask(self, method: str, path: str, body: bytes | None = None) -> tuple[int, _Reply]:
        with self._lock:
            while True:
                was_open, is_spent = self._connection.sock is not None, True
                try:
                    self._connection.request(method, self._root + path, body, self._headers)
                    response = self._connection.getresponse()
                    data = response.read(_REPLY_BYTES_MAX)
                    is_spent = not response.isclosed()
                    return response.status, msgspec.json.decode(data, type=_Reply)
                except (msgspec.DecodeError, UnicodeError, RecursionError):
                    return (0 if is_spent else response.status), _Reply()
                except (OSError, http.client.HTTPException) as error:
                    if not was_open:  # Otherwise the other end may just have closed an idle connection.
                        raise Unavailable(f"{self._name} cannot be reached: {error}.") from None
                finally:
                    if is_spent:
                        self._connection.close()


class Schemas(Generic[T]):
    """What a format makes of each schema that it meets."""

    def __init__(self, registry: Registry, kind: str, prepare: Callable[[int, Schema], T]) -> None:
        self._client, self._kind, self._prepare = Client(registry), kind, prepare
        self._known: dict[int, T | Refusal] = {}
        self._lock = threading.Lock()

    def find(self, number: int) -> T | Refusal:
        with self._lock:
            if number not in self._known:
                try:
                    if (schema := self._client.schema(number, self._kind)) is None:
                        return Refusal(Code.UNREADABLE, f"the registry has no schema with the id {number}")
                    self._known[number] = self._prepare(number, schema)
                except SchemaError as error:
                    self._known[number] = Refusal(Code.UNREADABLE, f"the schema {number} cannot be used: {error}")
            return self._known[number]
