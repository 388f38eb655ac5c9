"""Text files, which may be gzipped, as cells with their line numbers.

``check_size_and_encoding`` enforces the limits and guesses the encoding. A ``TextFile`` then splits the text in two
ways. Python's ``csv`` module reads it record by record, and defines what is right. pyarrow is much faster, and splits
whole blocks of text wherever it gives the same cells.
"""

import codecs
import csv
import gzip
import io
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import chardet
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gradselect._dataset.text_parsing import Block, Record

# These are tried. If several give the header equally many cells, the first wins.
DELIMITERS = (",", ";", "\t", "|")

# A longer line is refused, since a line is held in memory whole.
MAX_LINE_BYTES = 64 << 20
# A gzipped file may unpack to this many times its own size. Real tables stay far below.
MAX_COMPRESSION_RATIO = 600
# Below this unpacked size, any ratio is harmless.
_UNCHECKED_BYTES = 256 << 20
# The limits are checked after each read of this size, so they are enforced before much memory is taken.
_READ_BYTES = 1 << 20
# Every gzip file starts with these bytes, whatever its name is.
_GZIP_START = b"\x1f\x8b"

# The guess is among the encodings in which spreadsheets save text.
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_CODE_PAGES = ("cp1250", "cp1251", "cp1252", "cp1253", "cp1254", "cp1255", "cp1256", "gb18030", "cp932", "cp949")
# It rests on this many bytes, so that it takes no longer for a large file.
_ENCODING_SAMPLE_BYTES = 1 << 18
# Those start at a multiple of this, which keeps a byte-order mark, and never cuts a unit of UTF-16 or UTF-32.
_ENCODING_SAMPLE_ALIGNMENT = 1024
# Stripping these from some bytes leaves the first that isn't ASCII.
_ASCII_BYTES = bytes(range(128))

# Text is split at least this many characters at a time, since each block has a fixed cost.
_MIN_BLOCK = 4 << 20
# A wide file gets this many for each column, so that a block has a few dozen rows.
_BLOCK_PER_COLUMN = 256
# It never gets more than this, since a block is copied several times in memory.
_MAX_BLOCK = 16 << 20

# In a block's cells, this one follows each row. It is ASCII's record separator.
_ROW_END = b"\x1e"
# This matches a cell that looks like a number, a date or a time, or that is missing.
_NUMERIC_CELL = re.compile(r"\s*(?:[-+]?\d[\d.,:/eE+-]*|NA)?\s*")


