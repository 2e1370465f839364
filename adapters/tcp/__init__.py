"""JSON Lines over TCP: a port that listens for each input, and a connection for each output."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.endpoints import is_loopback
from postline.adapters.formats import Reading
from postline.adapters.inlets import Inlet
from postline.adapters.settings import inputs_of, parse, within
from postline.adapters.simple.sink import courier
from postline.adapters.tcp.senders import Port
from postline.adapters.tcp.sink import Output, TcpSink
from postline.adapters.tcp.source import TcpSource
from postline.adapters.tls import Tls
from postline.views.plan.program import Element, Program


class _Input(Reading):
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    host: str = "127.0.0.1"
    token: Annotated[str, msgspec.Meta(min_length=16, max_length=1024)] | None = None
    tls: Tls | None = None


class _Settings(msgspec.Struct):
    inputs: dict[str, _Input] = {}
    outputs: dict[str, Output] = {}


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
    given = parse(settings, _Settings, folder)
    if not given.inputs and not given.outputs:
        raise SettingsError("This adapter does nothing. Add inputs.NAME = { port = 7000 }, or outputs.NAME.")
    ports: list[Port] = []
    for element, table, path in inputs_of(program, given.inputs):
        table.check(element, path)
        with within(*path):
            if any((port.host, port.number) == (table.host, table.port) for port in ports):
                raise SettingsError("Another input has this port. Give each its own.", "port")
            ports.append(_port(element, table))
    return Adapter(TcpSource(ports) if ports else None, courier(name, program, given.outputs, TcpSink))


def _port(element: Element, table: _Input) -> Port:
    if table.format not in ("json", "debezium"):
        raise SettingsError("A socket takes lines of JSON, so this must be json or debezium.", "format")
    if not is_loopback(table.host) and not table.token and not (table.tls and table.tls.ca):
        cure = "Add a token, or a tls table with a ca that signs the senders' certificates."
        raise SettingsError(f"Anyone who can reach this address could post. {cure}", "host")
    context = table.tls.server_context() if table.tls else None
    return Port(Inlet(element, table), table.host, table.port, table.token, context)
