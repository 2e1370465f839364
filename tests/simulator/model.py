"""What the books must be after any run of records, in plain Python. It shares no code with the product."""

from collections import Counter
from copy import copy

SQL = """
CREATE WINDOW accounts (account TEXT PRIMARY KEY, tier BIGINT NOT NULL);
CREATE WINDOW rates (currency TEXT, since BIGINT, rate BIGINT NOT NULL, PRIMARY KEY (currency, since))
  WITH (back_dated = 'keep');
CREATE STREAM payments (id BIGINT PRIMARY KEY, account TEXT NOT NULL, day BIGINT NOT NULL, amount BIGINT NOT NULL);
CREATE LOCAL VIEW priced AS
  SELECT p.id, p.account, p.amount, p.amount * COALESCE(r.rate, 1) AS worth FROM payments p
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


class Ledger:
    def __init__(self):
        self.accounts, self.rates, self.balances = {}, {}, {}
        self.ids, self.parked, self.journal, self.rejects = {}, {}, [], []
        self.outcomes = Counter()
        self.events = 0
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
        self.rates[record["since"]] = record["rate"]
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
            worth, answer = amount * self._rate_on(payment["day"]), "posted"
            self._enter(payment["id"], account, amount, worth)
            self._enter(payment["id"], "bank", -amount, -worth)
        self.ids[payment["id"]] = payment, answer
        return answer

    def _rate_on(self, day):
        since = [each for each in self.rates if each <= day]
        return self.rates[max(since)] if since else 1

    def _enter(self, number, account, amount, worth):
        self.journal.append((number, account, amount, worth))
        before = self.balances.get(account, (0, 0))
        self.balances[account] = before[0] + amount, before[1] + worth

    def _reject(self, event, code):
        self.rejects.append((event, code))
        return code
