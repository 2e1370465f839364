-- A fee whose rate falls as a merchant's volume in the month grows. The tiers are in rules.py.

CREATE STREAM payments (
    id TEXT PRIMARY KEY, merchant TEXT NOT NULL, day DATE NOT NULL, amount DECIMAL(18, 2) NOT NULL
);
CREATE CHECK pays_something ON payments (amount > 0);

CREATE LOCAL VIEW running AS
SELECT id, merchant, amount,
       SUM(amount) OVER (PARTITION BY merchant, date_trunc('month', day) ROWS UNBOUNDED PRECEDING) AS volume
FROM payments;

-- Each payment is charged what it adds to the month's fee, so the cents add up to the fee on the whole volume.
CREATE VIEW fees AS SELECT id, merchant, tiered_fee(volume) - tiered_fee(volume - amount) AS fee FROM running;

CREATE VIEW owed AS SELECT merchant, SUM(fee) AS fee FROM fees GROUP BY merchant;
