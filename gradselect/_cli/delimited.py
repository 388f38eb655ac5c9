"""CSV and TSV files as records of text."""

import codecs
import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

Record = tuple[int, list[str]]  # a line or row number, and its cells

DELIMITERS = (",", ";", "\t", "|")
MOST_LINE_BYTES = 64 << 20
# Past this size, a gzipped file may unpack to at most this many times its own. Real tables stay far below.
_UNCHECKED_BYTES, MOST_PACKING = 256 << 20, 600
_BLOCK_BYTES = 1 << 20
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@contextmanager
def unpacked(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        try:
            yield gzip.GzipFile(fileobj=file) if file.peek(2).startswith(b"\x1f\x8b") else file
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise ValueError(f"{path} is a damaged or incomplete gzip file: {error}.") from error


def check_text(path: Path, encoding: str | None = None) -> str:
    """Read the bytes once to enforce the limits, and return their encoding."""
    decoder, is_utf8 = codecs.getincrementaldecoder("utf-8")(), True
    start, size, line = b"", 0, 0
    with unpacked(path) as file:
        for block in iter(partial(file.read, _BLOCK_BYTES), b""):
            start, size, end = start or block[:1000], size + len(block), max(block.rfind(b"\n"), block.rfind(b"\r"))
            line = line + len(block) if end < 0 else len(block) - end
            if line > MOST_LINE_BYTES:
                raise ValueError(f"{path} has a line of more than {MOST_LINE_BYTES >> 20} MiB, which is the limit.")
            if size > max(_UNCHECKED_BYTES, MOST_PACKING * path.stat().st_size):
                raise ValueError(f"{path} unpacks to more than {MOST_PACKING} times its size, which is the limit.")
            try:
                is_utf8 = is_utf8 and decoder.decode(block) is not None
            except UnicodeDecodeError:
                is_utf8 = False
    if not size:
        raise ValueError(f"{path} is empty.")
    marked = next((name for mark, name in _MARKS.items() if start.startswith(mark)), None)
    if not (marked or encoding) and b"\0" in start:
        raise ValueError(
            f"{path} isn't CSV, TSV, Parquet, xlsx or svmlight. If it is UTF-16, pass --encoding utf-16-le."
        )
    try:
        return codecs.lookup(marked or encoding or ("utf-8" if is_utf8 else "cp1252")).name
    except LookupError as error:
        raise ValueError(f"--encoding {encoding!r} isn't an encoding that Python knows.") from error


def read_records(path: Path, encoding: str, delimiter: str) -> Iterator[Record]:
    with unpacked(path) as file, io.TextIOWrapper(file, encoding, newline="") as text:
        reader, line = csv.reader(text, delimiter=delimiter, skipinitialspace=True, strict=True), 0
        try:
            for cells in reader:
                yield line + 1, cells
                line = reader.line_num
        except csv.Error as error:
            raise ValueError(f"Line {line + 1} can't be read ({error}). Look there for a stray quote.") from error
        except UnicodeError as error:
            raise ValueError(f"{path} isn't {encoding} text ({error}). Name its encoding with --encoding.") from error
