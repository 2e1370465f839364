-- Nexmark's q17. It declares only the fields that it uses, and takes the day from the time's text.

INCLUDE kafka;
-- The source's task does most of the work, so each partition gets its own.
SET 'table.exec.resource.default-parallelism' = '2';
INCLUDE mini_batches;

CREATE TABLE bid (auction BIGINT, price BIGINT, ts STRING) WITH ('topic' = '${prefix}bid', ${stream});

CREATE TABLE q17 (
    auction BIGINT, `day` STRING, n BIGINT, low BIGINT, middle BIGINT, high BIGINT, lowest BIGINT, highest BIGINT,
    average DECIMAL(22, 2), total BIGINT, PRIMARY KEY (auction, `day`) NOT ENFORCED
) WITH ('topic' = 'q17', 'sink.transactional-id-prefix' = 'q17', ${window});

CREATE TABLE progress (name STRING PRIMARY KEY NOT ENFORCED, events BIGINT)
WITH ('topic' = 'progress', 'sink.transactional-id-prefix' = 'progress', ${window});

-- Flink's AVG of integers drops the fraction, so the average is rounded in whole hundredths.
INSERT INTO q17
SELECT auction, `day`, COUNT(*), COUNT(*) FILTER (WHERE price < 10000),
       COUNT(*) FILTER (WHERE price >= 10000 AND price < 1000000), COUNT(*) FILTER (WHERE price >= 1000000),
       MIN(price), MAX(price), (200 * SUM(price) + COUNT(*)) / (2 * COUNT(*)) * 0.01, SUM(price)
FROM (SELECT auction, price, SUBSTRING(ts, 1, 10) AS `day` FROM bid) GROUP BY auction, `day`;

INSERT INTO progress SELECT 'all', COUNT(*) FROM bid;
