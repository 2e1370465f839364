"""Each family of functions against DuckDB, on edge values and seeded random ones."""

import math
import struct
import unicodedata
from decimal import Decimal
from fractions import Fraction
from random import Random

from postline.views.plan.types import MICROS_PER_DAY
from tests.views.function_trials import computed, differences, micros

HOUR = 3_600_000_000
FIRST, LAST = micros("0001-01-01"), micros("9999-12-31 23:59:59.999999")
UNITS = [
    "millennium",
    "century",
    "decade",
    "year",
    "quarter",
    "month",
    "week",
    "day",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
]
PARTS = [
    "year",
    "quarter",
    "month",
    "day",
    "doy",
    "dow",
    "isodow",
    "week",
    "isoyear",
    "hour",
    "minute",
    "second",
    "millisecond",
    "microsecond",
    "epoch",
]


def rows_of(count, **makers):
    random = Random(1)
    return [
        {name: None if random.random() < 0.04 else make(random) for name, make in makers.items()} for _ in range(count)
    ]


def text_of(alphabet, *lengths):
    return lambda random: "".join(random.choices(alphabet, k=random.choice(lengths)))


def instant(random):
    edges = [FIRST, LAST, 0, -1, micros("2024-02-29"), micros("2026-01-31 23:59:59.5"), micros("2020-12-31 12:00")]
    year_end = micros(f"{random.randint(2, 9999):04}-01-01") + random.randint(-100, 100) * HOUR
    return random.choice([random.choice(edges), random.randint(FIRST, LAST), year_end, random.randint(0, 2 * 10**15)])


def day(random):
    return instant(random) // MICROS_PER_DAY


def test_text():
    rows = rows_of(
        3000,
        a=text_of("aab,, é€😀\0\u00a0A", 0, 1, 2, 3, 5, 8, 12, 13, 40),
        b=text_of("aab, é😀", 0, 1, 1, 2, 3),
        c=text_of("x€", 0, 1, 2, 14),
        n=lambda random: random.choice([random.randint(-4, 4), random.randint(-45, 45)]),
        k=lambda random: random.randint(-15, 15),
    )
    expressions = [
        *("a || b || c", "a || n || (n > 0)", "concat(a, NULL, n, c)", "length(a)", "upper(a)", "lower(a || 'É')"),
        *("trim(a)", "ltrim(a)", "rtrim(a, b)", "trim(a, b)", "trim(LEADING b FROM a)", "trim(TRAILING FROM a)"),
        *("substring(a, n)", "substr(a, n, k)", "substring(a FROM 2 FOR k)", "left(a, n)", "right(a, n)"),
        *("lpad(a, n::INTEGER, c)", "rpad(a, n::INTEGER, b)", "replace(a, b, c)", "split_part(a, b, n)"),
        *("strpos(a, b)", "position(b IN a)", "contains(a, b)", "starts_with(a, b)", "ends_with(a, b)"),
        *("greatest(a, b, c)", "least(a, b)", "right(replace(upper(a || c), b, a), 14) || left(a, k)"),
    ]
    assert differences("a TEXT, b TEXT, c TEXT, n BIGINT, k BIGINT", rows, expressions) == []


def test_like():
    rows = rows_of(6000, a=text_of("aaaAé😀%_!É", 0, 1, 2, 3, 4, 6, 20), p=text_of("aaé%%%__!", 0, 1, 2, 3, 4, 6))
    expressions = [
        *("a LIKE p", "a NOT LIKE p", "a ILIKE p", "a LIKE p || '%' ESCAPE '!'", "a NOT ILIKE p || '_' ESCAPE '!'"),
        *(f"a LIKE '{pattern}'" for pattern in ("", "%", "%%", "a", "a%", "%é", "%aa%", "_a%", "%a_%a", "%😀_")),
        *("a ILIKE 'É%'", "a ILIKE '%aé%'", "a LIKE '%!%%' ESCAPE '!'"),
    ]
    assert differences("a TEXT, p TEXT", rows, expressions) == []


def test_every_letter_changes_case():
    # DuckDB may know a later Unicode than Python, in which a few of these have gained a capital.
    known = (chr(n) for n in range(0x20000) if unicodedata.category(chr(n)) not in ("Cn", "Cs", "Co", "Lo"))
    rows = [{"a": letter * 7} for letter in known if letter not in "ƛɤꟓꟕ"]
    assert differences("a TEXT", rows, ["upper(a)", "lower(a)"]) == []


