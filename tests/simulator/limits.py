"""The daemon's limits, shrunk at random, so that a few dozen records fill segments, spill ids and take snapshots."""

from unittest.mock import patch

from postline.daemon import commit_loop, delivery, housekeeping, outbox, snapshotting, spills
from postline.daemon.history import publishing, reviser
from postline.daemon.storage import frames, id_shelf, log
from postline.views.runtime.transfer import Copier

_LIMITS = {
    (spills, "HOT_IDS"): (2, 4, 8),
    (id_shelf, "FAN_IN"): (2, 4),
    (log, "SEGMENT_BYTES"): (1, 8 << 10, 1 << 20),
    (frames, "STRETCH_BYTES"): (4 << 10, 256 << 10),
    (snapshotting, "LOG_BYTES_MIN"): (100 << 10, 1 << 30),
    (commit_loop, "QUEUED_BYTES_MAX"): (1, 4 << 20, 4 << 20),
    (commit_loop, "UNWRITTEN_BYTES_MAX"): (1, 32 << 20, 32 << 20),
    (outbox, "STEP_BYTES"): (4 << 10, 16 << 20),
    (outbox, "WAITING_BYTES_MAX"): (2 << 10, 64 << 20),
    (delivery, "CATCH_UP_BYTES"): (1, 16 << 20),
    (delivery, "DELETED_BYTES_MAX"): (1, 64 << 20),
    (housekeeping, "RETENTION_SECONDS"): (0.02, 0.1),
    (reviser, "QUIET_SECONDS"): (0.001, 0.05),
    (publishing, "SLICE_BYTES"): (1, 4 << 20),
    (Copier, "is_large"): (True, False, False),
}
_FOR_RETENTION = {
    (log, "SEGMENT_BYTES"): (1,),
    (snapshotting, "LOG_BYTES_MIN"): (1,),
    (snapshotting, "LOG_TO_STATE"): (1,),
}


def shrunken_limits(random, *, for_retention):
    """A patch for each."""
    limits = _LIMITS | _FOR_RETENTION if for_retention else _LIMITS
    return [patch.object(owner, name, random.choice(choices)) for (owner, name), choices in limits.items()]
