"""OAuth bearer tokens. Each connection takes a fresh one, from a file or by the client credentials grant."""

import re
from base64 import b64encode
from urllib.parse import quote_plus

import msgspec

from postline.adapters.contract import SettingsError, Unavailable
from postline.adapters.kafka.access import Sasl

_BYTES_MAX = 1 << 16
_TOKEN = re.compile(rb"[\w.~+/-]+=*")


class _Grant(msgspec.Struct):
    access_token: str


async def bearer_token(sasl: Sasl) -> str:
    origin = sasl.token_file or "sasl.token_url"
    try:
        if sasl.token_file:
            with sasl.token_file.open("rb") as file:
                token = file.read(_BYTES_MAX + 1).strip()
        else:
            token = await _request(sasl)
    except (OSError, SettingsError, msgspec.DecodeError) as error:
        raise Unavailable(f"Cannot get a token from {origin}: {error}") from None
    if len(token) > _BYTES_MAX or not _TOKEN.fullmatch(token):
        raise Unavailable(f"{origin} gave something other than one bearer token of at most {_BYTES_MAX >> 10} KiB.")
    return token.decode()


async def _request(sasl: Sasl) -> bytes:
    import aiohttp

    form = {"grant_type": "client_credentials"} | ({"scope": sasl.scope} if sasl.scope else {})
    client = ":".join(quote_plus(str(each)) for each in (sasl.client_id, sasl.client_secret))
    headers = {"Authorization": f"Basic {b64encode(client.encode()).decode()}"}
    connector = aiohttp.TCPConnector(ssl=sasl.tls.client_context() if sasl.tls else True)
    try:
        async with aiohttp.ClientSession(connector=connector) as session:
            async with session.post(str(sasl.token_url), data=form, headers=headers, allow_redirects=False) as reply:
                if reply.status != 200:
                    raise OSError(f"it answered with status {reply.status}.")
                body = b""
                while piece := await reply.content.read(_BYTES_MAX - len(body)):
                    body += piece
    except aiohttp.ClientError as error:
        raise OSError(error if isinstance(error, OSError) else "its answer is not whole HTTP.") from None
    return msgspec.json.decode(body, type=_Grant).access_token.encode()
