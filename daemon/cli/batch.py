"""`postline batch`: run a program over files or adapters, and print a control report."""

from __future__ import annotations

import argparse
import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from postline.daemon.cli.tables import printable, table
from postline.daemon.errors import UserError

if TYPE_CHECKING:
    from postline.daemon.batch.report import Report
    from postline.daemon.batch.request import Batch

_NOT_ALL_POSTED = 3
_THREADS_MAX, _SPARK_SHARDS_MAX = 256, 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits 0, or 3 if anything was rejected or is still parked, or 1 if nothing could be written."
    parser.add_argument("folder", type=Path, metavar="DIR", help="the program")
    parser.add_argument("files", nargs="*", metavar="NAME=FILE", help="an input and a file of it, such as a=a.csv.gz")
    for option, way, help in (
        ("--from", "sources", "read these adapters' inputs too, to their present ends"),
        ("--to", "sinks", "publish to these adapters too"),
    ):
        parser.add_argument(
            option, dest=way, action="extend", type=_names, default=[], metavar="ADAPTER,...", help=help
        )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="where to write a file for each output")
    parser.add_argument(
        "--format", choices=["csv", "jsonl", "parquet"], default="csv", help="of outputs (default: csv)"
    )
    parser.add_argument("--only", type=_names, metavar="VIEW,...", help="write only these")
    parser.add_argument(
        "--sort", action="append", default=[], metavar="VIEW=COLUMN[:desc],...", help="the order of a file's rows"
    )
    parser.add_argument("--show-local", action="store_true", help="write LOCAL elements too, to debug them")
    parser.add_argument("--decimal-mark", choices=["point", "comma"], help="for CSV that does not show what 1,234 is")
    parser.add_argument("--date-order", choices=["dmy", "mdy"], help="for CSV that does not show what 01/02/2026 is")
    parser.add_argument("--encoding", help="of text that is not UTF-8, such as cp1252 or utf-16")
    parser.add_argument("--workers", type=int, metavar="N", help="split the program into N shards, each on a thread")
    parser.add_argument("--spark", metavar="URL", help="run the shards on Spark, such as spark://master:7077")
    parser.add_argument(
        "--spark-folder", type=Path, metavar="DIR", help="a folder that Spark's workers share (default: --out)"
    )
    parser.add_argument("--json", action="store_true", help="print the control report as JSON")


def run(arguments: argparse.Namespace) -> int:
    from postline.adapters.files.output_folder import OutputFolder
    from postline.adapters.formats.blocks import FileError
    from postline.daemon.batch.running import run_batch
    from postline.daemon.code_cache import use_code_cache
    from postline.views.locals import CannotShow

    use_code_cache()
    if not arguments.files and not arguments.sources:
        raise UserError("name what to read: NAME=FILE, such as payments=june.csv, or --from ADAPTER.")
    most = _THREADS_MAX if arguments.spark is None else _SPARK_SHARDS_MAX
    if arguments.workers is not None and not 1 <= arguments.workers <= most:
        raise UserError(f"--workers takes a number from 1 to {most:,}.")
    if arguments.spark_folder and arguments.spark is None:
        raise UserError("--spark-folder is for --spark URL. Give that, or leave it out.")
    try:
        batch = _batch(arguments)
        with _progress(sum(file.size for file in batch.files)) as advance:
            report = run_batch(batch, OutputFolder(arguments.out, arguments.format), advance)
    except (FileError, CannotShow) as error:
        raise UserError(str(error)) from None
    print(json.dumps(asdict(report), indent=2) if arguments.json else _as_text(report))
    return 0 if report.is_clean else _NOT_ALL_POSTED


def _batch(arguments: argparse.Namespace) -> Batch:
    from postline.adapters.files.reading import InputFile
    from postline.daemon.batch.request import Batch, input_named, order_named, outputs_named
    from postline.daemon.batch.settings import BatchSettings
    from postline.daemon.configuration import load_program
    from postline.views.locals import with_local_streams

    program = load_program(arguments.folder)
    program = with_local_streams(program) if arguments.show_local else program
    outputs = outputs_named(program, arguments.only, arguments.show_local)
    settings = BatchSettings(arguments.folder, program, os.environ)
    options = {name: value for name in ("decimal_mark", "date_order", "encoding") if (value := vars(arguments)[name])}
    named = [(input_named(program, name), path) for name, path in map(_name_and_path, arguments.files)]
    sources, sinks = list(dict.fromkeys(arguments.sources)), list(dict.fromkeys(arguments.sinks))
    from_files = {element.name for element, _ in named}
    return Batch(
        program,
        arguments.folder,
        files=[InputFile(element, path, settings.spelling(element, path, options)) for element, path in named],
        window_sources=settings.sources(sources, from_files, of_windows=True),
        stream_sources=settings.sources(sources, from_files, of_windows=False),
        outputs=outputs,
        orders=dict(order_named(outputs, each) for each in arguments.sort),
        sinks=settings.sinks(sinks, arguments.only and {element.name for element in outputs}),
        workers=arguments.workers,
        spark=arguments.spark,
        spark_folder=arguments.spark_folder,
    )


def _names(argument: str) -> list[str]:
    return [name.strip() for name in argument.split(",")]


def _name_and_path(argument: str) -> tuple[str, Path]:
    name, _, path = argument.partition("=")
    if not name or not path:
        raise UserError(f"{argument}: name the input and its file as NAME=FILE, such as payments=june.csv.")
    return name, Path(path).expanduser()


@contextmanager
def _progress(total_bytes: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True, refresh_per_second=5) as progress:
        task = progress.add_task("Posting", total=total_bytes)
        yield lambda done: progress.update(task, completed=done)


def _as_text(report: Report) -> str:
    tables = [
        table([asdict(row) for row in rows])
        for rows in (report.inputs, report.lookups, report.views, report.sinks)
        if rows
    ]
    endings = []
    if rejected := sum(each.rejected for each in report.inputs):
        endings.append(f"{rejected:,} rejected: see {report.rejects_file}")
    for name, count in report.generated_rejects.items():
        endings.append(f"{count:,} rejected that a clock generated in {name}: see {report.rejects_file}")
    if report.values_nulled:
        endings.append(f"{report.values_nulled:,} values could not be computed after an expiry, and were left NULL")
    if report.parked_file:
        endings.append(f"{sum(each.parked for each in report.inputs):,} still parked: see {report.parked_file}")
    paragraphs = [report.notes, [*endings, *(f"  {example}" for example in report.examples)]]
    return "\n\n".join(tables + ["\n".join(map(printable, lines)) for lines in paragraphs if lines])
