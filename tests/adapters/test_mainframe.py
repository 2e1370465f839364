"""Records that a copybook describes, judged by examples, by a writer of COBOL's numbers, and by public data."""

import io
import json
import struct
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from postline.adapters import formats
from postline.adapters.contract import SettingsError
from postline.adapters.formats.blocks import FileError
from postline.adapters.formats.mainframe import MainframeDecoder, Plan
from tests.adapters.decoding import BAD, declared, messages_of, results

DATA = Path(__file__).parents[3] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.exists(), reason="the public data is not beside the checkout")
quickly = settings(max_examples=60, deadline=None, suppress_health_check=list(HealthCheck))
NUMBER = declared("CREATE STREAM s (v DECIMAL(38, 10));")


@pytest.fixture
def reader(tmp_path):
    def make(element, copybook, encoding="ascii", columns=None, **options):
        path = copybook if isinstance(copybook, Path) else tmp_path / "r.cpy"
        if path is not copybook:
            path.write_bytes(copybook.encode())
        element = declared(f"CREATE STREAM s ({element});") if isinstance(element, str) else element
        decoder = MainframeDecoder(Plan(element, path, encoding, columns or {}, **options))

        def plain(messages):
            rows = results(element, decoder.decode(messages))
            return [row if isinstance(row, str) else tuple(row.values())[: len(element.columns)] for row in rows]

        decoder.rows = lambda *records: plain(messages_of(records))
        decoder.file = lambda data: [row for block in decoder.read(io.BytesIO(data)) for row in plain(block)]
        return decoder

    return make


@pytest.mark.parametrize(
    ("clauses", "cases"),
    [
        ("S9(3)V99", {"1234E": "123.45", "1234N": "-123.45", "1234u": "-123.45", "0000}": "0", "  123": "1.23"}),
        ("S9(3)V99", {"-1234": "-12.34", "     ": None, "\0" * 5: None, "123  ": BAD, "1 345": BAD, "1E345": BAD}),
        ("S9(3)V99", {"1234-": BAD, "-123N": BAD, "12.45": BAD, "123": BAD, "123456": "unreadable"}),
        ("9(4)", {"0042": "42", "004B": BAD, "-042": BAD}),
        ("S9(3) SIGN LEADING", {"J23": "-123", "12L": BAD}),
        ("S9(3) LEADING SEPARATE", {"-123": "-123", "+123": "123", " 123": "123", "1123": BAD}),
        ("S99V9 SIGN IS TRAILING SEPARATE CHARACTER", {"123-": "-12.3", "123 ": "12.3", "123": "12.3", "12  ": BAD}),
        ("SVPP99", {"1K": "-0.0012"}),
        ("99PPP", {"12": "12000"}),
        ("$$,$$9.99CR", {"$1,234.50CR": "-1234.5", "    $4.50  ": "4.5", "     1,50  ": BAD, "$1 234.50  ": BAD}),
        ("**,**9V99DB", {"****1250DB": "-12.5", "*1,23450  ": "1234.5", "*1,234    ": BAD}),
        ("----9.99", {"   -1.50": "-1.5", "1.5": "1.5", "--001.50": BAD, "        ": None}),
        ("Z.ZZ9,99-", {"1.234,50-": "-1234.5"}),
        ("ZZ9,99", {"  1,50": "1.5"}),
        ("ZZZ,ZZZ", {"  1,500": "1500", "       ": "0"}),
        ("--,---", {"    -5": "-5", "-1,500": "-1500", "-5    ": BAD}),
        ("+++9", {"  -5": "-5", "-5  ": BAD}),
        ("999 BLANK WHEN ZERO", {"   ": "0"}),
    ],
)
def test_numbers_as_characters(reader, clauses, cases):
    wanted = [value if value in (BAD, "unreadable") else (value and Decimal(value),) for value in cases.values()]
    assert reader(NUMBER, f"01 V PIC {clauses}.").rows(*map(str.encode, cases)) == wanted


