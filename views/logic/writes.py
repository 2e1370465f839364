"""The parts of a WRITE: what it writes, and where."""

from dataclasses import dataclass

from postline.views.faults import did_you_mean
from postline.views.logic.passage import Node, Passage, nodes, tokens
from postline.views.sql.source import Name

_PARTS = {"SOURCE": "SOURCE", "DEST": "DEST", "DESTINATION": "DEST"}
_EXITS = ("USEREXIT", "PROCEDURE", "PROC")
_SOURCES = (["INPUT"], ["DATA"], ["VIEW"])
_OWN_OUTPUT = (["DEFAULT"], ["EXT"], ["EXTRACT"], ["EXT", "NUMBER"], ["EXTRACT", "NUMBER"])


@dataclass(frozen=True)
class Settings:
    """`files` are a logical and a physical name, or one name. With none it writes the SELECT's own rows."""

    writes_input: bool
    files: tuple[Name, ...]


def read_settings(write: Node, passage: Passage) -> Settings:
    writes_input, files, seen = False, tuple[Name, ...](), set[str]()
    for setting in nodes(write):
        first, *rest = (token for token in tokens(setting) if token.type != "EQUAL")
        name, words = first.upper(), [token.upper() if token.type == "NAME" else token.type for token in rest]
        references = nodes(setting)
        if name in _EXITS:
            cure = "Write to a stream, and give that a Python rule."
            raise passage.refusal(first, f"{name} passes a record's bytes to a mainframe's program. {cure}")
        if name not in _PARTS:
            raise passage.refusal(first, f"WRITE takes SOURCE and DEST.{did_you_mean(name, _PARTS)}")
        if _PARTS[name] in seen:
            raise passage.refusal(first, f"This WRITE already has a {_PARTS[name]}. Keep one.")
        seen.add(_PARTS[name])
        if name == "SOURCE":
            if words not in _SOURCES or references:
                raise passage.refusal(setting, "SOURCE is INPUT, DATA or VIEW.")
            writes_input = words == ["INPUT"]
        elif words == ["FILE"] and references and not nodes(references[0]):
            files = tuple(passage.names(references[0]))
        elif words not in _OWN_OUTPUT or references:
            raise passage.refusal(setting, f"{name} is DEFAULT, EXTRACT=n or FILE={{stream}}.")
    return Settings(writes_input, files)
