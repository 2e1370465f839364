"""Several processes as one service. Each shard is an ordinary service whose log is a partition of a Kafka topic.

membership, assignment   which member owns each shard, and which stands by for it
shard                    one shard on one member: it copies the log, follows it, and leads when it is the owner
mirror, shard_log        the log, between its partition and a folder
shared_storage           snapshots, and whatever else a next owner needs that is not in the log
layout                   the program and adapters of each shard
board, totals            posts that go to every shard, and partial totals that go to the format shard
http                     the API of the whole, made of those of the shards
"""
