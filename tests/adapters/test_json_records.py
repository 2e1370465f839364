"""The JSON decoder, judged by msgspec, which says what is JSON, and by a slow model of the rest."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from postline.adapters.formats import RECORD_BYTES_MAX, decoder, split_lines
from postline.views.events import Op
from tests.adapters.decoding import BAD, declared, decode, messages_of, results, value_of

LONG_NAME = "a_name_that_is_longer_than_any_remembered_lead"
EVERY_TYPE = declared(
    "CREATE STREAM s (id BIGINT, amount DECIMAL(18, 2), note TEXT, at TIMESTAMP, day DATE, ok BOOLEAN, x DOUBLE, "
    f'"Größe" TEXT, {LONG_NAME} DECIMAL(38, 4))'
)
SIMPLE = declared("CREATE STREAM s (id BIGINT, note TEXT)")
SEEDS = [
    b'{"id":12,"amount":-3.50,"note":"plain","at":"2026-06-01T00:00:02.592Z","day":"2024-02-29","ok":true,"x":1e-3}',
    b'{ "ID" : "12", "Note": "caf\xc3\xa9 \xe2\x82\xac \xf0\x9f\x92\xb6", "ok": null, "other": false }\r\n',
    rb'{"note":"a\"b\\\n\u00e9\ud83d\udcb6","id":0,"extra":{"a":["]",{"b":"\"}"},-1.5E+3]},"amount":1}',
    rb'{"gr\u00f6\u00dfe":"x","i\u0064":7}',
    f'{{"{LONG_NAME}":{"1" * 30}.25,"GRÖßE":"{"y" * 70}","x":0.{"3" * 70},"id":1}}'.encode(),
    b"{}",
]


def expected(element, record):
    """The row or the code, and the count of ignored fields."""
    try:
        msgspec.json.decode(record, type=msgspec.Raw)
        members = json.loads(record.decode(), object_pairs_hook=tuple, parse_float=str, parse_int=str)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return "unreadable", 0
    columns = {column.name.lower(): column for column in element.columns}
    if not isinstance(members, tuple):
        return "unreadable", 0
    known = [(columns[name.lower()], value) for name, value in members if name.lower() in columns]
    if len(dict(known)) < len(known):
        return "unreadable", 0
    row = {column.name: None for column in element.columns} | {"_op": Op.UPSERT}
    for column, value in known:
        if isinstance(value, list | tuple):
            row[column.name] = BAD
        elif value is not None:
            row[column.name] = value_of(column.type, json.dumps(value) if isinstance(value, bool) else value)
    return BAD if BAD in row.values() else row, len(members) - len(known)


def agree(records):
    decoded = decoder(EVERY_TYPE).decode(messages_of(records))
    wanted = [expected(EVERY_TYPE, record) for record in records]
    for record, got, (row, _) in zip(records, results(EVERY_TYPE, decoded), wanted, strict=True):
        assert got == row, record
    assert decoded.ignored_fields == sum(ignored for _, ignored in wanted)


def mutated(rng, record):
    record = bytearray(record)
    for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
        at = rng.randrange(len(record) + 1)
        other = rng.choice(SEEDS)
        start = rng.randrange(len(other))
        new = [b"", rng.randbytes(1), bytes([rng.choice(b'{}[]",:\\ \t0-+.eEnu')]), other[start:][: rng.randrange(20)]]
        record[at : at + rng.choice([0, 1, 1, 5, 500])] = rng.choice(new)
    return bytes(record)


@pytest.mark.parametrize("seed", range(5))
def test_mutated_records_agree_with_the_model(seed):
    rng = random.Random(seed)
    for _ in range(300):
        usual = rng.choice(SEEDS)
        agree([mutated(rng, rng.choice([usual, usual, rng.choice(SEEDS)])) for _ in range(rng.choice([1, 2, 80]))])


def test_a_record_cut_in_two_is_refused_twice():
    for record in SEEDS:
        agree([half for at in range(len(record) + 1) for half in (record, record[:at], record[at:])])


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text()
VALUES = SCALARS | st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
NAMES = st.sampled_from(["id", "ID", "note", "Note", "x", "ok", "größe", LONG_NAME]) | st.text(max_size=3)
SPACES = st.sampled_from(["", "", " ", "\n\t", " " * 40])


@st.composite
def objects(draw):
    space, only_ascii = draw(SPACES), draw(st.booleans())
    members = draw(st.lists(st.tuples(NAMES, VALUES), max_size=4))
    texts = [f"{space}:{space}".join(json.dumps(each, ensure_ascii=only_ascii) for each in pair) for pair in members]
    return f"{space}{{{space}{f'{space},{space}'.join(texts)}{space}}}{space}".encode()


@settings(max_examples=150)
@given(st.lists(objects(), max_size=5))
def test_generated_records_agree_with_the_model(records):
    agree(records * 2)


def test_utf_8_is_judged_as_python_judges_it():
    tails = [b"", b"\x80", b"\x80\x80", b"\x80\xc0", b"\x7f"]
    seconds = [0x41, 0x7F, 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF, 0xC0]
    texts = [bytes([first, second]) + tail for first in range(256) for second in seconds for tail in tails]
    agree([shape % text for text in texts for shape in (b'{"note":"%s"}', b'{"other":["%s"]}')])


def test_escapes_and_characters_are_read_wherever_they_fall_in_a_long_text():
    good = [rb"\u00e9", rb"\u20AC", rb"\u0041", rb"\ud7ff", rb"\ud83d\udcb6", rb"\\", rb"\"", rb"\n", rb"\/", rb"\b"]
    good += [b"u00e9", b"n", b"x" * 9, b"x" * 31, *(each.encode() for each in "é€\u0800\ud7ff\ue000💶")]
    bad = [rb"\u00g9", rb"\u0", rb"\x", rb"\udcb6", b"\xc3", b"\xe2\x82", b"\x80", b"\xed\xa0\x80", b"\t", b'"']
    rng = random.Random(0)
    texts = [b"".join(rng.choices(good * 8 + bad, k=rng.randrange(30))) for _ in range(4000)]
    agree([rng.choice([b'{"note":"%s","id":1}', b'{"other":"%s"}']) % text for text in texts])


def test_more_fields_than_are_remembered():
    agree([json.dumps({f"f{n}": n for n in range(300)} | {"id": row}).encode() for row in range(3)])


@pytest.mark.parametrize("record", [b'{"id":1,"id":1}', b'{"id":null,"ID":2}', rb'{"id":1,"i\u0064":2}'])
def test_a_field_given_twice_is_refused(record):
    decoded = decoder(SIMPLE).decode(messages_of([record]))
    assert results(SIMPLE, decoded) == ["unreadable"]
    assert "id is given twice" in decoded.refusals["reason"][0].as_py()


def test_limits_of_size_and_nesting_cost_only_that_record():
    fits = b'{"note":"%s"}' % (b"x" * (RECORD_BYTES_MAX - 11))
    nested = [
        b'{%s"deep":%s%s}' % (lead, b"[" * n, b"]" * n) for n in (63, 64) for lead in (b"", b'"n":%s,' % (b"1" * 70))
    ]
    rows = decode(SIMPLE, [fits, fits + b" ", *nested, b"[" * 1_000_000, b'{"id":1}'])
    assert len(rows[0]["note"]) == RECORD_BYTES_MAX - 11
    empty = {"id": None, "note": None, "_op": Op.UPSERT}
    assert rows[1:] == ["too_large", empty, empty, "too_large", "too_large", "too_large", empty | {"id": 1}]


def test_threads_share_a_decoder():
    shared = decoder(SIMPLE)
    batches = [messages_of([b'{"id":%d,"note":"\\n%d"}' % (n, n)] * 2000) for n in range(8)]
    with ThreadPoolExecutor(4) as threads:
        for n, decoded in enumerate(threads.map(shared.decode, batches)):
            assert results(SIMPLE, decoded) == [{"id": n, "note": f"\n{n}", "_op": Op.UPSERT}] * 2000


@given(st.lists(st.sampled_from([b"\n", b"\r\n", b" ", b"\t", b"a", b"\0", b"b" * 63, b"\xef\xbb\xbf"])).map(b"".join))
def test_lines_are_split_and_numbered(data):
    lines = [line.removeprefix(b"\xef\xbb\xbf").removesuffix(b"\r") for line in data.split(b"\n")]
    messages, numbers = split_lines(data)
    bounds = zip(numbers.to_pylist(), messages.starts.to_pylist(), messages.ends.to_pylist(), strict=True)
    assert [(number, data[start:end]) for number, start, end in bounds] == [
        (number, line) for number, line in enumerate(lines, 1) if line.strip(b" \t\r")
    ]
