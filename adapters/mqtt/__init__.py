"""MQTT 5 in and out, at QoS 1.

In:  one persistent session, whose messages are acknowledged once committed. The inputs' keys make repeats harmless.
Out: a stream as numbered messages, and a window as a retained message for each row.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from postline.adapters.contract import Adapter, SettingsError
from postline.adapters.endpoints import Login, endpoint
from postline.adapters.formats import Reading
from postline.adapters.inlets import Inlet
from postline.adapters.mqtt import topics
from postline.adapters.mqtt.sink import MqttSink, Output
from postline.adapters.mqtt.source import MqttSource
from postline.adapters.settings import inputs_of, outputs_of, parse, within
from postline.adapters.simple.sink import courier
from postline.views.plan.program import Element, Program


class _Input(Reading):
    topic: str


class _Settings(Login):
    client_id: str | None = None
    inputs: dict[str, _Input] = {}  # noqa: RUF012
    outputs: dict[str, Output] = {}  # noqa: RUF012


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
    given = parse(settings, _Settings, folder)
    broker = endpoint(given, "mqtt", (1883, 8883))
    if not given.inputs and not given.outputs:
        raise SettingsError('This adapter does nothing. Add inputs.NAME = { topic = "..." }, or outputs.NAME.')
    inlets, filters = {}, {}
    for element, reading, path in inputs_of(program, given.inputs):
        reading.check(element, path)
        with within(*path):
            _check_repeatable(element, program)
            topics.check(reading.topic, is_filter=True)
        inlets[reading.topic], filters[path] = Inlet(element, reading), reading.topic
    for element, output, path in outputs_of(program, given.outputs):
        with within(*path):
            topics.check(output.topic, is_filter=False)
        filters[path] = output.topic + "/+" * (len(element.key) if element.is_window else 0)
    topics.check_apart(filters)
    source = MqttSource(name, broker, given.client_id, inlets) if inlets else None
    return Adapter(source, courier(name, program, given.outputs, partial(MqttSink, name, broker)))


def _check_repeatable(element: Element, program: Program) -> None:
    """A crash between a commit and its acknowledgement brings its messages again, in their order."""
    if not element.is_window and not element.key:
        raise SettingsError(
            f"{element.name} has no PRIMARY KEY, so a message that the broker delivers again would post twice. "
            "Give each event an id, and declare it as the key."
        )
    if element.is_window and _has_its_changes_read(element, program):
        raise SettingsError(
            f"The program reads changes({element.name}), so a message that the broker delivers again would post twice. "
            "Take the messages into a stream with a PRIMARY KEY, and INSERT INTO the window from that."
        )


def _has_its_changes_read(window: Element, program: Program) -> bool:
    """Repeated records leave a window as it was, but change it, and the windows that are made of it, on the way."""
    changing = {window.name}
    for element in program.elements:
        if element.changes_of in changing:
            return True
        if element.is_window and changing.intersection(element.sources):
            changing.add(element.name)
    return False
