"""Writing the reduced table, in the format that its file's name asks for."""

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

from gradselect._io import exact_types as exact
from gradselect._io import svmlight
from gradselect._io.column_roles import some_of
from gradselect._io.excel import Formatted
from gradselect._io.grid import ROW_NAMES
from gradselect._io.grid_input import GridInput
from gradselect._io.input_files import InputFile, SvmlightInput
from gradselect._utils.optional import require

Writer = Callable[[Sequence[str], Path], list[str]]  # takes the columns' names, and returns notes for the user

_SHEET_ROWS = 1_048_576
_SHEET_COLUMNS = 16_384
_CELL_LETTERS = 32_767
# What a spreadsheet would run. A lone sign, or a number or duration with one, is harmless.
_FORMULA = re.compile(r"\s*[=@]|\s*[-+](?!-*$|[$€£¥₹]?[\d.,:]+(?:[eE][-+]?\d+)?[ %$€£¥₹]*$|\d+ days?, [\d:.]+$)")
# A note quotes this many such cells.
_NAMED_FORMULAS = 3
# XML would turn a carriage return into a line feed, and Excel reads _x0041_ as a letter.
_ESCAPED = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}_)")
# These give the bytes of Windows-1252's letters to other Latin letters, so a table's few words can't tell them apart.
_LIKE_WESTERN = ("cp1250", "cp1254")


def writer_for(source: InputFile, path: Path) -> Writer:
    """Choose how to write. Call it before the fit: it also checks that the format is possible."""
    name = path.name.lower()
    if name.removesuffix(".gz").endswith((".csv", ".tsv")):
        if name.removesuffix(".gz").endswith(".tsv"):
            delimiter = "\t"
        else:
            delimiter = ";" if source.text is not None and source.text.delimiter == ";" else ","
        write = _write_text if source.text is None else _copy_text
        return partial(write, source, delimiter=delimiter, is_packed=name.endswith(".gz"))
    if name.endswith((".parquet", ".pq")):
        return partial(_write_parquet, source)
    if name.endswith(".xlsx"):
        return partial(_write_workbook, source, openpyxl=require("openpyxl", "excel"))
    if not name.endswith(svmlight.SUFFIXES):
        raise ValueError(f"--output {path} must end in .csv, .tsv (either with .gz), .parquet, .xlsx or .svm.")
    if not isinstance(source, SvmlightInput):
        raise ValueError("Only an svmlight file can be written as svmlight.")
    return partial(_write_svmlight, source)


@contextmanager
def _text_file(path: Path, is_packed: bool, encoding: str, mark: bytes = b"") -> Iterator[io.TextIOWrapper]:
    with gzip.open(path, "wb") if is_packed else path.open("wb") as file:
        file.write(mark)
        with io.TextIOWrapper(file, encoding, newline="") as text:
            yield text


def _copy_text(source: InputFile, names: Sequence[str], path: Path, delimiter: str, is_packed: bool) -> list[str]:
    """Copy a text file's cells in its own encoding, so that even a wrong guess at that loses nothing."""
    assert isinstance(source, GridInput)
    assert source.text is not None
    with _text_file(path, is_packed, source.text.encoding, source.text.mark) as file:
        for cells, ending in source.verbatim(names):
            if delimiter != source.text.delimiter:
                cells = [_quoted_if_needed(cell, delimiter) for cell in cells]
            file.write(delimiter.join(cells) + ending)
    return []


def _quoted_if_needed(cell: str, delimiter: str) -> str:
    if delimiter not in cell or cell.lstrip(" ").startswith('"'):
        return cell
    return '"' + cell.replace('"', '""') + '"'


def _write_text(source: InputFile, names: Sequence[str], path: Path, delimiter: str, is_packed: bool) -> list[str]:
    """Write typed values as UTF-8, and keep their text from becoming a formula."""
    formulas: dict[str, None] = {}

    def as_cell(value: Any) -> Any:
        is_from_sheet = isinstance(value, Formatted)
        value = value.value if is_from_sheet else value
        if is_from_sheet and isinstance(value, bool):
            return str(value).upper()
        if not isinstance(value, str) or not _FORMULA.match(value):
            return value
        if len(formulas) < _NAMED_FORMULAS:
            formulas[value] = None
        return f"'{value}"

    with _text_file(path, is_packed, "utf-8") as file:
        writer = csv.writer(file, delimiter=delimiter)
        writer.writerow(map(as_cell, _header(names)))
        writer.writerows(map(as_cell, row) for row in source.rows(names))
    if not formulas:
        return []
    return [f"Put an apostrophe before text that a spreadsheet would run as a formula, such as {some_of([*formulas])}."]


