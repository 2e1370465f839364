"""The memory limit, on a /proc and a /sys that the tests write."""

import pytest

from postline.daemon.memory_limit import MemoryLimit, allowed_bytes, used_bytes
from tests.daemon.harness import MemorySource, account, eventually, in_loop, move, post, running, settle


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


@pytest.mark.parametrize(
    ("cgroup", "limits", "allowed"),
    [
        ("0::/", {}, 1024),
        ("0::/", {"memory.max": "max\n"}, 1024),
        ("0::/a/b", {"a/b/memory.max": "max\n", "a/memory.max": "300\n", "c/memory.max": "1"}, 300),
        ("4:memory:/docker/x\n1:cpu:/", {"memory/memory.limit_in_bytes": "500\n"}, 500),
        ("4:memory:/x", {"memory/x/memory.limit_in_bytes": "9223372036854771712\n"}, 1024),
    ],
)
def test_the_least_limit_holds(tmp_path, cgroup, limits, allowed):
    write(tmp_path, {"proc/meminfo": "MemTotal:   1 kB\nMemFree: 7 kB\n", "proc/self/cgroup": cgroup})
    write(tmp_path / "sys/fs/cgroup", limits)
    assert (allowed_bytes(tmp_path), used_bytes(tmp_path)) == (allowed, None)


@in_loop
async def test_sources_wait_until_there_is_room(tmp_path):
    async def having(used, total=1000):
        status = f"RssAnon:\t {used - 1} kB\nRssFile:\t 99999 kB\nRssShmem:\t 1 kB\n"
        write(tmp_path, {"proc/self/status": status, "proc/meminfo": f"MemTotal: {total} kB\n"})
        await service.memory.check(None)
        return service.obstacles()

    source = MemorySource("moves")
    async with running(tmp_path / "data", sources=[source]) as service:
        service.memory = MemoryLimit(service.loop, tmp_path)
        commit = await post(service, "accounts", *(account(str(number)) for number in range(99)))
        assert await having(800) == []
        assert "The largest window is accounts: 99 rows" in (await having(801))[0]
        source.records.append(move(1))
        await eventually(lambda: not source.behind())
        await settle(service)
        assert await having(790)
        assert service.loop.durable == commit
        assert await having(790, total=2000) == []
        await eventually(lambda: service.loop.durable > commit)
