"""Verdicts: ids, parking, checks and undo, against a small model and by example."""

from collections import Counter
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.daemon.testing import Driver


def driver_of(sql, **options):
    return Driver(sql, capacity=1, **options)


def words(verdicts):
    return [verdict.code or verdict.outcome for verdict in verdicts]


def rows(driver, window):
    return [tuple(row.values()) for row in driver.rows(window)]


LEDGER = """
CREATE STREAM moves (id TEXT PRIMARY KEY, card TEXT, day BIGINT NOT NULL, amount BIGINT NOT NULL);
CREATE WINDOW cards (card TEXT PRIMARY KEY, currency TEXT);
CREATE WINDOW rates (currency TEXT, day BIGINT, rate BIGINT NOT NULL, PRIMARY KEY (currency, day))
WITH (back_dated = 'keep');
CREATE OUTPUT STREAM journal (card TEXT, amount BIGINT);
INSERT INTO journal SELECT m.card, m.amount * r.rate
FROM moves m JOIN cards c ON c.card = m.card ASOF JOIN rates r ON r.currency = c.currency AND m.day >= r.day;
CREATE VIEW balances AS SELECT card, SUM(amount) AS balance FROM journal GROUP BY card;
CREATE CHECK solvent ON balances (balance >= 0);
"""


class Model:
    """LEDGER, the slow and obvious way: every parked event is tried again after every reference change."""

    def __init__(self):
        self.cards, self.rates, self.balances, self.ids, self.parked = {}, {}, {}, {}, {}
        self.events, self.journal, self.retried = 0, [], []

    def post(self, name, record):
        event, self.events = self.events, self.events + 1
        if name == "moves":
            return self._arrive(event, record)
        table, key, value = (
            (self.cards, record.get("card"), record.get("currency"))
            if name == "cards"
            else (self.rates, (record["currency"], record["day"]), record["rate"])
        )
        table[key] = value
        if record["_op"] == "delete":
            del table[key]
        for waiting, move in list(self.parked.items()):
            if (verdict := self._judge(waiting, move)) != "parked":
                del self.parked[waiting]
                self.retried.append((waiting, verdict))
        return "posted"

    def _arrive(self, event, move):
        if move["id"] not in self.ids:
            return self._judge(event, move)
        earlier, verdict = self.ids[move["id"]]
        return "id_reused" if earlier != move else "duplicate" if verdict == "posted" else verdict

    def _judge(self, event, move):
        self.ids[move["id"]] = move, (verdict := self._try(event, move))
        if verdict == "bad_value":
            del self.ids[move["id"]]
        if verdict == "parked":
            self.parked[event] = move
        return verdict

    def _try(self, event, move):
        card = move["card"]
        if card is None or self.cards.get(card, "") is None:
            return "bad_value"
        days = [key for key in self.rates if key[0] == self.cards.get(card) and key[1] <= move["day"]]
        if not days:
            return "parked"
        amount = move["amount"] * self.rates[max(days)]
        if self.balances.get(card, 0) + amount < 0:
            return "check_failed"
        self.balances[card] = self.balances.get(card, 0) + amount
        self.journal.append((card, amount, event))
        return "posted"


CARDS = st.sampled_from(["a", "b", "a card with a long name"])
CURRENCIES = st.sampled_from(["EUR", "a currency with a long name"])
OPS = st.sampled_from(["upsert", "upsert", "upsert", "delete"])
DAYS = st.integers(0, 5)
IDS = st.integers(0, 30).map(lambda n: f"{n}" * (n % 9 + 1))
RECORDS = {
    "moves": {"id": IDS, "card": CARDS | st.none(), "day": DAYS, "amount": st.integers(-2, 3)},
    "cards": {"card": CARDS, "currency": CURRENCIES | st.none(), "_op": OPS},
    "rates": {"currency": CURRENCIES, "day": DAYS, "rate": st.integers(1, 3), "_op": OPS},
}
BATCHES = st.one_of(
    st.tuples(st.just(name), st.lists(st.fixed_dictionaries(fields), min_size=1, max_size=12), st.integers(1, 2))
    for name, fields in RECORDS.items()
)


@pytest.fixture(scope="module")
def ledger():
    return driver_of(LEDGER)


@settings(max_examples=60)
@given(st.lists(BATCHES, min_size=6, max_size=25), st.integers(0, 25))
def test_verdicts_and_their_order_are_those_of_the_model(ledger, batches, restore_at):
    driver, model, retried = ledger, Model(), []
    driver.reset()
    for number, (name, records, times) in enumerate(batches):
        if number == restore_at:
            driver.restart()
        assert words(driver.post(name, *records * times)) == [model.post(name, record) for record in records * times]
        retried += [(verdict.event, verdict.code or verdict.outcome) for verdict in driver.retried]
    journal = [tuple(line.values()) for line in driver.table("journal").to_pylist()]
    assert (retried, journal) == (model.retried, model.journal)
    assert rows(driver, "balances") == sorted(model.balances.items())
    assert [each["event"] for each in driver.parked()] == sorted(model.parked)