@dataclass(frozen=True)
class TextFile:
    """One way to read a file as cells: with this encoding and this delimiter.

    A *record* is a row's cells, with the number of its first line. It spans several lines if a quoted cell does.
    """

    path: Path
    encoding: str
    delimiter: str
    is_encoding_guessed: bool = False

    @property
    def byte_order_mark(self) -> bytes:
        """UTF-8's byte-order mark if the file starts with it, or else nothing. It is no text, whatever the encoding."""
        with unpacked(self.path) as file:
            start = file.read(len(codecs.BOM_UTF8))
        return start if start == codecs.BOM_UTF8 else b""

    def records(self) -> Iterator[Record]:
        """Yield all records."""
        with self._open() as file:
            yield from self._read_records(self._csv_reader(file))

    def verbatim(self) -> Iterator[tuple[int, list[str], str]]:
        """Yield each record's first line number, its cells with their quotes and spaces, and its line ending."""
        delimiter = re.escape(self.delimiter)
        quoted_cell = r' *"[^"]*(?:""[^"]*)*"'  # Inside it, a quote is doubled.
        cell_pattern = re.compile(rf"({quoted_cell}|[^{delimiter}]*){delimiter}")
        # The csv module only tells where a record ends. We keep the lines that it took, and split them ourselves.
        lines_of_record: list[str] = []

        def remember(lines: Iterable[str]) -> Iterator[str]:
            for line in lines:
                lines_of_record.append(line)
                yield line

        with self._open() as file:
            for first_line, _ in self._read_records(self._csv_reader(remember(file))):
                with_ending = "".join(lines_of_record)
                lines_of_record.clear()
                text = with_ending.rstrip("\r\n")
                cells = cell_pattern.findall(text + self.delimiter) if '"' in text else text.split(self.delimiter)
                yield first_line, cells, with_ending[len(text) :]

    def segments(self, width: int, n_first_lines: int) -> Iterator[Block | Iterator[Record]]:
        """Yield the whole file, a few megabytes at a time.

        A segment is a block if each of its lines is a row of ``width`` cells, and otherwise a run of records. The first
        ``n_first_lines``, which hold the header, always come as records.
        """
        n_characters = int(np.clip(_BLOCK_PER_COLUMN * width, _MIN_BLOCK, _MAX_BLOCK))
        with self._open() as file:
            text = "".join(islice(file, n_first_lines))
            n_lines_read = 0
            while text:
                cells = _split_quickly(text, self.delimiter, width) if n_lines_read > 0 else None
                if cells is not None:
                    n_rows = len(cells) // (width + 1)
                    yield Block(n_lines_read + 1 + np.arange(n_rows), cells)
                    n_lines_read += n_rows
                else:
                    lines = list(io.StringIO(text, newline=""))
                    reader = self._csv_reader(chain(lines, file))  # A quoted cell may run on past this text.
                    records = list(self._read_records(reader, n_lines_read, max_lines=len(lines)))
                    yield iter(records)
                    n_lines_read += reader.line_num
                text = file.read(n_characters) + file.readline()  # up to the end of a line

    @contextmanager
    def _open(self) -> Iterator[io.TextIOWrapper]:
        """Open the text after any byte-order mark, with its line endings as they are."""
        with unpacked(self.path) as file:
            file.read(len(self.byte_order_mark))
            with io.TextIOWrapper(file, self.encoding, newline="") as text:
                try:
                    yield text
                except UnicodeError as error:
                    raise ValueError(
                        f"{self.path} isn't CSV in {self.encoding} ({error}). Name its encoding with --encoding."
                    ) from error

    def _csv_reader(self, lines: Iterable[str]) -> Any:
        return csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)

    def _read_records(self, reader: Any, n_lines_above: int = 0, max_lines: float = math.inf) -> Iterator[Record]:
        """Yield the records that start in the reader's first ``max_lines``. ``n_lines_above`` came before those."""
        while reader.line_num < max_lines:
            first_line = n_lines_above + reader.line_num + 1
            try:
                cells = next(reader, None)
            except csv.Error as error:
                raise ValueError(_explain_csv_error(error, first_line, n_lines_above + reader.line_num)) from error
            if cells is None:
                return
            last_line = n_lines_above + reader.line_num
            if last_line > first_line and _swallows_rows(cells, self.delimiter):
                raise ValueError(
                    f'Line {first_line} opens a quote (") that only line {last_line} closes, so the rows between would '
                    "become one cell. Remove the quotes, or quote whole cells."
                )
            yield first_line, cells


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    """Open a file's bytes, through gzip if it is packed."""
    with path.open("rb") as file:
        is_gzipped = file.peek(len(_GZIP_START)).startswith(_GZIP_START)
        try:
            yield gzip.GzipFile(fileobj=file) if is_gzipped else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file: {error}.") from error


def check_size(path: Path) -> int:
    """Refuse a file that is empty, has too long a line, or unpacks to too much.

    Since this reads every byte, it also returns the offset of the first one that isn't ASCII, or 0 if all are.
    """
    max_bytes = max(_UNCHECKED_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size)
    n_bytes = 0
    open_line_bytes = 0  # since the last line ending
    first_non_ascii = None
    with unpacked(path) as file:
        while content := file.read(_READ_BYTES):
            n_bytes += len(content)
            last_ending = max(content.rfind(b"\n"), content.rfind(b"\r"))
            if last_ending < 0:
                open_line_bytes += len(content)
            else:
                open_line_bytes = len(content) - last_ending
            if open_line_bytes > MAX_LINE_BYTES:
                raise ValueError(f"{path} has a line of more than {MAX_LINE_BYTES >> 20} MiB, which is the limit.")
            if n_bytes > max_bytes:
                raise ValueError(
                    f"{path} unpacks to more than {MAX_COMPRESSION_RATIO} times its size, which is the limit."
                )
            if first_non_ascii is None and not content.isascii():
                first_non_ascii = n_bytes - len(content.lstrip(_ASCII_BYTES))
    if n_bytes == 0:
        raise ValueError(f"{path} is empty.")
    return first_non_ascii or 0


def check_size_and_encoding(path: Path, asked: str | None) -> str:
    """Check a file's size, and return Python's name for the encoding that was asked for, or else for chardet's."""
    first_non_ascii = check_size(path)
    encoding = asked
    if encoding is None:
        with unpacked(path) as file:
            # ASCII says nothing of the encoding, so the sample starts just before the first other byte.
            file.seek(first_non_ascii - first_non_ascii % _ENCODING_SAMPLE_ALIGNMENT)
            sample = file.read(_ENCODING_SAMPLE_BYTES)
        encoding = chardet.detect(sample, include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES)["encoding"]
    if encoding is None:
        raise ValueError(f"{path} isn't CSV, TSV, Parquet, xlsx or svmlight. If it is text, name its --encoding.")
    try:
        "".encode(encoding)
    except LookupError as error:
        raise ValueError(f"--encoding {asked!r} isn't an encoding that Python knows.") from error
    return codecs.lookup(encoding).name.removesuffix("-sig")  # `TextFile` skips the byte-order mark itself.