@pytest.mark.parametrize(
    ("clauses", "cases"),
    [
        ("PIC S99V9", {"f1f2d3": "-12.3", "f1f2c3": "12.3", "f1f2f3": "12.3", "f1f2a3": BAD, "f1f2": "unreadable"}),
        ("PIC S99V99 COMP-3", {"01234d": "-12.34", "01234f": "12.34", "404040": None, "000000": None}),
        ("PIC S99V99 COMP-3", {"11234c": BAD, "012a4c": BAD, "012345": BAD, "ffffff": BAD}),
        ("PIC 9 PACKED-DECIMAL", {"1c": "1", "1d": BAD}),
        ("PIC S99V99 COMP", {"ff6a": "-1.5", "4040": "164.48", "0000": "0", "8000": "-327.68"}),
        ("PIC 9(18) COMP-5", {"ff" * 8: str(2**64 - 1)}),
        ("COMP-1", {"c276a000": "-118.625", "4019999a": "0.1", "00000000": "0"}),
        ("USAGE IS COMP-2", {"c276a00000000000": "-118.625", "401999999999999a": "0.1"}),
    ],
)
def test_numbers_in_ebcdic(reader, clauses, cases):
    wanted = [value if value in (BAD, "unreadable") else (value and Decimal(value),) for value in cases.values()]
    assert reader(NUMBER, f"01 V {clauses}.", "cp037", floats="ibm").rows(*map(bytes.fromhex, cases)) == wanted


@quickly
@given(st.integers(1, 28), st.integers(0, 10), st.data())
def test_every_usage_gives_the_number_that_was_written(reader, whole, places, data):
    digits = whole + places
    units = data.draw(st.lists(st.integers(1 - 10**digits, 10**digits - 1), min_size=1, max_size=4))
    picture = f"PIC S9({whole})V{'9' * places}"
    size = 2 if digits < 5 else 4 if digits < 10 else 8 if digits < 19 else (10**digits).bit_length() // 8 + 1

    def written(number):
        text, sign = f"{abs(number):0{digits}}", "d" if number < 0 else "c"
        zoned = "".join(f"f{digit}" for digit in text[:-1]) + sign + text[-1]
        return bytes.fromhex(zoned + "0" * (1 - digits % 2) + text + sign) + number.to_bytes(size, signed=True)

    columns = ", ".join(f"{name} DECIMAL(38, 10)" for name in "zpb")
    decoder = reader(columns, f"01 R. 02 Z {picture}. 02 P {picture} COMP-3. 02 B {picture} COMP.", "cp500")
    assert decoder.file(b"".join(map(written, units))) == [(Decimal(f"{each}e-{places}"),) * 3 for each in units]


def test_ieee_floats_keep_their_value(reader):
    decoder = reader("s DOUBLE, d DOUBLE", "01 R. 02 S COMP-1. 02 D COMP-2.", floats="ieee")
    pairs = [(0.1, 0.1 + 0.2), (-30503.93, 5e-324), (16777216.0, -1.7976931348623157e308)]
    assert decoder.rows(*(struct.pack(">fd", *pair) for pair in [*pairs, (0, float("nan"))])) == [*pairs, BAD]


ORDER = """\
000100* An order, with its lines.                                       ORD00010
000200 01  ORDER-RECORD.                                                ORD00020
000300     05  ORDER-ID        PIC 9(4).                                ORD00030
000400     05  KIND            PIC X VALUE '.'.                         ORD00040
000500         88  IS-SALE     VALUES 'S. ', 'T' THRU 'V'.              ORD00050
000600     05  PLACED.  10 YY PIC 9(4). 10 MM PIC 99. 10 PIC 99.        ORD00060
000700     05  PAYER.   10 NAME PIC X(4).
000800     05  PAYEE    REDEFINES PAYER. 10 NAME PIC 9(4).
000900     05  FEE      PIC 9 OCCURS 2 TIMES INDEXED BY I.
001000     05  FILLER   PIC X.
001100     05  LINE-COUNT PIC 9.
001200     05  LINE     OCCURS 0 TO 3 DEPENDING ON LINE-COUNT.
001300         10  ITEM PIC X(3).
001400         10  COST PIC S9V9.
"""
ORDER_COLUMNS = """order_id TEXT, placed DATE, payer_name TEXT, payee_id BIGINT, second_fee BIGINT,
    fee STRUCT(amount BIGINT)[], line STRUCT(item TEXT, price DECIMAL(4, 2))[]"""
ORDER_NAMES = {
    "payer_name": "payer.name",
    "payee_id": "PAYEE.NAME",
    "second_fee": "FEE(2)",
    "line": "LINE: price = COST",
}


