"""One short round. `python -m tests.chaos` runs every fault, and audits after each."""

from random import Random

from tests.chaos.faults import QUICK
from tests.chaos.kills import kill_repeatedly
from tests.chaos.rig import Rig
from tests.kafka_client import eventually
from tests.soak import SECONDS_MAX, states


def test_it_resumes_after_real_faults_and_readers_always_see_a_balanced_ledger(tmp_path, kafka):
    with Rig(tmp_path, kafka, Random(1)) as rig:
        for fault in QUICK.values():
            eventually(lambda: states(rig.daemon) == {"up"}, SECONDS_MAX)
            rig.await_posting()
            fault(rig)
        rig.load.resume()
        kill_repeatedly(rig, 1)
        rig.audit()
    assert rig.load.reads["Redis"] and rig.load.reads["HTTP"]
