"""Telling a file's format, and reading it as far as its limits and layout. Nothing here imports torch."""

from gradselect._io import delimited, excel, svmlight
from gradselect._io.column_roles import list_names
from gradselect._io.grid import Grid
from gradselect._io.layout import find_headers
from gradselect._io.options import ReadOptions

# Files of each format start with these bytes.
_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"  # which an xlsx workbook is
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"  # an .xls file, or any workbook with a password
# This much of a file's start is read, which leaves room for comments above the first row of svmlight.
_SNIFFED_BYTES = 4096

# What examining a file gives. None stands for Parquet, which has no limits to check and is opened later.
Contents = Grid | svmlight.SvmlightFile | None


def examine(options: ReadOptions) -> Contents:
    """Read the file that the options name, whose first bytes tell its format."""
    path = options.file
    if path.is_dir():
        return None
    if not path.exists():
        raise ValueError(f"There is no file {path}.")
    if not path.is_file():
        raise ValueError(f"{path} isn't a regular file, which can be read twice.")
    with delimited.unpacked(path) as file:
        start = file.read(_SNIFFED_BYTES)
    if start.startswith(_PARQUET):
        return None
    if start.startswith(_ZIP):
        return _examine_workbook(options)
    if start.startswith(_OLD_OFFICE):
        raise ValueError(f"{path} is an old .xls file, or has a password. Save it as plain xlsx or CSV.")
    if svmlight.FIRST_LINE.match(start) or set(path.suffixes) & set(svmlight.SUFFIXES):
        return svmlight.read_svmlight(path)
    return _examine_text(options)


def _examine_text(options: ReadOptions) -> Grid:
    """Read CSV or the like. The delimiter is the one that gives the header most cells."""
    encoding = delimited.encoding_of(options.file, options.encoding)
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
