from tests.cluster.soak import soak


def test_the_bank_is_right_to_the_cent_though_a_member_is_frozen_and_one_is_killed(
    tmp_path, cluster_kafka, redis_server
):
    options = {"events": 100_000, "members": 2, "shards": 2, "faults": ["freeze", "kill"], "seed": 1}
    assert soak(tmp_path, cluster_kafka.address, redis_server.url, **options) == []
