"""A member's API. Every member answers every path, by itself or by asking the owners of shards.

dispatch    `/shards/SHARD/…`: one shard's own API, here or passed on to its owner
calls       what only members ask of a shard
routes      all of them, and the usual paths if there is one shard
split       the usual paths, if there are several
listings    rejects and parked events, of all shards
status      the cluster's status, metrics and readiness
applying    a new program, on every shard
"""
