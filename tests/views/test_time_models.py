"""Clocks, expiry and what it generates, and ids that are forgotten: against small models and by example."""

from collections import Counter
from random import Random

from postline.views.events import Op, Time
from tests.views.random_driver import Driver

SECOND = 1_000_000


class Clock:
    """In seconds. It is None until a time has been posted."""

    def __init__(self):
        self.reading = self.latest = None
        self.now = self.moved_at = 1000
        self.bound = None

    def tick(self, seconds, bound):
        """Time passes on the clock too, unless a source is behind."""
        self.now, self.bound, elapsed = self.now + seconds, bound, seconds if bound is None else 0
        if self.reading is not None:
            self.reading += elapsed
        self._follow()
        return Time(self.time.now, elapsed * SECOND, self.time.bound)

    @property
    def time(self):
        return Time(self.now * SECOND, bound=self.bound and self.bound * SECOND)

    def see(self, time):
        if time <= self.now + 60:
            self.latest = time if self.latest is None else max(self.latest, time)
            self._follow()

    def _follow(self):
        if self.latest is not None:
            known = min(self.latest, self.bound or self.latest)
            self.reading = known if self.reading is None else max(self.reading, known)

    def has_reached(self, time):
        return self.reading is not None and self.reading >= time

    def random_time(self, random):
        return self.now + 61 if random.random() < 0.03 else (self.latest or 100) + random.randint(-12, 4)

    def random_tick(self, random):
        return self.tick(
            random.randint(0, 6), random.choice([None, None, (self.latest or 100) + random.randint(-3, 3)])
        )


HOLDS = """
CREATE STREAM auths (id TEXT, ts TIMESTAMP NOT NULL, deadline TIMESTAMP, amount BIGINT) WITH (event_time = ts);
CREATE OUTPUT WINDOW holds (id TEXT PRIMARY KEY, ts TIMESTAMP, deadline TIMESTAMP, amount BIGINT)
WITH (event_time = ts, expires_at = deadline, retention = INTERVAL '20 seconds', retention_rows = 5);
INSERT INTO holds SELECT * FROM auths;
CREATE CHECK small ON holds (amount < 9);
CREATE VIEW held AS SELECT COUNT(*) AS n, MAX(amount) AS most FROM holds;
CREATE OUTPUT STREAM releases (id TEXT, amount BIGINT);
INSERT INTO releases SELECT id, amount FROM changes(holds) WHERE _op = 'expire';
CREATE VIEW released AS SELECT SUM(amount) AS amount FROM releases;
CREATE CHECK bounded ON released (amount BETWEEN -9 AND 9);
"""


class Holds:
    def __init__(self):
        self.clock, self.holds, self.releases, self.rejects = Clock(), {}, [], []

    def post(self, name, time, deadline, amount):
        self.clock.see(time)
        self.expire()
        if amount >= 9:
            return "CHECK_FAILED"
        self.holds.pop(name, None)
        self.holds[name] = min(time + 20, deadline or time + 20), amount
        self.expire()
        return "POSTED"

    def expire(self):
        while self.holds:
            name = min(self.holds, key=lambda name: self.holds[name][0])
            if not self.clock.has_reached(self.holds[name][0]):
                if len(self.holds) <= 5:
                    return
                name = next(iter(self.holds))
            _, amount = self.holds.pop(name)
            if abs(amount + sum(amount for _, amount in self.releases)) <= 9:
                self.releases.append((name, amount))
            else:
                self.rejects.append((f"id = '{name}'", "CHECK_FAILED"))


