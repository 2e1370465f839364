"""Where a cluster is, and how to get in: TLS, and one of SASL's mechanisms."""

import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.tls import Tls

Broker = tuple[str, int]

_DEFAULT_PORT = 9092
_BROKER = re.compile(r"(?:\[(?P<bracketed>[0-9A-Fa-f:.]+)\]|(?P<host>[\w.-]+))(?::(?P<port>[0-9]{1,5}))?")
_TOKEN_URL = re.compile(r"https?://[^/@\s]+(/\S*)?")


class Sasl(msgspec.Struct, frozen=True):
    mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "GSSAPI"]
    username: str | None = None
    password: str | None = None
    token_file: Path | None = None
    token_url: str | None = None
    client_id: str | None = None
    client_secret: str | None = None
    scope: str | None = None
    tls: Tls | None = None  # For the token's URL.
    extensions: dict[str, str] | None = None
    service: str | None = None
    allow_cleartext: bool = False

    def __repr__(self) -> str:
        return f"Sasl({self.mechanism})"


@dataclass(frozen=True)
class Access:
    brokers: Sequence[Broker]
    tls: ssl.SSLContext | None
    sasl: Sasl | None


def read_access(brokers: str | list[str], tls: Tls | None, sasl: Sasl | None) -> Access:
    addresses = brokers.split(",") if isinstance(brokers, str) else brokers
    found = [_broker(address.strip()) for address in addresses or [""]]
    if sasl:
        _check_settings(sasl)
        _check_secrecy(sasl, has_tls=tls is not None)
    return Access(found, tls.client_context() if tls else None, sasl)


def _broker(address: str) -> Broker:
    found = _BROKER.fullmatch(address)
    if not found or not 0 < (port := int(found["port"] or _DEFAULT_PORT)) < 1 << 16:
        raise SettingsError("Give each broker as host:port, with commas between them.", "brokers")
    return found["bracketed"] or found["host"], port


def _check_settings(sasl: Sasl) -> None:
    needed, optional = ["username", "password"], []
    if sasl.mechanism == "GSSAPI":
        needed, optional = [], ["service"]
    elif sasl.mechanism == "OAUTHBEARER" and sasl.token_file:
        needed, optional = ["token_file"], ["extensions"]
    elif sasl.mechanism == "OAUTHBEARER":
        needed, optional = ["token_url", "client_id", "client_secret"], ["scope", "tls", "extensions"]
    for name in sasl.__struct_fields__[1:-1]:
        if name in needed and not getattr(sasl, name):
            other = ", or else token_file" if name == "token_url" else ""
            raise SettingsError(f"{sasl.mechanism} needs the setting {name}{other}.", "sasl")
        if name not in needed + optional and getattr(sasl, name) is not None:
            message = f"{sasl.mechanism} does not use this. It takes {', '.join(needed + optional)}."
            raise SettingsError(message, "sasl", name)
    if sasl.token_url and not _TOKEN_URL.fullmatch(sasl.token_url):
        raise SettingsError("Give an https:// URL, with no user or password in it.", "sasl", "token_url")
    if sasl.mechanism == "GSSAPI" and not find_spec("gssapi"):
        raise SettingsError("Kerberos needs an extra: pip install 'postline[kerberos]'.", "sasl", "mechanism")


def _check_secrecy(sasl: Sasl, *, has_tls: bool) -> None:
    cure = "or set sasl.allow_cleartext = true if nobody can listen in"
    if sasl.allow_cleartext:
        return
    if sasl.mechanism in ("PLAIN", "OAUTHBEARER") and not has_tls:
        raise SettingsError(f"{sasl.mechanism} sends its secret as it is. Add tls = {{}}, {cure}.", "sasl", "mechanism")
    if sasl.token_url and not sasl.token_url.startswith("https:"):
        raise SettingsError(f"This would send the client's secret as it is. Use https, {cure}.", "sasl", "token_url")