def _header(names: Sequence[str]) -> list[str]:
    """The rows' names stand under an empty cell, where R and pandas expect them."""
    return ["" if name.startswith(ROW_NAMES) else name for name in names]


def _typed_tables(source: InputFile, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield the tables for a format that holds letters and not bytes, where a wrong encoding would garble them."""
    encoding = source.text.encoding if source.text is not None and source.text.is_guessed else None
    for table in source.tables(names):
        if encoding in _LIKE_WESTERN:
            _refuse_unclear_letters(names, encoding)
            for column in table.columns:
                if pa.types.is_string(column.type):
                    _refuse_unclear_letters(pc.unique(column).drop_null().to_pylist(), encoding)
        yield table


def _refuse_unclear_letters(texts: Iterable[str], encoding: str) -> None:
    for text in texts:
        western = text.encode(encoding).decode("cp1252", "replace")
        if western != text and "\ufffd" not in western:
            raise ValueError(
                f"The file says {text[:60]!r} with --encoding {encoding}, or {western[:60]!r} with --encoding cp1252. "
                "Pass the right one."
            )


def _write_parquet(source: InputFile, names: Sequence[str], path: Path) -> list[str]:
    with ExitStack() as endings:
        writer = None
        for table in _typed_tables(source, names):
            writer = writer or endings.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)
    return []


def _write_workbook(source: InputFile, names: Sequence[str], path: Path, openpyxl: Any) -> list[str]:
    if source.n_rows >= _SHEET_ROWS or len(names) > _SHEET_COLUMNS:
        raise ValueError(
            f"An xlsx sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Write CSV or Parquet."
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("selected")
    as_cell = partial(_sheet_cell, openpyxl, sheet)
    try:
        sheet.append([as_cell(name or None, name) for name in _header(names)])
        for row in source.rows(names) if source.text is None else _rows_with_currencies(source, names):
            sheet.append(list(map(as_cell, row, names)))
        book.save(packed := io.BytesIO())  # a zip file that fails on disk would print a traceback when it is freed
    finally:
        for _ in range(2):  # as would the sheet's two writers; if closing the first fails, the second stays open
            with suppress(Exception):
                sheet.close()
    path.write_bytes(packed.getbuffer())
    return []


def _rows_with_currencies(source: InputFile, names: Sequence[str]) -> Iterator[Sequence[Any]]:
    """Yield a text file's rows for a sheet, where an amount is a number that is shown with its sign."""
    for table in _typed_tables(source, names):
        columns = []
        for field, column in zip(table.schema, table.columns, strict=True):
            values = column.to_pylist()
            if field.metadata:
                shown = f'General" {field.metadata[exact.CURRENCY].decode()}"'
                values = [Formatted(value, shown) for value in values]
            columns.append(values)
        yield from zip(*columns, strict=True)


def _sheet_cell(openpyxl: Any, sheet: Any, value: Any, name: str) -> Any:
    """Make a cell of the column ``name``. A value that a sheet's types can't hold becomes text."""
    formatted = value if isinstance(value, Formatted) else None
    value = value if formatted is None else formatted.value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return None
    if isinstance(value, str) or (formatted is None and not _fits_a_sheet(value)):
        text = str(value)
        if len(text) > _CELL_LETTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"Column {name!r} has text that xlsx can't hold: {text[:60]!r}. Write CSV or Parquet.")
        cell = openpyxl.cell.WriteOnlyCell(sheet, _ESCAPED.sub(lambda found: f"_x{ord(found[0]):04X}_", text))
        cell.data_type = "e" if formatted is not None and formatted.is_error else "s"  # "=…" must not be a formula
        return cell
    if formatted is None or formatted.number_format == "General":
        return value
    cell = openpyxl.cell.WriteOnlyCell(sheet, value)
    cell.number_format = formatted.number_format
    return cell


def _fits_a_sheet(value: Any) -> bool:
    """A sheet holds 15 digits, milliseconds, and no time zone or date before March 1900."""
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        fraction = getattr(value, "microsecond", getattr(value, "microseconds", 0)) % 1000
        is_early = isinstance(value, datetime.date) and (value.year, value.month) < (1900, 3)
        return not (getattr(value, "tzinfo", None) or fraction or getattr(value, "nanosecond", 0) or is_early)
    if isinstance(value, float):
        return math.isfinite(value) and (abs(value) < 1e15 or float(f"{value:.15g}") == value)
    return isinstance(value, int | Decimal) and Decimal(f"{value:.15g}") == value and abs(int(value)) < 10**15


def _write_svmlight(source: SvmlightInput, names: Sequence[str], path: Path) -> list[str]:
    source.copy_to(names, path)
    return []