def test_holds_expire_in_order_and_stay_expired_when_their_release_is_rejected():
    random, model = Random(0), Holds()
    driver, clock = Driver(random, HOLDS), model.clock
    for turn in range(300):
        driver.tick(clock.random_tick(random))
        model.expire()
        auths, expected = [], []
        for _ in range(random.randrange(8)):
            time, name, amount = clock.random_time(random), str(random.randrange(9)) * 13, random.randint(-8, 10)
            deadline = random.choice([None, time + random.randint(-2, 30)])
            auths.append((name, time * SECOND, deadline and deadline * SECOND, amount))
            expected.append(model.post(name, time, deadline, amount))
        assert driver.upsert("auths", *auths, time=clock.time) == expected
        if turn % 100 == 50:
            driver.restart() if turn == 50 else driver.restore()
        assert {row[0] for row in driver.rows("holds")} == set(model.holds)
        amounts = [amount for _, amount in model.holds.values()]
        assert driver.rows("held") == Counter([(len(amounts), max(amounts, default=None))])
        assert (driver.streams["releases"], driver.generated_rejects) == (model.releases, model.rejects)
    assert min(len(model.releases), len(model.rejects)) > 50


def test_an_id_is_never_posted_twice_and_is_forgotten_only_once_it_is_old():
    sql = """
        CREATE STREAM pays (id BIGINT PRIMARY KEY, ts TIMESTAMP NOT NULL)
        WITH (event_time = ts, retention = INTERVAL '10 seconds')"""
    random, clock, sent, arrivals, verdicts = Random(0), Clock(), [], {}, Counter()
    driver = Driver(random, sql)
    for turn in range(1500):
        driver.tick(clock.random_tick(random))
        if turn == 700:
            driver.restore()
        if not sent or random.random() < 0.5:
            sent.append((turn, (clock.reading or 100) + random.randint(-15, 2)))
        number, time = random.choice(sent[-8:])
        clock.see(time)
        (verdict,) = driver.upsert("pays", (number, time * SECOND), time=clock.time)
        old = [t for n, t in sent if n in arrivals and clock.has_reached(t + 10) and arrivals[n] + 10 <= clock.now]
        allowed = {"DUPLICATE" if number in arrivals else "POSTED", *["TOO_LATE"] * (time <= max(old, default=0))}
        assert verdict in allowed
        verdicts[verdict] += 1
        if verdict == "POSTED":
            arrivals[number] = clock.now
    assert min(verdicts[verdict] for verdict in ("POSTED", "DUPLICATE", "TOO_LATE")) > 100
    driver.tick(clock.tick(100, None))
    assert len(driver.engine.snapshot()["pays.recent ids"]) == 0


def test_a_parked_id_is_not_forgotten():
    sql = """
        CREATE STREAM pays (id BIGINT PRIMARY KEY, ts TIMESTAMP NOT NULL, k BIGINT)
        WITH (event_time = ts, retention = INTERVAL '1 second');
        CREATE WINDOW w (k BIGINT PRIMARY KEY);
        CREATE VIEW paid AS SELECT id FROM pays JOIN w USING (k)"""
    driver, later = Driver(Random(0), sql), Time(now=99 * SECOND, elapsed=99 * SECOND)
    assert driver.upsert("pays", (1, 0, 7), (2, 0, 8), (3, 0, 9), time=Time()) == ["PARKED"] * 3
    driver.tick(later)
    assert driver.upsert("pays", (1, 0, 7), time=later) == ["PARKED"]
    driver.upsert("w", (7,), time=later)
    driver.restore()
    assert driver.engine.parked_summary() == {"pays": (2, 1)}
    assert driver.upsert("pays", (1, 0, 7), time=later) == ["TOO_LATE"]
    assert driver.streams["paid"] == [(1,)]


