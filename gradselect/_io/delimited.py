"""Text files, which may be gzipped, as cells with their line numbers."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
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

from gradselect._dataset.text_parsing import Block, Record

DELIMITERS = (",", ";", "\t", "|")
MAX_LINE_BYTES = 64 << 20
# A gzipped file may unpack to this many times its own size. Real tables stay far below.
MAX_PACKING = 600
# Below this unpacked size, any packing is harmless.
_UNCHECKED_BYTES = 256 << 20

# The encodings in which spreadsheets save text.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "gb18030", "cp932", "cp949"),
)
_ASCII = bytes(range(128))

# Text is split this many characters at a time.
_MIN_BLOCK = 4 << 20
# A wide file gets larger blocks, so that each has a few dozen rows.
_BLOCK_PER_COLUMN = 256
_MAX_BLOCK = 16 << 20

_FIGURE = re.compile(r"\s*(?:[-+]?\d[\d.,:/eE+-]*|NA)?\s*")
_LINE_END = b"\x1e"  # ASCII's record separator


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """Open a file's bytes, through gzip if it is packed."""
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file: {error}.") from error


def check_size(path: Path) -> int:
    """Enforce the limits on size, and return the number of ASCII bytes before the first other one, or 0 if none."""
    most_bytes = max(_UNCHECKED_BYTES, MAX_PACKING * path.stat().st_size)
    n_bytes = 0
    line_bytes = 0
    n_ascii = None
    with unpacked(path) as file:
        for block in iter(partial(file.read, 1 << 20), b""):
            n_bytes += len(block)
            line_end = max(block.rfind(b"\n"), block.rfind(b"\r"))
            line_bytes = line_bytes + len(block) if line_end < 0 else len(block) - line_end
            if line_bytes > MAX_LINE_BYTES:
                raise ValueError(f"{path} has a line of more than {MAX_LINE_BYTES >> 20} MiB, which is the limit.")
            if n_bytes > most_bytes:
                raise ValueError(f"{path} unpacks to more than {MAX_PACKING} times its size, which is the limit.")
            if n_ascii is None and not block.isascii():
                n_ascii = n_bytes - len(block.lstrip(_ASCII))
    if not n_bytes:
        raise ValueError(f"{path} is empty.")
    return n_ascii or 0