def test_times():
    rows = rows_of(1500, t=instant, u=instant, d=day, e=day, n=lambda r: r.randint(-(10 ** r.randint(1, 7)), 5000))
    intervals = ["'1 month'", "'-13 months 2 days 03:04:05.5'", "1 YEAR", "'1.5 days'", "'90' MINUTE", "(n) DAY"]
    expressions = [
        *(f"{time} INTERVAL {interval}" for interval in intervals for time in ("t::TIMESTAMP +", "d -")),
        *(
            "INTERVAL 2 WEEKS + t",
            "t - n * INTERVAL '1 second'",
            "date_add(d, INTERVAL (n) MONTH)",
            "d + '1 h'::INTERVAL",
        ),
        *("d + n::INTEGER", "d - 1", "d - e", "d - '2026-01-31'::DATE", "last_day(d)", "last_day(t)"),
        *(f"date_trunc('{unit}', t::TIMESTAMP)" for unit in UNITS),
        *(f"extract({part} FROM t::TIMESTAMP)" for part in PARTS),
        *(f"date_diff('{unit}', t, u)" for unit in UNITS[3:]),
        *(f"date_diff('{unit}', d, e)" for unit in UNITS[:9]),
        *("date_trunc('week', d)", "date_part('dow', d)", "year(d)", "hour(d)", "dayname(d)", "monthname(d)"),
        *("make_date(year(d), n % 14, day(e))", "epoch_us(t)", "epoch_ms(n)", "to_timestamp(n)", "greatest(d, t, u)"),
        "strftime(t::TIMESTAMP, '%Y-%m-%d %H:%M:%S.%f|%g %y %j %G %V %u %w %-d %-m %-H %a %b 100%%')",
        *("t::TEXT", "d::TEXT", "(d + INTERVAL 1 SECOND)::TEXT", "t::TEXT::TIMESTAMPTZ", "t::TEXT::DATE"),
    ]
    assert differences("t TIMESTAMP, u TIMESTAMP, d DATE, e DATE, n BIGINT", rows, expressions) == []


def test_buckets():
    rows = rows_of(1000, t=lambda random: random.randint(-4 * 10**15, 4 * 10**15), d=lambda r: r.randint(-9999, 30000))
    anchors = ["", ", INTERVAL '-7 hours'", ", TIMESTAMPTZ '2020-02-15 10:00:00'", ", 'America/New_York'"]
    widths = ["7 seconds", "5 hours", "1 day", "2 weeks", "5 months", "1 year"]
    expressions = [
        *(f"time_bucket(INTERVAL '{width}', t{anchor})" for width in widths for anchor in anchors),
        *(f"time_bucket(INTERVAL '{width}', d)" for width in widths),
        *(
            "time_bucket(INTERVAL '1 week', d, DATE '2026-01-04')",
            "time_bucket(INTERVAL '1 year', d, INTERVAL '3 months')",
        ),
    ]
    assert differences("t TIMESTAMP, d DATE", rows, expressions) == []