@pytest.mark.parametrize("encoding", ["latin-1", "cp1047", "cp273"])
@pytest.mark.parametrize("source", ["fixed", "free", "windows"])
def test_groups_tables_and_redefinitions(reader, encoding, source):
    free = "\n".join(f"{line[6:72].strip()} *> Note. 01" for line in ORDER.splitlines())
    copybook = {"fixed": ORDER, "free": free, "windows": "\ufeff" + ORDER.lower().replace("\n", "\r\n") + "\x1a"}
    decoder = reader(ORDER_COLUMNS, copybook[source], encoding, ORDER_NAMES, framing="lines")
    lines = ['0007S20260630Zoë 12 2a"\\1Eb  2J', "0008S00000000004234 0", "0009S20260630Ann 12 4"]
    lines += ["0010S20260630Ann 12 2abc1E", "0011S20260630Ann 12 1abc1x?", "0012S20260630Ann 12 1abc?1"]
    fees = [[{"amount": 1}, {"amount": 2}], [{"amount": 3}, {"amount": 4}]]
    items = [{"item": 'a"\\', "price": Decimal("1.5")}, {"item": "b", "price": Decimal("-2.1")}]
    records = [line.encode(encoding.replace("1047", "037")) for line in lines]
    assert decoder.rows(*records[:4], records[5]) == [
        ("0007", date(2026, 6, 30), "Zoë", None, 2, fees[0], items),
        ("0008", None, "0042", 42, 4, fees[1], []),
        *[BAD] * 3,
    ]
    reason = decoder.decode(messages_of(records[5:])).refusals["reason"][0].as_py()
    assert reason.startswith('line[1].price: COST, at byte 25, holds "?1" (hex ')


def test_an_input_s_settings_reach_the_decoder(tmp_path):
    (path := tmp_path / "r.cpy").write_text("01 R. 02 T OCCURS 2. 03 A PIC X. 03 F COMP-1 OCCURS 2.")
    element = declared("CREATE STREAM s (legs STRUCT(side TEXT, rate DOUBLE)[]);")
    columns = {"legs": "T: side = A, rate = F(2)"}
    reading = formats.Reading(format="copybook", copybook=path, columns=columns, framing="rdw", floats="ieee")
    reading.check(element, ())
    record = struct.pack(">HHcffcff", 22, 0, b"\xc4", 1, 2, b"\xc3", 3, 4)
    (row,) = results(element, formats.decoder(element, reading).decode(messages_of([record])))
    assert row["legs"] == [{"side": "D", "rate": 2}, {"side": "C", "rate": 4}]


def test_times_and_text(reader):
    decoder = reader("t TIMESTAMP, d DATE, s TEXT", "01 R. 02 T PIC X(26). 02 D PIC X(10). 02 S PIC X(4).", "utf-8")
    assert decoder.rows(b"2026-06-30-14.05.00.0000012026/06/30 a\0\0", b"", b" " * 36 + "é".encode()) == [
        (datetime(2026, 6, 30, 14, 5, 0, 1, UTC), date(2026, 6, 30), " a"),
        (None, None, ""),
        BAD,
    ]


def test_synchronized_items_are_aligned(reader):
    copybook = "01 R. 02 A PIC X. 02 T OCCURS 2. 03 C PIC X. 03 N PIC S9(9) COMP SYNC. 03 D PIC X. 02 Z PIC X."
    decoder = reader("n BIGINT, z TEXT", copybook, columns={"n": "N(2)"})
    assert decoder.rows(b"ac..\0\0\0\1dc..\0\0\0\2dz") == [(2, "z")]


