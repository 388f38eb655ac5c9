"""Parquet files and folders, read a few megabytes at a time."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._input.door import open_rows
from gradselect._input.frames import refuse_repeated
from gradselect._input.per_row import as_numpy, names_in
from gradselect._input.rows import Rows
from gradselect._input.streams import Stream
from gradselect._utils.optional import require

_CHUNK_VALUES = 1 << 21
_FOOTER_BYTES = 1 << 16


class ParquetFiles:
    """A file, a folder (with any ``key=value`` subfolders as columns), or a list of files."""

    def __init__(self, paths: Any) -> None:
        self._arrow, self._datasets = require("pyarrow", "parquet"), require("pyarrow.dataset", "parquet")
        listed = [Path(path).absolute() for path in (paths if isinstance(paths, list | tuple) else [paths])]
        self._label = ", ".join(map(str, listed[:3]))
        for path in listed:
            if not path.exists():
                raise FileNotFoundError(f"There is no file or folder {path}.")
        with self._explained():
            where = str(listed[0]) if len(listed) == 1 else list(map(str, listed))
            dataset = self._datasets.dataset(
                where, format="parquet", partitioning="hive" if listed[0].is_dir() else None
            )
            self._fragments = list(dataset.get_fragments())
        if len(listed) == 1:  # a list keeps its order, which y may follow
            self._fragments.sort(key=lambda fragment: fragment.path)
        if not self._fragments:
            raise ValueError(f"{self._label} holds no Parquet file.")
        self.schema = dataset.schema
        refuse_repeated(self.schema.names)
        index = (self.schema.pandas_metadata or {}).get("index_columns", [])
        self.names: list[str] = [name for name in self.schema.names if name not in index]

    @property
    def paths(self) -> list[str]:
        return [fragment.path for fragment in self._fragments]

    def row_groups(self) -> list[int]:
        """The number of rows in each."""
        with self._explained():
            files = [self._open(path).metadata for path in self.paths]
        return [file.row_group(group).num_rows for file in files for group in range(file.num_row_groups)]

    def tables(self, columns: Sequence[str], rank: int = 0, size: int = 1) -> Iterator[tuple[int, Any]]:
        """Chunks of every ``size``-th row group, each with the number of its first row."""
        start, turn, expected = 0, 0, None
        for fragment in self._fragments:
            with self._explained():
                file = self._open(fragment.path)
            stored = set(file.schema_arrow.names)
            expected = expected or stored
            if differing := sorted((stored ^ expected) - {"__index_level_0__"}):
                raise ValueError(f"{fragment.path} and {self.paths[0]} differ in the column {differing[0]!r}.")
            keys = self._datasets.get_partition_keys(fragment.partition_expression)
            for group in range(file.num_row_groups):
                if turn % size == rank:
                    yield from self._read_group(file, group, columns, keys, start)
                start, turn = start + file.metadata.row_group(group).num_rows, turn + 1

    def read(self, columns: Sequence[str]) -> Any:
        parts = [table for _, table in self.tables(columns)] or [self.schema.empty_table().select(columns)]
        return self._arrow.concat_tables(parts, promote_options="permissive")

    def _read_group(
        self, file: Any, group: int, columns: Sequence[str], keys: dict[str, Any], start: int
    ) -> Iterator[tuple[int, Any]]:
        stored = set(file.schema_arrow.names)
        with self._explained():
            for batch in file.iter_batches(
                max(_CHUNK_VALUES // len(self.names), 256), [group], [name for name in columns if name in stored], False
            ):
                arrays = [
                    batch.column(name)
                    if name in stored
                    else self._arrow.array([keys.get(name)] * len(batch), self.schema.field(name).type)
                    for name in columns
                ]
                yield start, self._arrow.table(arrays, names=list(columns))
                start += len(batch)

    def _open(self, path: str) -> Any:
        # With a buffer, a large row group is read page by page rather than whole.
        return require("pyarrow.parquet", "parquet").ParquetFile(path, buffer_size=1 << 14, pre_buffer=False)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (self._arrow.ArrowException, OSError) as error:
            raise ValueError(f"{self._label} can't be read as Parquet: {error}") from error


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
        self._sizes = files.row_groups()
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
        yield self._open_chunk(0, self.files.schema.empty_table().select(self.columns))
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