def test_correcting_the_first_step_of_a_lookup_frees_its_events():
    driver = driver_of(LEDGER)
    driver.post("rates", {"currency": "EUR", "day": 0, "rate": 2})
    driver.post("cards", {"card": "a", "currency": "EURO"})
    [verdict] = driver.post("moves", {"id": "1", "card": "a", "day": 3, "amount": 5})
    assert verdict.outcome == "parked"
    assert verdict.reason == "journal found no row in rates for currency = 'EURO' as of 3"
    driver.restart()
    driver.post("cards", {"card": "a", "currency": "EUR"})
    assert rows(driver, "balances") == [("a", 10)]
    assert driver.engine.parked_summary() == {}


def test_a_rate_wakes_only_the_events_that_it_can_price():
    driver = driver_of(LEDGER)
    driver.post("cards", {"card": "a", "currency": "EUR"})
    driver.post("moves", *({"id": str(day), "card": "a", "day": day, "amount": 1} for day in range(200)))
    driver.post("rates", *({"currency": "EUR", "day": day, "rate": 1} for day in reversed(range(200))))
    assert driver.engine.lookup_counts() == [("journal", "cards", 400, 0), ("journal", "rates", 200, 200)]


def test_reasons_give_the_values():
    driver = driver_of("""
        CREATE STREAM legs (account TEXT, currency TEXT, debit DECIMAL(9,2), credit DECIMAL(9,2));
        CREATE VIEW journal AS
        SELECT account, currency, debit AS amount FROM legs UNION ALL SELECT 'cash', 'EUR', -credit FROM legs;
        CREATE CHECK balanced ON journal (SUM(amount) = 0) GROUP BY currency;
        CREATE VIEW balances AS SELECT account, SUM(amount) AS balance FROM journal GROUP BY account;
        CREATE CHECK capped ON balances (balance < 10);
    """)
    legs = [("USD", 1, 1), ("EUR", 1, None), ("EUR", 12.5, 12.5), ("EUR", 3, 3)]
    verdicts = driver.post("legs", *({"account": "A", "currency": c, "debit": d, "credit": k} for c, d, k in legs))
    assert words(verdicts) == ["check_failed"] * 3 + ["posted"]
    assert verdicts[0].reason.endswith("fails for currency = 'USD', SUM(amount) = 1.00")
    assert verdicts[1].reason.endswith("a row gives SUM(amount) a NULL")
    assert verdicts[2].reason == "check capped on balances (balance < 10) fails for account = 'A', balance = 12.50"
    assert rows(driver, "balances") == [("A", Decimal(3)), ("cash", Decimal(-3))]
    assert driver.table("journal")["_event"].to_pylist() == [3, 3]


def test_each_watcher_sees_each_changed_row_once_and_deletions_are_named():
    sql = "CREATE WINDOW w (k BIGINT PRIMARY KEY, v BIGINT); CREATE CHECK small ON w (v < 100);"
    driver = driver_of(sql, watches=[("fast", "w"), ("slow", "w")])
    driver.post("w", *({"k": k % 150, "v": k % 7} for k in range(300)))
    assert Counter(driver.engine.changed_rows("fast", "w")["k"].to_pylist()) == Counter(range(150))
    driver.post("w", {"k": 1, "v": 99}, {"k": 2, "v": 100}, {"k": 3, "_op": "delete"}, {"k": 999, "_op": "delete"})
    assert driver.entry.posting.deletions["w"].to_pylist() == [{"k": 3}]
    assert driver.engine.changed_rows("fast", "w").to_pylist() == [{"k": 1, "v": 99}]
    assert driver.engine.changed_rows("slow", "w").num_rows == 149


def test_replaced_and_rejected_text_does_not_pile_up():
    driver = driver_of("CREATE WINDOW w (k TEXT PRIMARY KEY, v TEXT, n BIGINT); CREATE CHECK even ON w (n = 0);")
    for turn in range(200):
        driver.post("w", *({"k": f"{k:20}", "v": f"{turn:500}", "n": turn % 2} for k in range(10)))
    assert rows(driver, "w") == [(f"{k:20}", f"{198:500}", 0) for k in range(10)]
    assert driver.engine.window_sizes()["w"][1] < 30_000


def test_a_value_that_cannot_be_computed_while_a_view_is_empty_is_null():
    driver = driver_of("CREATE STREAM s (a BIGINT); CREATE VIEW share AS SELECT COUNT(a) / COUNT(*) AS x FROM s;")
    assert rows(driver, "share") == [(None,)]
    driver.post("s", {"a": 1}, {})
    assert rows(driver, "share") == [(Decimal("0.5"),)]
