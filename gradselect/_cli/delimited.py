"""Text files, which may be gzipped, as cells with their line numbers."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

Record = tuple[int, list[str]]  # a line or row number, and its cells

DELIMITERS = (",", ";", "\t", "|")
MOST_LINE_BYTES = 64 << 20
# Past this size, a gzipped file may unpack to at most this many times its own. Real tables stay far below.
_UNCHECKED_BYTES, MOST_PACKING = 256 << 20, 600
_SAMPLE_BYTES = 1 << 17
_MARKED = ("utf-8-sig", "utf-16", "utf-32")
# Text is split this many characters at a time: more in a wide file, so that a block has a few dozen rows.
_LEAST_BLOCK, _BLOCK_PER_COLUMN, _MOST_BLOCK = 4 << 20, 256, 16 << 20
_LINE_END = b"\x1e"  # ASCII's record separator


@dataclass(frozen=True)
class Block:
    """Rows of one length."""

    lines: np.ndarray
    cells: pa.Array  # of text, row after row

    def column(self, place: int, rows: Any = slice(None)) -> pa.Array:
        return self.cells.take(np.arange(place, len(self.cells), len(self.cells) // len(self.lines))[rows])

    def columns(self, places: np.ndarray) -> pa.Array:
        """Their cells, row after row. The places are ascending."""
        wanted = np.zeros(len(self.cells) // len(self.lines), dtype=bool)
        wanted[places] = True
        return pc.filter(self.cells, np.tile(wanted, len(self.lines)))

    def records(self, width: int) -> Iterator[Record]:
        rows = self.cells.to_numpy(zero_copy_only=False).reshape(len(self.lines), -1)[:, :width]
        return zip(self.lines.tolist(), rows.tolist(), strict=True)


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file: {error}.") from error


def _scanned(path: Path) -> bytes:
    """Enforce the limits on size. Returns some bytes to tell the encoding by, from the first that isn't ASCII."""
    sample, size, line, most = b"", 0, 0, max(_UNCHECKED_BYTES, MOST_PACKING * path.stat().st_size)
    with unpacked(path) as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            size, end = size + len(block), max(block.rfind(b"\n"), block.rfind(b"\r"))
            line = line + len(block) if end < 0 else len(block) - end
            if line > MOST_LINE_BYTES:
                raise ValueError(f"{path} has a line of more than {MOST_LINE_BYTES >> 20} MiB, which is the limit.")
            if size > most:
                raise ValueError(f"{path} unpacks to more than {MOST_PACKING} times its size, which is the limit.")
            if len(sample) < _SAMPLE_BYTES and (sample or not block.isascii()):
                sample = (sample + block).lstrip(bytes(range(128)))[:_SAMPLE_BYTES]
    if not size:
        raise ValueError(f"{path} is empty.")
    return sample


def encoding_of(path: Path, asked: str | None) -> str:
    """A byte-order mark outranks the encoding that was asked for."""
    found = chardet.detect(_scanned(path), include_encodings=["utf-8", "cp1252", *_MARKED])["encoding"]
    encoding = found if str(found).lower() in _MARKED else asked or found
    try:
        if encoding:
            with _opened(path, encoding) as text:
                if "\0" not in text.read(1000):
                    return encoding
    except LookupError as error:
        raise ValueError(f"--encoding {asked!r} isn't an encoding that Python knows.") from error
    raise ValueError(f"{path} isn't CSV, TSV, Parquet, xlsx or svmlight. If it is UTF-16, pass --encoding utf-16-le.")


@contextmanager
def _opened(path: Path, encoding: str) -> Iterator[io.TextIOWrapper]:
    with unpacked(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
        try:
            yield text
        except UnicodeError as error:
            raise ValueError(f"{path} isn't CSV in {encoding} ({error}). Name its encoding with --encoding.") from error


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    delimiter: str

    def records(self) -> Iterator[Record]:
        with _opened(self.path, self.encoding) as text:
            yield from self._records(self._reader(text), 0, np.inf)

    def pieces(self, width: int, n_first: int) -> Iterator[Block | Iterator[Record]]:
        """The first lines as records. After them a block wherever each line is a row of this width, else records."""
        size = int(np.clip(_BLOCK_PER_COLUMN * width, _LEAST_BLOCK, _MOST_BLOCK))
        with _opened(self.path, self.encoding) as file:
            text, n_read = "".join(islice(file, n_first)), 0
            while text:
                if n_read and (cells := self._split(text, width)) is not None:
                    lines = n_read + 1 + np.arange(len(cells) // (width + 1))
                    yield Block(lines, cells)
                    n_read += len(lines)
                else:
                    own = list(io.StringIO(text, newline=""))
                    reader = self._reader(chain(own, file))  # a quoted cell may run on past this text
                    yield iter(list(self._records(reader, n_read, len(own))))
                    n_read += reader.line_num
                text = file.read(size) + file.readline()

    def _split(self, text: str, width: int) -> pa.Array | None:
        """The cells, with a mark after each row; or None, unless each line is a row of this width.

        pyarrow gets them as one column, a cell to a line: it takes 20 kB for each column of its own.
        """
        data, delimiter = text.encode(), self.delimiter.encode()
        if _LINE_END in data or (b'"' in data and b' "' in data):  # pyarrow takes no space before a quote
            return None
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        data = data if data.endswith(b"\n") else data + b"\n"
        marked = np.frombuffer(data.replace(b"\n", delimiter + _LINE_END + delimiter), np.uint8)
        stacked = marked ^ ((marked == ord(delimiter)) * np.uint8(ord(delimiter) ^ ord("\n")))  # a quick replace
        n_lines = (len(stacked) - len(data)) // 2
        try:
            cells = pyarrow.csv.read_csv(
                pa.py_buffer(stacked),
                pyarrow.csv.ReadOptions(column_names=["cells"], block_size=len(stacked) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True, ignore_empty_lines=False),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types={"cells": pa.string()}),
            )[0].combine_chunks()
        except pa.ArrowInvalid:
            return None
        ends = cells[width :: width + 1]
        if len(cells) != n_lines * (width + 1) or not pc.all(pc.equal(ends, _LINE_END.decode())).as_py():
            return None
        return pc.replace_substring(cells, "\n", self.delimiter) if b'"' in data else cells

    def _reader(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)

    @staticmethod
    def _records(reader: Any, n_above: int, n_lines: float) -> Iterator[Record]:
        line = 0
        try:
            while line < n_lines and (cells := next(reader, None)) is not None:
                yield n_above + line + 1, cells
                line = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"Line {n_above + line + 1} can't be read ({error}). Look there for a stray quote."
            ) from error
