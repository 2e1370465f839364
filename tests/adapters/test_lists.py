"""Lists of structs, in each format."""

import csv
import json
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache

import msgpack
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.files.reading import InputFile
from postline.adapters.formats import Reading, decoder, lists
from postline.adapters.formats.blocks import FileError
from postline.views.plan.program import Access, Element
from postline.views.plan.types import BIGINT, TEXT, TIMESTAMP, Column, Kind, Type, decimal
from tests.adapters.decoding import BAD, messages_of, results, value_of

FIELDS = Column("account", TEXT), Column("Amount", decimal(5, 2)), Column("at", TIMESTAMP)
LEGS = Column("legs", Type(Kind.LIST, fields=FIELDS))
ENTRIES = Element("entries", Access.INPUT, False, (Column("id", BIGINT), LEGS))
decoder_for = cache(lambda format: decoder(ENTRIES, Reading(format=format)))


def leg(account=None, amount=None, at=None):
    return {"account": account, "Amount": amount and Decimal(amount), "at": at}


def legs_of(decoded):
    return [row if isinstance(row, str) else row["legs"] for row in results(ENTRIES, decoded)]


def decode(records, format="json"):
    return decoder_for(format).decode(messages_of(records))


def read(path):
    ((part, _),) = InputFile(ENTRIES, path).parts()
    return part


def write_csv(path, texts):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([("id", "legs"), *enumerate(texts)])
    return path


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[]", []),
        ("null", None),
        (' [ {"ACCOUNT" : "a\\"]}" , "amount" : 1.5e0 } , null,{} ] ', [leg('a"]}', "1.5"), leg(), leg()]),
        ('[{"\\u0061ccount": "é", "x": [{}], "_op": "delete"}]', [leg("é")]),
        ('"[{\\"amount\\": 2}]"', [leg(None, "2")]),
        ('[{}, {"amount": 1.005}, {"amount": "x"}]', 'legs[2].Amount: "1.005" has more decimal places'),
        ('[{"amount": [1]}]', "legs[1].Amount: "),
        ('[{"amount": 1, "AMOUNT": 1}]', "legs[1]: the field Amount is given twice"),
        ("[{}, 7]", "legs[2] is not an object"),
        ("[[{}]]", "legs[1] is not an object"),
        ('{"amount": 1}', "is not a list"),
        ("7", 'legs: "7" is not a list'),
        ('""', "is not a list"),
    ],
)
@pytest.mark.parametrize("name", ["id", "\\u0069d"], ids=["scanned", "taken apart by the library"])
def test_a_list_is_read_or_costs_only_its_record(text, wanted, name):
    neighbour = b'{"legs": [{"amount": 3}]}'
    decoded = decode([neighbour, f'{{"{name}": 1, "Legs": {text}}}'.encode(), neighbour])
    is_bad = isinstance(wanted, str)
    assert legs_of(decoded) == [[leg(None, "3")], BAD if is_bad else wanted, [leg(None, "3")]]
    assert not is_bad or wanted in decoded.refusals["reason"][0].as_py()


def test_a_record_is_refused_once_and_undeclared_fields_of_legs_are_counted():
    decoded = decode([b'{"legs": 1}', b'{"id": "x", "legs": 1}', b"{", b'{"x": 1, "legs": [{"y": 1, "_op": 1}]}'])
    assert (legs_of(decoded), decoded.ignored_fields) == ([BAD, BAD, "unreadable", [leg()]], 3)
    assert (legs_of(decode([])), legs_of(decode([b"{}"]))) == ([], [None])


def test_a_csv_cell_must_be_one_whole_list(tmp_path):
    bad = ["[", "[{}", "[{},]", "[{}{}]", "[{}] x", "[{]]", '[{"amount": 01}]', "[nul", "[nullx]", "[,]", '[{"a]']
    deep = '[{"x": ' + "[" * 70 + "]" * 70 + "}]"
    part = read(write_csv(tmp_path / "a.csv", [*bad, deep, "", '[{"account": "a, b"}]']))
    assert legs_of(part.decoded) == [BAD] * len(bad) + ["too_large", None, [leg("a, b")]]


def test_the_items_of_a_batch_are_limited(monkeypatch):
    monkeypatch.setattr(lists, "BATCH_FIELDS_MAX", 3 * (len(FIELDS) + 1))
    records = [b'{"legs": [{}, {}, {}, {}]}', b'{"legs": [{}, {}, {}]}']
    assert legs_of(decoder(ENTRIES).decode(messages_of(records))) == ["too_large", [leg()] * 3]


def test_msgpack_legs_take_timestamps_and_no_bytes():
    records = [[{"at": msgpack.Timestamp(60), "amount": 0.1}], [{"account": b"a"}], [{"amount": float("nan")}]]
    decoded = decode([msgpack.packb({"legs": each}) for each in records], "msgpack")
    assert legs_of(decoded) == [[leg(None, "0.1", datetime(1970, 1, 1, 0, 1, tzinfo=UTC))], BAD, BAD]


def test_parquet_legs_keep_their_own_types_until_converted(tmp_path):
    item = pa.struct([("AMOUNT", pa.decimal128(9, 3)), ("at", pa.timestamp("ms", "UTC")), ("x", pa.list_(pa.int8()))])
    at = datetime(2026, 6, 30, tzinfo=UTC)
    rows = [[{"AMOUNT": Decimal("1.5"), "at": at}, None], [{}, {"AMOUNT": Decimal("0.001")}]]
    pyarrow.parquet.write_table(pa.table({"legs": pa.array(rows, pa.large_list(item))}), path := tmp_path / "a.parquet")
    part = read(path)
    assert legs_of(part.decoded) == [[leg(None, "1.5", at), leg()], BAD]
    assert b"0.001" in part.originals(pa.array([1]))[0].as_py()
    pyarrow.parquet.write_table(pa.table({"legs": [[1]]}), path)
    with pytest.raises(FileError, match=r"the column legs holds list<.*int64>, but is declared STRUCT"):
        read(path)


amounts = st.none() | st.sampled_from(["1", "-2.50", "999.99", "1e2", "0.001", "1000"])
legs = st.fixed_dictionaries({"account": st.none() | st.text(max_size=20), "amount": amounts})


@settings(max_examples=40)
@given(st.lists(st.none() | st.lists(legs, max_size=3), min_size=1, max_size=70))
def test_every_format_agrees_with_the_model(tmp_path_factory, entries):
    def model(items):
        values = [each["amount"] and value_of(FIELDS[1].type, each["amount"]) for each in items]
        return (
            BAD if BAD in values else [leg(each["account"], value) for each, value in zip(items, values, strict=True)]
        )

    folder, kind = tmp_path_factory.mktemp("lists"), pa.list_(pa.struct([("account", "string"), ("amount", "string")]))
    pyarrow.parquet.write_table(pa.table({"legs": pa.array(entries, kind)}), folder / "a.parquet")
    for decoded in (
        decode([json.dumps({"legs": each}).encode() for each in entries]),
        decode([msgpack.packb({"legs": each}) for each in entries], "msgpack"),
        read(write_csv(folder / "a.csv", ["" if each is None else json.dumps(each) for each in entries])).decoded,
        read(folder / "a.parquet").decoded,
    ):
        assert legs_of(decoded) == [each and model(each) for each in entries]
