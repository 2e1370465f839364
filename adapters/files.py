"""Files as the inputs and outputs of a batch. An input's name tells its format. Outputs appear whole, or not at all."""

import gzip
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from io import BufferedIOBase, BufferedReader
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, Self

import pyarrow as pa

from postline.adapters.arrivals import Part
from postline.adapters.formats import decoder, split_lines
from postline.adapters.formats.blocks import Chunk, FileError, blocks
from postline.adapters.formats.writers import WRITERS, Writer
from postline.views.plan.program import Element
from postline.views.plan.types import Column

_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "csv",
    ".parquet": "parquet",
}
_JSON_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*\{")


class InputFile:
    """Raises FileError, here and while reading. `notes` gathers what was skipped or assumed."""

    def __init__(
        self, element: Element, path: Path, decimal_mark: str | None = None, date_order: str | None = None
    ) -> None:
        self.element, self.path = element, path
        self.notes: list[str] = []
        self._decimal_mark, self._date_order = decimal_mark, date_order
        name = path.name.lower()
        self._is_gzip, self._format = name.endswith(".gz"), _FORMATS.get(Path(name.removesuffix(".gz")).suffix)
        if not path.exists() or path.is_dir():
            raise FileError(f"{path}: there is no such file.")
        if self._format is None or (self._is_gzip and self._format == "parquet"):
            raise FileError(f"{path}: its name must end in {', '.join(_FORMATS)}, or for text in one of those and .gz.")
        self.size = path.stat().st_size

    def parts(self) -> Iterator[tuple[Part, int]]:
        """The records in order, each lot with how many bytes of the file have been read."""
        label = os.fsencode(self.path).decode(errors="replace")
        try:
            with self.path.open("rb") as file:
                chunk = None
                for chunk, done in self._chunks(file):
                    yield Part(chunk.decoded, chunk.originals, partial(_positions, label, chunk)), done
                if chunk is None:
                    self.notes.append("it holds no records")
        except FileError as error:
            raise FileError(f"{label}{f':{error.line}' if error.line else ''}: {error}") from None
        except (OSError, EOFError, zlib.error, pa.ArrowInvalid) as error:
            raise FileError(f"{label}: it cannot be read as {''.join(self.path.suffixes)}: {error}") from None

    def _chunks(self, file: BufferedReader) -> Iterator[tuple[Chunk, int]]:
        if self._format == "parquet":
            from postline.adapters.formats.parquet_records import read_parquet

            return ((chunk, int(share * self.size)) for chunk, share in read_parquet(self.element, file, self.notes))
        text = gzip.GzipFile(fileobj=file) if self._is_gzip else file
        if self._format == "csv":
            from postline.adapters.formats.csv_records import read_csv

            chunks = read_csv(self.element, text, self.notes, self._decimal_mark, self._date_order)
        else:
            chunks = _read_json_lines(self.element, text)
        return ((chunk, file.tell() if file.seekable() else 0) for chunk in chunks)


def _read_json_lines(element: Element, file: BufferedIOBase) -> Iterator[Chunk]:
    json, before = decoder(element), 0
    for block, _ in blocks(file):
        if not before and _JSON_ARRAY.match(block):
            raise FileError("it is one JSON array. Write one object a line, as `jq -c '.[]'` does.")
        messages, lines = split_lines(block)
        end = 0
        if len(messages):
            yield Chunk(json.decode(messages), messages.take, lines, before)
            before, end = before + lines[-1].as_py() - 1, messages.ends[-1].as_py()
        before += bytes(block[end:]).count(b"\n")


def _positions(label: str, chunk: Chunk, rows: pa.Array) -> pa.Array:
    return pa.array(
        [f"{label}:{chunk.lines_before + line}" for line in chunk.lines.take(rows).to_pylist()], pa.string()
    )


class OutputFolder:
    """Files are written aside, and moved in by `publish`. Leaving the `with` block before that discards them."""

    def __init__(self, folder: Path, format: str) -> None:
        self._folder, self._format = folder, format
        self._files: dict[str, tuple[BinaryIO, Writer]] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        self._folder.mkdir(parents=True, exist_ok=True)
        self._aside = Path(self._cleanup.enter_context(TemporaryDirectory(dir=self._folder, prefix=".unfinished-")))
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            while self._files:
                self._files.popitem()[1][1].finish()

    def path_of(self, name: str) -> Path:
        safe = re.sub(r"[%/\\\0]|^\.", lambda match: f"%{ord(match[0]):02X}", name)
        return self._folder / f"{safe}.{self._format}"

    def create(self, name: str, columns: Sequence[Column]) -> Writer:
        file = self._cleanup.enter_context((self._aside / self.path_of(name).name).open("wb"))
        self._files[name] = file, WRITERS[self._format](columns, file)
        return self._files[name][1]

    def publish(self) -> None:
        files, self._files = self._files, {}
        for file, writer in files.values():
            writer.finish()
            os.fsync(file.fileno())
        for name in files:
            (self._aside / self.path_of(name).name).replace(self.path_of(name))
