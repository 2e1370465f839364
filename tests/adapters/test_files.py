"""Files in and out. A file as people save it reads as a clean one would, or the message says why not."""

import csv
import gzip
import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from postline.adapters.files.output_folder import OutputFolder
from postline.adapters.files.reading import InputFile
from postline.adapters.files.settings import Input
from postline.adapters.formats import RECORD_BYTES_MAX, blocks
from postline.adapters.formats.blocks import FileError
from postline.views.events import Op
from postline.views.plan.types import TEXT, Column, decimal
from tests.adapters.decoding import BAD, declared, results

SPECTRUM = Path(__file__).parents[3] / "shared/data/csv-spectrum"
PAYMENTS = declared("CREATE STREAM p (id BIGINT PRIMARY KEY, value_day DATE, amount DECIMAL(12, 3), note TEXT)")
CLEAN = 'id,value_day,amount,note\n1,2026-06-01,1234.5,"Café, Zürich"\n2,2026-06-14,-20.25,\n'
ROWS = [
    {"id": 1, "value_day": date(2026, 6, 1), "amount": Decimal("1234.5"), "note": "Café, Zürich", "_op": Op.UPSERT},
    {"id": 2, "value_day": date(2026, 6, 14), "amount": Decimal("-20.25"), "note": None, "_op": Op.UPSERT},
]


def read_path(path, element=PAYMENTS, **options):
    """(row or code, line, original) for each record."""
    found = []
    for part, _ in InputFile(element, path, Input(**options)).parts():
        rows = pa.arange(0, part.decoded.records.num_rows)
        lines = [int(position.rpartition(":")[2]) for position in part.positions(rows).to_pylist()]
        found += zip(results(element, part.decoded), lines, part.originals(rows).to_pylist(), strict=True)
    return found


def read(content, name="in.csv", element=PAYMENTS, **options):
    with TemporaryDirectory() as folder:
        path = Path(folder, name)
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        else:
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_path(path, element, **options)


def column(name, found):
    return [row if isinstance(row, str) else row[name] for row, _, _ in found]


def with_days(first, second):
    return CLEAN.replace("2026-06-01", first).replace("2026-06-14", second)


def with_amounts(first, second, separator=";"):
    text = f'id|value_day|amount|note\n1|2026-06-01|"{first}"|"Café, Zürich"\n2|2026-06-14|"{second}"|\n'
    return text.replace("|", separator)


SAVED = {
    "clean": CLEAN,
    "byte order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN[:-1],
    "tabs": with_amounts("1234.5", "-20.25", "\t"),
    "headings": CLEAN.replace("id,value_day", " ID ,Value Day"),
    "title": "Payments by id,,,\n\nnote\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n"),
    "trailing comma": CLEAN.replace("\n", ",\n"),
    "trailing comma in rows": CLEAN.replace("\n", ",\n").replace("note,", "note"),
    "trailing comma in header": CLEAN.replace("note", "note,"),
    "spaces": CLEAN.replace(",2026", " , 2026").replace(',"', ', "'),
    "other columns": ',id,x,value_day,amount,note\n0,1,a,2026-06-01,1234.5,"Café, Zürich"\n1,2,b,2026-06-14,-20.25,\n',
    "decimal comma": with_amounts("1234,5", "-20,25"),
    "thousands points": with_amounts("1.234,50", "20,25-"),
    "thousands spaces": with_amounts("1\u202f234,5", "\u221220,250"),
    "thousands commas": with_amounts("1,234.50", "(20.25)", ","),
    "day first": with_days("01/06/2026", "14/06/2026"),
    "month first": with_days("6/1/2026 12:00 AM", "6/14/2026 0:00"),
    "dots and slashes": with_days("1.6.2026", "2026/06/14"),
    "month names": with_days("1-Jun-2026", '"June 14, 2026"'),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_csv_file_as_people_save_it(text):
    assert [row for row, _, _ in read(text)] == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_days("01/06/2026", "02/06/2026"), r'in.csv:2: "01/06/2026" can be read in two ways.*--date-order dmy'),
        (with_days("13/06/2026", "06/14/2026") + "3,01/02/2026,1,\n", "in.csv:4: .*two ways"),
        (with_amounts("7", "1.234"), r'in.csv:3: "1.234" .*--decimal-mark point \(for 1.234\).*comma \(for 1234\)'),
        (with_amounts("1,234", "7", ","), "in.csv:2: .*--decimal-mark"),
        (with_amounts("1.234", "12,5", ","), "in.csv:2: .*--decimal-mark"),
        (CLEAN.replace('Zürich"', "Zürich"), "in.csv:2: a quote is not closed"),
        (CLEAN.replace("id,", "idd,"), "no column id, which p needs. Did you mean idd?"),
        (CLEAN.replace("note", "AMOUNT"), "two columns are named amount"),
        (CLEAN.partition("\n")[2], "header"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "x" * 2 * RECORD_BYTES_MAX, "in.csv:4: it is over 16 MiB"),
    ],
    ids=range(11),
)
def test_a_csv_file_that_needs_a_guess_is_refused(text, message):
    with pytest.raises(FileError, match=message):
        read(text)


