-- Card payments in three currencies, posted in dollars to merchants and to a clearing account.

CREATE STREAM payments (
    id       BIGINT PRIMARY KEY,
    merchant TEXT NOT NULL,
    currency TEXT NOT NULL,
    amount   DECIMAL(12, 2) NOT NULL
);

CREATE WINDOW merchants (merchant TEXT PRIMARY KEY, fee_rate DECIMAL(5, 4) NOT NULL);

CREATE WINDOW rates (currency TEXT PRIMARY KEY, rate DECIMAL(12, 6) NOT NULL);

CREATE LOCAL VIEW priced AS
SELECT p.id, p.merchant,
       CAST(ROUND(p.amount * r.rate, 2) AS DECIMAL(16, 2)) AS usd,
       CAST(ROUND(p.amount * r.rate * m.fee_rate, 2) AS DECIMAL(16, 2)) AS fee
FROM payments p
JOIN merchants m ON m.merchant = p.merchant
JOIN rates r ON r.currency = p.currency;

CREATE VIEW journal AS
SELECT id, 'clearing' AS account, -usd AS usd FROM priced
UNION ALL
SELECT id, 'fees' AS account, fee AS usd FROM priced
UNION ALL
SELECT id, merchant AS account, usd - fee AS usd FROM priced;

CREATE CHECK double_entry ON journal (SUM(usd) = 0);
CREATE CHECK card_limit ON priced (usd <= 5000);

CREATE VIEW balances AS
SELECT account, SUM(usd) AS usd, COUNT(*) AS lines FROM journal GROUP BY account;
