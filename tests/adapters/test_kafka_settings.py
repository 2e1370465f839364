import pytest
import uvloop

from postline.adapters.contract import SettingsError, Unavailable, Writer
from postline.adapters.kafka import build
from postline.views.sql import compile_program
from tests.servers.server import free_ports

PROGRAM = compile_program(
    {
        "views.sql": """
            CREATE STREAM entries (id BIGINT, account TEXT);
            CREATE WINDOW accounts (account TEXT PRIMARY KEY);
            CREATE VIEW journal AS SELECT id, account FROM entries;
        """
    }
)
OAUTH = {"mechanism": "OAUTHBEARER", "client_id": "c", "client_secret": "s"}
T, U = {"topic": "t"}, {"topic": "u"}


@pytest.mark.parametrize(
    ("settings", "path", "message"),
    [
        ({}, "", "does nothing"),
        ({"inputs": {"entries": T}, "outputs": {"journal": T}}, "outputs.journal.topic", "posted again"),
        ({"outputs": {"journal": T, "accounts": T}}, "outputs.accounts.topic", "would mix"),
        ({"inputs": {"entries": T, "accounts": T}}, "inputs.accounts.topic", "would mix"),
        ({"inputs": {"entries": T, "ENTRIES": U}}, "inputs.ENTRIES", "already stands for"),
        ({"inputs": {"journal": T}}, "inputs.journal", "not an INPUT"),
        ({"inputs": {"entries": {"topic": "a b"}}}, "inputs.entries.topic", "letters, digits"),
        ({"inputs": {"entries": {**T, "format": "xml"}}}, "inputs.entries.format", "json, msgpack"),
        ({"outputs": {"journal": {"topic": "postline-markers"}}}, "outputs.journal.topic", "its own places"),
        ({"outputs": {"journal": {**T, "key": ["acount"]}}}, "outputs.journal.key", "Did you mean account"),
        ({"outputs": {"accounts": {**T, "key": ["account"]}}}, "outputs.accounts.key", "is a window"),
        ({"brokers": "kafka://host:9092", "inputs": {"entries": T}}, "brokers", "host:port"),
        ({"brokers": "host:70000", "inputs": {"entries": T}}, "brokers", "host:port"),
        ({"inputs": {"entries": T}, "dead_letters": T}, "dead_letters.topic", "posted again"),
        ({"outputs": {"journal": {**T, "headers": {"ids": "h"}}}}, "outputs.journal.headers", "Did you mean id"),
        ({"inputs": {"entries": {**T, "timestamp": "account"}}}, "inputs.entries.timestamp", "must be a TIMESTAMP"),
        ({"inputs": {"entries": {**T, "key": "id", "headers": {"ID": "h"}}}}, "inputs.entries", "id is named twice"),
        ({"inputs": {"entries": {**T, "key_format": "json"}}}, "inputs.entries.key_format", "Name the columns"),
        ({"inputs": {"accounts": {**T, "key_format": "avro"}}}, "inputs.accounts.key_format", "needs the setting"),
        ({"inputs": {"entries": {**T, "accept_gaps": ["u[0]@1-2"]}}}, "inputs.entries.accept_gaps", "first and last"),
        ({"sasl": {"mechanism": "PLAIN", "username": "u"}}, "sasl", "needs the setting password"),
        ({"sasl": {"mechanism": "PLAIN", "username": "u", "password": "p"}}, "sasl.mechanism", "Add tls"),
        ({"sasl": {"mechanism": "GSSAPI", "password": "p"}}, "sasl.password", "does not use this"),
        ({"tls": {}, "sasl": {**OAUTH, "token_url": "http://host/token"}}, "sasl.token_url", "Use https"),
        ({"brokers": [], "inputs": {"entries": T}}, "brokers", "host:port"),
    ],
)
def test_faulty_settings_are_refused_with_their_path(settings, path, message):
    with pytest.raises(SettingsError, match=message) as refusal:
        build("bus", {"brokers": "host", **settings}, PROGRAM)
    assert ".".join(refusal.value.path) == path


def test_inputs_and_outputs_go_by_their_declared_names():
    adapter = build("bus", {"brokers": "a:1, [::1]:2", "inputs": {"Entries": T}, "outputs": {"JOURNAL": U}}, PROGRAM)
    assert (adapter.source.inputs, adapter.sink.outputs) == (["entries"], ["journal"])
    assert adapter.source.lag() == {"entries": 0}


def test_a_broker_that_is_down_is_passed_over_or_else_named(kafka):
    down = f"127.0.0.1:{free_ports(1)[0]}"

    async def connect(brokers):
        sink = build("bus", {"brokers": brokers, "outputs": {"journal": {"topic": "passed-over"}}}, PROGRAM).sink
        try:
            return await sink.connect(Writer("log", 1, 0))
        finally:
            await sink.close()

    with pytest.raises(Unavailable, match=f"Cannot reach Kafka at {down}"):
        uvloop.run(connect(down))
    assert uvloop.run(connect([down, kafka.address])) == {}