@pytest.mark.parametrize("separator", ["\t", "|", ";"])
def test_only_commas_between_cells_say_that_a_point_is_the_decimal_mark(separator):
    with pytest.raises(FileError, match="--decimal-mark"):
        read(with_amounts("1.500", "750", separator))


def test_what_a_spreadsheet_has_shortened_is_rejected():
    assert column("amount", read(with_amounts("1.23457E+11", "1.5E+3", ","))) == [BAD, 1500]
    assert column("note", read(CLEAN + "3,2026-06-01,1,4.11111E+15\n4,2026-06-01,1,grade E+\n"))[2:] == [
        BAD,
        "grade E+",
    ]


def test_options_and_other_values_settle_what_is_ambiguous():
    days, amounts = with_days("01/06/2026", "02/06/2026"), with_amounts("1.234", "1,234")
    assert column("value_day", read(days, date_order="mdy")) == [date(2026, 1, 6), date(2026, 2, 6)]
    assert column("value_day", read(with_days("01/06/2026", "14/06/2026"), date_order="mdy")) == [date(2026, 1, 6), BAD]
    assert column("amount", read(amounts, decimal_mark="comma")) == [1234, Decimal("1.234")]
    assert column("amount", read(amounts, decimal_mark="point")) == [Decimal("1.234"), 1234]
    assert column("amount", read(with_amounts("1.234", "0,5"))) == [1234, Decimal("0.5")]
    assert column("amount", read(with_amounts("1.234", "7", ","))) == [Decimal("1.234"), 7]
    assert column("amount", read(CLEAN + '3,,"12,5",\n')) == [Decimal("1234.5"), Decimal("-20.25"), BAD]


def test_a_bad_csv_row_is_kept_with_its_line_and_bytes():
    bad = [b"3,2026-06-01,1,234.50,", b"4,2026-06-01", b"5,,1,caf\xe9", b'6,,1,"a"b', b"7,,n/a,"]
    found = read(CLEAN.encode() + b"\r\n".join([b'8,,1,"two\nlines"', b"", *bad, b'9,,1,5" pipe']))
    assert found[3:-1] == list(zip(["unreadable"] * 4 + [BAD], range(7, 12), bad, strict=True))
    assert column("note", [found[2], found[-1]]) == ["two\nlines", '5" pipe']


CELLS = st.text('ab é,"\n\r;', max_size=4) | st.text("ab", max_size=3)


@given(st.lists(st.lists(CELLS, min_size=2, max_size=2) | st.lists(CELLS, max_size=1)), st.integers(1, 60))
def test_csv_rows_do_not_depend_on_where_blocks_end(rows, block_bytes):
    text, wanted, line = "a,b\r\n", [], 2
    for row in rows:
        csv.writer(written := io.StringIO()).writerow(row)
        original = written.getvalue().encode()
        if "".join(row).strip():
            cells = {name: cell.strip(" ") or None for name, cell in zip("ab", row, strict=False)}
            wanted.append((cells | {"_op": Op.UPSERT} if len(row) == 2 else "unreadable", line, original[:-2]))
        text, line = text + original.decode(), line + len(original.splitlines())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_BYTES", block_bytes)
        assert read(text, element=declared("CREATE STREAM s (a TEXT, b TEXT)")) == wanted


def test_a_file_of_one_column_or_no_rows():
    assert column("id", read('id\n1\n\n""\n2\n')) == [1, 2]
    assert read("id\n") == read("") == read("\n", "in.jsonl") == []
    assert read(pa.table({"id": pa.array([], pa.int64())}), "in.parquet") == []


