-- Every bid.
CREATE VIEW q0 AS SELECT auction, bidder, price, ts, extra FROM bid;

-- Prices in euros.
CREATE VIEW q1 AS SELECT auction, bidder, price * 0.908 AS euros, ts FROM bid;

-- The bids for a few auctions.
CREATE VIEW q2 AS SELECT auction, price FROM bid WHERE auction % 123 = 0;

-- Who in three states is selling in category 10?
CREATE VIEW q3 AS
SELECT p.name, p.city, p.state, a.id FROM auctions a JOIN people p ON p.id = a.seller
WHERE a.category = 10 AND p.state IN ('OR', 'ID', 'CA');

-- Each auction's winning bid: the highest while it was open, and of those the first. Queries 4 and 6 build on it.
CREATE VIEW q9 AS
SELECT a.id, a.item, a.seller, a.category, a.expires, b.bidder, b.price, b.ts
FROM auctions a JOIN bids b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.expires
QUALIFY ROW_NUMBER() OVER (PARTITION BY a.id ORDER BY b.price DESC, b.ts) = 1;

-- The average winning price in each category.
CREATE VIEW q4 AS SELECT category, ROUND(AVG(price), 2) AS average FROM q9 GROUP BY category;

-- The auctions with the most bids in ten seconds, every two seconds.
CREATE VIEW q5 AS
WITH counts AS (
         SELECT window_start AS starts, auction, COUNT(*) AS n
         FROM hop(bid, ts, INTERVAL '2 seconds', INTERVAL '10 seconds') GROUP BY starts, auction
     ),
     peaks AS (SELECT starts, MAX(n) AS n FROM counts GROUP BY starts)
SELECT c.starts, c.auction, c.n FROM counts c JOIN peaks p ON p.starts = c.starts AND p.n = c.n;

-- Each seller's average price, over the last ten of their auctions to end.
CREATE VIEW q6 AS
SELECT seller, ROUND(AVG(price), 2) AS average
FROM (SELECT * FROM q9 QUALIFY ROW_NUMBER() OVER (PARTITION BY seller ORDER BY expires DESC, id) <= 10) latest
GROUP BY seller;

-- The highest bids of each ten seconds, once they are over.
CREATE LOCAL VIEW highest WITH (emit = 'final') AS
SELECT time_bucket(INTERVAL '10 seconds', ts) AS starts, MAX(price) AS price FROM bid GROUP BY 1;

CREATE VIEW q7 AS
SELECT b.auction, b.bidder, b.price, b.ts
FROM bids b JOIN highest h ON h.starts = time_bucket(INTERVAL '10 seconds', b.ts) AND h.price = b.price;

-- People who joined and opened an auction within the same ten seconds.
CREATE VIEW q8 AS
SELECT p.id, p.name, time_bucket(INTERVAL '10 seconds', p.ts) AS starts FROM people p
WHERE EXISTS (
    SELECT 1 FROM auctions a
    WHERE a.seller = p.id AND time_bucket(INTERVAL '10 seconds', a.ts) = time_bucket(INTERVAL '10 seconds', p.ts)
);

-- Every bid, with the day and minute to file it under.
CREATE VIEW q10 AS
SELECT auction, bidder, price, ts, CAST(ts AS DATE) AS day, strftime(ts, '%H:%M') AS minute FROM bid;

-- Each bidder's sessions, which ten seconds without a bid bring to an end. OVER runs in order of arrival.
CREATE VIEW q11 AS
WITH gaps AS (SELECT bidder, ts, LAG(ts) OVER (PARTITION BY bidder) AS previous FROM bid),
     numbered AS (
         SELECT bidder, ts, SUM(IF(ts < previous + INTERVAL '10 seconds', 0, 1))
                            OVER (PARTITION BY bidder ROWS UNBOUNDED PRECEDING) AS session
         FROM gaps
     )
