"""A split at work, as a cluster would run it, judged by one engine that runs the whole program."""

from collections import Counter
from random import Random

from postline.adapters.sharding import shards_of
from postline.views.events import Op, Time
from postline.views.faults import ProgramError
from postline.views.plan.program import Access
from postline.views.split import SHARD, Place, split
from postline.views.sql import compile_program
from tests.views.random_dataflows import RandomDataflow, random_record
from tests.views.random_driver import NOW, Driver, rows_of
from tests.views.random_programs import INPUTS, RandomProgram
from tests.views.random_trial import random_change

FINAL = Time(NOW.now, is_final=True)


class Diverged(Exception):
    """The shards did not all give a shared event one answer, which a batch would report."""


class Cluster:
    def __init__(self, random, program, count):
        self.random, self.program, self.split = random, program, split(program)
        self.whole, self.format = Driver(random, program), Driver(random, self.split.format)
        self.shards = [Driver(random, self.split.extract) for _ in range(count)]
        self.sent = {}

    def post(self, events, time=NOW):
        """Gives the verdicts, having checked them."""
        expected = self.whole.post(events, time)
        homes = [self._home(event) for event in events]
        verdicts = [set() for _ in events]
        for number, driver in [*enumerate(self.shards), (None, self.format)]:
            own = [n for n, home in enumerate(homes) if home in (number, None)]
            driver.tick(time)
            for n, verdict in zip(own, driver.post([events[n] for n in own], time), strict=True):
                verdicts[n].add(verdict)
        if any(len(each) > 1 for each in verdicts):
            raise Diverged
        assert [each.pop() for each in verdicts] == expected
        return expected

    def _home(self, event):
        if keys := self.split.keys.get(event[0]):
            return shards_of(self.whole.batch([event], NOW).records[event[0]], keys, len(self.shards))[0].as_py()
        return None

    def finish(self):
        for driver in (self.whole, self.format, *self.shards):
            driver.tick(FINAL)

    def merge(self):
        """The changes of the partials arrive in any order, and some twice."""
        changes = []
        for number, shard in enumerate(self.shards):
            for name, into in self.split.partials.items():
                key = [column.name for column in self.split.extract[name].key_columns]
                rows = {tuple(map(row.get, key)): row for row in shard.engine.rows(name).to_pylist()}
                before, self.sent[number, name] = self.sent.get((number, name), {}), rows
                changes += [(into, Op.DELETE, before[gone] | {SHARD: number}) for gone in before.keys() - rows.keys()]
                changes += [(into, Op.UPSERT, row | {SHARD: number}) for k, row in rows.items() if row != before.get(k)]
        changes += self.random.sample(changes, len(changes) // 4)
        self.random.shuffle(changes)
        assert set(self.format.post(changes)) <= {"POSTED"}

    def compare(self):
        self.merge()
        for element in self.program.elements:
            if element.access is Access.OUTPUT or (element.access is Access.INPUT and element.is_window):
                holders = self.shards if element.name in self.split.sharded else [self.format]
                ours, theirs = (sum((_rows(d, element) for d in each), Counter()) for each in (holders, [self.whole]))
                assert ours == theirs, f"{element.name} has {ours - theirs} for {theirs - ours}"
                self._compare_homes(element)

    def _compare_homes(self, element):
        if (key := self.split.key_of(element.name)) and element.is_window:
            for number, shard in enumerate(self.shards):
                assert set(shards_of(shard.engine.rows(element.name), key, len(self.shards)).to_pylist()) <= {number}


def _rows(driver, element):
    if element.is_window:
        return Counter(rows_of(driver.engine.rows(element.name), element.columns))
    return Counter(driver.streams[element.name])


def _splittable(random, generate):
    """The first program that splits and has keyed views, and what generated it."""
    while True:
        generated, sql = generate(Random(random.getrandbits(32)))
        program = compile_program({"views.sql": sql})
        try:
            places = split(program).places
        except ProgramError:
            continue
        if sum(places[each.name] is not Place.SHARED for each in program.elements if each.sources) > 1:
            return generated, program


def _keyed_dataflow(random):
    generated = RandomDataflow(random, (2, 5))
    sql = generated.sql
    for options, keys in (
        ("(k)) WITH (missing", ["k", "k", None]),
        ("(t, k)) WITH (missing", ["k", "k", "t", "(k, t)", None]),
        ("(k)) WITH (event_time", ["g", "g", "t", "(g, t)", None]),
    ):
        if key := random.choice(keys):
            wider = options.replace("(k)", f"({key.strip('()')}, k)") if "event" in options else options
            sql = sql.replace(options, wider.replace("WITH (", f"WITH (common_key = {key}, "))
    if "emit" not in sql and random.random() < 0.5:  # Its sliding windows can split if they go by arrival.
        sql = sql.replace(", event_time = ts", "").replace("event_time = c2, ", "")
    return generated, sql


def try_dataflow(seed):
    random = Random(seed)
    generated, program = _splittable(random, _keyed_dataflow)
    cluster, windows = Cluster(random, program, random.randint(1, 5)), generated.inputs.replace("e", "")
    for turn in range(4):
        names = random.choices(generated.inputs + windows, k=40)
        events = [
            ("e", Op.UPSERT, random_record(random, "e", 40 * turn + n)) if name == "e" else random_change(random, name)
            for n, name in enumerate(names)
        ]
        cluster.post(events + events[:3], Time(NOW.now + turn * 300_000_000))
        if any(element.closes_at for element in program.elements):
            cluster.finish()
            cluster.compare()
            break
        cluster.compare()


def _keyed_program(random):
    generated = RandomProgram(random)
    sql = generated.sql.replace("PRIMARY KEY (id)) ", "PRIMARY KEY (party, id)) WITH (common_key = party)")
    for key in random.sample(["(party)", "(party, day)"], random.randint(0, 2)):
        sql = sql.replace(f"KEY {key}) WITH (", f"KEY {key}) WITH (common_key = party, ")
    return generated, sql.replace("missing = 'reject'", random.choice(["missing = 'reject'", "missing = 'park'"]))


def try_program(seed):
    random = Random(seed)
    generated, program = _splittable(random, _keyed_program)
    cluster = Cluster(random, program, random.randint(1, 5))
    for _ in range(3):
        events = []
        for name in random.choices([*INPUTS, "events"], k=80):
            given = {"id": random.randrange(120)} if name == "events" else {}
            op = Op.DELETE if not given and random.random() < 0.15 else Op.UPSERT
            events.append((name, op, generated.record(name, **given)))
        cluster.post(events)
        cluster.compare()
