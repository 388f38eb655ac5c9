"""The sheets of an xlsx file as records of text."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

from gradselect._dataset.text_parsing import Block, Record
from gradselect._utils.optional import require

MAX_UNPACKED_BYTES = 2 << 30
# This is how Office Open XML writes control characters, and an underscore that would start such an escape.
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")


@contextmanager
def _opened(path: Path, computed: bool = False) -> Iterator[Any]:
    load = partial(require("openpyxl", "excel").load_workbook, read_only=True, data_only=computed)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise ValueError(f"{path} unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB, which is the limit.")
            if "_rels/.rels" in archive.namelist() and b"purl.oclc.org/ooxml" in archive.read("_rels/.rels"):
                raise ValueError(f"{path} is a Strict Open XML workbook. Save it as an ordinary Excel workbook (xlsx).")
        with path.open("rb") as file, closing(load(file)) as book:
            yield book
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, EOFError) as error:
        raise ValueError(f"{path} is damaged, or is a zip file but no xlsx workbook: {error}") from error


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


def _rows(path: Path, name: str, computed: bool) -> Iterator[Any]:
    with _opened(path, computed) as book:
        book[name].reset_dimensions()  # some programs write wrong ones
        yield from book[name].iter_rows()


@dataclass(frozen=True)
class Formatted:
    """A value with the format in which a spreadsheet shows it."""

    value: Any
    number_format: str
    is_error: bool = False  # such as #N/A


@dataclass(frozen=True)
class Sheet:
    """One sheet of a workbook. As text, stored numbers get the ``decimal`` mark that its text is said to have."""

    path: Path
    name: str
    decimal: str | None = None

    def records(self) -> Iterator[Record]:
        """Yield each row's number and its cells as text."""
        for number, cells in self._cells():
            yield number, [_as_text(cell.value, self.decimal or ".") for cell in cells]

    def pieces(self, width: int, n_first: int) -> list[Block | Iterator[Record]]:
        """Return the first rows and the others, as `TextFile.pieces` does."""
        return [iter(self._kept_records[:n_first]), iter(self._kept_records[n_first:])]

    def verbatim(self) -> Iterator[tuple[int, list[Formatted]]]:
        """Yield each row's number and its cells as they are stored."""
        for number, cells in self._cells():
            yield number, [Formatted(_value(cell.value), cell.number_format, cell.data_type == "e") for cell in cells]

    @cached_property
    def _kept_records(self) -> list[Record]:
        """Parsing a sheet is too slow to repeat for each pass."""
        return list(self.records())

    def _cells(self) -> Iterator[tuple[int, Any]]:
        """Yield openpyxl's cells. Formulas' results come from a second view, opened only if there are formulas."""
        results = None
        for number, row in enumerate(_rows(self.path, self.name, computed=False), start=1):
            if results is None and any(cell.data_type == "f" for cell in row):
                results = islice(_rows(self.path, self.name, computed=True), number - 1, None)
            shown = row if results is None else next(results)
            for cell, result in zip(row, shown, strict=True):
                if cell.data_type == "f" and result.value is None and result.data_type == "n":
                    raise ValueError(
                        f"Cell {cell.coordinate} has a formula but no result. Open and save it in a spreadsheet."
                    )
            yield number, shown


def _value(stored: Any) -> Any:
    if isinstance(stored, str):
        return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), stored)
    return stored


def _as_text(stored: Any, decimal: str) -> str:
    if stored is None:
        return ""
    if isinstance(stored, bool):
        return str(stored).upper()
    if not isinstance(stored, float):
        return str(_value(stored))
    text = repr(stored)
    if "e" not in text and len(text.partition(".")[2]) == 3:
        text += "0"  # a stored number must not look like one with a mark between thousands
    return text.replace(".", decimal)
