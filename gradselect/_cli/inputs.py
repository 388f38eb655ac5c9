"""Telling a file's format, and opening it."""

import re
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.datasets import load_svmlight_file

from gradselect._cli import delimited, workbook
from gradselect._cli.base import MOST_COLUMNS, InputFile, some_of
from gradselect._cli.grid import GridFile, find_headings
from gradselect._input.door import open_rows
from gradselect._input.parquet import ParquetFiles, ParquetStream, file_identity
from gradselect._input.rows import Header, Rows
from gradselect._input.source import BLOCK_VALUES, spans
from gradselect._utils.optional import require

SVMLIGHT_SUFFIXES = (".svm", ".svmlight", ".libsvm")
MOST_SPARSE_COLUMNS = 10 * MOST_COLUMNS
_SVMLIGHT_LINE = re.compile(rb"(?:#.*\n)*[-+.\deE]+[ \t]+(?:qid|\d+):[-+.\d]")


def open_input(options: Namespace) -> InputFile:
    path = options.file
    if path.is_dir():
        return ParquetInput(options)
    if not path.is_file():
        raise ValueError(
            f"{path} isn't a regular file, which can be read twice." if path.exists() else f"There is no file {path}."
        )
    with delimited.unpacked(path) as file:
        start = file.read(4096)
    if start.startswith(b"PAR1"):
        return ParquetInput(options)
    if start.startswith(b"PK\x03\x04"):
        return _open_workbook(options)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        raise ValueError(f"{path} is an old .xls file, or has a password. Save it as plain xlsx or CSV.")
    encoding = delimited.check_text(path, options.encoding)
    if _SVMLIGHT_LINE.match(start) or set(path.suffixes) & set(SVMLIGHT_SUFFIXES):
        return SvmlightInput(options)
    readers = {mark: partial(delimited.read_records, path, encoding, mark) for mark in delimited.DELIMITERS}
    headings = find_headings(readers, options.target)
    mark = max(headings, key=lambda mark: len(headings[mark].cells))
    return GridFile(readers[mark], headings[mark], options, mark)


def _open_workbook(options: Namespace) -> InputFile:
    names = workbook.sheet_names(options.file)
    if options.sheet is not None and options.sheet not in names:
        raise ValueError(f"--sheet names {options.sheet!r}, but the sheets are {some_of(names)}.")
    readers = {
        name: partial(workbook.read_sheet, options.file, name) for name in names if options.sheet in (None, name)
    }
    headings = find_headings(readers, options.target)
    if len(headings) > 1:
        raise ValueError(f"The sheets {some_of(list(headings))} all could hold the table. Choose with --sheet.")
    ((name, heading),) = headings.items()
    records = list(readers[name]())  # parsing a sheet is too slow to repeat
    return GridFile(lambda: iter(records), heading, options, None)


class ParquetInput(InputFile):
    def __init__(self, options: Namespace) -> None:
        self._files = ParquetFiles(options.file)
        super().__init__(self._files.names, options)
        self._as_text = self.find_all(options.text, "--text")
        weights, times = self.roles.get("weights"), self.roles.get("timestamps")
        self._stream = ParquetStream(self._files, self.targets or None, weights, self.groups, times, self._prepared)
        self._stream.columns = [*self.candidates, *self.extras]
        targets = (table for _, table in self._files.tables(self.targets or self.candidates[:1]))
        sizes = np.array([(0, 0), *((len(table), len(self._with_target(table))) for table in targets)]).sum(axis=0)
        self.n_rows, self.n_without_target = int(sizes[1]), int(sizes[0] - sizes[1])

    def _with_target(self, table: Any) -> Any:
        compute = require("pyarrow.compute", "parquet")
        for name in self.targets:
            gaps = compute.is_null(table[name], nan_is_null=True)
            table = table.filter(compute.invert(gaps)) if compute.any(gaps).as_py() else table
        return table

    def _prepared(self, table: Any) -> Any:
        for name in set(self._as_text) & set(table.column_names):
            table = table.set_column(
                table.column_names.index(name), name, table[name].cast("string").dictionary_encode()
            )
        return self._with_target(table)

    def chunks(self) -> Iterator[Rows]:
        return self._stream.chunks()

    def share(self, rank: int, size: int) -> Iterator[Rows]:
        return self._stream.share(rank, size)

    def identity(self) -> Any:
        return self._stream.identity()

    def cells(self, names: Sequence[str], as_written: bool) -> Iterator[list[list[Any]]]:
        return ([column.to_pylist() for column in table.columns] for table in self.arrow_tables(names))

    def arrow_tables(self, names: Sequence[str]) -> Iterator[Any]:
        return (self._with_target(table) for _, table in self._files.tables(names))


class SvmlightInput(InputFile):
    """Columns are named by their indices in the file, and the target is named ``target``."""

    def __init__(self, options: Namespace) -> None:
        try:
            with delimited.unpacked(options.file) as file:
                self.matrix, self.labels = load_svmlight_file(file, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{options.file} can't be read as svmlight: {error}") from error
        if self.matrix.shape[1] > MOST_SPARSE_COLUMNS:
            raise ValueError(
                f"The file has {self.matrix.shape[1]:,} columns, and the limit is {MOST_SPARSE_COLUMNS:,}."
            )
        for flag in (flag for flag in ("groups", "event", "weights", "timestamps") if vars(options)[flag] is not None):
            raise ValueError(f"An svmlight file has no column for --{flag}.")
        known = np.flatnonzero(~np.isnan(self.labels))
        first = int(self.matrix.indices.min(initial=1) > 0)  # most such files count from 1
        names = [*map(str, range(first, self.matrix.shape[1])), "target"]
        super().__init__(names, Namespace(**vars(options) | {"target": "target"}))
        self.n_rows, self.n_without_target = len(known), len(self.labels) - len(known)
        self.matrix, self.labels, self._path = self.matrix[known], self.labels[known], options.file

    def chunks(self) -> Iterator[Rows]:
        columns = np.array(self.candidates, dtype=np.intp)
        rows = open_rows(self.matrix[:, columns], self.labels)
        yield replace(rows, header=Header(self.candidates, rows.header.categorical))

    def identity(self) -> Any:
        return file_identity([self._path])

    def cells(self, names: Sequence[str], as_written: bool) -> Iterator[list[list[Any]]]:
        matrix = self.matrix[:, np.array(names[:-1], dtype=np.intp)]  # the target comes last
        for rows in spans(self.n_rows, BLOCK_VALUES // len(names)):
            yield [*matrix[rows].toarray().T.tolist(), self.labels[rows].tolist()]

    def arrow_tables(self, names: Sequence[str]) -> Iterator[Any]:
        arrow = require("pyarrow", "parquet")
        return (arrow.table(cells, names=list(names)) for cells in self.cells(names, as_written=False))
