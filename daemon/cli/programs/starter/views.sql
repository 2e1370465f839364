-- Transfers between accounts, posted by double entry, with an overdraft limit.

-- A stream takes events. Its primary key makes a repeat harmless: the same id posts once.
CREATE STREAM transfers (
    id     TEXT PRIMARY KEY,
    payer  TEXT NOT NULL,
    payee  TEXT NOT NULL,
    amount DECIMAL(18, 2) NOT NULL
);

-- A window holds reference data: a record replaces the row that has its key.
CREATE WINDOW accounts (
    account   TEXT PRIMARY KEY,
    owner     TEXT NOT NULL,
    overdraft DECIMAL(18, 2) NOT NULL
);

-- Two lines for each transfer. One whose account is unknown is parked, and posts when the account arrives.
CREATE VIEW journal AS
SELECT t.id, a.account, -t.amount AS amount FROM transfers t JOIN accounts a ON a.account = t.payer
UNION ALL
SELECT t.id, a.account, t.amount FROM transfers t JOIN accounts a ON a.account = t.payee;

-- Kept up to date, event by event.
CREATE VIEW balances AS
SELECT account, SUM(amount) AS balance, COUNT(*) AS lines FROM journal GROUP BY account;

-- What each payer is left with. A LOCAL view is only for the program's own use.
CREATE LOCAL VIEW debits AS
SELECT j.account, b.balance, a.overdraft
FROM journal j
JOIN balances b ON b.account = j.account
JOIN accounts a ON a.account = j.account
WHERE j.amount < 0;

-- A check that fails rejects the whole event, and leaves every view as it was.
CREATE CHECK positive_amount ON transfers (amount > 0);
CREATE CHECK double_entry ON journal (SUM(amount) = 0);
CREATE CHECK within_overdraft ON debits (balance >= -overdraft);
