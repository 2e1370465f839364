"""Where a service listens, and how much it takes at once. Server and client share this, so it imports little."""

from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

BODY_BYTES_MAX = 64 << 20
BODY_LINES_MAX = 1_000_000


class Address(NamedTuple):
    host: str
    port: int

    @staticmethod
    def parse(text: str) -> "Address":
        """From HOST:PORT, with an IPv6 host in brackets. Raises ValueError."""
        parts = urlsplit(f"//{text}")
        if not parts.hostname or parts.port is None or parts.netloc != text or "@" in text:
            raise ValueError(f"{text} is not HOST:PORT")
        return Address(parts.hostname, parts.port)

    @property
    def authority(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


DEFAULT_ADDRESS = Address("127.0.0.1", 8420)
DEFAULT_URL = f"http://{DEFAULT_ADDRESS.authority}"


def is_loopback(authority: str) -> bool:
    """Whether HOST or HOST:PORT names this machine. No name is looked up, since its owner can point it here."""
    try:
        host = urlsplit(f"//{authority}").hostname or ""
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