def test_zones():
    """Every half hour of the weeks in which clocks change, in years before, during and after the tables."""
    weeks = [micros(f"{year}-{start}") for year in (1996, 2011, 2099, 2500, 9998) for start in ("03-07", "10-01")]
    instants = [start + half * HOUR // 2 for start in weeks for half in range(38 * 48)]
    instants += [micros("2011-12-29") + hour * HOUR for hour in range(72)] + [micros("1700-01-01")]
    rows = [{"t": t - n % 2, "d": t // MICROS_PER_DAY} for n, t in enumerate(instants)]
    zones = ["Europe/Berlin", "america/new_york", "Australia/Lord_Howe", "Pacific/Apia", "America/Havana"]
    expressions = [
        *(f"(t AT TIME ZONE '{zone}')::TEXT" for zone in zones),
        *(f"t AT TIME ZONE 'UTC' AT TIME ZONE '{zone}'" for zone in zones),
        "CAST(t AT TIME ZONE 'America/New_York' + INTERVAL '7 hours' AS DATE)",
        "date_trunc('month', t AT TIME ZONE 'Europe/Berlin') AT TIME ZONE 'Europe/Berlin'",
        "extract(hour FROM timezone('Europe/Berlin', t))",
        "(d + INTERVAL '17 hours') AT TIME ZONE 'America/New_York'",
        "d AT TIME ZONE 'America/Havana'",
        "CASE WHEN day(d) < 9 THEN d ELSE d + INTERVAL 1 HOUR END AT TIME ZONE 'Europe/Berlin'",
        "t AT TIME ZONE 'Europe/Berlin' BETWEEN d + INTERVAL 9 HOURS AND '2099-03-20 12:00'",
        "t::TIMESTAMP AT TIME ZONE 'Europe/Berlin'",
        "(d::TIMESTAMPTZ AT TIME ZONE 'Europe/Berlin')::TEXT",
    ]
    assert differences("t TIMESTAMP, d DATE", rows, expressions) == []


def integer(random):
    return random.choice([0, 1, -1, 2**63 - 1, -(2**63), random.randint(-20, 20), random.randint(-(10**12), 10**12)])


def exact(digits, places):
    def make(random):
        bound = 10 ** random.choice([1, places + 1, digits]) - 1
        return Decimal(f"{random.choice([bound, -bound, random.randint(-bound, bound)])}e-{places}")

    return make


def double(random):
    any_bits = struct.unpack("d", random.randbytes(8))[0]
    edges = [0.0, 0.5, -2.5, 1e15, 1e16, 5e-324, 1e-5, 1e-4, 1.2345678901234568e16, -9.9e15]
    scaled = random.uniform(-1, 1) * 10 ** random.randint(-6, 18)
    return random.choice([any_bits if math.isfinite(any_bits) else 1.0, random.choice(edges), scaled, round(scaled, 2)])


def test_numbers():
    rows = rows_of(2000, n=integer, k=integer, a=exact(9, 2), w=exact(36, 4), f=double, g=double)
    expressions = [
        *(f"{function}({x})" for function in ("sign", "floor", "ceil", "trunc") for x in "awf"),
        *("sign(n)", "trunc(a, 1)", "trunc(w, -2)", "trunc(n, -1)", "n // k", ("n % k", "n::HUGEINT % k")),
        *("mod(a, 0.3)", "w % a", "a % n", "greatest(a, n, 1.5)", "least(w, a, NULL)", "least(f, g)"),
        *(
            (call, f"CASE WHEN isfinite({call}) THEN {call} END")
            for call in ("sqrt(f)", "ln(f)", "log10(f)", "exp(f)", "power(f, g)", "f ** 3", "f % g", "sqrt(n)")
        ),
        *("n::TEXT", "a::TEXT", "w::TEXT", ("f::TEXT", "(f + 0)::TEXT"), "f::TEXT::DOUBLE", "w::TEXT::DECIMAL(36, 4)"),
        *("a::BOOLEAN", "f::BOOLEAN", "(n > 0)::BIGINT", "(n > 0)::DECIMAL(3, 1)", "TRY_CAST(w AS DECIMAL(9, 1))"),
    ]
    columns = "n BIGINT, k BIGINT, a DECIMAL(9, 2), w DECIMAL(36, 4), f DOUBLE, g DOUBLE"
    assert differences(columns, rows, expressions) == []


def test_exact_results_that_duckdb_approximates():
    rows = [row for row in rows_of(300, a=exact(5, 4), b=exact(5, 2)) if row["a"] and row["b"]]

    def rounded(value, places):
        return Fraction(math.floor(abs(value) * 10**places + Fraction(1, 2)), 10**places) * (1 if value > 0 else -1)

    expected = {
        "power(a, 3)": lambda a, b: a**3,
        "a ^ 0": lambda a, b: 1,
        "round(power(a, 12), 20)": lambda a, b: rounded(a**12, 20),
        "power(b, -2)": lambda a, b: rounded(b**-2, 12),
        "round(power(1 + a / 12, 12), 9)": lambda a, b: rounded((1 + a / 12) ** 12, 9),
        "floor(a / b)": lambda a, b: math.floor(a / b),
        "ceil(b / a)": lambda a, b: math.ceil(b / a),
        "sign(a / b)": lambda a, b: 1 if a / b > 0 else -1,
        "(b / 7) % a": lambda a, b: rounded(b / 7 - math.trunc(b / 7 / a) * a, 12),
        "greatest(a / b, b / 3)": lambda a, b: rounded(max(a / b, b / 3), 12),
    }
    _, results = computed("a DECIMAL(5, 4), b DECIMAL(5, 2)", rows, list(expected))
    for (expression, model), got in zip(expected.items(), results, strict=True):
        assert got == [model(Fraction(row["a"]), Fraction(row["b"])) for row in rows], expression


def test_reading_text():
    def number(random):
        whole, fraction = text_of("00599", 0, 1, 2, 7, 19, 40)(random), text_of("004599", 1, 2, 3, 45)(random)
        return random.choice(["", "-", "+", " "]) + whole + random.choice([" ", f".{fraction}", f".{fraction} "])

    others = ["", "-", ".", "1e2", "1.5E-1", "1e", "1 2", "1,5", "é", "TRUE", "f", "Yes", "n", "1", "truer", "1e999"]
    times = ["2024-02-29", "2023-02-29", " 2026-01-05 23:00:00-05 ", "2026-01-05T09:30:00.1234567Z", "2026-13-01"]
    rows = rows_of(2000, a=number) + [{"a": text} for text in others + times]
    types = ["BIGINT", "DECIMAL(9, 2)", "DECIMAL(38, 0)", "DECIMAL(38, 36)", "BOOLEAN", "DATE", "TIMESTAMPTZ"]
    expressions = [
        *(f"TRY_CAST(a AS {name})" for name in types),
        ("a::DOUBLE", "CASE WHEN isfinite(a::DOUBLE) THEN a::DOUBLE END"),
    ]
    assert differences("a TEXT", rows, expressions) == []
