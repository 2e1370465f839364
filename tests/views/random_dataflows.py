"""Small random programs over the structure of the whole language, spelt for Postline and for DuckDB.

Each view is made of earlier ones. In DuckDB a window is a view, and a stream is a table that also has each record's
`_event` and `_ts`. Windows change while no event comes, so a lookup reads only those that no stream feeds.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from tests.views.random_programs import TEXTS, Expressions, Term, combine, plain, random_value

INTEGER, TEXT, TIME = plain("number", "", 4), plain("text", ""), plain("time", "")
COLUMNS = {
    "k": ("BIGINT", INTEGER),
    "g": ("BIGINT", INTEGER),
    "t": ("TEXT", TEXT),
    "small": ("DECIMAL(5, 2)", plain("number", "", 3, 2)),
    "wide": ("DECIMAL(30, 4)", plain("number", "", 26, 4)),
    "ts": ("TIMESTAMP", TIME),
    "legs": ("STRUCT(t TEXT, small DECIMAL(5, 2))[]", None),
}
# Each input's columns, how many of them are its key, and its options.
INPUTS = {
    "a": (("k", "g", "t", "wide"), 1, "missing = 'reject'"),
    "b": (("t", "k", "g", "small"), 2, "missing = 'reject', back_dated = 'keep'"),
    "e": (("k", "g", "t", "small", "ts", "legs"), 1, "event_time = ts"),
}
WORDS = ["", "a", "twelve bytes", "twelve bytes.", TEXTS[-1]]
ROWS_MAX = 20_000
CLOCK = "(SELECT reading FROM clock)"


def random_record(random, name, event):
    def value(column, nulls):
        if random.random() < nulls:
            return None
        if column == "legs":
            return [{"t": value("t", 0.2), "small": value("small", 0.2)} for _ in range(random.randrange(4))]
        if column == "ts":  # Late ones too, and many on the edge of a bucket.
            return datetime(1969, 12, 31, 23, tzinfo=UTC) + timedelta(minutes=event - random.choice([0, 0, 1, 7, 40]))
        if column == "small" and random.random() < 0.5:
            return Decimal(random.randint(-2, 2))
        domain = {"k": range(6), "g": range(5), "t": WORDS}.get(column)
        return random.choice(domain) if domain else random_value(random, column)

    columns, keys, _ = INPUTS[name]
    record = {c: value(c, 0 if n < keys or c == "ts" else 0.15) for n, c in enumerate(columns)}
    return record | ({"k": event} if name == "e" else {})


@dataclass(frozen=True)
class Relation:
    name: str
    columns: tuple[Term, ...]
    is_stream: bool
    rows: int  # A rough bound.
    query: Term | None = None
    key: tuple[str, ...] | None = None  # If it is known here, and none of it is hidden.
    spelling: str = ""  # In our FROM, if that is not its name.
    options: str = ""
    access: str = ""
    is_reference: bool = False  # No stream feeds it.
    starts_empty: bool = True
    is_ordered: bool = False  # An event gives it at most one record.
    is_timed: bool = False
    may_look: bool = False  # Only `e` feeds it.
    may_reject: bool = False  # And no earlier event changes what it holds.

    def terms(self, alias):
        return [column.named(f"{alias}.{column.ours}") for column in self.columns]

    def called(self, alias):
        return Term("query", f"{self.spelling or self.name} {alias}", f"{self.name} {alias}")


def join(separator, terms):
    return combine("query", separator.join("{}" for _ in terms), *terms)


def sql(template, *terms):
    return combine("query", template, *terms)


def differently(like, ours, theirs, *terms, **digits):
    return replace(like, ours=sql(ours, *terms).ours, theirs=sql(theirs, *terms).theirs, **digits)


class RandomDataflow:
    def __init__(self, random, views=(3, 6)):
        self.random = random
        self.inputs = random.choice(["ab", "ab", "b", "ae", "be", "be", "abe", "e"])
        self.relations = [self._input(name) for name in self.inputs]
        self.declarations = []  # Besides those of inputs and views.
        self.rejects = []  # Queries that give the `_event` of each that must be rejected.
        self.violations = []  # Queries that give a row if a change to a window must be rejected.
        self.changes = []  # Pairs of a stream and the window whose changes it has.
        self.has_hierarchy = False
        kinds = [self._filtered, self._united, self._distinct, self._top, self._hierarchy, self._changes]
        kinds += [self._unnested, self._running, self._posted, self._retained, self._bucketed, self._checked]
        kinds += [self._joined, self._grouped, self._looked_up] * 3 + [self._correlated, self._ruled] * 2
        wanted = len(self.relations) + random.randint(*views)
        while len(self.relations) < wanted:
            random.choice(kinds)()
        self.relations[-1] = replace(self.relations[-1], access=self.relations[-1].access.replace("LOCAL", ""))
        for n, view in reversed([*enumerate(self.relations)]):
            if view.spelling not in self.sql:  # A subquery that nothing reads becomes a view.
                self.relations[n] = replace(view, spelling="")

    @property
    def judged(self):
        return [r for r in self.relations if r.name != "e" and r.access != "LOCAL" and not r.spelling]

    @property
    def sql(self):
        statements = []
        for name in self.inputs:
            columns, keys, options = INPUTS[name]
            listing = ", ".join(f"{c} {COLUMNS[c][0]}{' NOT NULL' * (c == 'ts')}" for c in columns)
            kind = "STREAM" if name == "e" else "WINDOW"
            statements.append(
                f"CREATE {kind} {name} ({listing}, PRIMARY KEY ({', '.join(columns[:keys])})) WITH ({options})"
            )
        for view in self.relations:
            if view.query and view.query.ours and not view.spelling:
                options = f" WITH ({view.options})" if view.options else ""
                statements.append(f"CREATE {view.access} VIEW {view.name}{options} AS {view.query.ours}")
        return ";\n".join([*statements, *self.declarations])

    @staticmethod
    def _input(name):
        names, keys, _ = INPUTS[name]
        columns = tuple(COLUMNS[column][1].named(column) for column in names if column != "legs")
        if name == "e":
            return Relation(name, columns, True, 80, is_ordered=True, is_timed=True, may_look=True, may_reject=True)
        return Relation(name, columns, False, 6 if keys == 1 else 25, key=names[:keys], is_reference=True)

    def _pick(self, wanted=bool):
        """The later the likelier, so that views stack up."""
        choices = [relation for relation in self.relations if wanted(relation)]
        return self.random.choices(choices, range(2, len(choices) + 2))[0] if choices else None

    def _some(self, terms, least=1, most=4):
        chosen = self.random.sample(terms, min(len(terms), self.random.randint(least, most)))
        return [Expressions(self.random, terms).of(c.kind, 1) if self.random.random() < 0.1 else c for c in chosen]

    def _alike(self, term, terms):
        """A column that is likely to hold the same values."""
        alike = [c for c in terms if (c.kind, c.scale) == (term.kind, term.scale)]
        return self.random.choice(alike) if alike else None

    def _comparisons(self, left, right, operators, most):
        pairs = [(term, self._alike(term, right)) for term in self.random.sample(left, len(left))]
        pairs = [*{b: (a, b) for a, b in pairs if b}.values()][:most]
        return [sql(f"{{}} {self.random.choice(operators)} {{}}", *pair) for pair in pairs]

    def _on(self, left, right):
        terms = self._comparisons(left, right, ["="], self.random.choice([0, 1, 1, 1, 1, 2]))
        if not terms or self.random.random() < 0.3:
            terms += self._comparisons(left, right, ["<", ">=", "<>"], 1)
        return join(" AND ", terms) if terms else sql("{} IS NOT NULL", self.random.choice(right))

    def _where(self, terms):
        return sql("WHERE {}", Expressions(self.random, terms).lenient()) if self.random.random() < 0.25 else sql("")

    def _select(self, columns, rest, is_stream, distinct=""):
        listing = join(", ", [sql(f"{{}} AS c{n}", column) for n, column in enumerate(columns)])
        hidden = Term("query", "", ", s._event, s._ts" if is_stream else "")
        return sql(f"SELECT {distinct}{{}}{{}} {{}}", listing, hidden, rest)

    def _add(self, source, columns, rest, query=None, **traits):
        """A view, which is like its source but for these traits."""
        view = replace(source, **{"key": None, "spelling": "", "options": "", "access": ""} | traits)
        query = query or self._select(columns, rest, view.is_stream)
        named = tuple(column.named(f"c{n}") for n, column in enumerate(columns))
        view = replace(view, name=f"v{len(self.relations)}", columns=named, query=query)
        if not view.is_stream:
            view = replace(view, is_ordered=False, may_look=False, may_reject=False)
        luck = self.random.random()
        if luck < 0.15 and not view.options:
            view = replace(view, spelling=f"({query.ours})")
        elif view.is_reference:
            view = replace(view, options="missing = 'reject'")
        self.relations.append(replace(view, access="LOCAL" if luck > 0.75 else ""))

    def _filtered(self):
        source = self._pick()
        terms = source.terms("s")
        self._add(source, self._some(terms, 2), sql("FROM {} {}", source.called("s"), self._where(terms)))

    def _united(self):
        first = self._pick()
        second = self._pick(lambda r: r.is_stream == first.is_stream)
        pairs = [(term, self._alike(term, second.terms("s"))) for term in self._some(first.terms("s"), 2)]
        if pairs := [pair for pair in pairs if pair[1]]:
            branches = [
                self._select([pair[n] for pair in pairs], sql("FROM {}", source.called("s")), first.is_stream)
                for n, source in enumerate((first, second))
            ]
            columns = [replace(a, whole=max(a.whole, b.whole)) for a, b in pairs]
            traits = self._both(first, second) | {"rows": first.rows + second.rows, "is_ordered": False}
            self._add(first, columns, None, join(" UNION ALL ", branches), **traits)

    @staticmethod
    def _both(first, second):
        traits = ("is_reference", "starts_empty", "is_timed", "may_look", "may_reject")
        return {trait: getattr(first, trait) and getattr(second, trait) for trait in traits}

    def _joined(self):
        if not (source := self._pick(lambda r: not r.is_stream)):
            return
        terms, rest = source.terms("s"), sql("FROM {}", source.called("s"))
        for alias in "pq"[: self.random.choice([1, 1, 2])]:
            other = self._pick(lambda r: not r.is_stream)
            if source.rows * other.rows > ROWS_MAX:
                return
            kind = self.random.choice(["", "", "LEFT", "LEFT", "RIGHT", "FULL", "FULL", "CROSS"])
            on = sql("") if kind == "CROSS" else sql("ON {}", self._on(terms, other.terms(alias)))
            terms, rest = terms + other.terms(alias), sql(f"{{}} {kind} JOIN {{}} {{}}", rest, other.called(alias), on)
            source = replace(source, rows=source.rows * other.rows, **self._both(source, other))
        self._add(source, self._some(terms, 3, 5), sql("{} {}", rest, self._where(terms)))

    def _aggregate(self, terms, *, over="", may_be_distinct=True):
        x, y = self.random.choice(terms), self.random.choice(terms)
        passing = sql("TRUE")
        only = sql(over)
        if self.random.random() < 0.2:
            passing = Expressions(self.random, terms).of("boolean", 1)
            only = sql(f" FILTER (WHERE {{}}){over}", passing)
        forms = [differently(x, f"{name}({{}}){{}}", f"{name}({{}}){{}}", x, only) for name in ("MIN", "MAX")]
        counted = ["COUNT(*){1}", "COUNT({0}){1}", *["COUNT(DISTINCT {0}){1}"] * may_be_distinct]
        forms.append(combine("number", self.random.choice(counted), x, only, whole=5))
        if x.kind == "number" and x.whole + x.scale <= 30:
            summed = ["SUM({}){}", "SUM({}){}", *["SUM(DISTINCT {}){}"] * may_be_distinct]
            forms += [combine("number", form, x, only, whole=x.whole + 5, scale=x.scale) for form in summed]
        if x.kind == "number" and x.whole + x.scale <= 18:  # DuckDB's own AVG is a DOUBLE.
            total, count = f"CAST(SUM({{0}}){{1}} * {10**x.scale} AS HUGEINT)", "COUNT({0}){1}"
            units = f"SIGN({total}) * ((2 * ABS({total}) + {count}) // (2 * {count}))"
            theirs = f"(CAST({units} AS DECIMAL(24, 0)) * {Decimal(1).scaleb(-x.scale):f})"
            forms.append(differently(x, f"ROUND(AVG({{}}){{}}, {x.scale})", theirs, x, only, whole=x.whole + 1))
        if not over:  # The value settles ties.
            name, order = self.random.choice(["first", "last"]), self._direction()
            form = f"{name}({{0}} ORDER BY {{1}}{order}, {{0}}){{2}}"
            forms.append(differently(x, form, form, x, y, only))
            form = f"arg_{self.random.choice(['min', 'max'])}({{0}}, {{0}}){{1}}"
            forms.append(differently(x, form, form, x, only))
        return self.random.choice(forms)

    def _direction(self):
        return self.random.choice(["", " DESC", " NULLS FIRST", " DESC NULLS FIRST"])

    def _grouped(self):
        source, random = self._pick(), self.random
        terms = source.terms("s")
        keys = random.sample(terms, min(len(terms), random.choice([0, 1, 1, 1, 2, 2])))
        columns = [*keys, *(self._aggregate(terms) for _ in range(random.randint(1, 3)))]
        form = random.choice(["{0}"] * 5 + ["ROLLUP ({0})", "CUBE ({0})", "GROUPING SETS (({0}), ())"]) if keys else ""
        if "(" in form and random.random() < 0.5:
            columns.append(combine("number", "GROUPING({})", join(", ", keys), whole=4))
        having = random.choice(["", "", "", " HAVING COUNT(*) > 1", " HAVING COUNT(*) <> 2"]) if keys else ""
        grouping = sql(f"GROUP BY {form}{having}", join(", ", keys)) if keys else sql("")
        rest, is_plain = sql("FROM {} {} {}", source.called("s"), self._where(terms), grouping), form == "{0}"
        key = tuple(f"c{n}" for n in range(len(keys))) if is_plain else None
        traits = {"key": key, "starts_empty": source.starts_empty and is_plain}
        self._add(source, columns, rest, is_stream=False, rows=min(source.rows * 4, 8 ** len(keys)), **traits)

    def _distinct(self):
        source = self._pick()
        columns = [*dict.fromkeys(self._some(source.terms("s"), 1, 2))]
        query = self._select(columns, sql("FROM {}", source.called("s")), False, "DISTINCT ")
        self._add(source, columns, None, query, is_stream=False, key=tuple(f"c{n}" for n in range(len(columns))))

    def _top(self):
        source, random = self._pick(), self.random
        columns = random.sample(source.terms("s"), min(3, len(source.columns)))
        parts = random.randrange(len(columns))
        order = join(", ", [sql("{}" + self._direction(), column) for column in columns[parts:]])
        partition = sql("PARTITION BY {} ", join(", ", columns[:parts])) if parts else sql("")
        place = combine("number", "ROW_NUMBER() OVER ({}ORDER BY {})", partition, order, whole=4)
        limit, shows_place = random.randint(1, 3), random.random() < 0.5
        rest = sql(f"FROM {{}} QUALIFY {{}} <= {limit}", source.called("s"), place)
        if not parts and not shows_place:
            rest = sql(f"FROM {{}} ORDER BY {{}} LIMIT {limit}", source.called("s"), order)
        self._add(source, columns + [place] * shows_place, rest, is_stream=False)

    def _hierarchy(self):
        if "a" in self.inputs and not self.has_hierarchy:
            self.has_hierarchy = True
            theirs = """WITH RECURSIVE up AS (SELECT k AS c0, k AS c1, 0 AS c2 FROM a UNION ALL
                SELECT c0, a.g, c2 + 1 FROM up JOIN a ON a.k = c1 WHERE a.g IS NOT NULL) FROM up"""
            ours = "SELECT node AS c0, ancestor AS c1, depth AS c2 FROM ancestors(a, k, g)"
            self._add(self.relations[0], [INTEGER] * 3, None, Term("query", ours, theirs), rows=20)

    def _changes(self):
        if window := self._pick(lambda r: r.is_reference and r.key and r.starts_empty and not r.spelling):
            columns, name = (*window.columns, plain("text", "_op")), f"changes{len(self.changes)}"
            stream = Relation(name, columns, True, 200, spelling=f"changes({window.name})")
            self.changes.append((stream, window))
            self._add(stream, stream.terms("s"), sql("FROM {}", stream.called("s")))

    def _looked_up(self):
        source, window = self._pick(lambda r: r.may_look), self._pick(lambda r: r.is_reference)
        if not (source and window and source.rows * window.rows <= ROWS_MAX):
            return
        terms, found = source.terms("s"), window.terms("p")
        kind = self.random.choice(["LEFT", "LEFT", "CROSS", *[""] * (2 * (source.may_reject and not window.spelling))])
        on, method = self._on(terms, found), ""
        text, number = self._alike(TEXT, terms), self._alike(INTEGER, terms)
        if window.name == "b" and kind != "CROSS" and text and number and self.random.random() < 0.3:
            on, method = (
                sql(f"{{}} = p.t AND {{}} {self.random.choice(['<', '<=', '>', '>='])} p.k", text, number),
                "ASOF",
            )
        rest = sql(f"FROM {{}} {method} {kind} JOIN {{}}", source.called("s"), window.called("p"))
        rest = rest if kind == "CROSS" else sql("{} ON {}", rest, on)
        if not kind:
            missed = rest.theirs.replace(" JOIN", " LEFT JOIN").replace(
                window.called("p").theirs, f"(SELECT *, 1 AS _found FROM {window.name}) p"
            )
            self.rejects.append(f"SELECT s._event {missed} WHERE _found IS NULL")
        columns = self._some(terms, 1, 2) + self._some(found, 1, 2)
        self._add(source, columns, rest, rows=source.rows * window.rows, is_ordered=source.is_ordered and bool(method))

    def _correlated(self):
        source = self._pick(lambda r: r.may_look or not r.is_stream)
        if window := self._pick(lambda r: r.is_reference if source.is_stream else not r.is_stream):
            terms, found, luck = source.terms("s"), window.terms("p"), self.random.random()
            equal = self._comparisons(terms, found, ["="], self.random.randint(0, 2))
            on = self._on(terms, found) if source.is_stream else join(" AND ", [*equal, sql("TRUE")])
            inner, columns = sql("FROM {} WHERE {}", window.called("p"), on), self._some(terms)
            rest, negation = sql("FROM {}", source.called("s")), self.random.choice(["", "NOT "])
            if luck < 0.3:
                rest = sql(f"{{}} WHERE {negation}EXISTS (SELECT 1 {{}})", rest, inner)
            elif luck < 0.5 and (sought := self._alike(terms[0], found)):
                columns.append(combine("boolean", f"({{}} {negation}IN (SELECT {{}} {{}}))", terms[0], sought, inner))
            else:
                total = self._aggregate(found, may_be_distinct=False)
                columns.append(differently(total, "(SELECT {} {})", "(SELECT {} {})", total, inner))
            self._add(source, columns, rest, **{} if source.is_stream else self._both(source, window))

    def _ruled(self):
        """INSERT INTO a stream, twice, so that an event has several rounds."""
        if source := self._pick(lambda r: r.is_stream and r.rows < ROWS_MAX):
            name, terms = f"v{len(self.relations)}", source.terms("s")
            first = self.random.sample(terms, min(3, len(terms)))
            rows = first, [other if (other := self._alike(term, terms)).whole <= term.whole else term for term in first]
            types = {"text": "TEXT", "time": "TIMESTAMP", "boolean": "BOOLEAN"}
            declared = (
                f"c{n} {types.get(c.kind) or f'DECIMAL({c.whole + c.scale}, {c.scale})'}" for n, c in enumerate(first)
            )
            rows = [
                [differently(c, "{}", "CAST({} AS TIMESTAMP)", c) if c.kind == "time" else c for c in r] for r in rows
            ]
            selects = [
                self._select(row, sql("FROM {} {}", source.called("s"), self._where(terms)), True) for row in rows
            ]
            self.declarations += [f"CREATE OUTPUT STREAM {name} ({', '.join(declared)})"]
            self.declarations += [f"INSERT INTO {name} {select.ours}" for select in selects]
            columns = tuple(column.named(f"c{n}") for n, column in enumerate(first))
            query, traits = Term("query", "", join(" UNION ALL ", selects).theirs), self._both(source, source)
            self.relations.append(Relation(name, columns, True, 2 * source.rows, query, **traits | {"is_timed": False}))

    def _unnested(self):
        if source := self._pick(lambda r: r.name == "e"):
            legs = [COLUMNS[column][1].named(f"leg.{column}") for column in ("t", "small")]
            form = self.random.choice([", UNNEST(s.legs) AS u(leg)", " LEFT JOIN UNNEST(s.legs) AS u(leg) ON TRUE"])
            self._add(source, legs + self._some(source.terms("s"), 1, 2), sql("FROM e s" + form), is_ordered=False)

    def _running(self):
        if source := self._pick(lambda r: r.is_ordered):
            terms = source.terms("s")
            partition = f"PARTITION BY {self.random.choice(terms).ours} " if self.random.random() < 0.8 else ""
            over, x = f" OVER ({partition}ROWS UNBOUNDED PRECEDING)", self.random.choice(terms)
            lag = replace(x.named(f"LAG({x.ours}, {self.random.randint(1, 2)}) OVER ({partition})"))
            added = self.random.sample(
                [lag, *(self._aggregate(terms, over=over, may_be_distinct=False) for _ in "12")], 2
            )
            in_order = f"OVER ({partition}ORDER BY s._event "
            added = [replace(term, theirs=term.theirs.replace(f"OVER ({partition}", in_order)) for term in added]
            self._add(source, self._some(terms, 1, 2) + added, sql("FROM {}", source.called("s")), may_reject=False)

    def _posted(self):
        """INSERT INTO a window, whose rows may have deadlines."""
        source = self._pick(lambda r: r.name == "e")
        if not source:
            return
        name, key = f"v{len(self.relations)}", self.random.choice(["g", "t"])
        op = "CASE WHEN small < -1 THEN 'delete' ELSE 'upsert' END"
        deadline = f"CASE WHEN g > 0 THEN ts + INTERVAL '{self.random.choice([1, 4, 30])} minutes' END"
        expires = self.random.random() < 0.6
        self.declarations += [
            f"CREATE OUTPUT WINDOW {name} (c0 {COLUMNS[key][0]} PRIMARY KEY, c1 DECIMAL(5, 2), c2 TIMESTAMP,"
            + " c3 TIMESTAMP)"
            + " WITH (event_time = c2, expires_at = c3)" * expires,
            f"INSERT INTO {name} (c0, c1, c2, c3, _op) "
            + f"SELECT {key}, small, ts, {deadline}, {op} FROM e WHERE {key} IS NOT NULL",
        ]
        latest = (
            f"FROM e WHERE {key} IS NOT NULL QUALIFY ROW_NUMBER() OVER (PARTITION BY {key} ORDER BY _event DESC) = 1"
        )
        theirs = f"SELECT {key} AS c0, small AS c1, ts AS c2, {deadline} AS c3 FROM ({latest}) WHERE {op} = 'upsert'"
        theirs += f" AND (c3 IS NULL OR c3 > {CLOCK})" * expires
        columns = tuple(
            term.named(f"c{n}") for n, term in enumerate([COLUMNS[key][1], COLUMNS["small"][1], TIME, TIME])
        )
        self.relations.append(Relation(name, columns, False, 5, Term("query", "", theirs)))

    def _retained(self):
        if source := self._pick(lambda r: r.is_stream and r.is_timed):
            columns, age = self._some(source.terms("s"), 2), f"INTERVAL '{self.random.choice([1, 7, 50])} minutes'"
            options, kept = f"retention = {age}", f"WHERE s._ts + {age} > {CLOCK}"
            if source.is_ordered and self.random.random() < 0.4:
                options, kept = "retention_rows = 5", "ORDER BY s._event DESC LIMIT 5"
            rest = sql("FROM {} {}", source.called("s"), Term("query", "", kept))
            self._add(source, columns, rest, is_stream=False, options=options)

    def _bucketed(self):
        if source := self._pick(lambda r: r.name == "e"):
            terms, lateness = source.terms("s"), f"INTERVAL '{self.random.choice([1, 5])} minutes'"
            keys = [plain("time", "time_bucket(INTERVAL '10 minutes', s.ts)"), *self.random.sample(terms[1:3], 1)]
            closed = Term("query", "", f"HAVING {keys[0].ours} + INTERVAL '10 minutes' + {lateness} <= {CLOCK}")
            rest, options = sql("FROM e s GROUP BY 1, 2 {}", closed), f"emit = 'final', lateness = {lateness}"
            self._add(source, [*keys, self._aggregate(terms)], rest, is_stream=False, options=options)

    def _checked(self):
        target = self._pick(lambda r: (r.may_reject or (r.is_reference and r.starts_empty)) and not r.spelling)
        if target and len(self.rejects + self.violations) < 2:
            condition = Expressions(self.random, target.columns).lenient()
            rare = self._alike(INTEGER, target.columns) or self.random.choice(target.columns)
            condition = sql(f"({{}} OR {{}} {'<> 1' if rare.kind == 'number' else 'IS NOT NULL'})", condition, rare)
            self.declarations.append(f"CREATE CHECK k{len(self.declarations)} ON {target.name} ({condition.ours})")
            failing = f"FROM {target.name} WHERE {condition.theirs} IS NOT TRUE"
            if target.is_stream:
                self.rejects.append(f"SELECT _event {failing}")
            else:
                self.violations.append(f"SELECT 1 {failing}")
