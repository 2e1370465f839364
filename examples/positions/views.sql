-- Position maintenance: every book is valued again as trades move prices and as positions change.

CREATE STREAM trades (
    symbol TEXT NOT NULL, ts TIMESTAMP NOT NULL, price DECIMAL(12, 2) NOT NULL, shares BIGINT NOT NULL
);
CREATE CHECK a_real_trade ON trades (price > 0 AND shares > 0);

CREATE WINDOW positions (book TEXT, symbol TEXT, held BIGINT NOT NULL, PRIMARY KEY (book, symbol));

-- The last price goes by the time of the trade, so one that is reported late moves only the average.
CREATE VIEW prices AS
SELECT symbol, arg_max(price, ts) AS last_price, ROUND(SUM(price * shares) / SUM(shares), 2) AS average_price
FROM trades GROUP BY symbol;

-- Both sides are windows, so a change to either one updates the join. LEFT keeps what has not traded yet.
CREATE VIEW valued AS
SELECT p.book, p.symbol, p.held * q.last_price AS at_last, p.held * q.average_price AS at_average
FROM positions p LEFT JOIN prices q ON q.symbol = p.symbol;

CREATE VIEW books AS
SELECT book, SUM(at_last) AS at_last, SUM(at_average) AS at_average,
       COUNT(*) FILTER (WHERE at_last IS NULL) AS unpriced
FROM valued GROUP BY book;

-- Each book's two largest exposures, long or short.
CREATE VIEW largest AS
SELECT book, symbol, at_last, ROW_NUMBER() OVER (PARTITION BY book ORDER BY ABS(at_last) DESC) AS place
FROM valued WHERE at_last IS NOT NULL QUALIFY place <= 2;
