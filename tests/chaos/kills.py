"""SIGKILL, again and again, at random moments of every part of the daemon's life."""

import signal
import time
from collections import Counter

from tests.daemon.process import Daemon
from tests.kafka_client import eventually
from tests.soak import SECONDS_MAX, status

_PHASES = "starting", "recovering", "connecting", "posting", "posting", "posting", "stopping"


def kill_repeatedly(rig, kills):
    """Returns the count of kills by phase. "recovering" lasts from the opening of the data folder until it is ready."""
    random, landed = rig.random, Counter()
    identity = rig.program / "data" / "identity.json"
    took = {"starting": 0.5, "recovering": 0.5}
    rig.kill()
    while landed.total() < kills:
        phase, before, began = random.choice(_PHASES), identity.read_bytes(), time.monotonic()
        daemon = Daemon(rig.program).launch()
        try:
            if phase != "starting":
                eventually(lambda before=before: identity.read_bytes() != before, SECONDS_MAX)
                took["starting"] = time.monotonic() - began
            if phase not in took:
                rig.daemon = daemon.await_ready()
                took["recovering"] = time.monotonic() - began - took["starting"]
            if phase in ("posting", "stopping"):
                eventually(
                    lambda: all(each["publications"] for each in status(rig.daemon)["sinks"].values()), SECONDS_MAX
                )
            if phase == "stopping":
                daemon.process.terminate()
            time.sleep(random.uniform(0, took.get(phase, 0.3)))
            rig.daemon = None
            code = daemon.stop(signal.SIGKILL)
        finally:
            daemon.__exit__()
        assert code == -signal.SIGKILL or (phase, code) == ("stopping", 0), daemon.log.read_text()[-3000:]
        landed[phase] += code != 0
        rig.load.check()
    rig.start()
    return landed
