"""A seat in a Kafka group. The broker decides who is in it and who leads. What they tell each other is only bytes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from aiokafka.protocol.group import HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, SyncGroupRequest

from postline.adapters.contract import Halted, Unavailable
from postline.adapters.kafka.access import Access
from postline.adapters.kafka.wire import Cluster, Refused, patiently

_PROTOCOL = "postline"
_OLD_GENERATION, _OTHER_PROTOCOL, _UNKNOWN_MEMBER, _BAD_SESSION, _REBALANCING, _ID_NEEDED = 22, 23, 25, 26, 27, 79
_JOIN_AGAIN = {_OLD_GENERATION, _UNKNOWN_MEMBER, _REBALANCING, _ID_NEEDED}


class Seat:
    """One call at a time. After Unavailable the seat is still held, until its session ends."""

    def __init__(self, access: Access, group: str, session_seconds: float) -> None:
        self._access, self._group, self._session_ms = access, group, round(1000 * session_seconds)
        self._cluster = Cluster(access)
        self._coordinator: int | None = None
        self._member, self._generation = "", -1

    async def join(self, card: Callable[[], bytes], decide: Callable[[Sequence[bytes]], bytes]) -> bytes:
        """Wait for the next generation. Its leader decides from every member's card, and all get what it decided."""
        while True:
            session, cards = self._session_ms, [(_PROTOCOL, card())]
            joined = await self._ask(
                JoinGroupRequest(self._group, session, session, self._member, None, _PROTOCOL, cards), "join"
            )
            if joined.error_code in (0, _ID_NEEDED):
                self._member, self._generation = joined.member_id, joined.generation_id
            if joined.error_code:
                continue
            decision = decide([member[-1] for member in joined.members]) if joined.members else b""
            decisions = [(member[0], decision) for member in joined.members]
            synced = await self._ask(
                SyncGroupRequest(self._group, self._generation, self._member, None, decisions), "join"
            )
            if not synced.error_code:
                return bytes(synced.member_assignment)

    async def beat(self) -> bool:
        """Whether this generation still stands. If not, join again."""
        reply = await self._ask(HeartbeatRequest(self._group, self._generation, self._member), "stay in")
        return not reply.error_code

    async def leave(self) -> None:
        """So that the others need not wait for the session to end."""
        try:
            with suppress(Unavailable):
                if self._member:
                    await self._ask(LeaveGroupRequest(self._group, self._member), "leave")
        finally:
            self._cluster.close()

    async def _ask(self, request: Any, verb: str) -> Any:
        try:
            if self._coordinator is None:
                await self._cluster.locate([])
                self._coordinator = await patiently(lambda: self._cluster.group_coordinator(self._group))
            reply = await self._cluster.ask(self._coordinator, request)
            if reply.error_code and reply.error_code not in _JOIN_AGAIN:
                raise self._refusal(reply.error_code, verb)
        except Unavailable:
            self._cluster.close()
            self._cluster, self._coordinator = Cluster(self._access), None
            raise
        if reply.error_code == _UNKNOWN_MEMBER:
            self._member = ""
        return reply

    def _refusal(self, code: int, verb: str) -> Exception:
        if code == _OTHER_PROTOCOL:
            return Halted(f"The Kafka group {self._group} is in use by other consumers. Choose another cluster.group.")
        if code == _BAD_SESSION:
            return Halted(
                f"The brokers allow no session of {self._session_ms / 1000:g} s. Set cluster.session_seconds between "
                "their group.min.session.timeout.ms and group.max.session.timeout.ms."
            )
        return Refused(code, f"{verb} the group {self._group}")
