"""Telling a file's format, and reading it as far as its limits and layout. Nothing here imports torch.

``examine`` makes a ``Grid`` of a text file or a workbook, and reads an svmlight file whole.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gradselect._io import delimited, excel
from gradselect._io.grid import Grid
from gradselect._io.layout import find_headers
from gradselect._io.options import MAX_COLUMNS, ReadOptions, list_names

# Files of each format start with these bytes.
_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"  # which an xlsx workbook is
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # an .xls file, or any workbook with a password
# This much of a file's start is read, which leaves room for comments above the first row of svmlight.
_SNIFFED_BYTES = 4096

# A file with one of these suffixes is svmlight, whatever it starts with.
SVMLIGHT_SUFFIXES = (".svm", ".svmlight", ".libsvm")
# Any other is svmlight if it starts, after any comments, with a label and then a pair.
_SVMLIGHT_START = re.compile(rb"(?:#.*\n)*[-+.\deE]+[ \t]+(?:qid|\d+):[-+.\d]")
# Indices may go higher than the columns of a dense file, since those that occur in no row are left out.
MAX_INDICES = 10 * MAX_COLUMNS


@dataclass(frozen=True)
class SvmlightFile:
    """The whole contents of an svmlight file.

    The format is sparse text. Each line is a row: ``label [qid:query] index:value index:value ... [# comment]``.
    """

    path: Path
    matrix: Any  # CSR, with a column for each index from 0
    labels: np.ndarray  # each row's target; NaN if it is missing
    queries: np.ndarray  # each row's qid; empty if the file has none

    def copy_to(self, indices: Collection[int], path: Path) -> None:
        """Write each row that has a label as it was written, but with only these indices."""
        has_label = iter(~np.isnan(self.labels))
        with delimited.unpacked(self.path) as lines, path.open("wb") as file:
            for line in lines:
                content, comment_sign, comment = line.rstrip().partition(b"#")
                words = content.split()
                if not words:  # A blank line, or a comment alone, is no row.
                    continue
                if next(has_label):
                    label, *pairs = words
                    kept_pairs = [pair for pair in pairs if _is_kept(pair, indices)]
                    file.write(b" ".join([label, *kept_pairs, comment_sign + comment]).rstrip() + b"\n")


# What examining a file gives. Parquet has no limits to check and is opened later, so it stays a path.
Contents = Grid | SvmlightFile | Path


def examine(options: ReadOptions) -> Contents:
    """Read the file that the options name, whose first bytes tell its format."""
    path = options.file
    if path.is_dir():
        return path
    if not path.exists():
        raise ValueError(f"There is no file {path}.")
    if not path.is_file():
        raise ValueError(f"{path} isn't a regular file, which can be read twice.")
    with delimited.unpacked(path) as file:
        start = file.read(_SNIFFED_BYTES)
    if start.startswith(_PARQUET):
        return path
    if start.startswith(_ZIP):
        return _examine_workbook(options)
    if start.startswith(_OLD_OFFICE):
        raise ValueError(f"{path} is an old .xls file, or has a password. Save it as plain xlsx or CSV.")
    if _SVMLIGHT_START.match(start) or set(path.suffixes) & set(SVMLIGHT_SUFFIXES):
        return _read_svmlight(path)
    return _examine_text(options)


def _examine_text(options: ReadOptions) -> Grid:
    """Read CSV or the like. The delimiter is the one that gives the header most cells."""
    encoding = delimited.check_size_and_encoding(options.file, options.encoding)
    is_encoding_guessed = options.encoding is None
    files = {
        delimiter: delimited.TextFile(options.file, encoding, delimiter, is_encoding_guessed)
        for delimiter in delimited.DELIMITERS
    }
    headers = find_headers({delimiter: file.records for delimiter, file in files.items()}, options.target)
    delimiter = max(headers, key=lambda delimiter: len(headers[delimiter].cells))
    return Grid(files[delimiter], headers[delimiter], options)


def _examine_workbook(options: ReadOptions) -> Grid:
    """Read an xlsx file. The sheet is the one that was asked for, or the one that has the target."""
    names = excel.sheet_names(options.file)
    if options.sheet is not None and options.sheet not in names:
        raise ValueError(f"--sheet names {options.sheet!r}, but the sheets are {list_names(names)}.")
    if options.sheet is not None:
        names = [options.sheet]
    sheets = {name: excel.Sheet(options.file, name, options.decimal) for name in names}
    headers = find_headers({name: sheet.records for name, sheet in sheets.items()}, options.target)
    if len(headers) > 1:
        raise ValueError(f"The sheets {list_names(list(headers))} all could hold the table. Choose with --sheet.")
    name, header = headers.popitem()
    return Grid(sheets[name], header, options)


def _read_svmlight(path: Path) -> SvmlightFile:
    """Read a whole svmlight file into memory."""
    delimited.check_size(path)
    from sklearn.datasets import load_svmlight_file  # it takes a second, which no other file should wait for

    try:
        with delimited.unpacked(path) as file:
            matrix, labels, queries = load_svmlight_file(file, zero_based=True, query_id=True)
    except OverflowError as error:
        raise ValueError(f"{path} has an index beyond the limit, which is {MAX_INDICES:,}.") from error
    except ValueError as error:
        raise ValueError(f"{path} can't be read as svmlight: {error}") from error
    if matrix.shape[1] > MAX_INDICES:
        raise ValueError(f"The file has {matrix.shape[1]:,} columns, and the limit is {MAX_INDICES:,}.")
    return SvmlightFile(path, matrix, labels, queries)


def _is_kept(pair: bytes, indices: Collection[int]) -> bool:
    """Tell whether ``index:value`` has one of these indices. The query id is always kept."""
    return pair.startswith(b"qid") or int(pair.split(b":")[0]) in indices
