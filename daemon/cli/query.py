"""`postline query`: answer one SELECT over a running service's windows and streams."""

import argparse
import sys
from collections.abc import Mapping, Sequence

import msgspec

from postline.daemon.cli import remote
from postline.daemon.cli.tables import printable, table
from postline.daemon.client import Client, Refused
from postline.daemon.errors import UserError

_ROW = msgspec.json.Decoder(dict[str, msgspec.Raw])
_Cells = Mapping[str, str | None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("sql", metavar="SQL", help="one SELECT, or - to read it from standard input")
    parser.add_argument("--format", choices=("table", "json", "csv"), help="how to print the rows (default: table)")
    remote.add_as_of(parser)
    remote.add_options(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.json and arguments.format not in (None, "json"):
        raise UserError(f"Give --json or --format {arguments.format}, not both.")
    try:
        sql = sys.stdin.buffer.read().decode("utf-8-sig") if arguments.sql == "-" else arguments.sql.encode().decode()
    except UnicodeError:
        raise UserError("The query is not UTF-8 text.") from None
    try:
        _, types, lines = Client(arguments.url).query_lines(sql, as_of=arguments.as_of)
    except Refused as refusal:  # It may quote a value from an event.
        raise UserError("\n".join(map(printable, str(refusal).split("\n")))) from None
    if arguments.json or arguments.format == "json":
        sys.stdout.buffer.write(lines)
        return 0
    rows = [{name: _cell(value) for name, value in row.items()} for row in _ROW.decode_lines(lines)]
    if arguments.format == "csv":
        _print_csv(types, rows)
    else:
        print(table(rows) if rows else "No rows.")
    return 0


def _cell(value: msgspec.Raw) -> str | None:
    """Numbers and lists stay as JSON spells them."""
    text = bytes(value).decode()
    return msgspec.json.decode(text, type=str | None) if text == "null" or text[0] == '"' else text


def _print_csv(types: Mapping[str, str], rows: Sequence[_Cells]) -> None:
    import pyarrow as pa

    from postline.adapters.formats.csv_output import csv_header, csv_lines
    from postline.views.plan.types import DOUBLE, TEXT, Column

    columns = [Column(name, DOUBLE if kind == "DOUBLE" else TEXT) for name, kind in types.items()]
    sys.stdout.buffer.write(csv_header(columns))
    if rows:
        texts = pa.RecordBatch.from_pylist(rows, pa.schema((name, pa.string()) for name in types))
        sys.stdout.buffer.write(csv_lines(columns, texts.cast(pa.schema(column.arrow for column in columns))))
