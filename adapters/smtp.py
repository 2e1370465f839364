"""Mails a view's records, at least once. Those that wait go in one message, whose Message-ID is its parcel's key."""

import logging
import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from email.header import Header
from email.mime.text import MIMEText
from email.utils import formatdate
from functools import partial
from pathlib import Path
from ssl import SSLContext
from typing import Annotated

import aiosmtplib
import msgspec

from postline.adapters.contract import Adapter, SettingsError, Unavailable, Writer
from postline.adapters.endpoints import Endpoint, Login, endpoint, is_loopback
from postline.adapters.secrets import concealed
from postline.adapters.settings import parse
from postline.adapters.simple import Parcel, SimpleSink
from postline.adapters.simple.sink import courier
from postline.adapters.tls import Tls
from postline.views.faults import did_you_mean
from postline.views.plan.program import Element, Program

_STEP_SECONDS_MAX = 20.0
_SUBJECT_CHARACTERS_MAX = 200
_ADDRESS = re.compile(r"[\w.!#$%&'*+/=?^`{|}~-]+@[\w.-]+", re.ASCII)
_PLACEHOLDER = re.compile(r"\{([^{}]+)\}")
_logger = logging.getLogger(__name__)


class _Output(msgspec.Struct):
    to: str | list[str]
    subject: str | None = None
    records_max: Annotated[int, msgspec.Meta(ge=1)] = 100


class _Settings(Login):
    sender: str = msgspec.field(name="from")
    outputs: dict[str, _Output]
    starttls: bool | None = None


@dataclass(frozen=True)
class _Relay:
    server: Endpoint
    starttls: SSLContext | None
    sender: str


def build(name: str, settings: Mapping[str, object], program: Program, folder: Path) -> Adapter:
    given = parse(settings, _Settings, folder)
    if not given.outputs:
        raise SettingsError('Name at least one view, as in outputs.alerts = { to = "..." }.', "outputs")
    return Adapter(None, courier(name, program, given.outputs, partial(SmtpSink, _relay(given))))


def _relay(given: _Settings) -> _Relay:
    sender = _address(given.sender, "from")
    if given.url.lower().startswith("smtps:"):
        return _Relay(endpoint(given, "smtp", (587, 465)), None, sender)
    server = endpoint(msgspec.structs.replace(given, tls=None), "smtp", (587, 465))
    if given.starttls is False and given.tls:
        raise SettingsError("With this, tls would go unused. Remove one of them.", "starttls")
    upgrades = given.tls or not is_loopback(server.host) if given.starttls is None else given.starttls
    return _Relay(server, (given.tls or Tls()).client_context() if upgrades else None, sender)


def _address(text: str, setting: str) -> str:
    if not _ADDRESS.fullmatch(text := text.strip()):
        raise SettingsError("Give each address as name@example.com, with no display name.", setting)
    return text


class SmtpSink(SimpleSink):
    def __init__(self, relay: _Relay, element: Element, settings: _Output) -> None:
        super().__init__(element, settings)
        self.title, self.records_max = f"The mail server at {relay.server}", settings.records_max
        self._relay = relay
        addresses = settings.to.split(",") if isinstance(settings.to, str) else settings.to
        self._to = [_address(each, "to") for each in addresses or [""]]
        self._subject = settings.subject or f"Postline: {element.name}"
        self._columns = {column.name.lower(): column.name for column in element.visible_columns}
        for word in _PLACEHOLDER.findall(self._subject):
            if word.lower() not in self._columns:
                hint = did_you_mean(word, list(self._columns.values()))
                raise SettingsError(f"{element.name} has no column {word}.{hint}", "subject")
        self._client = aiosmtplib.SMTP(
            hostname=relay.server.host,
            port=relay.server.port,
            username=relay.server.username,
            password=relay.server.password,
            local_hostname=socket.gethostname(),
            use_tls=relay.server.tls is not None,
            start_tls=relay.starttls is not None,
            tls_context=relay.server.tls or relay.starttls,
            timeout=_STEP_SECONDS_MAX,
        )

    async def open(self, writer: Writer) -> None:
        await self._client.connect()  # So that a wrong password shows before there is anything to say.

    async def deliver(self, parcel: Parcel) -> None:
        if not self._client.is_connected:
            self._client.close()
            await self._client.connect()
        refusals, _ = await self._client.sendmail(self._relay.sender, self._to, self._message(parcel))
        for address, answer in refusals.items():
            words = f"{self.title} refused {address}: {answer.code} {answer.message}"
            if answer.code < 500:
                raise Unavailable(words)
            _logger.warning("%s", concealed(words))  # Trying again would only flood the others.

    def _message(self, parcel: Parcel) -> bytes:
        records = msgspec.json.Decoder().decode_lines(parcel.lines)
        body = "\n".join("".join(f"{name}: {_shown(value)}\n" for name, value in each.items()) for each in records)
        message = MIMEText(body, "plain", "utf-8")
        subject = _PLACEHOLDER.sub(lambda word: _shown(records[0].get(self._columns[word[1].lower()])), self._subject)
        subject = _shown(subject)[:_SUBJECT_CHARACTERS_MAX]
        subject = f"{'Cleared: ' * parcel.deletes}{subject}{f' (and {len(parcel) - 1} more)' * (len(parcel) > 1)}"
        # Left as it is, text that looks like an encoded word would be decoded by the reader.
        is_plain = subject.isascii() and "=?" not in subject
        message["Subject"] = Header(subject, "us-ascii" if is_plain else "utf-8", header_name="Subject").encode()
        message["From"], message["To"] = self._relay.sender, ",\n ".join(self._to)
        message["Date"], message["Auto-Submitted"] = formatdate(usegmt=True), "auto-generated"
        message["Message-ID"] = f"<{parcel.key}@{self._relay.sender.rpartition('@')[2]}>"
        return message.as_bytes()

    async def probe(self) -> None:
        """Alerts are rare, and servers drop idle connections."""
        if self._client.is_connected:
            await self._client.quit()

    async def close(self) -> None:
        self._client.close()


def _shown(value: object) -> str:
    """On one line, so that a value cannot pass for another field, or for a header."""
    if isinstance(value, str):
        return value if value.isprintable() else "".join(each if each.isprintable() else " " for each in value)
    return "" if value is None else msgspec.json.encode(value).decode()