SELECT bidder, COUNT(*) AS n, MIN(ts) AS starts, MAX(ts) + INTERVAL '10 seconds' AS ends
FROM numbered GROUP BY bidder, session;

-- Bids with a label from a table.
CREATE VIEW q13 AS
SELECT b.auction, b.bidder, b.price, b.ts, s.label FROM bid b JOIN side_input s ON s.id = b.auction % 100;

-- Large bids, with the time of day and a count of one letter.
CREATE VIEW q14 AS
SELECT auction, bidder, price * 0.908 AS euros,
       CASE WHEN EXTRACT(hour FROM ts) BETWEEN 8 AND 18 THEN 'day'
            WHEN EXTRACT(hour FROM ts) NOT BETWEEN 7 AND 19 THEN 'night' ELSE 'twilight' END AS period,
       length(extra) - length(replace(extra, 'c', '')) AS letters
FROM bid WHERE euros > 1000000 AND euros < 50000000;

-- A day's bids, bidders and auctions, in all and in three bands of price: overall, by channel and by auction.
CREATE LOCAL VIEW banded AS
SELECT *, CAST(ts AS DATE) AS day, CASE WHEN price < 10000 THEN 1 WHEN price < 1000000 THEN 2 ELSE 3 END AS band
FROM bid;

CREATE VIEW q15 AS
SELECT day, band, COUNT(*) AS n, COUNT(DISTINCT bidder) AS bidders, COUNT(DISTINCT auction) AS auctions
FROM banded GROUP BY GROUPING SETS ((day), (day, band));

CREATE VIEW q16 AS
SELECT channel, day, band, strftime(MAX(ts), '%H:%M') AS minute, COUNT(*) AS n, COUNT(DISTINCT bidder) AS bidders,
       COUNT(DISTINCT auction) AS auctions
FROM banded GROUP BY GROUPING SETS ((channel, day), (channel, day, band));

CREATE VIEW q17 AS
SELECT auction, day, COUNT(*) AS n, COUNT(*) FILTER (WHERE band = 1) AS low, COUNT(*) FILTER (WHERE band = 2) AS middle,
       COUNT(*) FILTER (WHERE band = 3) AS high, MIN(price) AS lowest, MAX(price) AS highest,
       ROUND(AVG(price), 2) AS average, SUM(price) AS total
FROM banded GROUP BY auction, day;

-- Each bidder's last bid in each auction.
CREATE VIEW q18 AS
SELECT auction, bidder, price, channel, url, ts FROM bids
QUALIFY ROW_NUMBER() OVER (PARTITION BY bidder, auction ORDER BY ts DESC) = 1;

-- Each auction's ten highest bids.
CREATE VIEW q19 AS
SELECT * FROM (
    SELECT auction, bidder, price, ts, ROW_NUMBER() OVER (PARTITION BY auction ORDER BY price DESC, ts) AS place FROM bids
) ranked WHERE place <= 10;

-- The bids in category 10, with their auctions.
CREATE VIEW q20 AS
SELECT b.auction, b.bidder, b.price, b.ts, a.item, a.seller, a.reserve, a.expires
FROM bids b JOIN auctions a ON a.id = b.auction WHERE a.category = 10;

-- A channel's id, by its name or else from the URL.
CREATE VIEW q21 AS
SELECT auction, bidder, price, channel,
       CASE lower(channel) WHEN 'apple' THEN '0' WHEN 'google' THEN '1' WHEN 'facebook' THEN '2' WHEN 'baidu' THEN '3'
            ELSE split_part(split_part(url, '&channel_id=', 2), '&', 1) END AS channel_id
FROM bid WHERE channel_id <> '';

-- A URL's first three folders.
CREATE VIEW q22 AS
SELECT auction, bidder, price, channel,
       split_part(url, '/', 4) AS folder1, split_part(url, '/', 5) AS folder2, split_part(url, '/', 6) AS folder3
FROM bid;
