"""Plans, over any story of members that come, go and catch up."""

from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from postline.daemon.cluster.assignment import Card, Plan, assign


class Group:
    def __init__(self, shards, has_standbys):
        self.shards, self.has_standbys = [str(number) for number in range(shards)], has_standbys
        self.plan, self.warm = Plan(), {}

    def rebalance(self):
        before = self.plan
        cards = [
            Card(name, name, before.number * (name in before.urls), self.of(before.owners, name), warm, warm)
            for name, warm in self.warm.items()
        ]
        self.plan = plan = assign(cards, self.shards, has_standbys=self.has_standbys)
        assert (list(plan.owners), {*plan.owners.values()} <= self.warm.keys()) == (self.shards, True)
        assert all(plan.owners[shard] != name for shard, name in plan.standbys.items())
        if self.has_standbys and len(self.warm) > 1:
            assert sorted(plan.standbys) == sorted(self.shards)
        for shard, owner in plan.owners.items():
            could = any(shard in warm for warm in self.warm.values())
            if owner != before.owners.get(shard) and (could or before.owners.get(shard) in self.warm):
                assert shard in self.warm[owner], "It went to a member that was not ready."
        self.warm = {name: tuple(s for s in warm if s in self.runs(name)) for name, warm in self.warm.items()}

    def catch_up(self):
        self.warm = {name: self.runs(name) for name in self.warm}

    def runs(self, name):
        return self.of(self.plan.owners, name) + self.of(self.plan.standbys, name)

    @staticmethod
    def of(roles, name):
        return tuple(shard for shard, holder in roles.items() if holder == name)


@given(st.integers(1, 12), st.booleans(), st.lists(st.tuples(st.sampled_from("abcde"), st.booleans()), min_size=1))
def test_shards_move_only_to_who_is_ready_and_end_up_even_and_still(shards, has_standbys, story):
    group = Group(shards, has_standbys)
    for name, catches_up in story:
        if name not in group.warm:
            group.warm[name] = ()
        elif len(group.warm) > 1:
            del group.warm[name]
        group.rebalance()
        if catches_up:
            group.catch_up()
    for _ in range(shards):
        group.catch_up()
        group.rebalance()
    settled, loads = group.plan, Counter(group.plan.owners.values())
    assert (settled.heirs, max(loads.values()) - min(loads[name] for name in group.warm) < 2) == ((), True)
    group.catch_up()
    group.rebalance()
    assert (group.plan.owners, group.plan.standbys) == (settled.owners, settled.standbys)


def test_a_member_that_missed_a_plan_does_not_get_its_shard_back_by_claiming_it():
    cards = [Card("sleeper", "u1", 4, ("0",), ("0",), ("0",)), Card("heir", "u2", 5, ("0",), ("0",), ("0",))]
    plan = assign(cards, ["0"], has_standbys=True)
    assert (plan.number, plan.owners, plan.standbys) == (6, {"0": "heir"}, {"0": "sleeper"})


def test_of_two_members_with_one_url_the_newer_is_left_out():
    assert assign([Card("new", "u"), Card("old", "u", 3)], ["0"], has_standbys=True).urls == {"old": "u"}
