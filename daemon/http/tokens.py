"""Tokens, as server and client both know them.

A service writes an admin token of its own into its data folder at each start. A client on the same machine asks where
that is, and sends the token only once the service has proved, on that very connection, that it already has it.
"""

import hmac
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from postline.daemon.errors import UserError

OWN_TOKEN_FILE = "admin.token"
PROOF_PATH = "/v1/proof"
_TOKEN = re.compile(r"[!-~]{16,1024}")


def tokens_in(environment: Mapping[str, str], variable: str) -> list[str]:
    """Those in a variable, or in the file that VARIABLE_FILE names. No message repeats either value."""
    text, file = environment.get(variable), environment.get(f"{variable}_FILE")
    if text is not None and file is not None:
        raise UserError(f"Set {variable} or {variable}_FILE, not both.")
    if file is not None:
        variable += "_FILE"
        try:
            text = Path(file).read_text("utf-8-sig")
        except OSError as error:
            raise UserError(f"The file that {variable} names cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UserError(f"The file that {variable} names is not UTF-8 text.") from None
    if text is None:
        return []
    # An empty value is refused too, or a secret that failed to arrive would leave the service open.
    return [checked(token, variable) for token in text.split() or [""]]


def checked(token: str, origin: str) -> str:
    if not _TOKEN.fullmatch(token):
        raise UserError(
            f"A token in {origin} must be 16 to 1,024 visible ASCII characters. `openssl rand -hex 32` makes one."
        )
    return token


def proof(token: bytes, challenge: str, client: Sequence[object], server: Sequence[object]) -> str:
    """It names both ends of the connection, so one that is passed on from another connection is worthless."""
    return hmac.new(token, ascii((challenge, *client[:2], *server[:2])).encode(), "sha256").hexdigest()
