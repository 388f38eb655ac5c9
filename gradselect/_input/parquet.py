"""Parquet files as a stream of rows."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._input.door import open_rows
from gradselect._input.parquet_files import ParquetFiles
from gradselect._input.per_row import as_numpy, names_in
from gradselect._input.rows import Rows
from gradselect._input.streams import Stream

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
    ) -> None:
        self.files, self.columns, self._prepare = files, files.names, prepare
        self._sizes = files.row_groups
        self._arguments = [y, sample_weight, groups, timestamps]
        for position, name in enumerate(("y", "sample_weight", "groups", "timestamps")):
            given = self._arguments[position]
            if names := names_in(given, files.names, sum(self._sizes)):
                self._arguments[position] = names if names[1:] else names[0]
            elif np.ndim(given) or sparse.issparse(given):
                given = given.toarray() if sparse.issparse(given) else np.asanyarray(as_numpy(given))
                self._arguments[position] = given
                if len(given) != sum(self._sizes):
                    raise ValueError(f"X has {sum(self._sizes)} rows but {name} has {len(given)}.")

    def chunks(self) -> Iterator[Rows]:
        return self.share(0, 1)

    def identity(self) -> Any:
        return file_identity(self.files.paths)

    def share(self, rank: int, size: int) -> Iterator[Rows]:
        if size > 1 and (len(self._sizes) < size or self._arguments[2] is not None):  # few row groups, or subjects
            yield from super().share(rank, size)
            return
        yield self._open_chunk(0, self.files.schema(self.columns).empty_table())
        for start, table in self.files.tables(self.columns, rank, size):
            rows = self._open_chunk(start, table)
            yield replace(rows, values=np.ascontiguousarray(rows.values))

    def _open_chunk(self, start: int, table: Any) -> Rows:
        arguments = [
            given[start : start + len(table)] if getattr(given, "ndim", 0) else given for given in self._arguments
        ]
        return open_rows(self._prepare(table), arguments[0], arguments[1], arguments[2], arguments[3], start)


def file_identity(paths: Sequence[str | Path]) -> list[tuple[str, int, int]]:
    """Names, sizes and a checksum of the ends, where a Parquet file keeps its columns' statistics."""
    marks = []
    for path in paths:
        size = os.path.getsize(path)
        with open(path, "rb") as file:
            file.seek(max(size - _FOOTER_BYTES, 0))
            marks.append((os.path.basename(path), size, zlib.crc32(file.read())))
    return marks
