"""Reads a segment, a snapshot or a run of ids to its end, to check it. A fault raises Damaged."""

from pathlib import Path

from postline.daemon.storage.files import Damaged
from postline.daemon.storage.frames import FrameReader
from postline.daemon.storage.id_runs import StoredRun, merged
from postline.daemon.storage.id_shelf import stored_spills
from postline.daemon.storage.segments import SEGMENT

SNAPSHOT, RUN = ".snapshot", ".ids"


def check_file(path: Path, log_id: str, kind: str) -> None:
    """`kind` is the suffix of such files. Those of other kinds have no checksums of their own."""
    if kind == RUN:
        for _ in merged([StoredRun(path, log_id)]):
            pass
    elif kind in (SEGMENT, SNAPSHOT):
        with FrameReader(path, log_id) as reader:
            is_whole = kind == SEGMENT
            for frame in reader:
                reader.verify(frame)
                is_whole = frame.is_last
        if not is_whole:
            raise Damaged(path, "it ends early")


def check_runs_exist(snapshot: Path, log_id: str, folder: Path) -> None:
    """That the folder has the runs of the ids which a sound snapshot leaves out."""
    with FrameReader(snapshot, log_id) as reader:
        spills = next(frame for frame in reader if frame.is_last).notes["spills"]
    for stream, count in spills.items():
        if stored_spills(folder, stream) < count:
            raise Damaged(folder, f"it lacks a file of the ids of {stream}, which {snapshot.name} needs")