def test_what_an_expiry_cannot_compute_is_null_and_counted_once():
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY, n BIGINT) WITH (retention_rows = 2);
        CREATE VIEW inverse AS SELECT ROUND(12 / SUM(n)) AS x FROM w;
        CREATE VIEW total AS SELECT SUM(x) AS x FROM inverse;
        CREATE CHECK known ON total (x IS NOT NULL);
        CREATE VIEW gone AS SELECT k FROM changes(w) WHERE _op = 'expire';
        CREATE CHECK kept ON gone (k <> 1)"""
    driver = Driver(Random(0), sql)
    assert driver.upsert("w", (1, 1), (2, -1), (2, 2), (3, -2)) == ["POSTED", "ARITHMETIC", "POSTED", "POSTED"]
    assert driver.rows("inverse") == driver.rows("total") == Counter([(None,)])
    assert (driver.engine.values_nulled, driver.generated_rejects) == (1, [("k = 1", "CHECK_FAILED")])
    driver.upsert("w", (3, 1))
    assert driver.rows("total") == Counter([(4,)])


def test_a_link_that_an_expiry_would_make_a_loop_of_is_left_out():
    sql = """
        CREATE WINDOW units (k BIGINT PRIMARY KEY, parent BIGINT);
        CREATE WINDOW loans (k BIGINT PRIMARY KEY, parent BIGINT) WITH (retention_rows = 1);
        CREATE LOCAL VIEW org AS SELECT u.k, COALESCE(l.parent, u.parent) AS parent
        FROM units u LEFT JOIN loans l ON l.k = u.k;
        CREATE VIEW tree AS SELECT node, ancestor FROM ancestors(org, k, parent) WHERE depth > 0"""
    driver = Driver(Random(0), sql)
    driver.upsert("loans", (1, 9))
    driver.upsert("units", (1, 2), (2, 1))
    driver.upsert("loans", (5, 9))
    assert (driver.rows("tree"), driver.engine.values_nulled) == (Counter([(2, 1)]), 1)
    driver.upsert("units", (1, 7))
    assert driver.rows("tree") == Counter([(2, 1), (2, 7), (1, 7)])


def test_a_timer_can_be_set_again_only_for_later():
    sql = """
        CREATE WINDOW timers (k BIGINT PRIMARY KEY, due TIMESTAMP) WITH (expires_at = due, max_depth = 1);
        CREATE VIEW fired AS SELECT k, due FROM changes(timers) WHERE _op = 'expire';
        INSERT INTO timers SELECT k, CASE WHEN k = 1 THEN due + INTERVAL '2 seconds' ELSE due END FROM fired"""
    driver = Driver(Random(0), sql)
    driver.upsert("timers", (1, SECOND), (2, 2 * SECOND), time=Time())
    driver.tick(Time(now=6 * SECOND))
    assert [(k, due.second) for k, due in driver.streams["fired"]] == [(1, 1), (1, 3), (1, 5)]
    assert driver.generated_rejects == [("k = 2", "TOO_DEEP")]
    assert [(k, due.second) for k, due in driver.rows("timers")] == [(1, 7)]


def test_a_record_with_no_time_does_not_move_a_clock_to_the_present():
    sql = """
        CREATE WINDOW trades (id BIGINT PRIMARY KEY, ts TIMESTAMP, book BIGINT) WITH (event_time = ts);
        CREATE WINDOW books (book BIGINT PRIMARY KEY, desk TEXT);
        CREATE VIEW recent WITH (retention = INTERVAL '9 seconds') AS
        SELECT id, desk FROM trades JOIN books USING (book)"""
    driver = Driver(Random(0), sql)
    driver.upsert("books", (1, "x"))
    driver.upsert("trades", (1, None, 1), (2, SECOND, 1), (3, 2 * SECOND, 2))
    driver.upsert("books", (2, "y"))
    assert driver.rows("recent") == Counter([(1, "x"), (2, "x"), (3, "y")])


def test_an_expired_total_of_a_stream_starts_afresh_and_that_of_a_window_comes_back_whole():
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY, g BIGINT, n BIGINT);
        CREATE LOCAL VIEW totals AS SELECT g, SUM(n) AS n FROM w GROUP BY g;
        CREATE VIEW standing WITH (retention = INTERVAL '5 seconds') AS SELECT g, n FROM totals;
        CREATE VIEW flowing WITH (retention = INTERVAL '5 seconds') AS
        SELECT g, COUNT(DISTINCT n) AS kinds, MAX(n) AS most FROM changes(w) GROUP BY g"""
    driver, later = Driver(Random(0), sql), Time(now=5 * SECOND)
    driver.upsert("w", (1, 0, 10), (2, 0, 20), time=Time())
    driver.tick(later)
    assert driver.rows("standing") == driver.rows("flowing") == Counter()
    driver.post([("w", Op.DELETE, {"k": 1})], later)
    assert (driver.rows("standing"), driver.rows("flowing")) == (Counter([(0, 20)]), Counter([(0, 1, 10)]))


