-- Two patterns in time. Each keeps its progress in a window, whose rows expire when the time is up.

CREATE OUTPUT STREAM alerts (kind TEXT, subject TEXT, detail TEXT);

-- Three declines and then an approval, all within five minutes.
CREATE STREAM attempts (id BIGINT PRIMARY KEY, card TEXT NOT NULL, ts TIMESTAMP NOT NULL, approved BOOLEAN NOT NULL)
WITH (event_time = ts, common_key = card);

CREATE LOCAL WINDOW declines (card TEXT, ts TIMESTAMP, id BIGINT, PRIMARY KEY (card, ts, id))
WITH (event_time = ts, retention = INTERVAL '5 minutes', common_key = card);

-- An order with no shipment in a day.
CREATE STREAM orders (id TEXT PRIMARY KEY, ts TIMESTAMP NOT NULL) WITH (event_time = ts);
CREATE STREAM shipments (order_id TEXT NOT NULL, ts TIMESTAMP NOT NULL) WITH (event_time = ts);

CREATE OUTPUT WINDOW unshipped (id TEXT PRIMARY KEY, due TIMESTAMP NOT NULL, ts TIMESTAMP NOT NULL)
WITH (event_time = ts, expires_at = due);
