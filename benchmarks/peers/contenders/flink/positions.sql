-- examples/positions. Mini-batches fold a checkpoint's trades into one new price for each symbol, so the join, the
-- books and the ranks work once a checkpoint and not once a trade.

INCLUDE kafka;
-- The source's task does most of the work, so each partition gets its own.
SET 'table.exec.resource.default-parallelism' = '2';
INCLUDE mini_batches;
-- Without this the planner computes a view again for each insert that reads other columns of it.
SET 'table.optimizer.reuse-optimize-block-with-digest-enabled' = 'true';

CREATE TABLE trades (symbol STRING, ts STRING, price DECIMAL(12, 2), shares BIGINT)
WITH ('topic' = '${prefix}trades', ${stream});

CREATE TABLE positions (book STRING, symbol STRING, held BIGINT, PRIMARY KEY (book, symbol) NOT ENFORCED) WITH (
    'connector' = 'upsert-kafka', 'topic' = '${prefix}positions', 'key.format' = 'json', 'value.format' = 'json',
    ${source}
);

CREATE TABLE prices (symbol STRING PRIMARY KEY NOT ENFORCED, last_price DECIMAL(22, 2), average_price DECIMAL(22, 2))
WITH ('topic' = 'prices', 'sink.transactional-id-prefix' = 'prices', ${window});

CREATE TABLE valued (
    book STRING, symbol STRING, at_last DECIMAL(22, 2), at_average DECIMAL(22, 2), PRIMARY KEY (book, symbol) NOT ENFORCED
) WITH ('topic' = 'valued', 'sink.transactional-id-prefix' = 'valued', ${window});

CREATE TABLE books (
    book STRING PRIMARY KEY NOT ENFORCED, at_last DECIMAL(22, 2), at_average DECIMAL(22, 2), unpriced BIGINT
) WITH ('topic' = 'books', 'sink.transactional-id-prefix' = 'books', ${window});

CREATE TABLE largest (
    book STRING, symbol STRING, at_last DECIMAL(22, 2), place BIGINT, PRIMARY KEY (book, place) NOT ENFORCED
) WITH ('topic' = 'largest', 'sink.transactional-id-prefix' = 'largest', ${window});

CREATE TABLE progress (name STRING PRIMARY KEY NOT ENFORCED, events BIGINT)
WITH ('topic' = 'progress', 'sink.transactional-id-prefix' = 'progress', ${window});

-- Money is in whole cents until it is published: sums of them are cheaper, and the average is rounded once.
CREATE TEMPORARY VIEW real_trades AS
SELECT symbol, ts, CAST(price * 100 AS BIGINT) AS cents, shares FROM trades WHERE price > 0 AND shares > 0;

-- The greatest of "time, then price" stands for arg_max, and unlike a Top-1 it can be folded locally.
CREATE TEMPORARY VIEW quotes AS
SELECT symbol, CAST(SUBSTRING(MAX(ts || CAST(cents AS STRING)), 25) AS BIGINT) AS last_cents,
       (2 * SUM(cents * shares) + SUM(shares)) / (2 * SUM(shares)) AS average_cents, COUNT(*) AS trades
FROM real_trades GROUP BY symbol;

CREATE TEMPORARY VIEW holdings AS
SELECT p.book, p.symbol, p.held * q.last_cents AS at_last, p.held * q.average_cents AS at_average
FROM positions p LEFT JOIN quotes q ON q.symbol = p.symbol;

INSERT INTO prices SELECT symbol, last_cents * 0.01, average_cents * 0.01 FROM quotes;

INSERT INTO valued SELECT book, symbol, at_last * 0.01, at_average * 0.01 FROM holdings;

INSERT INTO books
SELECT book, SUM(at_last) * 0.01, SUM(at_average) * 0.01, COUNT(*) FILTER (WHERE at_last IS NULL)
FROM holdings GROUP BY book;

INSERT INTO largest
SELECT book, symbol, at_last * 0.01, place
FROM (
    SELECT book, symbol, at_last, ROW_NUMBER() OVER (PARTITION BY book ORDER BY exposure DESC, symbol) AS place
    FROM (SELECT book, symbol, at_last, ABS(at_last) AS exposure FROM holdings WHERE at_last IS NOT NULL)
) WHERE place <= 2;

INSERT INTO progress SELECT 'all', COALESCE(SUM(trades), 0) FROM quotes;
