"""Taking up the output topics: create those that are missing, and judge from each one's marker where to go on.

Publishing starts afresh only into a topic that shows no sign of having been published to.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from postline.adapters.contract import BATCH_LOG, Halted, Stamp, Unavailable, Writer
from postline.adapters.kafka import markers
from postline.adapters.kafka.batches import committed, split
from postline.adapters.kafka.markers import Marker
from postline.adapters.kafka.settings import MARKER_TOPIC, Output
from postline.adapters.kafka.wire import (
    BROKERS_DEFAULT,
    UNKNOWN_TOPIC,
    Cluster,
    Edge,
    Partition,
    Refused,
    keys_and_values,
    patiently,
)
from postline.adapters.shares import Share

_LIMIT, _POLICY = "max.message.bytes", "cleanup.policy"
_CURE = "Delete the topic to have it published from the start, or publish to another."
_WAIT_MS, _OPEN_SECONDS_MAX = 500, 3.0  # Another shard's transaction ends sooner than this.


@dataclass
class Claim:
    output: Output
    partitions: int
    batch_bytes_max: int
    marker: Marker
    key: str  # The marker's.
    sign: Mapping[str, Marker] = field(default_factory=dict)  # The cluster's, if this is its first shard to come.
    turn: int = 0  # Counts the batches without keys, which go round the partitions.
    strays: set[bytes] = field(default_factory=set)  # The keys that a window's topic holds with no place to vouch.


@dataclass(frozen=True)
class _Survey:
    starts: dict[Partition, int]
    ends: dict[Partition, int]
    settings: Mapping[str, Mapping[str, str]]


async def create_topics(cluster: Cluster, outputs: Sequence[Output]) -> list[str]:
    """Returns those that were missing."""
    wanted = {o.topic: (BROKERS_DEFAULT, {_POLICY: "compact"} if o.element.is_window else {}) for o in outputs}
    wanted[MARKER_TOPIC] = 1, markers.TOPIC_SETTINGS
    missing = await patiently(lambda: cluster.locate(wanted))
    return await cluster.create({topic: wanted[topic] for topic in missing}) if missing else []


async def claim_topics(
    cluster: Cluster, outputs: Sequence[Output], writer: Writer, created: Sequence[str], share: Share | None
) -> tuple[list[Claim], dict[Partition, int]]:
    """Call it after fencing. Returns the claims, and where each partition ends."""
    topics = [output.topic for output in outputs]
    survey = await patiently(lambda: _survey(cluster, [*topics, MARKER_TOPIC]))
    bounds = survey.starts[markers.PARTITION], survey.ends[markers.PARTITION]
    keys = {_key(topic, share): topic for topic in topics if topic not in created}
    found = {keys[key]: marker for key, marker in (await markers.read_markers(cluster, keys, *bounds)).items()}
    ours = {o.element.name: found[o.topic] for o in outputs if o.topic in found and found[o.topic].log == writer.log_id}
    stamps = {name: Stamp(marker.epoch, marker.commit) for name, marker in ours.items() if marker.commit is not None}
    for name, commit in writer.rewind(stamps).items():
        ours[name].commit = commit
    if share is None:
        return [await _claim(cluster, survey, o, writer, found.get(o.topic), None) for o in outputs], survey.ends
    return [await _claim_share(cluster, survey, o, writer, found.get(o.topic), share) for o in outputs], survey.ends


def _key(topic: str, share: Share | None) -> str:
    return f"{topic}#{share.shard}" if share else topic


def _id_of(cluster: Cluster, output: Output) -> str:
    return str(cluster.ids.get(output.topic, ""))


async def _survey(cluster: Cluster, topics: Sequence[str]) -> _Survey:
    if missing := await cluster.locate(topics):
        raise Refused(UNKNOWN_TOPIC, f"describe {missing[0]}")
    starts, ends = await cluster.offsets(Edge.START), await cluster.offsets(Edge.END)
    return _Survey(starts, ends, await cluster.settings(topics, [_LIMIT, _POLICY]))


async def _claim_share(
    cluster: Cluster, survey: _Survey, output: Output, writer: Writer, marker: Marker | None, share: Share
) -> Claim:
    """A shard that has no marker begins beside the records of the others, if the topic is signed as its cluster's."""
    if marker and marker.topic_id == _id_of(cluster, output):
        return await _claim(cluster, survey, output, writer, marker, share)
    topic, view, sign = output.topic, output.element.name, Marker(share.cluster, 0, output.element.name, None)
    end = (await cluster.offsets(Edge.END))[markers.PARTITION]  # Anew, since a sign comes before the records.
    found = (await markers.read_markers(cluster, [topic], survey.starts[markers.PARTITION], end)).get(topic)
    if found and (found.log, found.view.lower()) == (sign.log, view.lower()):
        return await _claim(cluster, survey, output, writer, Marker(writer.log_id, 0, view, None), share)
    return replace(await _claim(cluster, survey, output, writer, found, share), sign={topic: sign})


