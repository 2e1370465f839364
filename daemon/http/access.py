"""Who may do what. Each route needs a right, and a token grants some.

On loopback, until a read or post token is set, anyone on the machine may read and post. Nobody administers without a
token, and no web page of another origin is served at all.
"""

import hashlib
import hmac
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import Flag, auto
from pathlib import Path
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from postline.daemon.errors import UserError
from postline.daemon.http.address import Address, is_loopback
from postline.daemon.http.replies import Refusal, json_response
from postline.daemon.http.tokens import OWN_TOKEN_FILE, PROOF_PATH, proof, tokens_in
from postline.daemon.storage.files import creating


class Right(Flag):
    NONE = 0
    READ = auto()
    POST = auto()
    ADMIN = auto()


class Route(NamedTuple):
    method: str
    path: str
    right: Right
    handler: Handler


class Gate:
    """Keeps only digests of the tokens that it is given."""

    def __init__(self, address: Address, environment: Mapping[str, str]) -> None:
        self.is_loopback = is_loopback(address.authority)
        self._grants = [
            (_digest(token), ~Right.NONE if right is Right.ADMIN else right)
            for right in Right
            for token in tokens_in(environment, f"POSTLINE_{right.name}_TOKEN")
        ]
        if not self.is_loopback and not self._grants:
            raise UserError(
                f"Listening beyond loopback, on {address.host}, needs tokens. Set POSTLINE_READ_TOKEN, "
                "POSTLINE_POST_TOKEN or POSTLINE_ADMIN_TOKEN, or one of these with _FILE to the file that holds it."
            )
        is_open = self.is_loopback and all(Right.ADMIN in rights for _, rights in self._grants)
        self._public = Right.READ | Right.POST if is_open else Right.NONE

    @contextmanager
    def own_token(self, data: Path) -> Iterator[Route]:
        """Keep a new admin token in the data folder, and give the route by which a client finds it."""
        token, folder = secrets.token_hex(32), data.resolve()
        with creating(folder / OWN_TOKEN_FILE) as descriptor:
            os.write(descriptor, f"{token}\n".encode())
        self._grants.append((_digest(token), ~Right.NONE))

        async def prove(request: web.Request) -> web.Response:
            client, server = request.get_extra_info("peername"), request.get_extra_info("sockname")
            if not client or not (client[0] == server[0] or is_loopback(Address(*client[:2]).authority)):
                raise Refusal(403, "Only a client on the service's own machine can use its token.")
            shown = proof(token.encode(), request.query.get("challenge", ""), client, server)
            return json_response({"folder": folder.as_uri(), "proof": shown})

        try:
            yield Route("GET", PROOF_PATH, Right.NONE, prove)
        finally:
            (folder / OWN_TOKEN_FILE).unlink(missing_ok=True)

    def admit(self, request: web.Request, needed: Right) -> Right:
        """The request's rights, if they include the one that is needed."""
        self._refuse_web_pages(request)
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        granted = Right.NONE
        if scheme.lower() == "bearer":
            digest = _digest(token.strip())
            for known, rights in self._grants:
                if hmac.compare_digest(digest, known):
                    granted |= rights
        if needed in granted | self._public:
            return granted | self._public
        wanted = f"This needs {'an admin' if needed is Right.ADMIN else f'a {needed.name}'.lower()} token"
        if granted:
            raise Refusal(403, f"{wanted}, and the one that was sent is of another kind.")
        advice = "the one that was sent is not known" if token else "none was sent as `Authorization: Bearer`"
        raise Refusal(401, f"{wanted}, and {advice}.", {"WWW-Authenticate": "Bearer"})

    def _refuse_web_pages(self, request: web.Request) -> None:
        """A browser reaches loopback for any page, but gives the page away in one of three headers.

        Host shows a name that was rebound to this machine. Origin comes with scripts' requests and forms' posts, and
        Sec-Fetch-Site also with those of images, frames and links.
        """
        if self.is_loopback and not is_loopback(request.host):
            raise Refusal(403, "The Host header must be localhost or a loopback address.")
        own_origin = f"{request.scheme}://{request.host}"
        site = request.headers.get("Sec-Fetch-Site", "none")
        if request.headers.get("Origin", own_origin) != own_origin or site not in ("none", "same-origin"):
            raise Refusal(403, "Requests from web pages of another origin are refused.")


def _digest(token: str) -> bytes:
    """All have one length, so the time that a comparison takes tells nothing of a token's."""
    return hashlib.sha256(token.encode(errors="replace")).digest()
