"""This member's seat in the group, and the plan that it last heard. A plan only guides: it is the log that fences.

Members send each other the admin token, so cards and plans are signed with it. Whoever else joins the group is not in
the plan, and cannot make one.
"""

import asyncio
import hmac
import logging
import secrets
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TypeVar

import msgspec

from postline.adapters.contract import Unavailable
from postline.adapters.kafka.seat import Seat
from postline.daemon.cluster.assignment import Card, Plan, assign
from postline.daemon.cluster.settings import ClusterSettings
from postline.daemon.errors import UserError
from postline.daemon.surroundings import Backoff, Signal

T = TypeVar("T")
BEAT_SECONDS = 0.2  # A member learns of a change in the group no sooner than its next beat.
_LEAVING_SECONDS_MAX = 2.0
_SIGNATURE_BYTES = 32
_logger = logging.getLogger(__name__)


class Membership:
    def __init__(self, settings: ClusterSettings, token: str, held: Collection[str]) -> None:
        self.member, self.url = secrets.token_hex(8), ""
        self.plan = Plan()
        self.problem: str | None = None
        self.changed = Signal()
        self._settings, self._token = settings, token.encode()
        self._seat = Seat(settings.access, settings.group, settings.session_seconds)
        self._held, self._warm = set(held), set[str]()
        self._asked = self._answered = 0  # Counts of calls to the group.
        self._is_hurried = False

    def owns(self, shard: str) -> bool:
        return self.plan.owners.get(shard) == self.member

    def runs(self, shard: str) -> bool:
        return self.owns(shard) or self.plan.standbys.get(shard) == self.member

    def owner_url(self, shard: str) -> str | None:
        return self.plan.urls.get(self.plan.owners.get(shard, ""))

    def standby_url(self, shard: str) -> str | None:
        return self.plan.urls.get(self.plan.standbys.get(shard, ""))

    def note_warm(self, shard: str, is_warm: bool) -> None:
        self._held.add(shard)
        (self._warm.add if is_warm else self._warm.discard)(shard)

    async def confirm(self, shard: str) -> bool:
        """Whether it owns a shard by what the group says after this call, so that one that slept fences nobody."""
        asked, self._is_hurried = self._asked, True
        self.changed.notify()
        await self.changed.until(lambda: self._answered > asked)
        return self.owns(shard)

    async def run(self, url: str) -> None:
        """When it is cancelled, it leaves the group."""
        self.url, backoff, is_seated = url, Backoff(), False
        try:
            while True:
                self._asked, self._is_hurried = self._asked + 1, False
                try:
                    if not (is_seated := is_seated and not self._is_inheriting() and await self._seat.beat()):
                        await self._join()
                except Unavailable as error:
                    if str(error) != self.problem:
                        _logger.warning("The group cannot be reached, and will be tried again: %s", error)
                    self.problem = str(error)
                    await backoff.wait()
                    continue
                self._answered, self.problem, is_seated = self._asked, None, True
                backoff.reset()
                self.changed.notify()
                await self.changed.within(BEAT_SECONDS, lambda: self._is_hurried)
        finally:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._seat.leave(), _LEAVING_SECONDS_MAX)

    def _is_inheriting(self) -> bool:
        return any(self.plan.standbys[shard] == self.member and shard in self._warm for shard in self.plan.heirs)

    async def _join(self) -> None:
        plan = self._verified(await self._seat.join(self._card, self._decide), Plan)
        if plan is None and self.plan.number:
            raise Unavailable(f"The leader of {self._settings.group} has another POSTLINE_ADMIN_TOKEN.")
        if plan is None:
            raise UserError(f"The members of {self._settings.group} have another POSTLINE_ADMIN_TOKEN than this one.")
        if self.member not in plan.urls:
            raise UserError(f"Another member has the URL {self.url}. Give each its own, as cluster.url.")
        self.plan = plan
        owned = ", ".join(filter(self.owns, plan.owners)) or "no shard"
        _logger.info("The group has changed. Of its %d members, this one owns %s.", len(plan.urls), owned)

    def _card(self) -> bytes:
        owned = tuple(filter(self.owns, self.plan.owners))
        return self._signed(Card(self.member, self.url, self.plan.number, owned, (*self._held,), (*self._warm,)))

    def _decide(self, signed_cards: Sequence[bytes]) -> bytes:
        cards = [card for each in signed_cards if (card := self._verified(each, Card))]
        return self._signed(assign(cards, self._settings.shards, has_standbys=self._settings.has_standbys))

    def _signed(self, content: Card | Plan) -> bytes:
        data = msgspec.msgpack.encode(content)
        return self._signature(data, type(content)) + data

    def _verified(self, signed: bytes, shape: type[T]) -> T | None:
        signature, data = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        is_ours = hmac.compare_digest(signature, self._signature(data, shape))
        return msgspec.msgpack.decode(data, type=shape) if is_ours else None

    def _signature(self, data: bytes, shape: type) -> bytes:
        return hmac.digest(self._token, f"{self._settings.group}/{shape.__name__}/".encode() + data, "sha256")
