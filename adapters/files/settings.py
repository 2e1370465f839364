"""The tables of `type = "files"`."""

import codecs
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from postline.adapters.contract import SettingsError
from postline.adapters.files.names import FORMATS, codec_of, format_of
from postline.adapters.formats import Reading
from postline.views.plan.program import Element
from postline.views.plan.types import Kind

LINE_FORMATS = ("json", "debezium")
SPELLING = ("format", "columns", "decimals", "copybook", "framing", "floats", "encoding", "decimal_mark", "date_order")
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=86_400)]


class Input(msgspec.Struct, kw_only=True):
    watch: Path | None = None
    pattern: str | None = None
    follow: Path | None = None
    rotated: str | None = None
    settle_seconds: _Seconds = 2.0
    format: Literal["json", "jsonl", "csv", "parquet", "arrow", "avro", "debezium", "copybook"] | None = None
    columns: dict[str, str] = {}
    decimals: dict[str, Annotated[int, msgspec.Meta(ge=-1000, le=1000)]] | Literal["string"] = {}
    copybook: Path | None = None
    framing: Literal["fixed", "lines", "rdw"] | None = None
    floats: Literal["ibm", "ieee"] | None = None
    encoding: str | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    date_order: Literal["dmy", "mdy"] | None = None

    def format_for(self, name: str) -> str | None:
        """The one that is set, or else the one that a file's name tells."""
        if self.format:
            return "json" if self.format == "jsonl" else self.format
        return "copybook" if self.copybook else format_of(name)

    def reading(self, format: str) -> Reading:
        """For a format that messages have too. CSV and Parquet hold fields by name, as JSON does."""
        return Reading(
            format="json" if format in ("csv", "parquet") else format,  # type: ignore[arg-type]
            columns=self.columns,
            decimals=self.decimals,
            copybook=self.copybook,
            framing=self.framing,
            floats=self.floats,
            encoding=self.encoding if format == "copybook" else None,
        )

    def check(self, element: Element, path: Sequence[str]) -> None:
        if (self.watch is None) == (self.follow is None):
            raise SettingsError('Give either watch = "FOLDER" or follow = "FILE".', *path)
        for setting, pattern, way in (("pattern", self.pattern, "watch"), ("rotated", self.rotated, "follow")):
            if pattern is not None and (getattr(self, way) is None or "/" in pattern):
                raise SettingsError(f"This goes with {way}, and matches names within one folder.", *path, setting)
        format = self.format_for(self.follow.name if self.follow else "")
        if self.follow and (format not in (*LINE_FORMATS, "csv") or codec_of(self.follow.name) or self.encoding):
            cure = 'Set format to "jsonl", "csv" or "debezium", or watch its folder.'
            raise SettingsError(f"Only plain lines of UTF-8 can be followed. {cure}", *path, "follow")
        self.check_spelling(element, path)

    def check_spelling(self, element: Element, path: Sequence[str]) -> None:
        format = self.format_for("")
        if self.encoding and format != "copybook":
            _check_encoding(self.encoding, *path, "encoding")
        self.reading(format if format and format not in FORMATS.values() else "json").check(element, path)


class Output(msgspec.Struct, kw_only=True):
    folder: Path
    format: Literal["jsonl", "csv", "parquet"] = "jsonl"
    compression: Literal["gzip", "zstd", "bz2", "lz4"] | None = None
    partition_by: str | None = None
    roll_seconds: _Seconds = 10.0
    roll_bytes: Annotated[int, msgspec.Meta(ge=1)] = 128 << 20

    def check(self, element: Element, path: Sequence[str]) -> None:
        if self.compression and self.format == "parquet":
            raise SettingsError("Parquet is compressed already.", *path, "compression")
        if self.partition_by is not None and element.is_window:
            raise SettingsError(f"{element.name} is a window, which is written as one file.", *path, "partition_by")
        if self.partition_by is not None and self.date_column(element) is None:
            message = f"{element.name} has no DATE or TIMESTAMP column {self.partition_by}."
            raise SettingsError(message, *path, "partition_by")

    def date_column(self, element: Element) -> str | None:
        dated = (each.name for each in element.visible_columns if each.type.kind in (Kind.DATE, Kind.TIMESTAMP))
        return next((name for name in dated if name.lower() == (self.partition_by or "").lower()), None)


class Settings(msgspec.Struct):
    inputs: dict[str, Input] = {}
    outputs: dict[str, Output] = {}


def _check_encoding(encoding: str, *path: str) -> None:
    try:
        "a".encode(codecs.lookup(encoding).name)
    except LookupError:
        raise SettingsError(f"There is no encoding {encoding}. Windows saves cp1252 and utf-16.", *path) from None
