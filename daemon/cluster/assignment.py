"""Who owns each shard, and who stands by for it. The leader of Kafka's group works it out from the members' cards.

A shard stays where it is. One whose owner has gone goes to its standby. To even out the load a shard is moved only to
a member that has caught up with it, so its heir is first made its standby.
"""

from collections import Counter
from collections.abc import Sequence
from math import ceil

from msgspec import Struct


class Card(Struct, frozen=True):
    member: str  # Random, for each process.
    url: str
    plan: int = 0  # The number of the last that it saw.
    owned: tuple[str, ...] = ()
    held: tuple[str, ...] = ()  # The shards that it has a copy of, however old.
    warm: tuple[str, ...] = ()  # Those of them that have caught up.


class Plan(Struct, frozen=True):
    number: int = 0
    urls: dict[str, str] = {}  # By member.
    owners: dict[str, str] = {}  # By shard.
    standbys: dict[str, str] = {}
    heirs: tuple[str, ...] = ()  # The shards whose standby is to ask for a new plan when it has caught up.


def assign(cards: Sequence[Card], shards: Sequence[str], *, has_standbys: bool) -> Plan:
    """Of two members with one URL, the newer is left out."""
    by_url: dict[str, Card] = {}
    for card in sorted(cards, key=lambda card: (-card.plan, card.member)):
        by_url.setdefault(card.url, card)
    members = sorted(by_url.values(), key=lambda card: card.url)
    latest = max(card.plan for card in members)  # One that missed a plan, as when frozen, has lost its shards.
    owners = {shard: card for card in members if card.plan == latest for shard in card.owned if shard in shards}
    for shard in sorted(set(shards) - owners.keys(), key=shards.index):
        loads, share = Counter(owners.values()), ceil(len(shards) / len(members))
        owners[shard] = min(
            members, key=lambda c: (shard not in c.warm, shard not in c.held or loads[c] >= share, loads[c])
        )
    heirs = _even_out(owners, members)
    standbys = _standbys(owners, members, heirs) if has_standbys else heirs
    return Plan(
        latest + 1,
        {card.member: card.url for card in members},
        {shard: owners[shard].member for shard in shards},
        {shard: card.member for shard, card in standbys.items()},
        tuple(heirs),
    )


def _even_out(owners: dict[str, Card], members: Sequence[Card]) -> dict[str, Card]:
    """Move the shards that can move now, and give the heirs of those that cannot yet."""
    due = dict(owners)
    while True:
        loads = Counter(due.values())
        taker = min(members, key=loads.__getitem__)
        if not (spare := [shard for shard, card in due.items() if loads[card] > loads[taker] + 1]):
            break
        due[min(spare, key=lambda s: (-loads[due[s]], s not in taker.warm, s not in taker.held))] = taker
    owners |= {shard: card for shard, card in due.items() if shard in card.warm}
    return {shard: card for shard, card in due.items() if card is not owners[shard]}


def _standbys(owners: dict[str, Card], members: Sequence[Card], heirs: dict[str, Card]) -> dict[str, Card]:
    standbys, share = dict(heirs), ceil(len(owners) / len(members))

    def cost(shard: str, card: Card) -> tuple[bool, bool, bool, int]:
        load = sum(each is card for each in standbys.values())
        return load >= share, shard not in card.warm, shard not in card.held, load

    choices = {shard: [card for card in members if card is not owner] for shard, owner in owners.items()}
    while waiting := [(shard, card) for shard in choices if shard not in standbys for card in choices[shard]]:
        shard, card = min(waiting, key=lambda pair: cost(*pair))
        standbys[shard] = card
    return standbys
