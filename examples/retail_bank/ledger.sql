-- A retail bank's ledger. A positive balance is owed to the account's holder. The other files post to this journal.

CREATE WINDOW customers (
    account TEXT PRIMARY KEY, overdraft DECIMAL(18, 2) NOT NULL, annual_rate DECIMAL(6, 4) NOT NULL
);

-- An entry has any number of legs, and all of them post or none.
CREATE STREAM entries (
    id BIGINT PRIMARY KEY, day DATE NOT NULL, legs STRUCT(account TEXT, currency TEXT, amount DECIMAL(18, 2))[]
);

CREATE OUTPUT STREAM journal (
    day DATE NOT NULL, kind TEXT NOT NULL, account TEXT NOT NULL, currency TEXT NOT NULL, amount DECIMAL(18, 2) NOT NULL
);
CREATE CHECK double_entry ON journal (SUM(amount) = 0) GROUP BY currency;

CREATE VIEW balances AS SELECT account, currency, SUM(amount) AS balance FROM journal GROUP BY account, currency;

CREATE LOCAL VIEW entered AS
SELECT e.id, e.day, leg.account, leg.currency, leg.amount FROM entries e, UNNEST(e.legs) AS t(leg);

INSERT INTO journal SELECT day, 'entry', account, currency, amount FROM entered;

-- A reversal gives only its entry's id. That is its own id too, so it posts once, and if it comes first it waits.
CREATE STREAM reversals (entry BIGINT PRIMARY KEY, day DATE NOT NULL);

CREATE LOCAL VIEW booked WITH (missing = 'park') AS
SELECT id, account, currency, SUM(amount) AS amount FROM entered GROUP BY id, account, currency;

INSERT INTO journal
SELECT r.day, 'reversal', b.account, b.currency, -b.amount FROM reversals r JOIN booked b ON b.id = r.entry;
