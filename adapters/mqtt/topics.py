"""Topics and filters: which are sound, which overlap, and how a row's key is spelled in one."""

import hashlib
from collections.abc import Mapping
from itertools import combinations, zip_longest
from urllib.parse import quote

from postline.adapters.contract import SettingsError

_TOPIC_BYTES_MAX = 1024
_KEY_BYTES_MAX = 65535 - _TOPIC_BYTES_MAX - 1
_LEVELS = str.maketrans({":": "/", "/": "%2F", "+": "%2B", "#": "%23"})


def check(topic: str, *, is_filter: bool) -> None:
    levels = topic.split("/")
    if not topic or not topic.isprintable() or len(topic.encode()) > _TOPIC_BYTES_MAX:
        raise SettingsError(f"A topic is 1 to {_TOPIC_BYTES_MAX} bytes of printable text.", "topic")
    if levels[0] in ("$share", "$queue"):
        raise SettingsError("A shared subscription would give some events to others. Name the topic itself.", "topic")
    if not is_filter and ("+" in topic or "#" in topic):
        raise SettingsError("An output's topic cannot hold + or #.", "topic")
    if "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise SettingsError("A + stands for one whole level, and a # for all the last, as in shops/+/#.", "topic")


def check_apart(filters: Mapping[tuple[str, str], str]) -> None:
    """By the path of each input and then each output: the topics that it reads or writes."""
    for (first, one), (second, other) in combinations(filters.items(), 2):
        if overlap(one, other):
            harm = "their records would mix" if first[0] == second[0] else "what is published would be posted again"
            raise SettingsError(f"This overlaps the topic of {'.'.join(first)}, so {harm}.", *second, "topic")


def overlap(one: str, other: str) -> bool:
    """Whether some topic matches both filters. A topic is a filter that matches only itself."""
    if one.startswith("$") != other.startswith("$"):
        return False
    for left, right in zip_longest(one.split("/"), other.split("/")):
        if "#" in (left, right):
            return True
        if left is None or right is None or (left != right and "+" not in (left, right)):
            return False
    return True


def levels_of(key: bytes) -> str:
    """A level for each value of a key that `encode.keys` spelled. What a broker would misread is percent-encoded."""
    levels = key.decode().translate(_LEVELS)
    if not levels.isprintable():
        levels = "".join(each if each.isprintable() else quote(each) for each in levels)
    if len(levels.encode()) > _KEY_BYTES_MAX:
        return f"%%{hashlib.sha256(key).hexdigest()}" + "/" * key.count(b":")
    return levels
