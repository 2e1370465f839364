"""What the books must be after any run of records, in plain Python. It shares no code with the product."""

from collections import Counter
from copy import copy
from typing import NamedTuple

SQL = """
CREATE WINDOW accounts (account TEXT PRIMARY KEY, tier BIGINT NOT NULL);
CREATE WINDOW rates (currency TEXT, since BIGINT, rate BIGINT NOT NULL, PRIMARY KEY (currency, since))
  WITH (back_dated = 'restate');
CREATE STREAM payments (id BIGINT PRIMARY KEY, account TEXT NOT NULL, day BIGINT NOT NULL, amount BIGINT NOT NULL);
CREATE LOCAL VIEW priced AS
  SELECT p.id, p.account, p.amount, p.amount * COALESCE(r.rate, 1) * {factor} AS worth FROM payments p
  JOIN accounts a ON a.account = p.account
  ASOF LEFT JOIN rates r ON r.currency = 'EUR' AND p.day >= r.since;
CREATE VIEW journal AS
  SELECT id, account, amount, worth FROM priced
  UNION ALL SELECT id, 'bank' AS account, -amount AS amount, -worth AS worth FROM priced;
CREATE VIEW balances AS SELECT account, SUM(amount) AS amount, SUM(worth) AS worth FROM journal GROUP BY account;
CREATE VIEW takings AS SELECT SUM(amount) AS amount FROM priced HAVING SUM(amount) > 10;
CREATE CHECK no_overdraft ON balances (account = 'bank' OR amount >= 0);
"""
WINDOWS = {"accounts": ("account", "tier"), "balances": ("account", "amount", "worth"), "takings": ("amount",)}
STREAMS = {"journal": ("id", "account", "amount", "worth"), "(rejects)": ("event", "code")}
UNREADABLE = "{not json"


class Posted(NamedTuple):
    """A payment, and what it is now reckoned by."""

    payment: dict
    rates: dict
    factor: int

    @property
    def lines(self):
        number, account, day, amount = (self.payment[name] for name in ("id", "account", "day", "amount"))
        since = [each for each in self.rates if each <= day]
        worth = amount * (self.rates[max(since)] if since else 1) * self.factor
        return [(number, account, amount, worth), (number, "bank", -amount, -worth)]


class Ledger:
    def __init__(self):
        self.accounts, self.rates, self.balances = {}, {}, {}
        self.ids, self.parked, self.journal, self.rejects = {}, {}, [], []
        self.outcomes = Counter()
        self.events, self.factor, self.posted = 0, 1, []
        self.owed = Counter()  # The adjustments that are yet to go in the journal.
        self.offsets = {}  # By topic: how many of its records have been posted.

    def copy(self):
        twin = Ledger()
        vars(twin).update({name: copy(value) for name, value in vars(self).items()})
        return twin

    def rows(self, output):
        """A stream's in order, and a window's sorted."""
        if output in STREAMS:
            return self.journal if output == "journal" else self.rejects
        if output == "takings":
            total = -self.balances.get("bank", (0, 0))[0]
            return [(total,)] if total > 10 else []
        if output == "accounts":
            return sorted(self.accounts.items())
        return sorted((account, *sums) for account, sums in self.balances.items())

    def post(self, name, record):
        """Gives the outcome, or for a reject its code."""
        event, self.events = self.events, self.events + 1
        if record == UNREADABLE:
            answer = self._reject(event, "unreadable")
        else:
            answer = {"accounts": self._account, "rates": self._rate, "payments": self._payment}[name](event, record)
        self.outcomes[name, answer if answer in ("posted", "duplicate", "parked") else "rejected"] += 1
        return answer

    def apply(self, factor, history):
        self.factor = factor
        if history == "rebuild":
            self._revise([each._replace(factor=factor) for each in self.posted])

    def restate(self, cut):
        """The rates that an earlier ledger had count from the start."""
        count = len(cut.posted)
        self._revise([each._replace(rates=cut.rates) for each in self.posted[:count]] + self.posted[count:])

    def is_restated(self):
        return all(each.lines == each._replace(rates=self.rates).lines for each in self.posted)

    def adjust(self, lines):
        self.journal += lines
        self.owed -= Counter(lines)

    def _revise(self, posted):
        for old, new in zip(self.posted, posted, strict=True):
            if old.lines != new.lines:
                lines = [(number, account, -amount, -worth) for number, account, amount, worth in old.lines] + new.lines
                self.owed.update(lines)
                self._add_up(lines)
        self.posted = posted

    def _account(self, _, record):
        if record.get("_op") == "delete":
            self.accounts.pop(record["account"], None)
            return "posted"
        self.accounts[record["account"]] = record["tier"]
        for event, payment in list(self.parked.items()):
            if payment["account"] == record["account"]:
                self._judge(event, self.parked.pop(event))
        return "posted"

    def _rate(self, _, record):
        self.rates = self.rates | {record["since"]: record["rate"]}
        return "posted"

    def _payment(self, event, payment):
        if payment["id"] not in self.ids:
            return self._judge(event, payment)
        earlier, answer = self.ids[payment["id"]]
        if earlier != payment:
            return self._reject(event, "id_reused")
        return "duplicate" if answer == "posted" else answer

    def _judge(self, event, payment):
        account, amount = payment["account"], payment["amount"]
        if account not in self.accounts:
            self.parked[event], answer = payment, "parked"
        elif self.balances.get(account, (0, 0))[0] + amount < 0:
            answer = self._reject(event, "check_failed")
        else:
            self.posted.append(Posted(payment, self.rates, self.factor))
            self.journal += self.posted[-1].lines
            self._add_up(self.posted[-1].lines)
            answer = "posted"
        self.ids[payment["id"]] = payment, answer
        return answer

    def _add_up(self, lines):
        for _, account, amount, worth in lines:
            before = self.balances.get(account, (0, 0))
            self.balances[account] = before[0] + amount, before[1] + worth

    def _reject(self, event, code):
        self.rejects.append((event, code))
        return code
