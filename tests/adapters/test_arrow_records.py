"""Arrow's messages and files. A column means the same whether it is taken as it is or through its text."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings

from postline.adapters.files.reading import InputFile
from postline.adapters.files.settings import Input
from postline.adapters.formats import Reading, decoder, part
from postline.adapters.formats.blocks import FileError
from tests.adapters.decoding import BAD, EVERY_KIND, EVERY_KIND_ROWS, damaged, declared, decode, messages_of, results

ELEMENT = declared("CREATE WINDOW w (id BIGINT PRIMARY KEY, amount DECIMAL(5, 2), note TEXT, at TIMESTAMP, x DOUBLE)")


def message(columns, new=pa.ipc.new_stream, rows_max=None, **options):
    table, out = pa.table(columns), pa.BufferOutputStream()
    with new(out, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
        writer.write_table(table, rows_max)
    return out.getvalue().to_pybytes()


def column(name, rows):
    return [row if isinstance(row, str) else row[name] for row in rows]


@settings(max_examples=30)
@given(EVERY_KIND_ROWS)
def test_rows_come_back_with_or_without_an_op(rows):
    table = pa.Table.from_pylist(rows, pa.schema(each.arrow for each in EVERY_KIND.columns))
    with_op = table.append_column("_op", pa.array(["insert"] * len(rows)))
    messages = [message(table, rows_max=2), message(with_op, pa.ipc.new_file, compression="zstd")]
    assert decode(EVERY_KIND, messages, "arrow") == [row | {"_op": 0} for row in rows] * 2


@pytest.mark.parametrize(
    ("name", "kind", "good", "bad", "value"),
    [
        ("amount", pa.decimal128(30, 3), Decimal("1.5"), Decimal("1.505"), Decimal("1.5")),
        ("amount", pa.decimal128(30, 2), Decimal("1.5"), Decimal(2**64).scaleb(-2), Decimal("1.5")),
        ("amount", pa.decimal64(9, 0), Decimal(999), Decimal(1000), 999),
        ("amount", pa.float64(), 0.1, 0.1 + 0.2, Decimal("0.1")),
        ("amount", pa.dictionary(pa.int8(), pa.string()), "2", "n/a", 2),
        ("amount", pa.string_view(), "2", "n/a", 2),
        ("id", pa.uint64(), 1, 2**63, 1),
        ("id", pa.decimal128(30, 1), 1, Decimal("1.5"), 1),
        ("id", pa.decimal128(30, 0), 1, 2**64 + 1, 1),
        ("x", pa.float64(), 1.5, float("inf"), 1.5),
        ("at", pa.timestamp("ns", "Asia/Tokyo"), 1000, 1, datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
        ("at", pa.timestamp("s"), 1, 2**62, datetime(1970, 1, 1, 0, 0, 1, 0, UTC)),
        ("at", pa.timestamp("us", "UTC"), 1, 2**62, datetime(1970, 1, 1, 0, 0, 0, 1, UTC)),
    ],
)
def test_only_the_row_that_does_not_fit_is_refused(name, kind, good, bad, value):
    sent = [message({"id": [1, 2], name: pa.array(pair, kind)}) for pair in ([good, None], [bad, good])]
    decoded = decoder(ELEMENT, Reading(format="arrow")).decode(messages := messages_of(sent))
    assert column(name, results(ELEMENT, decoded)) == [value, None, BAD, value]
    assert len(part(decoded, messages, None).originals(pa.array([2]))[0].as_py()) < 200


def test_a_bad_message_costs_only_itself():
    good = message({"id": [1, 2], "amount": ["1", "x"]})
    long_text = pa.DictionaryArray.from_arrays(pa.array([0] * 1000, pa.int8()), ["x" * (1 << 20)])
    bad = {
        b"": "unreadable",
        good[:-20]: "unreadable",
        message({"other": [1]}): "unreadable",
        message({"id": pa.nulls(2**30)}): "too_large",
        message({"id": range(1000), "note": long_text}): "too_large",
        message({"id": [0] * 5000}, compression="zstd").replace(
            (40_000).to_bytes(8, "little"), (2**40).to_bytes(8, "little")
        ): "too_large",
    }
    decoded = decoder(ELEMENT, Reading(format="arrow")).decode(messages := messages_of([*bad, good]))
    assert column("id", results(ELEMENT, decoded)) == [*bad.values(), 1, BAD]
    whole = part(decoded, messages, lambda rows: rows)
    row, unread = whole.originals(pa.array([7, 1])).to_pylist()
    assert (json.loads(row), unread) == ({"id": "2", "amount": "x"}, good[:-20])
    assert whole.positions(pa.array([7])).to_pylist() == [6]


@pytest.mark.parametrize(("scale", "value"), [(-2, 100), (2**30, BAD), (-(2**30), BAD)])
def test_a_decimal_with_an_odd_scale(scale, value):
    amounts = pa.array([1], pa.decimal128(9, 0)).view(pa.decimal128(9, scale))
    assert column("amount", decode(ELEMENT, [message({"id": [1], "amount": amounts})], "arrow")) == [value]


def test_damaged_messages_get_answers():
    good = message({"id": [1, 2], "note": pa.array(["a", "b"]).dictionary_encode(), "amount": [Decimal(1), None]})
    assert decode(ELEMENT, [*damaged([good], 1000), good], "arrow")[-1]["note"] == "b"


def test_a_file_with_mapped_columns(tmp_path):
    path, settings = tmp_path / "rows", Input(format="arrow", columns={"id": "Key", "amount": "sale.net"})
    path.write_bytes(message({"key": [1, 2, 3], "sale": [{"net": "1.5"}, None, {"net": "x"}]}, pa.ipc.new_file, 2))
    parts = [each for each, _ in InputFile(ELEMENT, path, settings).parts()]
    assert column("amount", [row for each in parts for row in results(ELEMENT, each.decoded)]) == [1.5, None, BAD]
    assert parts[1].positions(pa.array([0]))[0].as_py().endswith("rows:3")
    assert json.loads(parts[1].originals(pa.array([0]))[0].as_py()) == {"id": "3", "amount": "x"}
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(FileError, match="cut short"):
        list(InputFile(ELEMENT, path, settings).parts())
