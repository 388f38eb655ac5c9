"""Parquet files as a stream of rows."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.frames import as_frame, read_frame
from gradselect._dataset.per_row import as_numpy, names_in, ordered_classes_of
from gradselect._dataset.readings import NO_READINGS, Readings
from gradselect._dataset.validation import check_dataset
from gradselect._io.parquet_files import ParquetFiles
from gradselect._io.streams import Stream

_FOOTER_BYTES = 1 << 16


class ParquetStream(Stream):
    """The target, weights, groups and timestamps each name a column, or hold a value for every row."""

    def __init__(
        self,
        files: ParquetFiles,
        y: Any,
        sample_weight: Any,
        groups: Any,
        timestamps: Any,
        prepare: Callable = lambda table: table,
        known_readings: Readings = NO_READINGS,
    ) -> None:
        self.files, self.columns, self._prepare = files, files.names, prepare
        self._sizes, self._known_readings = files.row_groups, known_readings
        self._arguments = [y, sample_weight, groups, timestamps]
        for position, name in enumerate(("y", "sample_weight", "groups", "timestamps")):
            given = self._arguments[position]
            if names := names_in(given, [*files.names, *files.index], sum(self._sizes)):
                self.columns = [*self.columns, *(name for name in names if name in files.index)]
                self._arguments[position] = names if names[1:] else names[0]
            elif np.ndim(given) or sparse.issparse(given):
                given = given.toarray() if sparse.issparse(given) else np.asanyarray(as_numpy(given))
                self._arguments[position] = given
                if len(given) != sum(self._sizes):
                    raise ValueError(f"X has {sum(self._sizes)} rows but {name} has {len(given)}.")
                if files.is_order_in_doubt:
                    raise ValueError(
                        f"{name} can't be matched to the rows of this folder, since readers differ on the order of its "
                        f"files: some take 2 before 10, and pandas takes 10 first. Name its column in the files, as "
                        f"in {name}='column'; or pass X as a list of the files, in the order that {name} follows."
                    )
        self._grades = ordered_classes_of(y)

    def chunks(self) -> Iterator[Dataset]:
        return self.share(0, 1)

    def identity(self) -> Any:
        return file_identity(self.files.paths)

    @property
    def index(self) -> list[np.ndarray]:
        levels = []
        for name in self.files.index:
            level = self.files.read([name])[0]
            if not level.null_count:
                values = level.to_numpy()
                if values.dtype.kind == "M" or len(level.unique()) < len(level):
                    levels.append(values)
        return levels

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        if size > 1 and (len(self._sizes) < size or self._arguments[2] is not None):  # few row groups, or subjects
            yield from super().share(rank, size)
            return
        yield self._open_chunk(0, self.files.schema(self.columns).empty_table())
        for start, table in self.files.tables(self.columns, rank, size):
            yield self._open_chunk(start, table)

    def _open_chunk(self, start: int, table: Any) -> Dataset:
        arguments = [
            given[start : start + len(table)] if getattr(given, "ndim", 0) else given for given in self._arguments
        ]
        y, weights, groups, times = arguments
        data = check_dataset(self._prepare(table), y, weights, groups, times, start, self._readings)
        return replace(
            data, columns=replace(data.columns, ordered_classes=data.columns.ordered_classes or self._grades)
        )

    @cached_property
    def _readings(self) -> Readings:
        """From row groups all over the table, as a sorted column may have one value in each. Processes agree on it."""
        taken = [name for given in self._arguments if isinstance(given, str | list) for name in np.ravel(given)]
        texts = [
            one.name for one in self.files.schema(self.columns) if one.name not in taken and "string" in str(one.type)
        ]
        if self._known_readings is not NO_READINGS or not texts or not sum(self._sizes):
            return self._known_readings
        wanted = {*texts, *taken}
        sample = as_frame(
            self._prepare(self.files.sample([name for name in self.columns if name in wanted])).select(texts)
        )
        assert sample is not None
        return {texts[position]: reading for position, reading in read_frame(sample, NO_READINGS)[1].items()}


def file_identity(paths: Sequence[str | Path]) -> list[tuple[str, int, int]]:
    """Names, sizes and a checksum of the ends, where a Parquet file keeps its columns' statistics."""
    marks = []
    for path in paths:
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            file.seek(max(size - _FOOTER_BYTES, 0))
            marks.append((os.path.basename(path), size, zlib.crc32(file.read())))
    return marks