def test_framings(reader, monkeypatch):
    monkeypatch.setattr("postline.adapters.formats.mainframe.decoder.BLOCK_BYTES", 3)
    copybook, rows = "01 R. 02 N PIC 99. 02 T PIC XXX.", [(1, "abc"), (2, "d")]
    fixed, lines, rdw = (reader("n BIGINT, t TEXT", copybook, framing=each) for each in ("fixed", "lines", "rdw"))
    assert fixed.file(b"01abc02d  03") == [*rows, "unreadable"]
    assert lines.file(b"\xef\xbb\xbf01abc   \r\n\n \t \n02d\r\n\x1a") == lines.file(b"01abc\r02d") == rows
    assert lines.file(b"01abc02d  ") == ["unreadable"]
    assert rdw.file(b"\0\x09\0\x0001abc\0\x07\0\x0002d\0\x09\0\x0003") == [*rows, "unreadable"]
    with pytest.raises(FileError, match="30 31 61 62 is not a record descriptor word"):
        rdw.file(b"01abc" * 40_000)
    assert reader("n BIGINT, t TEXT", copybook, "cp037", framing="lines").file("01abc\x8502d\n".encode("cp037")) == rows
    records, payloads = fixed.split(messages_of([b"01abc02d  ", b"", b"03", b"04abc"]))
    assert (records.starts.to_pylist(), payloads.to_pylist()) == ([0, 5, 10, 12], [0, 0, 2, 3])
    assert fixed.rows() == []
    with pytest.raises(SettingsError, match="may hold the bytes of a line end"):
        reader("n BIGINT", "01 N PIC 9 COMP.", framing="lines")


@pytest.mark.parametrize(
    ("copybook", "fault"),
    [
        ("01 R.\n 05 V PIC 9(3.", "r.cpy:2:11: This is not a picture"),
        ("01 R.\n 05 A PIC X\n 05 V PIC 9.", "r.cpy:3:2: The entry before this one must end with a full stop"),
        ("01 R.\n 05 A PIC X.\n 88 B VALUE 1\n 05 V PIC 9.", "r.cpy:4:7: The entry before this one must end"),
        ("01 R.\n 05 V PIC 9 COMP-33.", "r.cpy:2:13: This is not a clause that Postline reads. Did you mean COMP-3?"),
        ("01 R.\n 05 V PIC X COMP-3.", "r.cpy:2:5: A packed or binary item needs"),
        ("01 R.\n 05 V REDEFINES W PIC 9.", "r.cpy:2:17: REDEFINES must name"),
        ("01 R.\n 05 V.", "r.cpy:2:5: V needs a picture"),
        ("01 R.\n COPY OTHER.", "r.cpy:2:2: COPY is not followed"),
        ("01 R.\n 05 V PIC X(999999) OCCURS 999999.", "r.cpy:2:5: A record can be at most 16 MiB"),
        ("01 R.\n 05 V PIC 9 OCCURS 2.", 'Name it in columns as "V(1)"'),
        ("01 R. 05 N PIC 9. 05 T PIC 9 OCCURS 2 DEPENDING N. 05 V PIC 9.", "its place varies with the length of T"),
        ("01 R. 05 A. 10 V PIC 9. 05 B. 10 V PIC 9.", "v could be R.A.V or R.B.V"),
        ("01 R. 05 TRAN-V PIC 9.", "no item for the column v. Did you mean TRAN-V?"),
        ("01 V COMP-2.", 'Set floats = "ibm"'),
        ("", "r.cpy:1:1: This describes no item"),
    ],
)
def test_faults_are_located(reader, copybook, fault):
    with pytest.raises(SettingsError) as raised:
        reader(NUMBER, copybook)
    assert fault in str(raised.value)


@quickly
@given(st.data())
def test_a_damaged_copybook_or_record_is_refused_or_read(reader, data):
    words = ORDER.split(" ")
    spare = [*filter(None, words), "COMP", "COMP-3", "COMP-1", "SYNC", "S9(38)", "ZZ.Z-", "P9", "LEADING SEPARATE", "."]
    for _ in range(data.draw(st.integers(0, 2))):
        place = data.draw(st.sampled_from([n for n, word in enumerate(words) if word]))
        words[place] = data.draw(st.sampled_from(spare) | st.text(max_size=3))
    options = {"framing": data.draw(st.sampled_from(["fixed", "lines", "rdw"])), "floats": "ibm"}
    try:
        decoder = reader(ORDER_COLUMNS, " ".join(words), "latin-1", ORDER_NAMES, **options)
    except SettingsError as error:
        assert error.path[0] in ("copybook", "columns", "framing")
        return
    good = b"0007S20260630Ann 12 2abc1Eb  2J     "
    spliced = st.builds(lambda at, new: good[:at] + new + good[at + len(new) :], st.integers(0, 36), st.binary())
    records = data.draw(st.lists(spliced | st.binary(), max_size=6))
    assert decoder.rows(*records) == [row for record in records for row in decoder.rows(record)]
    assert len(decoder.file(b"".join(records))) <= sum(map(len, records))


def known(path):
    return [json.loads(line, parse_float=Decimal) for line in (DATA / "cobrix" / path).read_text().splitlines()]


