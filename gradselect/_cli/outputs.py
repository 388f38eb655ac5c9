"""Writing the reduced table, in the format that its file's name asks for."""

import csv
import datetime
import gzip
import io
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gradselect._cli import svmlight
from gradselect._cli.base import InputFile
from gradselect._utils.optional import require

Writer = Callable[[InputFile, Sequence[str], Path], None]
_TIMES = (datetime.date, datetime.time, datetime.timedelta)
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_LETTERS = 1_048_576, 16_384, 32_767


def writer_for(path: Path) -> Writer:
    """Also checks that what the format needs is installed, so that this fails before the fit."""
    name = path.name.lower()
    for suffix, delimiter in ((".csv", None), (".tsv", "\t")):
        if name.removesuffix(".gz").endswith(suffix):
            return partial(_write_text, delimiter=delimiter, opener=gzip.open if name.endswith(".gz") else open)
    if name.endswith((".parquet", ".pq")):
        return _write_parquet
    if name.endswith(".xlsx"):
        return partial(_write_workbook, openpyxl=require("openpyxl", "excel"))
    if name.endswith(svmlight.SUFFIXES):
        return write_svmlight
    raise ValueError(f"--output {path} must end in .csv, .tsv (either with .gz), .parquet, .xlsx or .svm.")


def _rows(tables: Iterator[pa.Table]) -> Iterator[tuple[Any, ...]]:
    for table in tables:
        yield from zip(*(column.to_pylist() for column in table.columns), strict=True)


def _write_text(source: InputFile, names: Sequence[str], path: Path, delimiter: str | None, opener: Any) -> None:
    with opener(path, "wt", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter or source.delimiter)
        writer.writerow(names)
        writer.writerows(_rows(source.tables(names, as_written=True)))


def _write_parquet(source: InputFile, names: Sequence[str], path: Path) -> None:
    with ExitStack() as endings:
        writer = None
        for table in source.tables(names):
            writer = writer or endings.enter_context(pq.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _write_workbook(source: InputFile, names: Sequence[str], path: Path, openpyxl: Any) -> None:
    if source.n_rows >= _SHEET_ROWS or len(names) > _SHEET_COLUMNS:
        raise ValueError(
            f"An xlsx sheet holds {_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns. Write CSV or Parquet."
        )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("selected")

    def cell(value: Any, name: str) -> Any:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            return None
        if isinstance(value, _TIMES) and getattr(value, "tzinfo", None) is None:
            return value
        if isinstance(value, float | Decimal) or (isinstance(value, int) and abs(value) < 10**15):
            return value  # a spreadsheet would round a longer whole number
        text = str(value)
        if len(text) > _CELL_LETTERS or openpyxl.cell.cell.ILLEGAL_CHARACTERS_RE.search(text):
            raise ValueError(f"Column {name!r} has text that xlsx can't hold: {text[:60]!r}. Write CSV or Parquet.")
        written = openpyxl.cell.WriteOnlyCell(sheet, text)
        written.data_type = "s"  # or "=…" would become a formula
        return written

    try:
        sheet.append(list(map(cell, names, names)))
        for row in _rows(source.tables(names)):
            sheet.append(list(map(cell, row, names)))
        book.save(packed := io.BytesIO())  # a zip file that fails on disk would print a traceback when it is freed
    finally:
        for _ in range(2):  # as would the sheet's two writers; if closing the first fails, the second stays open
            with suppress(Exception):
                sheet.close()
    path.write_bytes(packed.getbuffer())


def write_svmlight(source: InputFile, names: Sequence[str], path: Path) -> None:
    assert isinstance(source, svmlight.SvmlightInput)
    source.copy_to(names, path)
