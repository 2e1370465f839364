"""A day of trades for examples/positions, and its views as DuckDB computes them.

Each book holds twenty symbols and there are five symbols to a book, so a trade revalues four books on average. One
symbol in a hundred never trades, and one trade in a hundred is reported late.
"""

import random
from datetime import datetime, timedelta

START = datetime(2026, 3, 2, 9)
HOLDINGS, SYMBOLS_PER_BOOK = 20, 5

INPUTS = {
    "positions": "book: 'TEXT', symbol: 'TEXT', held: 'BIGINT'",
    "trades": "symbol: 'TEXT', ts: 'TIMESTAMP', price: 'DECIMAL(12,2)', shares: 'BIGINT'",
}
# DuckDB divides decimals as floats, so the average is rounded in whole cents.
ORACLE = """
CREATE TABLE prices AS
SELECT symbol, arg_max(price, ts) AS last_price,
       ((200 * SUM(price * shares))::BIGINT + SUM(shares))::BIGINT // (2 * SUM(shares))::BIGINT * 0.01 AS average_price
FROM trades GROUP BY symbol;

CREATE TABLE valued AS
SELECT book, symbol, held * last_price AS at_last, held * average_price AS at_average
FROM positions LEFT JOIN prices USING (symbol);

CREATE TABLE books AS
SELECT book, SUM(at_last) AS at_last, SUM(at_average) AS at_average, COUNT(*) - COUNT(at_last) AS unpriced
FROM valued GROUP BY book;

CREATE TABLE largest AS
SELECT book, symbol, at_last, ROW_NUMBER() OVER (PARTITION BY book ORDER BY ABS(at_last) DESC, symbol) AS place
FROM valued WHERE at_last IS NOT NULL QUALIFY place <= 2;
"""


def generate(out, events, books, seed):
    rng, symbols = random.Random(seed), max(SYMBOLS_PER_BOOK * books, HOLDINGS)
    with (out / "positions.jsonl").open("w") as file:
        for book in range(books):
            for symbol in rng.sample(range(symbols), HOLDINGS):
                held = rng.randrange(-5_000, 10_000)
                file.write(f'{{"book":"B{book:05d}","symbol":"S{symbol:05d}","held":{held}}}\n')
    cents = [rng.randrange(500, 50_000) for _ in range(symbols)]
    with (out / "trades.jsonl").open("w") as file:
        for n in range(events):
            symbol = rng.randrange(symbols // 100, symbols)
            cents[symbol] = max(cents[symbol] + rng.randrange(-5, 6), 1)
            late_ms = 60_001 if rng.random() < 0.01 else 0  # Odd, so that no two trades share a time.
            ts = (START + timedelta(milliseconds=2 * n - late_ms)).isoformat(timespec="milliseconds")
            price, shares = cents[symbol] / 100, rng.randrange(1, 1_000)
            file.write(f'{{"symbol":"S{symbol:05d}","ts":"{ts}Z","price":{price:.2f},"shares":{shares}}}\n')