async def _claim(
    cluster: Cluster, survey: _Survey, output: Output, writer: Writer, marker: Marker | None, share: Share | None
) -> Claim:
    topic, view, settings = output.topic, output.element.name, survey.settings[output.topic]
    if "compact" in settings[_POLICY] and not output.is_keyed:
        raise Halted(f"{topic} is compacted, so it needs keys and would drop records of {view}. Set {_POLICY}=delete.")
    partitions = [partition for partition in survey.ends if partition.topic == topic]
    offsets = sum(survey.ends[partition] for partition in partitions)
    has_expired = any(survey.starts[partition] for partition in partitions)

    commit, used, strays = None, len(partitions), set[bytes]()
    if marker is None:
        if has_expired or await _holds_records(cluster, survey, partitions):
            raise Halted(
                f"{topic} has been written to, but has no marker in {MARKER_TOPIC}, so there is no telling what it"
                f" holds of {view}. Restore the marker. Or: {_CURE}"
            )
    elif (marker.log, marker.view.lower()) != (writer.log_id, view.lower()):
        if writer.log_id.startswith(BATCH_LOG) and not marker.log.startswith(BATCH_LOG):
            raise Halted(f"{topic} belongs to the service with log {marker.log}. Publish the batch to another topic.")
        if await _holds_records(cluster, survey, partitions):
            raise Halted(f"{topic} holds {marker.view} of log {marker.log}, not {view} of log {writer.log_id}. {_CURE}")
    elif offsets < marker.offsets:
        if has_expired or await _holds_records(cluster, survey, partitions):
            raise Halted(f"{topic} has lost some of the records of {view} that were published to it. {_CURE}")
    elif marker.epoch > writer.epoch or (marker.commit or 0) > writer.commit:
        raise Halted(
            f"{topic} is ahead of this log: it holds commit {marker.commit} from start {marker.epoch}, and this is"
            f" start {writer.epoch} at commit {writer.commit}. Run on the newest copy of the data folder. Or: {_CURE}"
        )
    else:
        commit = marker.commit
        if commit is None and output.element.is_window:
            strays = await _live_keys(cluster, survey, partitions)
            strays = set(share.own(output.element, [*strays])) if share else strays
        if (commit is not None or offsets) and marker.partitions:
            used = min(used, max(marker.partitions, 1))
    marker = Marker(writer.log_id, writer.epoch, view, commit, offsets, used if output.element.is_window else None)
    marker.topic_id = _id_of(cluster, output) if share else None
    return Claim(output, used, int(settings[_LIMIT]), marker, _key(topic, share), strays=strays)


async def _live_keys(cluster: Cluster, survey: _Survey, partitions: Sequence[Partition]) -> set[bytes]:
    live: set[bytes] = set()
    for partition in partitions:
        offset, deadline = survey.starts[partition], time.monotonic() + _OPEN_SECONDS_MAX
        while offset < survey.ends[partition]:
            for reply in await cluster.fetch({partition: offset}, wait_ms=_WAIT_MS):
                if batches := split(partition, reply.data):
                    offset, deadline = batches[-1].next_offset, time.monotonic() + _OPEN_SECONDS_MAX
                elif time.monotonic() > deadline:
                    raise Unavailable(f"Another writer has a transaction open on {partition.topic}.")
                for batch in committed(batches, reply.aborted):
                    for key, value in keys_and_values(batch.data):
                        if key is not None:
                            (live.discard if value is None else live.add)(key)
    return live


async def _holds_records(cluster: Cluster, survey: _Survey, partitions: Sequence[Partition]) -> bool:
    """Aborted ones do not count. Those of an open transaction do, since it may yet commit."""
    for partition in partitions:
        offset = survey.starts[partition]
        while offset < survey.ends[partition]:
            for reply in await cluster.fetch({partition: offset}, wait_ms=0):
                batches = split(partition, reply.data)
                if not batches or committed(batches, reply.aborted):
                    return True
                offset = batches[-1].next_offset
    return False
