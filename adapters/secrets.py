"""The secrets in this process's settings, so that no message shows one, whichever library first worded it."""

import re
from collections.abc import Sequence
from urllib.parse import unquote

_SECRET_WORDS = r"password|passwd|passphrase|secret|token|authorization|api[-_]?key"
_SECRET_NAME = re.compile(rf"(?:{_SECRET_WORDS})$", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"://[^:/@\s]*:(\S+)@")
_NAMED_PASSWORD = re.compile(rf"(?:{_SECRET_WORDS})\s*=\s*('[^']*'|[^\s&;]+)", re.IGNORECASE)
_WORD_CHARACTERS_MAX = 7  # So short a secret may be part of an innocent word, and hiding that would give it away.

_known: set[str] = set()


def remember(secret: str) -> None:
    if secret.strip():
        _known.update((secret, unquote(secret), repr(secret)[1:-1]))


def remember_any(keys: Sequence[str], value: str) -> None:
    """Remember a setting that is named as a secret, or a password inside a URL or connection string."""
    if _SECRET_NAME.search(keys[-1]):
        remember(value)
    for pattern in (_URL_PASSWORD, _NAMED_PASSWORD):
        for found in pattern.findall(value):
            remember(found.strip("'"))


def concealed(text: str) -> str:
    for secret in sorted(_known, key=len, reverse=True):
        if len(secret) > _WORD_CHARACTERS_MAX:
            text = text.replace(secret, "***")
        elif secret in text:
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", "***", text)
    return text
