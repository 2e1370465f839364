"""Random programs, spelt for Postline and for DuckDB, and random records for them.

Each number knows a bound on its digits, so that nothing here overflows. DuckDB drops places when two wide decimals
meet, so its spelling casts them to one scale first.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal


@dataclass(frozen=True)
class Term:
    kind: str
    ours: str
    theirs: str
    whole: int = 0
    scale: int = 0

    def at(self, scale):
        return f"CAST({self.theirs} AS DECIMAL(38, {scale}))" if self.kind == "number" else self.theirs

    def named(self, name):
        return Term(self.kind, name, name, self.whole, self.scale)


def plain(kind, sql, whole=0, scale=0):
    return Term(kind, sql, sql, whole, scale)


def combine(kind, template, *terms, whole=0, scale=0, align=None):
    theirs = (term.theirs if align is None else term.at(align) for term in terms)
    return Term(kind, template.format(*(term.ours for term in terms)), template.format(*theirs), whole, scale)


TEXTS = [
    "",
    "a",
    "b",
    "it's",
    "twelve bytes",
    "twelve bytes.",
    "twelve bytes!",
    "食品",
    "é" * 40,
    "x" * 900 + "1",
    "x" * 900,
]
VALUE_COLUMNS = {
    "small": ("DECIMAL(5, 2)", plain("number", "", 3, 2)),
    "wide": ("DECIMAL(30, 4)", plain("number", "", 26, 4)),
    "n": ("BIGINT", plain("number", "", 4)),
    "note": ("TEXT", plain("text", "")),
    "ok": ("BOOLEAN", plain("boolean", "")),
    "ts": ("TIMESTAMP", plain("time", "")),
}
KEY_COLUMNS = {
    "id": ("BIGINT", plain("number", "", 4)),
    "party": ("TEXT", plain("text", "")),
    "region": ("BIGINT", plain("number", "", 1)),
    "day": ("DATE", plain("time", "")),
}
COLUMNS = KEY_COLUMNS | VALUE_COLUMNS
# Each input's key, and its other columns besides the values.
INPUTS = {
    "events": (("id",), ("party", "day")),
    "parties": (("party",), ("region",)),
    "regions": (("region",), ()),
    "rates": (("party", "day"), ()),
}


def columns_of(name):
    key, others = INPUTS[name]
    return [*key, *others, *VALUE_COLUMNS]


def terms_of(name, alias):
    return [COLUMNS[column][1].named(f"{alias}.{column}") for column in columns_of(name)]


def random_value(random, column):
    if column in ("small", "wide"):
        term = COLUMNS[column][1]
        most = 10 ** (term.whole + term.scale) - 1
        units = random.choice([0, 1, 5, 50, most, random.randint(0, most), min(most, 2**63), min(most, 2**64)])
        return Decimal(f"{random.choice('+-')}{units}E-{term.scale}")
    day = date(1969, 12, 28) + timedelta(random.randrange(8))
    midnight = datetime(day.year, day.month, day.day, tzinfo=UTC)
    choices = {
        "party": TEXTS[3:],
        "region": range(-1, 3),
        "day": [day],
        "n": [0, 1, 2, -1, -15, 25, 9999],
        "note": TEXTS,
        "ok": [True, False],
        "ts": [midnight + timedelta(microseconds=micros) for micros in (0, 1, -1, 43_200_000_000)],
    }
    return random.choice(choices[column])


class Expressions:
    def __init__(self, random, columns):
        self.random = random
        self.columns = columns

    def any(self, depth=2):
        return self.of(self.random.choice(["number", "number", "text", "time", "boolean"]), depth)

    def of(self, kind, depth=2):
        if depth == 0 or self.random.random() < 0.2:
            columns = [column for column in self.columns if column.kind == kind]
            return self.random.choice(columns) if columns and self.random.random() < 0.8 else self.literal(kind)
        if kind in ("number", "boolean") and self.random.random() < 0.75:
            return getattr(self, kind)(depth - 1)
        if kind == "time" and self.random.random() < 0.3:
            return combine(kind, f"CAST({{}} AS {self.random.choice(['DATE', 'TIMESTAMP'])})", self.of(kind, depth - 1))
        return self.choice(kind, depth - 1)

    def literal(self, kind):
        if kind == "number":
            text = self.random.choice(["0", "1", "2", "-3", "0.19", "-0.5", "100", "12.345"])
            return plain(kind, f"({text})", 3, len(text.partition(".")[2]))
        choices = {
            "text": ["'" + text.replace("'", "''") + "'" for text in TEXTS[:-2]],
            "time": ["DATE '1970-01-01'", "TIMESTAMP '1969-12-31 12:00:00'"],
            "boolean": ["TRUE", "FALSE", "CAST(NULL AS BOOLEAN)"],
        }
        return plain(kind, self.random.choice(choices[kind]))

    def choice(self, kind, depth):
        a, b, test = self.of(kind, depth), self.of(kind, depth), self.of("boolean", depth)
        template = self.random.choice(
            ["COALESCE({0}, {1})", "IF({2}, {0}, {1})", "CASE {2} WHEN TRUE THEN {0} WHEN FALSE THEN {1} END"]
        )
        if a.scale >= b.scale and kind != "time" and self.random.random() < 0.2:
            template = "NULLIF({0}, {1})"
        whole, scale = max(a.whole, b.whole), max(a.scale, b.scale)
        return combine(kind, template, a, b, test, whole=whole, scale=scale, align=scale) if whole + scale < 34 else a

    def number(self, depth):
        a, b = self.of("number", depth), self.of("number", depth)
        places = self.random.randint(-1, 3)
        whole, scale = max(a.whole, b.whole) + 1, max(a.scale, b.scale)
        product = Term(
            "number",
            f"({a.ours} * {b.ours})",
            f"({a.at(a.scale)} * {b.at(b.scale)})",
            a.whole + b.whole,
            a.scale + b.scale,
        )
        result = self.random.choice(
            [
                combine("number", "({} + {})", a, b, whole=whole, scale=scale, align=scale),
                combine("number", "({} - {})", a, b, whole=whole, scale=scale, align=scale),
                product,
                product,
                combine("number", self.random.choice(["(-{})", "ABS({})"]), a, whole=a.whole, scale=a.scale),
                combine(
                    "number",
                    f"ROUND({{}}, {places})",
                    a,
                    whole=whole,
                    scale=max(0, min(places, a.scale)),
                    align=a.scale,
                ),
                combine("number", f"CAST({{}} AS DECIMAL({a.whole + 3}, 2))", a, whole=a.whole + 1, scale=2),
            ]
        )
        might_be_bigint = result.scale == 0
        return result if result.whole + result.scale <= (18 if might_be_bigint else 33) else a

    def boolean(self, depth):
        if self.random.random() < 0.35:
            template = self.random.choice(
                ["({} AND {})", "({} OR {})", "(NOT {} AND {} OR {})", "({} IS NOT TRUE)", "({} IS FALSE)"]
            )
            return combine("boolean", template, *(self.of("boolean", depth) for _ in range(3)))
        first = self.any(depth)
        terms = [first, self.of(first.kind, depth), self.of(first.kind, 0)]
        operator = self.random.choice(["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM", "IS NOT DISTINCT FROM"])
        forms = [
            "({} IS NULL)",
            "({} IS NOT NULL)",
            "({} IN ({}, {}))",
            "({} NOT IN ({}, {}))",
            "({} BETWEEN {} AND {})",
        ]
        template = self.random.choice([f"({{}} {operator} {{}})"] * 5 + forms)
        scale = max(term.scale for term in terms)
        if max(term.whole for term in terms) + scale > 38:
            return combine("boolean", forms[0], first)
        return combine("boolean", template, *terms, align=scale)

    def lenient(self):
        """A condition that most rows pass."""
        return combine("boolean", "({0} OR {1} OR {0} IS NULL)", self.of("boolean", 1), self.of("boolean", 1))


def select(columns, rest, *conditions):
    """A query, and its columns as another query names them."""
    listing = ", ".join(f"{{}} AS c{number}" for number in range(len(columns)))
    query = combine("query", f"SELECT {listing} {rest}", *columns, *conditions)
    return query, [column.named(f"c{number}") for number, column in enumerate(columns)]


def union(first, second):
    """Of two lists of columns, each with the rest of its query."""
    pairs = list(zip(first[0], second[0], strict=True))
    merged = [Term(a.kind, "", "", max(a.whole, b.whole), max(a.scale, b.scale)) for a, b in pairs]
    queries = []
    for columns, *rest in (first, second):
        aligned = [Term(term.kind, term.ours, term.at(like.scale)) for term, like in zip(columns, merged, strict=True)]
        queries.append(select(aligned, *rest)[0])
    return combine("query", "{} UNION ALL {}", *queries), [like.named(f"c{n}") for n, like in enumerate(merged)]


class RandomProgram:
    """`looked` reads the events and looks the windows up. The other views read it, the windows and each other."""

    def __init__(self, random):
        self.random = random
        self.not_null = {name: set(random.sample(list(VALUE_COLUMNS), 2)) | set(INPUTS[name][0]) for name in INPUTS}
        self.views = {}
        self.columns = {name: terms_of(name, name) for name in INPUTS}
        self._add_lookups()
        self._add("legs", *self._union("looked", "looked"))
        self._add("mixed", *self._union(*random.sample(["parties", "regions", "rates"], 2)))
        self._add("labelled", *union(*(self._labelled(label) for label in ("'in'", "'out'"))))
        expressions = Expressions(random, self.columns["rates"])
        kept = [*random.sample(self.columns["rates"], 2), expressions.any(), expressions.any()]
        self._add("filtered", *select(kept, "FROM rates WHERE {}", expressions.lenient()))
        self.posted = Expressions(random, self.columns["looked"]).lenient()
        self.columns["journal"] = [plain("text", "note"), plain("number", "small", 3, 2)]
        for number, source in enumerate(["legs", "journal", "parties", "mixed", "filtered", "totals0", "totals2"]):
            self._add(f"totals{number}", *self._grouped(source))
        counts = [self._labelled(label) for label in ("1", "2")]
        self._add(
            "counts", *union(*(([*c[:2], plain("number", "COUNT(*)")], f"{r} GROUP BY 1, 2", w) for c, r, w in counts))
        )

    @property
    def sql(self):
        statements = []
        for name, (key, _) in INPUTS.items():
            columns = (f"{c} {COLUMNS[c][0]}{' NOT NULL' * (c in self.not_null[name])}" for c in columns_of(name))
            kind, options = (
                ("STREAM", "") if name == "events" else ("WINDOW", "WITH (missing = 'reject', back_dated = 'keep')")
            )
            statements.append(f"CREATE {kind} {name} ({', '.join(columns)}, PRIMARY KEY ({', '.join(key)})) {options}")
        statements += [f"CREATE VIEW {name} AS {query.ours}" for name, query in self.views.items()]
        statements += [
            "CREATE OUTPUT STREAM journal (note TEXT, small DECIMAL(9, 2))",
            f"INSERT INTO journal {self.rule.ours}",
            f"CREATE CHECK rare ON looked ({self.check.ours})",
        ]
        return ";\n".join(statements)

    @property
    def rule(self):
        template = "SELECT c1 AS note, c2 AS small FROM looked WHERE {} UNION ALL SELECT 'cash', -c2 FROM looked"
        return combine("query", template, self.posted)

    def _add(self, name, query, columns):
        self.views[name] = query
        self.columns[name] = columns

    def _add_lookups(self):
        random = self.random
        columns = terms_of("events", "e")
        self.early = combine("boolean", "({} OR e.id > 60)", Expressions(random, columns).lenient())
        inequality = random.choice([">=", ">", "<=", "<"])
        moment = "e.ts" if inequality in (">=", "<") and random.random() < 0.5 else "e.day"
        steps = [
            ("", "parties", "p", "p.party = e.party"),
            ("", "regions", "g", "p.region = g.region"),
            ("ASOF", "rates", "r", f"r.party = e.party AND {moment} {inequality} r.day"),
        ]
        joins = []
        for method, window, alias, on in steps:
            columns += terms_of(window, alias)
            has_residual = not method and random.random() < 0.4
            residual = Expressions(random, columns).lenient() if has_residual else plain("boolean", "TRUE")
            side = random.choice(["LEFT", "LEFT", ""])
            joins.append(
                combine("query", f"{method} {side} JOIN {window} {alias} ON {on}{' AND {}' * has_residual}", residual)
            )
        self.source = combine("query", "FROM events e {} {} {}", *joins)
        expressions = Expressions(random, columns)
        late = combine("boolean", "({} OR p.ok OR e.id > 90)", expressions.lenient())
        selected = [columns[0], columns[6], columns[3], *(expressions.any(3) for _ in range(5))]
        self._add("looked", *select(selected, "{} WHERE {} AND {}", self.source, late, self.early))
        self.check = combine(
            "boolean", "({} OR c0 < 9 OR c2 > 0)", Expressions(random, self.columns["looked"]).lenient()
        )

    def _union(self, first, second):
        kinds = ["text", "number", "number", "time", "boolean"]
        branches = []
        for source in (first, second):
            expressions = Expressions(self.random, self.columns[source])
            columns = [expressions.of(kind, self.random.randint(0, 1)) for kind in kinds]
            columns = [c if c.whole <= 27 and c.scale <= 6 else expressions.literal("number") for c in columns]
            branches.append((columns, f"FROM {source} WHERE {{}}", expressions.lenient()))
        return union(*branches)

    def _labelled(self, label):
        source = self.random.choice(["parties", "rates"])
        expressions = Expressions(self.random, self.columns[source])
        columns = [plain("label", label), plain("text", "party"), expressions.of("text", 1)]
        return columns, f"FROM {source} WHERE {{}}", expressions.lenient()

    def _grouped(self, source):
        random = self.random
        expressions = Expressions(random, self.columns[source])
        keys = [expressions.any(random.randint(0, 1)) for _ in range(random.choice([0, 1, 1, 2, 3]))]
        keys = [key for key in keys if key.kind != "number" or not key.ours.startswith("(")]  # Not a position.
        value = expressions.of("number", 1)
        value = value if value.whole + value.scale <= 31 else expressions.literal("number")
        template = random.choice(["SUM({})", "SUM({})", "SUM({}) FILTER (WHERE {})"])
        aggregates = [
            combine("number", template, value, expressions.lenient(), whole=value.whole + 3, scale=value.scale),
            combine("number", random.choice(["COUNT(*)", "COUNT({})"]), expressions.any(1), whole=3),
        ]
        rest = f"FROM {source}" + (" GROUP BY " + ", ".join("{}" for _ in keys) if keys else "")
        rest += random.choice(["", "", " HAVING COUNT(*) > 1", " HAVING COUNT(*) <> 2"])
        return select([*(key for key in keys if random.random() < 0.8), *aggregates], rest, *keys)

    def record(self, name, **given):
        """Values for an input. Some are NULL where they may be."""
        return {
            column: None
            if column not in self.not_null[name] and self.random.random() < (0.2 if column in VALUE_COLUMNS else 0.05)
            else random_value(self.random, column)
            for column in columns_of(name)
            if column not in given
        } | given
