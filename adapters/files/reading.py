"""Reads one whole file, in any format and compression, a part at a time."""

import codecs
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from io import BufferedReader
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING, BinaryIO

import msgspec
import pyarrow as pa

from postline.adapters.arrivals import Messages, Part
from postline.adapters.files.names import CODECS, FORMATS, codec_of, label
from postline.adapters.files.settings import LINE_FORMATS, Input
from postline.adapters.formats import Decoder, decoder, part, split_lines
from postline.adapters.formats.blocks import Chunk, FileError, blocks
from postline.adapters.formats.convert import Converter
from postline.adapters.formats.json_records import converter_of
from postline.adapters.formats.lines import count_lines
from postline.adapters.formats.payloads import joined
from postline.views.plan.program import Element

if TYPE_CHECKING:
    from postline.adapters.formats.csv_records import CsvReader

_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")
_ARRAY_BYTES_MAX, _ARRAY_ITEMS = 64 << 20, 1 << 14
_UTF_16 = re.compile(rb"\xff\xfe|\xfe\xff")


def content(file: BufferedReader, name: str) -> BufferedReader:
    """What an open file holds, decompressed. The file stays open when this is dropped."""
    if (codec := codec_of(name)) is None:
        return file
    return BufferedReader(pa.CompressedInputStream(open(file.fileno(), "rb", buffering=0, closefd=False), codec))


@contextmanager
def seekable(stream: BinaryIO) -> Iterator[BinaryIO]:
    if stream.seekable():
        yield stream
        return
    with TemporaryFile() as copy:
        shutil.copyfileobj(stream, copy)
        copy.seek(0)
        yield copy


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Whatever is wrong with a file's content becomes a FileError that names it. A failing disk stays an OSError."""
    try:
        yield
    except FileError as error:
        raise FileError(f"{label(path)}{f':{error.line}' if error.line else ''}: {error}") from None
    except (OSError, EOFError, UnicodeError, pa.ArrowException) as error:
        if getattr(error, "errno", None):
            raise
        raise FileError(f"{label(path)}: it cannot be read as {''.join(path.suffixes)}: {error}") from None


class Reader:
    """Reads any of one input's files. Its methods raise FileError."""

    def __init__(self, element: Element, settings: Input) -> None:
        self.element, self.settings = element, settings
        self._decoders: dict[str, Decoder] = {}

    @cached_property
    def _converter(self) -> Converter:
        return converter_of(self.element)

    def format(self, path: Path) -> str:
        if (format := self.settings.format_for(path.name)) is None:
            endings = f"{', '.join(FORMATS)}, and then perhaps {', '.join(CODECS)}"
            raise FileError(f"its name must end in {endings}. Or set its format in postline.toml.")
        return format

    def decoder(self, format: str) -> Decoder:
        if format not in self._decoders:
            self._decoders[format] = decoder(self.element, self.settings.reading(format))
        return self._decoders[format]

    def parts(self, path: Path, stream: BufferedReader, notes: list[str]) -> Iterator[Part]:
        """`notes` gathers what was skipped or assumed."""
        format, settings = self.format(path), self.settings
        if settings.encoding and format in (*LINE_FORMATS, "csv"):
            stream = BufferedReader(pa.transcoding_input_stream(pa.PythonFile(stream, "r"), settings.encoding, "utf-8"))
        if format in (*LINE_FORMATS, "csv") and _UTF_16.match(stream.peek(2)):
            raise FileError("it is in UTF-16. Save it as UTF-8, or give utf-16 as its encoding.")
        if format in LINE_FORMATS and _JSON_ARRAY.match(stream.peek(1)):
            yield from self._json_array(path, stream, format)
        elif format in LINE_FORMATS:
            yield from self._json_lines(path, stream, format)
        elif format == "csv":
            yield from (part_of(path, chunk) for chunk in self.csv(notes).read(stream))
        elif format == "parquet":
            from postline.adapters.formats.parquet_records import read_parquet

            with seekable(stream) as file:
                yield from (
                    part_of(path, chunk)
                    for chunk in read_parquet(self.element, self._converter, file, notes, settings.columns)
                )
        else:
            notes += getattr(self.decoder(format), "notes", ())
            yield from self._records(path, stream, format)

    def csv(self, notes: list[str]) -> "CsvReader":
        from postline.adapters.formats.csv_records import CsvReader

        settings = self.settings
        return CsvReader(
            self.element, self._converter, notes, settings.columns, settings.decimal_mark, settings.date_order
        )

    def decode(self, format: str, path: Path, messages: Messages, numbers: pa.Array, before: int) -> Part:
        decoded = self.decoder(format).decode(messages)
        return part(decoded, messages, partial(_positions, path, numbers, before))

    def _json_lines(self, path: Path, stream: BufferedReader, format: str) -> Iterator[Part]:
        before = 0
        for block, _ in blocks(stream):
            messages, numbers = split_lines(block)
            if len(messages):
                yield self.decode(format, path, messages, numbers, before)
            before += count_lines(block, messages, numbers)

    def _json_array(self, path: Path, stream: BufferedReader, format: str) -> Iterator[Part]:
        text = stream.read(_ARRAY_BYTES_MAX + 1).removeprefix(codecs.BOM_UTF8)
        cure = "Write one object a line, as `jq -c '.[]'` does."
        if stream.read(1) or len(text) > _ARRAY_BYTES_MAX:
            raise FileError(f"it is one JSON array of over {_ARRAY_BYTES_MAX >> 20} MiB. {cure}")
        try:
            items = msgspec.json.decode(text, type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            raise FileError(f"it starts as a JSON array, but is not one: {error}. {cure}") from None
        for before in range(0, len(items), _ARRAY_ITEMS):
            messages = joined([bytes(item) for item in items[before : before + _ARRAY_ITEMS]])
            yield self.decode(format, path, messages, pa.arange(1, len(messages) + 1), before)

    def _records(self, path: Path, stream: BufferedReader, format: str) -> Iterator[Part]:
        before = 0
        with seekable(stream) if format == "avro" else nullcontext(stream) as file:
            for messages in self.decoder(format).read(file):  # type: ignore[attr-defined]
                yield self.decode(format, path, messages, pa.arange(1, len(messages) + 1), before)
                before += len(messages)


def part_of(path: Path, chunk: Chunk) -> Part:
    positions = partial(_positions, path, chunk.lines, 0)
    return Part(chunk.decoded, chunk.originals, positions, original_bytes=chunk.original_bytes)


def _positions(path: Path, numbers: pa.Array, before: int, rows: pa.Array) -> pa.Array:
    name = label(path)
    return pa.array([f"{name}:{before + number}" for number in numbers.take(rows).to_pylist()], pa.string())


class InputFile:
    """A file that is named to a batch, which may be a pipe. Raises FileError, here and while reading."""

    def __init__(self, element: Element, path: Path, settings: Input | None = None) -> None:
        self.element, self.path = element, path
        self.notes: list[str] = []
        self._reader = Reader(element, settings or Input())
        with naming(path):
            if not path.exists() or path.is_dir():
                raise FileError("there is no such file.")
            self._reader.format(path)
        self.size = path.stat().st_size

    def parts(self) -> Iterator[tuple[Part, int]]:
        """The records in order, each lot with about how many bytes of the file have been read."""
        is_empty = True
        with naming(self.path), self.path.open("rb") as file:
            for each in self._reader.parts(self.path, content(file, self.path.name), self.notes):
                is_empty = False
                yield each, file.tell() if file.seekable() else 0
        if is_empty:
            self.notes.append("it holds no records")
