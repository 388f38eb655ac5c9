"""Writing the reduced table, in the format that its file's name asks for.

Nothing that the input says may change on the way. Text that goes to text is copied cell by cell. Any other output gets
typed values, and a value that its format can't hold is written as text.
"""

import csv
import datetime
import gzip
import io
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gradselect._io import exact_types
from gradselect._io.excel import GENERAL_FORMAT, FormattedValue, escape
from gradselect._io.formats import SVMLIGHT_SUFFIXES
from gradselect._io.grid import ROW_NAME_PREFIX
from gradselect._io.grid_input import GridInput
from gradselect._io.input_files import InputFile, SvmlightInput
from gradselect._io.options import cut_for_message, list_names
from gradselect._utils.optional import require

# A writer takes the columns' names and the path to write to, and returns notes for the user.
Writer = Callable[[Sequence[str], Path], list[str]]

# Excel's limit on the rows of a sheet, with the header.
_MAX_SHEET_ROWS = 1_048_576
# Its limit on the columns.
_MAX_SHEET_COLUMNS = 16_384
# Its limit on the characters in a cell.
_MAX_CELL_CHARACTERS = 32_767
# It keeps this many significant digits of a number.
_SHEET_DIGITS = 15
# Its dates begin in this year and month. It takes 1900 for a leap year, so those before are a day off.
_FIRST_SHEET_MONTH = (1900, 3)

# A spreadsheet would run text that starts with =, @, + or -. After a sign, these are harmless: only dashes; a number,
# perhaps with a currency or a percent sign; and a duration.
_HARMLESS_AFTER_SIGN = r"-*$|[$€£¥₹]?[\d.,:]+(?:[eE][-+]?\d+)?[ %$€£¥₹]*$|\d+ days?, [\d:.]+$"
_FORMULA = re.compile(rf"\s*[=@]|\s*[-+](?!{_HARMLESS_AFTER_SIGN})")
# A note quotes this many such cells, as examples.
_MAX_QUOTED_FORMULAS = 3

# These give the bytes of Windows-1252's letters to other Latin letters, so a table's few words can't tell them apart.
_ENCODINGS_LIKE_WESTERN = ("cp1250", "cp1254")


def writer_for(source: InputFile, path: Path) -> Writer:
    """Choose how to write, by the path's suffix. Call it before the fit: it also checks that the format is possible."""
    name = path.name.lower()
    unpacked_name = name.removesuffix(".gz")
    if unpacked_name.endswith((".csv", ".tsv")):
        write = _write_text if source.text_file is None else _copy_text
        return partial(write, source, delimiter=_delimiter_for(source, unpacked_name), is_gzipped=name.endswith(".gz"))
    if name.endswith((".parquet", ".pq")):
        return partial(_write_parquet, source)
    if name.endswith(".xlsx"):
        return partial(_write_workbook, source, openpyxl=require("openpyxl", "excel"))
    if not name.endswith(SVMLIGHT_SUFFIXES):
        raise ValueError(f"--output {path} must end in .csv, .tsv (either with .gz), .parquet, .xlsx or .svm.")
    if not isinstance(source, SvmlightInput):
        raise ValueError("Only an svmlight file can be written as svmlight.")
    return partial(_write_svmlight, source)


# CSV and TSV.


def _delimiter_for(source: InputFile, file_name: str) -> str:
    """Return the output's delimiter. CSV keeps the input's semicolons, since its numbers may have decimal commas."""
    if file_name.endswith(".tsv"):
        return "\t"
    if source.text_file is not None and source.text_file.delimiter == ";":
        return ";"
    return ","


def _copy_text(source: InputFile, names: Sequence[str], path: Path, delimiter: str, is_gzipped: bool) -> list[str]:
    """Copy a text file's cells in its own encoding, so that even a wrong guess at that loses nothing."""
    assert isinstance(source, GridInput)
    original = source.text_file
    assert original is not None
    with _create_text_file(path, is_gzipped, original.encoding, original.byte_order_mark) as file:
        for cells, ending in source.verbatim(names):
            if delimiter != original.delimiter:
                cells = [_quote_if_needed(cell, delimiter) for cell in cells]
            file.write(delimiter.join(cells) + ending)
    return []


