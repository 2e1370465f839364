-- A card authorisation holds money until it is captured, or for seven days.

CREATE STREAM authorisations (
    id TEXT PRIMARY KEY, ts TIMESTAMP NOT NULL, account TEXT NOT NULL, currency TEXT NOT NULL,
    amount DECIMAL(18, 2) NOT NULL
) WITH (event_time = ts);
CREATE CHECK holds_something ON authorisations (amount > 0);

CREATE OUTPUT WINDOW holds (id TEXT PRIMARY KEY, ts TIMESTAMP, account TEXT, currency TEXT, amount DECIMAL(18, 2))
WITH (event_time = ts, retention = INTERVAL '7 days');

INSERT INTO holds SELECT id, ts, account, currency, amount FROM authorisations;

CREATE VIEW held AS SELECT account, currency, SUM(amount) AS amount FROM holds GROUP BY account, currency;
CREATE VIEW lapsed AS
SELECT account, currency, SUM(amount) AS amount FROM changes(holds) WHERE _op = 'expire' GROUP BY account, currency;

-- A capture takes all or part of its hold, and frees the rest.
CREATE STREAM captures (hold TEXT NOT NULL, ts TIMESTAMP NOT NULL, amount DECIMAL(18, 2) NOT NULL)
WITH (event_time = ts);

CREATE LOCAL VIEW captured AS
SELECT h.id, CAST(c.ts AS DATE) AS day, h.account, h.currency, c.amount, h.amount AS authorised
FROM captures c JOIN holds h ON h.id = c.hold;
CREATE CHECK within_the_hold ON captured (amount BETWEEN 0 AND authorised);

INSERT INTO holds (id, _op) SELECT id, 'delete' FROM captured;
INSERT INTO journal
SELECT day, 'card', account, currency, -amount FROM captured
UNION ALL
SELECT day, 'card', 'card_scheme', currency, amount FROM captured;

-- Only new spending is judged, so a capture, a reversal or a repayment still posts to an account that is over its limit.
-- Legs are judged in their order, so an entry that both credits and debits an account should credit it first.
CREATE LOCAL VIEW spending AS
SELECT account, currency FROM journal WHERE kind = 'entry' AND amount < 0
UNION ALL
SELECT account, currency FROM changes(holds) WHERE _op = 'insert';

CREATE LOCAL VIEW headroom AS
SELECT s.account, COALESCE(b.balance, 0) - COALESCE(h.amount, 0) + c.overdraft AS room
FROM spending s
LEFT JOIN customers c ON c.account = s.account
LEFT JOIN balances b ON b.account = s.account AND b.currency = s.currency
LEFT JOIN held h ON h.account = s.account AND h.currency = s.currency
WHERE c.account IS NOT NULL;  -- The bank's own accounts have no limit.
CREATE CHECK within_limit ON headroom (room >= 0);
