"""What has passed along the dataflow. The difference between two readings gives rates."""

from collections import Counter

from msgspec import Struct

from postline.daemon.service import Service


class Lookups(Struct):
    view: str
    window: str
    count: int


class Traffic(Struct):
    records: dict[str, int]  # Written to each output stream since the start.
    lookups: list[Lookups]


async def traffic_of(service: Service) -> Traffic:
    _, steps = await service.loop.read(lambda books: books.engine.lookup_counts())
    lookups = Counter[tuple[str, str]]()
    for view, window, found, missed in steps:
        lookups[view, window] += found + missed
    return Traffic(dict(service.loop.written_records), [Lookups(*pair, count) for pair, count in lookups.items()])
