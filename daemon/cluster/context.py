"""What all the shards on one member share."""

import asyncio
from concurrent.futures import Executor
from dataclasses import dataclass
from pathlib import Path

from postline.adapters.kafka.lasting import LastingPartition
from postline.daemon.cluster.membership import Membership
from postline.daemon.cluster.peers import Peers
from postline.daemon.cluster.programs import Programs
from postline.daemon.cluster.settings import ClusterSettings
from postline.daemon.cluster.shared_storage import SharedStorage
from postline.daemon.storage.folder import SHARDS


@dataclass
class Context:
    settings: ClusterSettings
    data: Path
    memory_limit: int | None
    membership: Membership
    peers: Peers
    storage: SharedStorage
    programs: Programs
    background: Executor
    stop: asyncio.Event  # The member's.
    topic_id: str = ""  # It is known before any shard runs.

    def partition(self, shard: str | None) -> LastingPartition:
        """A new connection to that of a shard's log, or else to the board."""
        shards, settings = self.settings.shards, self.settings
        number = len(shards) if shard is None else shards.index(shard)
        return LastingPartition(settings.access, settings.topic, self.topic_id, number)

    def folder(self, shard: str) -> Path:
        return self.data / SHARDS / shard
