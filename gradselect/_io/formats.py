"""Telling a file's format, and reading it as far as its limits and layout. Nothing here imports torch."""

from gradselect._io import delimited, svmlight
from gradselect._io import excel as workbook
from gradselect._io.column_roles import some_of
from gradselect._io.grid import Grid
from gradselect._io.layout import find_headings
from gradselect._io.options import ReadOptions

_PARQUET = b"PAR1"
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"

Contents = Grid | svmlight.Svmlight | None  # None stands for Parquet, which is read as the library reads it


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
        start = file.read(4096)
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
    """The delimiter is the one that gives the header most cells."""
    encoding = delimited.encoding_of(options.file, options.encoding)
    files = {
        delimiter: delimited.TextFile(options.file, encoding, delimiter, is_guessed=options.encoding is None)
        for delimiter in delimited.DELIMITERS
    }
    headings = find_headings({delimiter: file.records for delimiter, file in files.items()}, options.target)
    delimiter = max(headings, key=lambda delimiter: len(headings[delimiter].cells))
    return Grid(files[delimiter], headings[delimiter], options)


def _examine_workbook(options: ReadOptions) -> Grid:
    """The sheet is the one that was asked for, or the one that has the target."""
    names = workbook.sheet_names(options.file)
    if options.sheet is not None and options.sheet not in names:
        raise ValueError(f"--sheet names {options.sheet!r}, but the sheets are {some_of(names)}.")
    sheets = {
        name: workbook.Sheet(options.file, name, options.decimal) for name in names if options.sheet in (None, name)
    }
    headings = find_headings({name: sheet.records for name, sheet in sheets.items()}, options.target)
    if len(headings) > 1:
        raise ValueError(f"The sheets {some_of(list(headings))} all could hold the table. Choose with --sheet.")
    ((name, heading),) = headings.items()
    return Grid(sheets[name], heading, options)