def test_a_change_that_a_local_view_leaves_out_does_not_renew_its_row():
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY, n BIGINT);
        CREATE LOCAL VIEW names AS SELECT k FROM w;
        CREATE VIEW recent WITH (retention = INTERVAL '5 seconds') AS SELECT k FROM names"""
    driver = Driver(Random(0), sql)
    driver.upsert("w", (1, 1), time=Time())
    driver.upsert("w", (1, 2), (2, 2), time=Time(now=4 * SECOND))
    driver.tick(Time(now=5 * SECOND))
    assert driver.rows("recent") == Counter([(2,)])


def test_a_sum_that_an_expiry_leaves_too_large_comes_back():
    sql = """
        CREATE WINDOW w (k BIGINT PRIMARY KEY, n DECIMAL(38, 0)) WITH (retention_rows = 3);
        CREATE VIEW total AS SELECT SUM(n) AS n FROM w"""
    driver, huge = Driver(Random(0), sql), 9 * 10**37
    assert driver.upsert("w", (1, -huge), (2, huge), (3, huge), (4, 0)) == ["POSTED"] * 4
    assert (driver.rows("total"), driver.engine.values_nulled) == (Counter([(None,)]), 1)
    assert driver.upsert("w", (4, huge), (4, -huge), (4, 1 - huge)) == ["ARITHMETIC", "POSTED", "POSTED"]
    assert driver.rows("total") == Counter([(huge + 1,)])


def test_a_bucket_that_is_open_neither_expires_nor_counts_as_kept():
    totals = "AS SELECT date_trunc('minute', ts) AS minute, SUM(n) AS n FROM sales GROUP BY 1;"
    sql = f"""
        CREATE STREAM sales (ts TIMESTAMP NOT NULL, n BIGINT) WITH (event_time = ts);
        CREATE VIEW young WITH (emit = 'final', retention = INTERVAL '20 seconds') {totals}
        CREATE VIEW last_one WITH (emit = 'final', retention_rows = 1) {totals}"""
    driver = Driver(Random(0), sql)
    driver.upsert("sales", (SECOND, 1), (59 * SECOND, 2), (61 * SECOND, 4))
    driver.restore()
    assert [n for view in ("young", "last_one") for _, n in driver.rows(view)] == [3, 3]
    driver.upsert("sales", (120 * SECOND, 8))
    assert [[n for _, n in driver.rows(view)] for view in ("young", "last_one")] == [[], [4]]


def test_buckets_close_within_the_bound_and_all_close_at_the_end():
    sql = """
        CREATE STREAM sales (ts TIMESTAMP NOT NULL, n BIGINT) WITH (event_time = ts);
        CREATE VIEW closed WITH (emit = 'final') AS
        SELECT time_bucket(INTERVAL '10 seconds', ts) AS bucket, SUM(n) AS n FROM sales GROUP BY 1;
        CREATE VIEW told AS SELECT n, _op AS op FROM changes(closed)"""
    driver, now = Driver(Random(0), sql), 100 * SECOND
    driver.upsert("sales", (SECOND, 1), (25 * SECOND, 2), (2 * SECOND, 4), time=Time(now, bound=9 * SECOND))
    assert driver.streams["told"] == []
    driver.tick(Time(now))
    driver.upsert("sales", (3 * SECOND, 8), time=Time(now))
    driver.tick(Time(now, is_final=True))
    assert driver.streams["told"] == [(5, "insert"), (13, "update"), (2, "insert")]
