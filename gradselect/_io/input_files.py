"""What the command asks of an input file."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._dataset.validation import check_dataset
from gradselect._io.column_roles import FileRoles
from gradselect._io.delimited import TextFile
from gradselect._io.options import ReadOptions
from gradselect._io.parquet import ParquetStream, file_identity
from gradselect._io.parquet_files import ParquetFiles
from gradselect._io.streams import Stream
from gradselect._io.svmlight import Svmlight


class InputFile(Stream):
    """A stream of the rows that have a target, with the columns that aren't ignored."""

    text: TextFile | None = None  # set if the file is CSV or the like
    n_unlisted = 0  # empty columns that aren't among the names

    def __init__(self, roles: FileRoles) -> None:
        self.roles = roles
        self.names = roles.names
        self.aim = roles.aim
        self.notes: list[str] = []
        self.n_rows = 0
        self.n_without_target = 0

    def output_columns(self, kept: Sequence[str]) -> list[str]:
        """List the columns to write: the rows' names, the kept columns, and those that have a role."""
        row_names = [name for name in self.roles.index if name not in self.roles.extras]
        return [*row_names, *kept, *self.roles.extras]

    @abstractmethod
    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield chunks of these columns, of one schema, in types that lose nothing."""

    def rows(self, names: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield the same rows one at a time, as Python's values."""
        for table in self.tables(names):
            yield from zip(*map(_python_values, table.columns), strict=True)


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    """Convert a column. A narrow float keeps its own digits: 0.64 doesn't become 0.6399999856948853."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.float16(), pa.float32()):
        return column.to_pylist()
    shortest = column.to_numpy().astype(str).astype(float)
    return pa.array(shortest, mask=column.is_null().to_numpy()).to_pylist()


# A Parquet file or folder as an input file.


class ParquetInput(InputFile):
    """It is the library's own stream, less the rows without a target."""

    def __init__(self, options: ReadOptions) -> None:
        self._files = ParquetFiles(options.file)
        super().__init__(FileRoles(self._files.names, options, self._files.index))
        self._as_text = set(self.roles.find_all(options.text, "--text"))
        self._stream = ParquetStream(
            self._files,
            self.roles.targets or None,
            self.roles.by_flag.get("weights"),
            self.roles.groups,
            self.roles.by_flag.get("timestamps"),
            self._prepared,
        )
        self._stream.columns = [*self.roles.candidates, *self.roles.extras]
        for _, table in self._files.tables(self.roles.targets or self.roles.candidates[:1]):
            n_kept = len(self._with_target(table))
            self.n_rows += n_kept
            self.n_without_target += len(table) - n_kept

    @cached_property
    def index(self) -> list[np.ndarray]:
        """The stream's index. The rows with a target are numbered from their chunk's start, so they move there."""
        levels = self._stream.index
        if not levels or not self.n_without_target:
            return levels
        chunks = self._files.tables(self.roles.targets)
        order = np.concatenate(
            [start + np.argsort(self._lacks_target(table), kind="stable") for start, table in chunks]
        )
        return [level[order] for level in levels]

    def _lacks_target(self, table: pa.Table) -> np.ndarray:
        gaps = np.zeros(len(table), dtype=bool)
        for name in self.roles.targets:
            gaps |= np.asarray(pc.is_null(table[name], nan_is_null=True))
        return gaps

    def _with_target(self, table: pa.Table) -> pa.Table:
        gaps = self._lacks_target(table)
        return table.filter(~gaps) if gaps.any() else table

    def _prepared(self, table: pa.Table) -> pa.Table:
        for name in self._as_text.intersection(table.column_names):
            categories = table[name].cast("string").dictionary_encode()
            table = table.set_column(table.column_names.index(name), name, categories)
        return self._with_target(table)

    def chunks(self) -> Iterator[Dataset]:
        return self._stream.chunks()

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        return self._stream.share(rank, size)

    def identity(self) -> Any:
        return self._stream.identity()

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        return (self._with_target(table) for _, table in self._files.tables(names))


# An svmlight file as an input file. Its columns are named by their indices, and its target is named ``target``.

# If more indices than this never occur, as with hashed features, those aren't ranked: they'd take most of the time.
_MAX_UNUSED = 100_000


class SvmlightInput(InputFile):
    """It is held in memory, as a sparse matrix."""

    def __init__(self, contents: Svmlight, options: ReadOptions) -> None:
        extras = {"target": contents.labels}
        if len(contents.queries) == len(contents.labels):
            extras = {"qid": contents.queries, **extras}
        groups_are_known = options.groups is None or (options.groups == "qid" and "qid" in extras)
        for flag in ("event", "weights", "timestamps", "groups"):
            if getattr(options, flag) is not None and not (flag == "groups" and groups_are_known):
                raise ValueError(f"An svmlight file has no column for --{flag}, except qid for --groups.")

        matrix = contents.matrix
        first = int(matrix.indices.min(initial=1) > 0)  # most such files count from 1
        every = range(first, matrix.shape[1])
        named = [int(word) for word in re.findall(r"\d{1,9}", " ".join([*options.keep, *options.ignore]))]
        used = np.union1d(matrix.indices, np.array([index for index in named if index in every], dtype=int))
        self._indices = used if len(every) - len(used) > _MAX_UNUSED else np.array(every, dtype=int)

        options = replace(options, target="target", ignore=[*options.ignore, *extras])
        super().__init__(FileRoles([*map(str, self._indices), *extras], options))
        self.roles.extras = list(extras)
        self.n_unlisted = len(every) - len(self._indices)
        if self.n_unlisted:
            self.notes.append(f"Left out {self.n_unlisted:,} indices that occur in no row.")

        has_target = ~np.isnan(contents.labels)
        parts = (matrix.data, np.searchsorted(self._indices, matrix.indices), matrix.indptr)
        self._contents = contents
        self._matrix = sparse.csr_matrix(parts, shape=(len(has_target), len(self._indices)))[has_target]
        self._extras = {name: values[has_target] for name, values in extras.items()}
        self.n_rows = int(has_target.sum())
        self.n_without_target = len(has_target) - self.n_rows

    def _columns(self, names: Sequence[str]) -> sparse.csr_matrix:
        return self._matrix[:, np.searchsorted(self._indices, np.array(names, dtype=int))]

    def chunks(self) -> Iterator[Dataset]:
        groups = None if self.roles.groups is None else self._extras[self.roles.groups]
        data = check_dataset(self._columns(self.roles.candidates), self._extras["target"], groups=groups)
        yield replace(data, columns=Columns(self.roles.candidates, data.columns.categorical))

    def identity(self) -> Any:
        return file_identity([self._contents.path])

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        matrix = self._columns(names[: -len(self._extras)])  # the extras come last
        for rows in spans(self.n_rows, BLOCK_VALUES // len(names)):
            extras = [values[rows] for values in self._extras.values()]
            yield pa.table([*matrix[rows].toarray().T, *extras], list(names))

    def copy_to(self, names: Sequence[str], path: Path) -> None:
        """Write these columns as svmlight."""
        self._contents.copy_to({int(name) for name in names if name not in self._extras}, path)