@needs_data
def test_cobrix_with_every_numeric_encoding(reader):
    expected = known("test6_expected/test6.txt")

    def kind(name, value):
        if name in ("FLOAT_01", "DOUBLE_01") or isinstance(value, str):
            return "TEXT" if isinstance(value, str) else "DOUBLE"
        return f"DECIMAL(38, {0 if isinstance(value, int) else 13})"

    columns = ", ".join(f"{name} {kind(name, value)}" for name, value in expected[0].items())
    decoder = reader(columns, DATA / "cobrix/test6_copybook.cob", "cp037", floats="ieee")
    rows = decoder.file((DATA / "cobrix/test6_data/INTEGR.TYPES.NOV28.DATA.dat").read_bytes())
    for row in expected:
        row.update({name: float(row[name]) for name in ("FLOAT_01", "DOUBLE_01")})
    found = [dict(zip(expected[0], row, strict=True)) for row in rows]
    for row in (*found, *expected):  # Java does not always print the shortest digits of a single.
        row["FLOAT_01"] = struct.pack("f", row["FLOAT_01"])
    assert found == expected


@needs_data
def test_cobrix_with_a_table_of_varying_length(reader):
    columns = """id BIGINT, short_name TEXT, company_id_num BIGINT, company_id_str TEXT, clientid TEXT,
        registration_num TEXT, number_of_accts BIGINT,
        account_detail STRUCT(ACCOUNT_NUMBER TEXT, ACCOUNT_TYPE_N BIGINT, ACCOUNT_TYPE_X TEXT)[]"""
    decoder = reader(columns, DATA / "cobrix/test1_copybook.cob", "cp037")
    assert decoder.file((DATA / "cobrix/test1_data/example.bin").read_bytes()) == [
        (row["ID"], *row["COMPANY"].values(), *heading, account["ACCOUNT_DETAIL"])
        for row in known("test1_expected/test1.txt")
        for *heading, account in [row["METADATA"].values()]
    ]


@needs_data
def test_cobrix_with_blank_and_faulty_numbers(reader):
    expected = known("test19_display_num_expected/test19.txt")
    names = list(expected[0])[2:]
    columns = ", ".join(f"{name} {'TEXT' if 'ALPHA' in name else 'DECIMAL(12, 2)'}" for name in names)
    decoder = reader(columns, DATA / "cobrix/test19_display_num.cob", "cp037")
    expected[5]["WS_AMOUNT_FRACTION"] = None  # It is blank. Cobrix reads this blank number as zero, and others as null.
    rows = [tuple(map(row.get, names)) for row in expected[:6]]
    # The last has letters in its numbers, which Cobrix turns into nulls.
    assert decoder.file((DATA / "cobrix/test19_display_num/data.dat").read_bytes()) == [*rows, BAD]


@needs_data
@pytest.mark.parametrize(
    ("layout", "ebcdic", "text", "columns"),
    [
        ("CVTRA06Y", "DALYTRAN", "dailytran", "dalytran_amt DECIMAL(11, 2), dalytran_orig_ts TIMESTAMP"),
        ("CVACT01Y", "ACCTDATA", "acctdata", "acct_curr_bal DECIMAL(12, 2), acct_id TEXT, acct_open_date DATE"),
        ("CVACT03Y", "CARDXREF", "cardxref", "xref_card_num TEXT, xref_acct_id BIGINT"),
        ("CVTRA01Y", "TCATBALF", "tcatbal", "tran_cat_bal DECIMAL(11, 2), tran_cat_key TEXT"),
    ],
)
def test_carddemo_is_the_same_in_ebcdic_and_ascii(reader, layout, ebcdic, text, columns):
    folder = DATA / "carddemo"
    copybook = folder / f"layouts/{layout}.cpy"
    rows = reader(columns, copybook, "cp037").file((folder / f"ebcdic/{ebcdic}.PS").read_bytes())
    assert rows == reader(columns, copybook, "ascii").file((folder / f"ascii/{text}.txt").read_bytes())
    assert [type(row) for row in rows] == [tuple] * (300 if layout == "CVTRA06Y" else 50)
    if layout == "CVTRA06Y":
        assert (sum(row[0] for row in rows), sum(row[0] < 0 for row in rows)) == (Decimal("104801.54"), 50)
