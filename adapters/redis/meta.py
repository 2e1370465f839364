"""The key `PREFIX:_meta`, which says who wrote the rows and how far they go.

It is a string of JSON, as rows are, so that one MGET can read it together with them.
"""

from collections.abc import Collection

import msgspec

from postline.adapters.contract import Halted, Place, Stamp, Writer

META_NAME = "_meta"


class Meta(msgspec.Struct):
    commit: int  # This and `partial` sum up, for readers, the outputs that are published now.
    partial: bool
    log: str
    epoch: int
    outputs: dict[str, Place]  # Former outputs too, which can catch up if they come back.
    evicted_keys: int  # The server's count, when the rows were last known to be untouched by eviction.
    entries: dict[str, int]  # By output stream, how many it has been given.


def spell_meta(
    writer: Writer, places: dict[str, Place], published: Collection[str], evicted_keys: int, entries: dict[str, int]
) -> bytes:
    current = [places.get(name, Place(0, partial=True)) for name in published]
    commit, partial = min(place.commit for place in current), any(place.partial for place in current)
    return msgspec.json.encode(Meta(commit, partial, writer.log_id, writer.epoch, places, evicted_keys, entries))


def read_meta(stored: bytes, writer: Writer, where: str) -> Meta:
    """Halts unless this writer may go on from what is stored."""
    cure = "Give this adapter another prefix, or delete that key to have the rows replaced."
    try:
        meta = msgspec.json.decode(stored, type=Meta)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise Halted(f"{where} was not written by Postline. {cure}") from None
    if meta.log != writer.log_id:
        raise Halted(f"{where} belongs to the log {meta.log}, and this data folder holds {writer.log_id}. {cure}")
    if meta.epoch > writer.epoch:
        raise Halted(
            f"{where} was written by a later start on this log ({meta.epoch}, and this is {writer.epoch}). "
            f"Another copy of the data folder is in use, or this one is an old copy. {cure}"
        )
    for name, commit in writer.rewind(
        {name: Stamp(meta.epoch, at.commit) for name, at in meta.outputs.items()}
    ).items():
        if commit is None:
            del meta.outputs[name]
        else:
            meta.outputs[name] = Place(commit)
    if (furthest := max((place.commit for place in meta.outputs.values()), default=0)) > writer.commit:
        raise Halted(f"{where} is at commit {furthest}, and this log ends at {writer.commit}. {cure}")
    return meta
