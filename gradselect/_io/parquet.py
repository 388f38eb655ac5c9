"""Parquet files as a stream of rows, with their targets, weights, groups and timestamps."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.frames import as_frame, read_frame
from gradselect._dataset.per_row import as_numpy, names_in, ordered_classes_of
from gradselect._dataset.readings import NO_READINGS, Readings
from gradselect._dataset.validation import check_dataset
from gradselect._io.parquet_files import ParquetFiles
from gradselect._io.streams import RowArguments, Stream

# A file's checksum covers this many bytes at its end, where Parquet keeps the statistics of its columns.
_FOOTER_BYTES = 1 << 16


class ParquetStream(Stream):
    """The rows of some Parquet files, a chunk at a time.

    Each of the ``row_arguments`` names columns of the files, or holds a value for every row. ``prepare`` may change
    each chunk before it is checked. ``known_readings`` says how to read text; by default a sample of the rows decides.

    Attributes
    ----------
    column_names : list of str
        The columns that are read. By default they are all, with those of a stored index that an argument names.
    """

    def __init__(
        self,
        files: ParquetFiles,
        row_arguments: RowArguments,
        prepare: Callable[[pa.Table], pa.Table] = lambda table: table,
        known_readings: Readings = NO_READINGS,
    ) -> None:
        self._files = files
        self._prepare = prepare
        self._known_readings = known_readings
        checked = {name: _check_row_argument(files, name, value) for name, value in row_arguments._asdict().items()}
        self._row_arguments = RowArguments(**checked)
        self._ordered_classes = ordered_classes_of(row_arguments.y)  # y loses their order when it becomes an array
        self.column_names = [*files.names, *(name for name in self._named_columns() if name in files.index)]

    def chunks(self) -> Iterator[Dataset]:
        """Yield all rows, as the share of a single process."""
        return self.share(0, 1)

    def identity(self) -> Any:
        """Return the files' names, sizes and checksums."""
        return file_identity(self._files.paths)

    @property
    def index(self) -> list[np.ndarray]:
        """The levels of the index that pandas stored, if they have no missing value, and hold dates or repeat."""
        levels = []
        for name in self._files.index:
            level = self._files.read([name])[0]
            if level.null_count:
                continue
            values = level.to_numpy()
            holds_dates = values.dtype.kind == "M"
            if holds_dates or len(level.unique()) < len(level):
                levels.append(values)
        return levels

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        """Yield every ``size``-th row group, so that a process reads only its own.

        If there are too few row groups, or subjects must stay whole, each process reads all rows and keeps its share.
        """
        has_few_row_groups = len(self._files.row_groups) < size
        if size > 1 and (has_few_row_groups or self._row_arguments.groups is not None):
            yield from super().share(rank, size)
            return
        # An empty chunk comes first, so that even a process without rows learns the columns.
        yield self._check_chunk(0, self._files.schema(self.column_names).empty_table())
        for first_row, table in self._files.tables(self.column_names, rank, size):
            yield self._check_chunk(first_row, table)

    def _named_columns(self) -> list[str]:
        """List the columns that serve as the target, weights, groups or timestamps."""
        names = []
        for argument in self._row_arguments:
            if isinstance(argument, str):
                names.append(argument)
            elif isinstance(argument, list):
                names += argument
        return names

    def _check_chunk(self, first_row: int, table: pa.Table) -> Dataset:
        """Turn one chunk into a data set, with its own rows of each argument that is an array."""
        rows = slice(first_row, first_row + len(table))
        y, weights, groups, timestamps = (
            argument[rows] if getattr(argument, "ndim", 0) > 0 else argument for argument in self._row_arguments
        )
        data = check_dataset(self._prepare(table), y, weights, groups, timestamps, first_row, self._readings)
        ordered_classes = data.columns.ordered_classes or self._ordered_classes
        return replace(data, columns=replace(data.columns, ordered_classes=ordered_classes))

    @cached_property
    def _readings(self) -> Readings:
        """How each column of text is to be read: as numbers, dates or categories.

        It is decided on rows from all over the table, since a sorted column may have only one value in a row group.
        Every process takes the same sample, so they all agree.
        """
        named = set(self._named_columns())
        schema = self._files.schema(self.column_names)
        text_names = [field.name for field in schema if field.name not in named and "string" in str(field.type)]
        if self._known_readings is not NO_READINGS or not text_names or self._files.n_rows == 0:
            return self._known_readings

        needed = named | set(text_names)  # `prepare` may look at the target
        sample = self._files.sample([name for name in self.column_names if name in needed])
        frame = as_frame(self._prepare(sample).select(text_names))
        assert frame is not None
        readings = read_frame(frame, NO_READINGS)[1]
        return {text_names[position]: reading for position, reading in readings.items()}


def file_identity(paths: Sequence[str | Path]) -> list[tuple[str, int, int]]:
    """Return each file's name, its size and a checksum of its end, which are the same for a copy in another folder."""
    identities = []
    for path in paths:
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            file.seek(max(size - _FOOTER_BYTES, 0))
            identities.append((os.path.basename(path), size, zlib.crc32(file.read())))
    return identities


def _check_row_argument(files: ParquetFiles, name: str, value: Any) -> Any:
    """Return the argument ``name`` as a column's name, a list of names, or an array with an entry for each row.

    A scalar, such as None, is returned as it is.
    """
    column_names = names_in(value, [*files.names, *files.index], files.n_rows)
    if len(column_names) == 1:
        return column_names[0]
    if column_names:
        return column_names

    if sparse.issparse(value):
        array = value.toarray()
    elif np.ndim(value) > 0:
        array = np.asanyarray(as_numpy(value))
    else:
        return value
    if len(array) != files.n_rows:
        raise ValueError(f"X has {files.n_rows} rows but {name} has {len(array)}.")
    if files.is_order_in_doubt:
        raise ValueError(
            f"{name} can't be matched to the rows of this folder, since readers differ on the order of its "
            f"files: some take 2 before 10, and pandas takes 10 first. Name its column in the files, as "
            f"in {name}='column'; or pass X as a list of the files, in the order that {name} follows."
        )
    return array