def test_an_empty_cell_is_not_set_by_an_update():
    window = declared("CREATE WINDOW w (id BIGINT PRIMARY KEY, a TEXT NOT NULL, b TEXT, c TEXT)")
    found = read("id,b,c,_op\n1,x,,update\n2,,,delete\n", element=window)
    assert (column("_op", found), column("_given", found)) == ([Op.UPDATE, Op.DELETE], [b"\1\0\1\0", b"\1\0\0\0"])


@pytest.mark.skipif(not SPECTRUM.exists(), reason="the public data is not beside the checkout")
def test_csv_spectrum():
    paths = sorted(SPECTRUM.glob("csvs/*.csv"))
    assert len(paths) >= 11
    for path in paths:
        wanted = json.loads((SPECTRUM / "json" / f"{path.stem}.json").read_text())
        element = declared(f"""CREATE STREAM s ({", ".join(f'"{name}" TEXT' for name in wanted[0])})""")
        line_end = b"\r\n" if path.stem.endswith("crlf") else b"\n"  # Git may have changed them.
        found = read(line_end.join(path.read_bytes().splitlines()), element=element)
        assert [{name: row[name] or "" for name in wanted[0]} for row, _, _ in found] == wanted


@pytest.mark.parametrize("block_bytes", [1, 7, 1 << 20])
def test_json_lines_keep_their_numbers_across_blocks(monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    content = gzip.compress(b'\xef\xbb\xbf\n\n{"id":1}\r\n \n\n\nnonsense\n{"id":2}')
    found = read(content, "IN.JSONL.GZ")
    assert column("id", found) == [1, "unreadable", 2]
    assert [each[1:] for each in found] == [(3, b'{"id":1}'), (7, b"nonsense"), (8, b'{"id":2}')]


def test_a_json_array_is_read_an_item_at_a_time():
    found = read('\ufeff[\n {"id": 1,\n  "amount": 0.1},\n 7\n]\n', "in.json")
    assert (column("amount", found), found[1][1:]) == ([Decimal("0.1"), "unreadable"], (2, b"7"))


def test_an_endless_line_costs_only_itself():
    found = read(b'{"id":1}\n' + b"x" * 3 * RECORD_BYTES_MAX + b'\n{"id":3}\n', "in.jsonl")
    assert (column("id", found), [line for _, line, _ in found]) == ([1, "too_large", 3], [1, 2, 3])
    assert len(found[1][2]) < 2 * RECORD_BYTES_MAX


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("in.json", '[\n  {"id": 1},\n', "starts as a JSON array"),
        ("in.xlsx", "", "must end in .jsonl"),
        ("in.csv.gz", gzip.compress(CLEAN.encode())[:-12], "cannot be read"),
        ("in.parquet", CLEAN, "cannot be read"),
        ("in.parquet", pa.table({"id": [[1]]}), "column id holds list"),
        ("in.parquet", pa.table({"id": [1], "note": [b"\xff"]}), "column note .* not UTF-8"),
    ],
    ids=range(6),
)
def test_a_file_that_cannot_be_read_says_why(name, content, message):
    with pytest.raises(FileError, match=message):
        read(content, name)


NOON_NS = 1_782_820_800 * 10**9


@pytest.mark.parametrize(
    ("declared_type", "values", "wanted"),
    [
        ("DECIMAL(5, 2)", pa.array(map(Decimal, ["1.5", "0.0000001", "1000"])), [Decimal("1.5"), BAD, BAD]),
        ("DECIMAL(5, 2)", pa.array([0.1, 0.1 + 0.2, float("nan"), None]), [Decimal("0.1"), BAD, BAD, None]),
        ("DECIMAL(18, 2)", pa.array([Decimal(2**64 + 5).scaleb(-2)], pa.decimal128(38, 2)), [BAD]),
        ("DECIMAL(5, 2)", pa.array([Decimal("1.005")]), [BAD]),
        ("DECIMAL(5, 2)", pa.array([Decimal("1000.00")]), [BAD]),
        ("DECIMAL(18, 9)", pa.array([Decimal(2**55)], pa.decimal128(18, 0)), [BAD]),
        ("DECIMAL(5, 2)", pa.array([Decimal("-1.5"), None]), [Decimal("-1.5"), None]),
        ("TIMESTAMP", pa.array([2**62], pa.timestamp("us")), [BAD]),
        ("BIGINT", pa.array([1, 2**63], pa.uint64()), [1, BAD]),
        ("DOUBLE", pa.array([1e300, 0.1 + 0.2, float("inf")]), [1e300, 0.1 + 0.2, BAD]),
        ("BOOLEAN", pa.array([True, None]), [True, None]),
        ("BIGINT", pa.nulls(2), [None, None]),
        ("TEXT", pa.array([bytes(16)], pa.uuid()), ["00000000-0000-0000-0000-000000000000"]),
        ("TEXT", pa.array([" a ", "", None]).dictionary_encode(), [" a ", "", None]),
        ("TEXT", pa.array(["x" * (RECORD_BYTES_MAX + 1), "y"]), ["too_large", "y"]),
        ("DATE", pa.array([0, 3_000_000, 2**31 - 1], pa.date32()), [date(1970, 1, 1), BAD, BAD]),
        (
            "TIMESTAMP",
            pa.array([NOON_NS, NOON_NS + 1], pa.timestamp("ns", "Asia/Tokyo")),
            [datetime(2026, 6, 30, 12, tzinfo=UTC), BAD],
        ),
    ],
    ids=range(17),
)
def test_a_parquet_value_is_taken_exactly_or_rejected(declared_type, values, wanted):
    found = read(pa.table({"V": values}), "in.parquet", declared(f"CREATE STREAM s (v {declared_type})"))
    assert column("v", found) == wanted
    assert [line for _, line, _ in found] == list(range(1, len(wanted) + 1))


