-- Interest, revaluation and period close. Each is one event that visits every balance, and posts once for its day.

CREATE STREAM day_end (day DATE PRIMARY KEY);

CREATE LOCAL VIEW accrued AS
SELECT d.day, b.account, b.currency, ROUND(b.balance * c.annual_rate / 365, 2) AS amount
FROM day_end d CROSS JOIN balances b LEFT JOIN customers c ON c.account = b.account
WHERE b.balance > 0 AND c.annual_rate > 0;

INSERT INTO journal
SELECT day, 'interest', account, currency, amount FROM accrued
UNION ALL
SELECT day, 'interest', 'pl:interest', currency, -amount FROM accrued;

-- The books are in euros. An exchange goes through the account `fx`, with two legs in each currency, so its balances
-- are worth nothing in all until a rate moves. Revaluation takes what they are worth to profit and loss.
CREATE WINDOW rates (currency TEXT, valid_from DATE, euros DECIMAL(12, 6) NOT NULL, PRIMARY KEY (currency, valid_from))
WITH (back_dated = 'keep');
CREATE STREAM revaluations (day DATE PRIMARY KEY);

CREATE LOCAL VIEW gains AS
SELECT v.day, ROUND(b.balance * r.euros, 2) AS amount
FROM revaluations v CROSS JOIN balances b ASOF JOIN rates r ON r.currency = b.currency AND v.day >= r.valid_from
WHERE b.account = 'fx';

INSERT INTO journal
SELECT day, 'revaluation', 'pl:exchange', 'EUR', amount FROM gains
UNION ALL
SELECT day, 'revaluation', 'fx', 'EUR', -amount FROM gains;

-- A close moves a month's profit and loss into retained earnings. Nothing can be dated in that month afterwards.
CREATE STREAM closes (day DATE PRIMARY KEY);

CREATE VIEW results AS
SELECT account, currency, last_day(day) AS month_end, SUM(amount) AS amount
FROM journal WHERE account LIKE 'pl:%' AND kind <> 'close' GROUP BY ALL;
CREATE CHECK at_month_end ON closes (day = last_day(day));

CREATE LOCAL VIEW swept AS
SELECT c.day, r.account, r.currency, r.amount FROM closes c CROSS JOIN results r WHERE r.month_end = c.day;

INSERT INTO journal
SELECT day, 'close', account, currency, -amount FROM swept
UNION ALL
SELECT day, 'close', 'retained_earnings', currency, amount FROM swept;

CREATE LOCAL VIEW dated AS
SELECT j.day, EXISTS (SELECT 1 FROM closed c WHERE c.day = last_day(j.day)) AS is_closed
FROM journal j WHERE j.kind <> 'close';
CREATE VIEW closed AS SELECT DISTINCT day FROM closes;
CREATE CHECK period_is_open ON dated (NOT is_closed);