def possible_texts(content: bytes, asked: str | None) -> list[str]:
    """Return a short file's text in the encoding that was asked for, and in each that chardet finds possible."""
    guesses = chardet.detect_all(content, ignore_threshold=True, include_encodings=_UNICODE_ENCODINGS + _CODE_PAGES)
    encodings = [guess["encoding"] or "utf-8" for guess in guesses]
    if asked is not None:
        encodings.insert(0, asked)
    return [content.decode(encoding, "replace") for encoding in encodings]


def _split_quickly(text: str, delimiter: str, width: int) -> pa.Array | None:
    """Split whole lines with pyarrow, and return their cells in one array, with ``_ROW_END`` after each row.

    Return None unless each line is a row of ``width`` cells, and the ``csv`` module would read the same ones.
    """
    content = text.encode()
    has_quotes = b'"' in content
    if _ROW_END in content or (has_quotes and b' "' in content):  # pyarrow takes no space before a quote.
        return None
    one_cell_per_line, n_lines = _put_each_cell_on_a_line(content, delimiter)
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(one_cell_per_line),
            pyarrow.csv.ReadOptions(column_names=["cells"], block_size=len(one_cell_per_line) + 1, use_threads=False),
            pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types={"cells": pa.string()}),
        )
        cells = table[0].combine_chunks()
    except pa.ArrowInvalid:
        return None
    del table  # Its cells were copied.

    row_ends = cells[width :: width + 1]
    if len(cells) != n_lines * (width + 1) or not pc.all(pc.equal(row_ends, _ROW_END.decode())).as_py():
        return None
    if pc.max(pc.binary_length(cells)).as_py() > csv.field_size_limit():  # The csv module will say where.
        return None
    if has_quotes:  # Delimiters inside quotes became line feeds too.
        return pc.replace_substring(cells, "\n", delimiter)
    return cells


def _put_each_cell_on_a_line(content: bytes, delimiter: str) -> tuple[np.ndarray, int]:
    """Rewrite lines of CSV as a single column, with a cell of ``_ROW_END`` after each row; and count those lines.

    pyarrow takes 20 kB for each column of its own, which a wide file can't afford.
    """
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if not content.endswith(b"\n"):
        content += b"\n"
    row_end_cell = delimiter.encode() + _ROW_END + delimiter.encode()
    codes = np.frombuffer(content.replace(b"\n", row_end_cell), np.uint8)
    n_lines = (len(codes) - len(content)) // 2  # Each line grew by two bytes.

    # This is a quick way to replace each delimiter by a line feed, since a ^ (a ^ b) = b.
    flipped_bits = np.uint8(ord(delimiter) ^ ord("\n"))
    return codes ^ ((codes == ord(delimiter)) * flipped_bits), n_lines


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Tell whether a record of several lines is really several rows, which two stray quotes have joined.

    Its lines must then have equally many cells. Prose has commas too, but no tabs; so with any other delimiter, the
    lines must also have numbers in one place.
    """
    rows = _rows_without_quoting(cells, delimiter)
    lengths = {len(row) for row in rows}
    if len(lengths) > 1 or len(rows[0]) < 2:
        return False
    if delimiter == "\t":
        return True
    for column in zip(*rows, strict=True):
        if column[0] and column[-1] and all(_NUMERIC_CELL.fullmatch(cell) for cell in column):
            return True
    return False


def _rows_without_quoting(cells: list[str], delimiter: str) -> list[list[str]]:
    """Return the rows that a record would be, if the quotes around its cells of several lines meant nothing."""
    rows: list[list[str]] = [[]]
    for cell in cells:
        first_line, *later_lines = re.split(r"[\r\n]+", cell)
        if later_lines:
            rows[-1] += first_line.split(delimiter)
            rows += [line.split(delimiter) for line in later_lines]
        else:
            rows[-1].append(cell)
    return rows


def _explain_csv_error(error: csv.Error, first_line: int, last_line: int) -> str:
    """Name the cause of an error in a record that starts in ``first_line``, and was read up to ``last_line``."""
    if "field limit" not in str(error):
        return f"Line {first_line} can't be read ({error}). Look there for a stray quote."
    cause = f"Line {first_line} has a cell of more than {csv.field_size_limit():,} characters, which is the limit."
    if last_line > first_line:
        return f"{cause} It goes on to line {last_line} or beyond. Shorten it, or close it where it should end."
    return f"{cause} Shorten it."
