"""Where a server is, and who we are to it, from an adapter's settings. A fault never quotes the URL."""

import ssl
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import unquote, urlsplit

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.tls import Tls


class Login(msgspec.Struct, kw_only=True):
    """For a table that names a server. The user and password may be in the URL instead."""

    url: str
    username: str | None = None
    password: str | None = None
    tls: Tls | None = None


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int
    tls: ssl.SSLContext | None  # If the connection starts with TLS.
    username: str | None
    password: str | None = field(repr=False)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def endpoint(login: Login, scheme: str, ports: tuple[int, int], *, has_path: bool = False) -> Endpoint:
    """`ports` are the usual ones of the scheme, and of the scheme with an s. That, or a `tls` table, turns TLS on."""
    form = (
        f"This must be {scheme}://[USER:PASSWORD@]HOST[:PORT]{'/PATH' if has_path else ''}, or {scheme}s:// for TLS. "
        "Percent-encode any / ? # or @ in a password."
    )
    try:
        parts = urlsplit(login.url)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
    except ValueError:
        raise SettingsError(form, "url") from None
    has_more = parts.path not in ("", "/") or parts.query
    if parts.scheme not in (scheme, f"{scheme}s") or not host or parts.fragment or (has_more and not has_path):
        raise SettingsError(form, "url")
    username = login.username or unquote(parts.username or "") or None
    password = login.password or unquote(parts.password or "") or None
    if password and not username:
        raise SettingsError("A password needs its username.", "password" if login.password else "url")
    is_secure = parts.scheme != scheme or login.tls is not None
    context = (login.tls or Tls()).client_context() if is_secure else None
    return Endpoint(host, port or ports[is_secure], context, username, password)


def host_and_port(address: str, setting: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if (host := parts.hostname) and host.encode("idna") and parts.port and "@" not in address and not parts.path:
            return host, parts.port
    except ValueError:
        pass
    raise SettingsError("This must be HOST:PORT, such as 127.0.0.1:7000.", setting)


def is_loopback(host: str) -> bool:
    """No name is looked up, since its owner can point it here."""
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