def _write_text(source: InputFile, names: Sequence[str], path: Path, delimiter: str, is_gzipped: bool) -> list[str]:
    """Write typed values as UTF-8, and keep their text from becoming a formula when a spreadsheet opens it."""
    formulas: list[str] = []

    def as_cell(value: Any) -> Any:
        """Return what the CSV writer is to get, and note the first few formulas."""
        if isinstance(value, FormattedValue):
            value = value.value
            if isinstance(value, bool):
                return str(value).upper()  # as the sheet showed it
        if not isinstance(value, str) or not _FORMULA.match(value):
            return value
        if len(formulas) < _MAX_QUOTED_FORMULAS and value not in formulas:
            formulas.append(value)
        return f"'{value}"

    with _create_text_file(path, is_gzipped, "utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(as_cell, _header_cells(names)))
        writer.writerows(map(as_cell, row) for row in source.rows(names))
    if not formulas:
        return []
    return [f"Put an apostrophe before text that a spreadsheet would run as a formula, such as {list_names(formulas)}."]


@contextmanager
def _create_text_file(
    path: Path, is_gzipped: bool, encoding: str, byte_order_mark: bytes = b""
) -> Iterator[io.TextIOWrapper]:
    """Open a file for writing text, whose line endings are written as they are given."""
    with gzip.open(path, "wb") if is_gzipped else path.open("wb") as file:
        file.write(byte_order_mark)
        with io.TextIOWrapper(file, encoding, newline="") as text:
            yield text


def _quote_if_needed(cell: str, delimiter: str) -> str:
    """Put quotes around a copied cell that holds the new delimiter, unless it has them already."""
    if delimiter not in cell or cell.lstrip(" ").startswith('"'):
        return cell
    return '"' + cell.replace('"', '""') + '"'


def _header_cells(names: Sequence[str]) -> list[str]:
    """Return the header. The rows' names stand under an empty cell, where R and pandas expect them."""
    return ["" if name.startswith(ROW_NAME_PREFIX) else name for name in names]


# Parquet and svmlight.


def _write_parquet(source: InputFile, names: Sequence[str], path: Path) -> list[str]:
    """Write Parquet, a chunk at a time. The first chunk gives the schema."""
    with ExitStack() as stack:
        writer = None
        for table in _tables_with_sure_letters(source, names):
            if writer is None:
                writer = stack.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
    return []


def _write_svmlight(source: SvmlightInput, names: Sequence[str], path: Path) -> list[str]:
    source.copy_to(names, path)
    return []


def _tables_with_sure_letters(source: InputFile, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield typed chunks, for Parquet or xlsx. Those hold letters, not bytes, so a wrong encoding would garble them."""
    file = source.text_file
    if file is None or not file.is_encoding_guessed or file.encoding not in _ENCODINGS_LIKE_WESTERN:
        yield from source.tables(names)
        return
    for table in source.tables(names):
        _refuse_unclear_letters(names, file.encoding)
        for column in table.columns:
            if pa.types.is_string(column.type):
                _refuse_unclear_letters(pc.unique(column).drop_null().to_pylist(), file.encoding)
        yield table


def _refuse_unclear_letters(texts: Iterable[str], encoding: str) -> None:
    """Refuse text whose bytes would be other, valid letters in Windows-1252."""
    for text in texts:
        western = text.encode(encoding).decode("cp1252", "replace")
        if western != text and "\ufffd" not in western:
            raise ValueError(
                f"The file says {cut_for_message(text)!r} with --encoding {encoding}, "
                f"or {cut_for_message(western)!r} with --encoding cp1252. Pass the right one."
            )


# Excel.


def _write_workbook(source: InputFile, names: Sequence[str], path: Path, openpyxl: Any) -> list[str]:
    """Write an xlsx file with one sheet."""
    if source.n_rows >= _MAX_SHEET_ROWS or len(names) > _MAX_SHEET_COLUMNS:
        raise ValueError(
            f"An xlsx sheet holds {_MAX_SHEET_ROWS:,} rows and {_MAX_SHEET_COLUMNS:,} columns. Write CSV or Parquet."
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("selected")
    as_cell = partial(_sheet_cell, openpyxl, sheet)
    rows = source.rows(names) if source.text_file is None else _rows_with_currencies(source, names)
    # The workbook is zipped in memory, since a zip file that fails on disk prints a traceback when it is freed.
    zipped = io.BytesIO()
    try:
        sheet.append([as_cell(name or None, name) for name in _header_cells(names)])
        for row in rows:
            sheet.append([as_cell(value, name) for value, name in zip(row, names, strict=True)])
        book.save(zipped)
    finally:
        # So would the sheet's two writers. If closing the first fails, the second stays open until we close again.
        for _ in range(2):
            with suppress(Exception):
                sheet.close()
    path.write_bytes(zipped.getbuffer())
    return []


def _rows_with_currencies(source: InputFile, names: Sequence[str]) -> Iterator[Sequence[Any]]:
    """Yield a text file's rows for a sheet, where an amount is a number that is shown with its currency's sign."""
    for table in _tables_with_sure_letters(source, names):
        columns = []
        for field, column in zip(table.schema, table.columns, strict=True):
            values = column.to_pylist()
            if field.metadata:
                sign = field.metadata[exact_types.CURRENCY].decode()
                number_format = f'{GENERAL_FORMAT}" {sign}"'
                values = [FormattedValue(value, number_format) for value in values]
            columns.append(values)
        yield from zip(*columns, strict=True)


def _sheet_cell(openpyxl: Any, sheet: Any, value: Any, name: str) -> Any:
    """Return what openpyxl is to get for a value in the column ``name``. What a sheet can't hold becomes text."""
    formatted = None
    if isinstance(value, FormattedValue):
        formatted = value
        value = formatted.value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str) or (formatted is None and not _fits_a_sheet(value)):
        return _text_cell(openpyxl, sheet, str(value), name, is_error=formatted is not None and formatted.is_error)
    if formatted is None or formatted.number_format == GENERAL_FORMAT:
        return value
    cell = openpyxl.cell.WriteOnlyCell(sheet, value)
    cell.number_format = formatted.number_format
    return cell


def _text_cell(openpyxl: Any, sheet: Any, text: str, name: str, is_error: bool) -> Any:
    """Make a cell that holds text, or an error such as #N/A, in the column ``name``."""
    if len(text) > _MAX_CELL_CHARACTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
        raise ValueError(
            f"Column {name!r} has text that xlsx can't hold: {cut_for_message(text)!r}. Write CSV or Parquet."
        )
    cell = openpyxl.cell.WriteOnlyCell(sheet, escape(text))
    cell.data_type = "e" if is_error else "s"  # Left to itself, openpyxl would take "=..." for a formula.
    return cell


def _fits_a_sheet(value: Any) -> bool:
    """Tell whether a sheet can hold a value that isn't text, without changing it."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        return _time_fits_a_sheet(value)
    if not isinstance(value, float | int | Decimal):
        return False
    rounded = f"{value:.{_SHEET_DIGITS}g}"
    if isinstance(value, float):
        # Decimals may be rounded, as any float's are. The digits before the point may not.
        return math.isfinite(value) and (abs(value) < 10**_SHEET_DIGITS or float(rounded) == value)
    return Decimal(rounded) == value and abs(int(value)) < 10**_SHEET_DIGITS


def _time_fits_a_sheet(value: datetime.date | datetime.time | datetime.timedelta) -> bool:
    """Tell whether a date, time or duration has no time zone, is in whole milliseconds, and isn't too early."""
    if getattr(value, "tzinfo", None):
        return False
    microseconds = value.microseconds if isinstance(value, datetime.timedelta) else getattr(value, "microsecond", 0)
    if microseconds % 1000 != 0 or getattr(value, "nanosecond", 0) != 0:
        return False
    is_too_early = isinstance(value, datetime.date) and (value.year, value.month) < _FIRST_SHEET_MONTH
    return not is_too_early
