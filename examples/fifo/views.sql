-- First in, first out: each trade closes a position's oldest lots and realises their profit. See rules.py.

-- A sale has a negative quantity.
CREATE STREAM trades (
    id BIGINT PRIMARY KEY, account TEXT NOT NULL, symbol TEXT NOT NULL, quantity BIGINT NOT NULL,
    price DECIMAL(12, 2) NOT NULL
) WITH (common_key = (account, symbol));
CREATE CHECK a_real_trade ON trades (quantity <> 0 AND price > 0);

-- Lots are numbered as they open, so key order is their age. A short lot's quantity and cost are negative.
CREATE OUTPUT WINDOW lots (
    account TEXT, symbol TEXT, number BIGINT, quantity BIGINT NOT NULL, cost DECIMAL(18, 2) NOT NULL,
    PRIMARY KEY (account, symbol, number)
) WITH (common_key = (account, symbol));

CREATE OUTPUT STREAM realised (
    account TEXT, symbol TEXT, trade BIGINT, quantity BIGINT, profit DECIMAL(18, 2)
) WITH (common_key = (account, symbol));

CREATE VIEW positions AS
SELECT account, symbol, SUM(quantity) AS quantity, SUM(cost) AS cost FROM lots GROUP BY account, symbol;
CREATE VIEW profits AS SELECT account, SUM(profit) AS profit FROM realised GROUP BY account;

-- A split names only a symbol, so a join hands it to each account that holds some.
CREATE STREAM splits (symbol TEXT NOT NULL, new_shares BIGINT NOT NULL, old_shares BIGINT NOT NULL);
CREATE CHECK a_real_split ON splits (new_shares > 0 AND old_shares > 0);

CREATE LOCAL VIEW held_splits WITH (common_key = (account, symbol)) AS
SELECT p.account, s.symbol, s.new_shares, s.old_shares
FROM splits s LEFT JOIN positions p ON p.symbol = s.symbol WHERE p.account IS NOT NULL;
