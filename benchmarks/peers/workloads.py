"""The three workloads: each one's program, how its inputs are made and keyed, and how DuckDB computes its outputs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bank import generate as payments
from benchmarks.bank import oracle as bank
from benchmarks.peers import positions
from examples.nexmark import generate as nexmark

EXAMPLES = Path(__file__).parents[2] / "examples"
JOURNAL, PROGRESS = "journal", "progress"


@dataclass(frozen=True)
class Workload:
    name: str
    program: str
    generate: Callable  # Of a folder, the number of events, the number of keys, and a seed.
    keys: int  # Accounts or books. Nexmark has no such number: its auctions grow with its events.
    columns: dict[str, str]  # Of each input, as DuckDB's read_json takes them.
    record_keys: dict[str, Callable]  # Each input's Kafka key, from a line. The last input is the stream of events.
    oracle: str
    outputs: tuple[str, ...]  # All are windows but the journal.

    @property
    def stream(self):
        return list(self.record_keys)[-1]


def _statements(path, *names):
    """Those of an example that create these elements."""
    statements = re.findall(r"(CREATE (?:LOCAL )?(?:STREAM|VIEW) (\w+).*?;)", path.read_text(), re.DOTALL)
    by_name = {name: statement for statement, name in statements}
    return "".join(f"{by_name[name]}\n" for name in names)


def _progress(stream):
    """A workload with no journal publishes its count of events, so that the harness can see how far it has got."""
    return f"CREATE VIEW {PROGRESS} AS SELECT COUNT(*) AS events FROM {stream};\n"


def _field(name):
    search = re.compile(rb'"%s": ?"?([^",]*)' % name.encode()).search
    return lambda line: search(line)[1]


def _bids(out, events, _keys, seed):
    nexmark.write(out, events * 50 // 46, seed)


_account, _currency, _valid_from = map(_field, ("account", "currency", "valid_from"))
_BANK_VIEWS = _statements(bank.PROGRAM, "priced", JOURNAL, *bank.WINDOWS).replace("LOCAL VIEW", "TABLE")
# DuckDB's AVG is a float, so the average is rounded in whole hundredths.
_Q17 = """
CREATE VIEW q17 AS
SELECT auction, CAST(ts AS DATE) AS day, COUNT(*) AS n, COUNT(*) FILTER (price < 10000) AS low,
       COUNT(*) FILTER (price BETWEEN 10000 AND 999999) AS middle, COUNT(*) FILTER (price >= 1000000) AS high,
       MIN(price) AS lowest, MAX(price) AS highest, (200 * SUM(price)::BIGINT + n) // (2 * n) * 0.01 AS average,
       SUM(price)::BIGINT AS total
FROM bid GROUP BY auction, day;
"""

BANK = Workload(
    name="bank",
    program=bank.PROGRAM.read_text(),
    generate=payments.generate,
    keys=100_000,
    columns=bank.INPUTS,
    record_keys={
        "accounts": _account,
        "rates": lambda line: _currency(line) + b":" + _valid_from(line),
        "payments": _account,
    },
    oracle=_BANK_VIEWS,
    outputs=(JOURNAL, *bank.WINDOWS),
)
POSITIONS = Workload(
    name="positions",
    program=(EXAMPLES / "positions/views.sql").read_text() + _progress("trades"),
    generate=positions.generate,
    keys=1_000,
    columns=positions.INPUTS,
    # Flink reads a position's key as JSON.
    record_keys={"positions": lambda line: line[: line.rindex(b",")] + b"}", "trades": _field("symbol")},
    oracle=positions.ORACLE + _progress("trades"),
    outputs=("prices", "valued", "books", "largest", PROGRESS),
)
Q17 = Workload(
    name="q17",
    program=_statements(EXAMPLES / "nexmark/inputs.sql", "bid")
    + _statements(EXAMPLES / "nexmark/queries.sql", "banded", "q17")
    + _progress("bid"),
    generate=_bids,
    keys=0,
    columns={"bid": "auction: 'BIGINT', price: 'BIGINT', ts: 'TIMESTAMP'"},
    record_keys={"bid": _field("auction")},
    oracle=_Q17 + _progress("bid"),
    outputs=("q17", PROGRESS),
)
WORKLOADS = {workload.name: workload for workload in (BANK, POSITIONS, Q17)}
