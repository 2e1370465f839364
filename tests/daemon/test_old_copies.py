"""An old copy of a data folder uses the numbers of commits again, so it must not take up a sink that saw them."""

import shutil

from postline.daemon.connection import State
from tests.daemon.harness import MemorySink, account, delivered, eventually, in_loop, move, post, running


@in_loop
async def test_an_old_copy_halts_a_sink_that_saw_more_even_after_it_has_outgrown_it(tmp_path):
    sink, data, copy = MemorySink("journal"), tmp_path / "data", tmp_path / "copy"
    async with running(data, sinks=[sink]) as service:
        await post(service, "accounts", account("A"))
        await delivered(service)
        shutil.copytree(data, copy)
        await post(service, "moves", move(1))
    sink.is_down = True
    async with running(copy, sinks=[sink]) as service:
        for number in 2, 3, 4:
            await post(service, "moves", move(number))
    sink.is_down = False
    async with running(copy, sinks=[sink]) as service:
        await eventually(lambda: service.deliveries[0].connection.state is not State.CONNECTING)
        assert service.obstacles() == ["Sink sink0 has halted: It is ahead of the log."]
    assert sink.journal == [1]