def test_a_rejected_parquet_row_keeps_its_values():
    table = pa.table({"id": range(20_000), "amount": [1.0] * 19_999 + [0.0005]})
    assert read(table, "in.parquet")[-1] == (BAD, 20_000, b'{"id":"19999","amount":"0.0005"}')


def written(folder, format, columns, rows):
    with OutputFolder(folder, format) as out:
        table = pa.Table.from_pylist(rows, pa.schema(each.arrow for each in columns))
        writer = out.create("v", columns)
        writer.write(table[:1].append_column("_event", [[0]]))
        writer.write(table[1:])
        out.publish()
    return folder / f"v.{format}"


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
def test_what_is_written_reads_back(tmp_path, format):
    element = declared(
        "CREATE STREAM s (n BIGINT, d DECIMAL(9,9), w DECIMAL(38,2), t TEXT, b BOOLEAN, x DOUBLE, y DATE, z TIMESTAMP)"
    )
    full = [
        -1,
        Decimal("1e-9"),
        Decimal("9" * 36),
        'a,"b"\né',
        False,
        -1e-7,
        date.min,
        datetime.max.replace(tzinfo=UTC),
    ]
    names = [each.name for each in element.columns]
    rows = [dict(zip(names, full, strict=True)), dict.fromkeys(names) | {"n": 0}] * 2
    found = read_path(written(tmp_path, format, element.columns, rows), element)
    assert [row for row, _, _ in found] == [row | {"_op": Op.UPSERT} for row in rows]
    assert duckdb.sql(f"FROM '{tmp_path}/v.{format}'").columns == names


def test_parquet_decimals_have_128_bits(tmp_path):
    path = written(tmp_path, "parquet", [Column("d", decimal(5, 2))], [{"d": Decimal(1)}])
    assert pq.read_schema(path).types == [pa.decimal128(5, 2)]


def test_text_stays_text_in_a_spreadsheet(tmp_path):
    cells = {"=1+1": "'=1+1", "@a": "'@a", "-2+3": "'-2+3", " +1": "' +1", "a;=1": '"a;=1"', "-1.5": "-1.5", "": '""'}
    rows = [{"=t": text, "d": Decimal("-1e-9")} for text in cells]
    path = written(tmp_path, "csv", [Column("=t", TEXT), Column("d", decimal(12, 9))], rows)
    assert path.read_text().splitlines() == ["'=t,d", *(f"{cell},-0.000000001" for cell in cells.values())]


def test_a_name_cannot_lead_out_of_the_folder(tmp_path):
    assert OutputFolder(tmp_path, "csv").path_of("../up") == tmp_path / "%2E.%2Fup.csv"


@pytest.mark.parametrize(
    ("name", "content"), [("in.csv", "id,ignored\n1,{}\n"), ("in.jsonl", '{{"id": 1, "ignored": "{}"}}\n')]
)
def test_a_part_counts_the_ignored_fields_that_its_originals_hold(tmp_path, name, content):
    (path := tmp_path / name).write_text(content.format("x" * 50_000))
    [(part, _)] = InputFile(PAYMENTS, path, Input()).parts()
    assert part.decoded.records.nbytes < 1000 and part.original_bytes > 50_000