def encoding_of(path: Path, asked: str | None) -> str:
    """Check a file's size, and return Python's name for the encoding that was asked for, or else for chardet's."""
    n_ascii = check_size(path)
    encoding = asked
    if encoding is None:
        with unpacked(path) as file:
            file.seek(n_ascii - n_ascii % 1024)  # ASCII says nothing of the encoding
            encoding = chardet.detect(file.read(1 << 18), include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError(f"{path} isn't CSV, TSV, Parquet, xlsx or svmlight. If it is text, name its --encoding.")
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ValueError(f"--encoding {asked!r} isn't an encoding that Python knows.") from error
    return codecs.lookup(encoding).name.removesuffix("-sig")  # `TextFile` minds the mark


@dataclass(frozen=True)
class TextFile:
    """One way to read a file as cells."""

    path: Path
    encoding: str
    delimiter: str
    is_guessed: bool = False  # whether the encoding is

    @property
    def mark(self) -> bytes:
        """UTF-8's byte-order mark, if the file starts with it. It is no text, whatever the encoding."""
        with unpacked(self.path) as file:
            return codecs.BOM_UTF8 if file.read(3) == codecs.BOM_UTF8 else b""

    @contextmanager
    def _opened(self) -> Iterator[io.TextIOWrapper]:
        with unpacked(self.path) as file:
            file.read(len(self.mark))
            with io.TextIOWrapper(file, self.encoding, newline="") as text:
                try:
                    yield text
                except UnicodeError as error:
                    raise ValueError(
                        f"{self.path} isn't CSV in {self.encoding} ({error}). Name its encoding with --encoding."
                    ) from error

    def records(self) -> Iterator[Record]:
        """Yield each record's first line number and its cells."""
        with self._opened() as text:
            yield from self._records(self._reader(text), 0, np.inf)

    def verbatim(self) -> Iterator[tuple[int, list[str], str]]:
        """Yield each record's first line number, its cells with their quotes and spaces, and its line ending."""
        delimiter = re.escape(self.delimiter)
        cell = re.compile(rf'( *"[^"]*(?:""[^"]*)*"|[^{delimiter}]*){delimiter}')
        lines: list[str] = []

        def remembered(text: Iterable[str]) -> Iterator[str]:
            for line in text:
                lines.append(line)
                yield line

        with self._opened() as text:
            for number, _ in self._records(self._reader(remembered(text)), 0, np.inf):
                whole = "".join(lines)
                lines.clear()
                record = whole.rstrip("\r\n")
                cells = cell.findall(record + self.delimiter) if '"' in record else record.split(self.delimiter)
                yield number, cells, whole[len(record) :]

    def pieces(self, width: int, n_first: int) -> Iterator[Block | Iterator[Record]]:
        """Yield the first lines as records. Then yield a block wherever each line is a row, and records elsewhere."""
        size = int(np.clip(_BLOCK_PER_COLUMN * width, _MIN_BLOCK, _MAX_BLOCK))
        with self._opened() as file:
            text = "".join(islice(file, n_first))
            n_read = 0
            while text:
                cells = self._split(text, width) if n_read else None
                if cells is not None:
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
        """Return the cells, with a mark after each row; or None, unless each line is a row of this width.

        pyarrow gets them as one column, a cell to a line: it takes 20 kB for each column of its own.
        """
        data = text.encode()
        delimiter = self.delimiter.encode()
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
        if pc.max(pc.binary_length(cells)).as_py() > csv.field_size_limit():
            return None
        return pc.replace_substring(cells, "\n", self.delimiter) if b'"' in data else cells

    def _reader(self, lines: Any) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)

    def _records(self, reader: Any, n_above: int, n_lines: float) -> Iterator[Record]:
        """Yield the records that start in the reader's first ``n_lines``. ``n_above`` lines came before those."""
        while reader.line_num < n_lines:
            first = n_above + reader.line_num + 1
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise ValueError(_explained(error, first, n_above + reader.line_num)) from error
            if cells is None:
                return
            last = n_above + reader.line_num
            if last > first and self._swallows_rows(cells):
                raise ValueError(
                    f'Line {first} opens a quote (") that only line {last} closes, so the rows between would become '
                    "one cell. Remove the quotes, or quote whole cells."
                )
            yield first, cells

    def _swallows_rows(self, cells: list[str]) -> bool:
        """Tell whether the lines of one record are each a row.

        They must be equally long. Prose has commas but no tabs, so without tabs they also need numbers in one place.
        """
        rows = [[""]]
        for cell in cells:
            first, *others = re.split(r"[\r\n]+", cell)
            rows[-1][-1:] = first.split(self.delimiter) if others else [first]
            rows += [line.split(self.delimiter) for line in others]
            rows[-1].append("")
        rows[-1].pop()
        if len(set(map(len, rows))) > 1 or len(rows[0]) < 2:
            return False
        columns = zip(*rows, strict=True)
        return self.delimiter == "\t" or any(
            all(map(_FIGURE.fullmatch, column)) and column[0] and column[-1] for column in columns
        )


def _explained(error: csv.Error, first: int, last: int) -> str:
    """Name the cause of an error in a record that starts in line ``first``, and was read up to line ``last``."""
    if "field limit" not in str(error):
        return f"Line {first} can't be read ({error}). Look there for a stray quote."
    cause = f"Line {first} has a cell of more than {csv.field_size_limit():,} characters, which is the limit."
    if last > first:
        return f"{cause} It goes on to line {last} or beyond. Shorten it, or close it where it should end."
    return f"{cause} Shorten it."
