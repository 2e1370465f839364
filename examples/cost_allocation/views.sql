-- Step-down cost allocation. A service unit passes each cost on to the units that it serves, some of which pass their
-- share on in turn. What stays is added up along the organisation chart.

CREATE WINDOW units (unit TEXT PRIMARY KEY, parent TEXT);
CREATE WINDOW drivers (service TEXT, unit TEXT, weight DECIMAL(9, 2) NOT NULL, PRIMARY KEY (service, unit));
CREATE STREAM costs (id BIGINT PRIMARY KEY, unit TEXT NOT NULL, kind TEXT NOT NULL, amount DECIMAL(14, 2) NOT NULL);

-- `charges` feeds itself. Drivers that go round in a circle reject the cost `too_deep`.
CREATE LOCAL STREAM charges (unit TEXT NOT NULL, kind TEXT NOT NULL, amount DECIMAL(14, 2) NOT NULL)
WITH (max_depth = 5);

-- A cost for a unit that is not on the chart yet waits for it.
INSERT INTO charges SELECT c.unit, c.kind, c.amount FROM costs c JOIN units u ON u.unit = c.unit;

CREATE LOCAL VIEW routed AS
SELECT c.unit, c.kind, c.amount, EXISTS (SELECT 1 FROM drivers d WHERE d.service = c.unit) AS passes_on FROM charges c;

-- The shares add up to the amount, to the cent.
INSERT INTO charges
SELECT d.unit, r.kind, allocate(r.amount, d.weight) FROM routed r JOIN drivers d ON d.service = r.unit
WHERE r.passes_on;

CREATE VIEW borne AS SELECT unit, kind, SUM(amount) AS amount FROM routed WHERE NOT passes_on GROUP BY unit, kind;

-- Each unit with all those below it: by kind, and in total where `kind` is NULL.
CREATE VIEW report AS
SELECT t.ancestor AS unit, b.kind, SUM(b.amount) AS amount
FROM borne b JOIN ancestors(units, unit, parent) t ON t.node = b.unit
GROUP BY t.ancestor, ROLLUP (b.kind);
