-- Nexmark's online auction: people put items up for sale, and bid for them.

CREATE STREAM person (id BIGINT NOT NULL, name TEXT, city TEXT, state TEXT, ts TIMESTAMP NOT NULL)
WITH (event_time = ts);

CREATE STREAM auction (
    id BIGINT NOT NULL, item TEXT, seller BIGINT, category BIGINT, reserve BIGINT, ts TIMESTAMP NOT NULL,
    expires TIMESTAMP NOT NULL
) WITH (event_time = ts);

CREATE STREAM bid (
    auction BIGINT NOT NULL, bidder BIGINT NOT NULL, price BIGINT NOT NULL, channel TEXT, url TEXT, extra TEXT,
    ts TIMESTAMP NOT NULL
) WITH (event_time = ts);

CREATE WINDOW side_input (id BIGINT PRIMARY KEY, label TEXT);

-- Two streams join through retention: whichever record comes first waits here for the other.
CREATE LOCAL VIEW people WITH (retention = INTERVAL '1 day') AS SELECT * FROM person;
CREATE LOCAL VIEW auctions WITH (retention = INTERVAL '1 day') AS SELECT * FROM auction;
CREATE LOCAL VIEW bids WITH (retention = INTERVAL '1 day') AS SELECT * FROM bid;
