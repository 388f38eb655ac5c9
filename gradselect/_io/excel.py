"""The sheets of an xlsx file as records of text, so that they are read by the same rules as CSV."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from gradselect._dataset.text_parsing import Block, Record
from gradselect._utils.optional import require

# A workbook that unpacks to more than this is refused, since a small zip file could otherwise fill the memory.
MAX_UNPACKED_BYTES = 2 << 30
# The number format of a cell that was given none.
GENERAL_FORMAT = "General"

# Office Open XML writes a character as _x000D_ if it is a control character, or an underscore that would start such an
# escape.
_ESCAPED_CHARACTER = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
# These need it in what we write: XML would turn a carriage return into a line feed, and Excel reads _x0041_ as A.
_NEEDS_ESCAPE = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}_)")

# These are openpyxl's codes for the type of a cell. An empty cell has that of a number.
_FORMULA_TYPE = "f"
_ERROR_TYPE = "e"
_NUMBER_TYPE = "n"


@dataclass(frozen=True)
class FormattedValue:
    """A value with the format in which a spreadsheet shows it."""

    value: Any
    number_format: str
    is_error: bool = False  # such as #N/A


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook, with the same methods as a ``TextFile``.

    ``decimal`` is the mark that the user says its text has. Stored numbers get it too when they become text, so that a
    column that mixes the two has one convention.
    """

    path: Path
    name: str
    decimal: str | None = None

    def records(self) -> Iterator[Record]:
        """Yield each row's number and its cells as text."""
        for row_number, cells in self._computed_rows():
            yield row_number, [_as_text(cell.value, self.decimal or ".") for cell in cells]

    def segments(self, width: int, n_first_lines: int) -> list[Block | Iterator[Record]]:
        """Return the first rows and the others, as two runs of records. Only a text file needs the ``width``."""
        return [iter(self._cached_records[:n_first_lines]), iter(self._cached_records[n_first_lines:])]

    def verbatim(self) -> Iterator[tuple[int, list[FormattedValue]]]:
        """Yield each row's number and its cells as they are stored."""
        for row_number, cells in self._computed_rows():
            yield row_number, [_as_formatted(cell) for cell in cells]

    @cached_property
    def _cached_records(self) -> list[Record]:
        """All records, in memory. Parsing a sheet is too slow to repeat for each pass."""
        return list(self.records())

    def _computed_rows(self) -> Iterator[tuple[int, Any]]:
        """Yield each row's number and openpyxl's cells, with the stored result in the place of each formula.

        openpyxl gives either formulas or results. We need both, to tell an empty cell from a formula that was never
        computed. So from the first formula on, the sheet is read twice, side by side.
        """
        rows_with_results = None
        for row_number, cells in enumerate(_read_rows(self.path, self.name, with_results=False), start=1):
            if rows_with_results is None and any(cell.data_type == _FORMULA_TYPE for cell in cells):
                rows_with_results = islice(_read_rows(self.path, self.name, with_results=True), row_number - 1, None)
            if rows_with_results is None:
                yield row_number, cells
            else:
                results = next(rows_with_results)
                _refuse_formulas_without_result(cells, results)
                yield row_number, results


def sheet_names(path: Path) -> list[str]:
    """List the sheets of a workbook that aren't hidden."""
    with _open_workbook(path) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def escape(text: str) -> str:
    """Return text as it must be stored in a workbook, to be read back the same."""
    return _NEEDS_ESCAPE.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


@contextmanager
def _open_workbook(path: Path, with_results: bool = False) -> Iterator[Any]:
    """Open a workbook for reading. Its cells hold formulas, or else ``with_results`` what those last gave."""
    openpyxl = require("openpyxl", "excel")
    try:
        _check_archive(path)
        with path.open("rb") as file:
            book = openpyxl.load_workbook(file, read_only=True, data_only=with_results)
            with closing(book):
                yield book
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is a zip file but no xlsx workbook: {error}") from error


def _check_archive(path: Path) -> None:
    """Refuse a workbook that is too large, or that is in the strict dialect, which openpyxl can't read."""
    with zipfile.ZipFile(path) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB, which is the limit.")
        if "_rels/.rels" in archive.namelist() and b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
            raise ValueError(f"{path} is a Strict Open XML workbook. Save it as an ordinary Excel workbook (xlsx).")


def _read_rows(path: Path, sheet_name: str, with_results: bool) -> Iterator[Any]:
    with _open_workbook(path, with_results) as book:
        sheet = book[sheet_name]
        sheet.reset_dimensions()  # Some programs write wrong ones.
        yield from sheet.iter_rows()


def _refuse_formulas_without_result(cells: Any, results: Any) -> None:
    """Refuse a row with a formula that no spreadsheet has computed, as in a file that a program wrote."""
    for cell, result in zip(cells, results, strict=True):
        is_empty = result.value is None and result.data_type == _NUMBER_TYPE  # unlike a result that is empty text
        if cell.data_type == _FORMULA_TYPE and is_empty:
            raise ValueError(f"Cell {cell.coordinate} has a formula but no result. Open and save it in a spreadsheet.")


def _unescape(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda match: chr(int(match[1], 16)), text)


def _as_formatted(cell: Any) -> FormattedValue:
    value = _unescape(cell.value) if isinstance(cell.value, str) else cell.value
    return FormattedValue(value, cell.number_format, is_error=cell.data_type == _ERROR_TYPE)


def _as_text(value: Any, decimal: str) -> str:
    """Write a stored value as it would stand in a CSV file with this decimal mark."""
    if value is None:
        return ""
    if isinstance(value, str):
        return _unescape(value)
    if isinstance(value, bool):
        return str(value).upper()
    if not isinstance(value, float):
        return str(value)
    text = repr(value)
    decimals = text.partition(".")[2]
    if "e" not in text and len(decimals) == 3:
        text += "0"  # In 1.234 the point could stand between thousands. In 1.2340 it can't.
    return text.replace(".", decimal)
