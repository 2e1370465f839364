-- A small bank's books, in euros. A positive balance is owed to the account's holder. postline.toml closes each day.

CREATE WINDOW customers (account TEXT PRIMARY KEY, annual_rate DECIMAL(6, 4) NOT NULL);
CREATE WINDOW drivers (branch TEXT PRIMARY KEY, staff BIGINT NOT NULL);
CREATE WINDOW rates (day DATE, currency TEXT, euros DECIMAL(12, 6) NOT NULL, PRIMARY KEY (day, currency));

CREATE STREAM transfers (
    id BIGINT PRIMARY KEY, day DATE NOT NULL, payer TEXT NOT NULL, payee TEXT NOT NULL, currency TEXT NOT NULL,
    amount DECIMAL(18, 2) NOT NULL
);

CREATE OUTPUT STREAM journal (
    day DATE NOT NULL, kind TEXT NOT NULL, account TEXT NOT NULL, currency TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL
);
CREATE CHECK double_entry ON journal (SUM(amount) = 0) GROUP BY currency;
CREATE VIEW balances AS SELECT account, currency, SUM(amount) AS balance FROM journal GROUP BY account, currency;

INSERT INTO journal
SELECT day, 'transfer', payer, currency, -amount FROM transfers
UNION ALL
SELECT day, 'transfer', payee, currency, amount FROM transfers;

-- Each of the job's posts is one event. Its key keeps a second run for the same day from posting again.
CREATE STREAM revaluations (day DATE PRIMARY KEY);
CREATE STREAM accruals (day DATE PRIMARY KEY);
CREATE STREAM allocations (day DATE PRIMARY KEY, amount DECIMAL(18, 2) NOT NULL);
CREATE STREAM closes (day DATE PRIMARY KEY);

-- Exchanges go through the account `fx`, whose balances are worth nothing in all until a rate moves.
CREATE LOCAL VIEW gains AS
SELECT v.day, ROUND(b.balance * r.euros, 2) AS amount
FROM revaluations v CROSS JOIN balances b JOIN rates r ON r.day = v.day AND r.currency = b.currency
WHERE b.account = 'fx';

INSERT INTO journal
SELECT day, 'revaluation', 'pl:exchange', 'EUR', amount FROM gains
UNION ALL
SELECT day, 'revaluation', 'fx', 'EUR', -amount FROM gains;

CREATE LOCAL VIEW interest AS
SELECT a.day, b.account, b.currency, ROUND(b.balance * c.annual_rate / 365, 2) AS amount
FROM accruals a CROSS JOIN balances b LEFT JOIN customers c ON c.account = b.account
WHERE b.balance > 0 AND c.annual_rate > 0;

INSERT INTO journal
SELECT day, 'interest', account, currency, amount FROM interest
UNION ALL
SELECT day, 'interest', 'pl:interest', currency, -amount FROM interest;

-- The head office's costs go to the branches by their staff, to the cent.
CREATE LOCAL VIEW shares AS
SELECT a.day, d.branch, allocate(a.amount, d.staff) AS amount FROM allocations a CROSS JOIN drivers d;

INSERT INTO journal
SELECT day, 'allocation', 'pl:' || branch, 'EUR', amount FROM shares
UNION ALL
SELECT day, 'allocation', 'pl:head_office', 'EUR', -amount FROM shares;

-- Nothing can be dated on a day that is closed.
CREATE VIEW closed AS SELECT DISTINCT day FROM closes;
CREATE LOCAL VIEW dated AS SELECT j.day, EXISTS (SELECT 1 FROM closed c WHERE c.day = j.day) AS is_closed FROM journal j;
CREATE CHECK period_is_open ON dated (NOT is_closed);
