"""INTERVAL literals. An interval is never a value: it is read where it is added to a time, or sets a width."""

import re
from dataclasses import astuple, dataclass
from fractions import Fraction

from sqlglot import exp

from postline.views.faults import did_you_mean
from postline.views.plan.types import DAY_MAX, DAY_MIN, MICROS_PER_DAY
from postline.views.sql.literals import Mistyped
from postline.views.sql.parser import span_of
from postline.views.sql.source import Refusal

_YEARS_MAX = 9_999
_TERM = re.compile(
    r"\s*(?:(?P<sign>-?)(?P<hours>[0-9]{1,9}):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:\.[0-9]{1,6})?))?"
    r"|(?P<count>-?[0-9]{1,20}(?:\.[0-9]{1,9})?)\s*(?P<unit>[a-zA-Z]+))\s*"
)
_EXAMPLE = "Write it like INTERVAL '90 minutes' or INTERVAL '1 month 2 days'."


@dataclass(frozen=True)
class Interval:
    months: int = 0
    days: int = 0
    micros: int = 0

    def __post_init__(self) -> None:
        if abs(self.months) > 12 * _YEARS_MAX or abs(self.length) > (DAY_MAX - DAY_MIN) * MICROS_PER_DAY:
            raise Mistyped(f"An INTERVAL is at most {_YEARS_MAX} years.")

    @property
    def length(self) -> int:
        """The microseconds in all but the months."""
        return self.days * MICROS_PER_DAY + self.micros

    def __add__(self, other: "Interval") -> "Interval":
        return Interval(self.months + other.months, self.days + other.days, self.micros + other.micros)

    def __mul__(self, count: int) -> "Interval":
        return Interval(*(part * count for part in astuple(self)))


UNITS = {
    "millennium": Interval(months=12_000),
    "century": Interval(months=1_200),
    "decade": Interval(months=120),
    "year": Interval(months=12),
    "quarter": Interval(months=3),
    "month": Interval(months=1),
    "week": Interval(days=7),
    "day": Interval(days=1),
    "hour": Interval(micros=3_600_000_000),
    "minute": Interval(micros=60_000_000),
    "second": Interval(micros=1_000_000),
    "millisecond": Interval(micros=1_000),
    "microsecond": Interval(micros=1),
}
_SPELLINGS = {
    **{unit + ending: unit for unit in UNITS for ending in ("", "s")},
    **{"millennia": "millennium", "centuries": "century", "w": "week", "d": "day"},
    **dict.fromkeys(("y", "yr", "yrs"), "year"),
    **dict.fromkeys(("mon", "mons"), "month"),
    **dict.fromkeys(("h", "hr", "hrs"), "hour"),
    **dict.fromkeys(("m", "min", "mins"), "minute"),
    **dict.fromkeys(("s", "sec", "secs"), "second"),
    **dict.fromkeys(("ms", "msec", "msecs"), "millisecond"),
    **dict.fromkeys(("us", "usec", "usecs"), "microsecond"),
}


def unit_name(word: str) -> str:
    """As UNITS has it, if it is one."""
    return _SPELLINGS.get(word.lower(), word.lower())


def unit_named(word: str) -> Interval:
    if unit_name(word) not in UNITS:
        cure = did_you_mean(word.lower(), UNITS) or f" The units are {', '.join(UNITS)}."
        raise Mistyped(f"{word[:40]!r} is not a unit of time.{cure}")
    return UNITS[unit_name(word)]


def is_interval(node: exp.Expr) -> bool:
    """Whether it is written as an interval, or as a sum or a multiple of some."""
    pending = [node]
    while pending:
        node = pending.pop()
        if isinstance(node, exp.Interval) or (type(node) is exp.Cast and node.to.is_type("interval")):
            return True
        if type(node) in (exp.Paren, exp.Neg):
            pending.append(node.this)
        elif type(node) is exp.Mul:
            pending += (node.this, node.expression)
        elif type(node) in (exp.Add, exp.Sub):
            return _is_plain(node.this) and _is_plain(node.expression)
    return False


def read_interval(node: exp.Expr) -> Interval:
    """`INTERVAL '90 minutes'`, `INTERVAL 3 DAY`, quoted text alone, or a sum or negation of those. Raises Refusal."""
    try:
        return _read(node.unnest())
    except Mistyped as error:
        raise Refusal(span_of(node), str(error)) from None


def _is_plain(node: exp.Expr) -> bool:
    return isinstance(node, exp.Interval)


def _read(node: exp.Expr) -> Interval:
    if type(node) is exp.Neg and not isinstance(node.this, exp.Neg):
        return read_interval(node.this) * -1
    if type(node) in (exp.Add, exp.Sub) and is_interval(node):
        return _read(node.this) + _read(node.expression) * (1 if type(node) is exp.Add else -1)
    if node.is_string:
        return _parse(node.name)
    if type(node) is exp.Cast and is_interval(node) and node.this.is_string:
        return _parse(node.this.name)
    if not isinstance(node, exp.Interval) or not isinstance(node.this, exp.Literal):
        raise Mistyped(f"This needs an INTERVAL that is a literal. {_EXAMPLE}")
    if "." in node.this.name and node.unit and not node.args.get("fraction_in_string"):
        raise Mistyped("A fraction needs its unit inside the quotes, as in INTERVAL '1.5 hours'.")
    return _parse(f"{node.this.name} {node.text('unit')}")


def _parse(text: str) -> Interval:
    total, at = Interval(), 0
    while at < len(text) or not at:
        term = _TERM.match(text, at)
        if not term:
            raise Mistyped(f"{text.strip()[:40]!r} is not an INTERVAL. {_EXAMPLE}")
        total, at = total + _term(term), term.end()
    return total


def _term(term: re.Match[str]) -> Interval:
    if not term["unit"]:
        seconds = int(term["hours"]) * 3_600 + int(term["minutes"]) * 60 + Fraction(term["seconds"] or 0)
        return Interval(micros=int(seconds * 1_000_000)) * (-1 if term["sign"] else 1)
    count, unit = Fraction(term["count"]), unit_named(term["unit"])
    months, length = count * unit.months, count * unit.length
    if months.denominator != 1 or length.denominator != 1:
        raise Mistyped("An INTERVAL has whole months and whole microseconds. Use a smaller unit.")
    days = int(count * unit.days)
    return Interval(int(months), days, int(length) - days * MICROS_PER_DAY)
