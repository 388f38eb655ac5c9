"""What the command asks of an input file, and how Parquet and svmlight files provide it.

An ``InputFile`` gives its rows twice: as numbers for the fit, and in their own types for the output. CSV and xlsx are
in ``grid_input``.
"""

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
from gradselect._io.delimited import TextFile
from gradselect._io.formats import SvmlightFile
from gradselect._io.options import FileRoles, ReadOptions
from gradselect._io.parquet import ParquetFiles, file_identity
from gradselect._io.streams import ParquetStream, RowArguments, Stream

# If more of an svmlight file's indices than this occur in no row, as with hashed features, those aren't ranked: they
# would take most of the time.
_MAX_UNUSED_INDICES = 100_000


class InputFile(Stream):
    """A stream of a file's rows that have a target, with the columns that aren't ignored.

    Attributes
    ----------
    roles : FileRoles
        The columns that the flags name, and the candidates.
    names : list of str
        All of the file's named columns.
    notes : list of str
        Sentences for the user on how the file was read.
    n_rows, n_without_target : int
        The numbers of rows that are used and that are dropped. They may be 0 until the stream has been read once.
    text_file : TextFile or None
        How the file is split into cells, if it is CSV or the like.
    n_unused_indices : int
        The number of an svmlight file's indices that occur in no row, and were left out of ``names``.
    """

    def __init__(self, roles: FileRoles) -> None:
        self.roles = roles
        self.names = roles.names
        self.notes: list[str] = []
        self.n_rows = 0
        self.n_without_target = 0
        self.text_file: TextFile | None = None
        self.n_unused_indices = 0

    def output_columns(self, kept: Sequence[str]) -> list[str]:
        """List the columns to write: the rows' names, the kept columns, and those that have a role."""
        row_names = [name for name in self.roles.index if name not in self.roles.extras]
        return [*row_names, *kept, *self.roles.extras]

    @abstractmethod
    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield chunks of these columns, all of one schema, in types that lose nothing."""

    def rows(self, names: Sequence[str]) -> Iterator[Sequence[Any]]:
        """Yield the same rows one at a time, as Python's values."""
        for table in self.tables(names):
            columns = [_python_values(column) for column in table.columns]
            yield from zip(*columns, strict=True)


class ParquetInput(InputFile):
    """A Parquet file or folder. It is read by the library's own stream, less the rows without a target."""

    def __init__(self, options: ReadOptions) -> None:
        self._files = ParquetFiles(options.file)
        roles = FileRoles(self._files.names, options, self._files.index)
        super().__init__(roles)
        self._declared_text = set(roles.find_all(options.text, "--text"))
        row_arguments = RowArguments(
            y=roles.targets or None,
            sample_weight=roles.by_flag.get("weights"),
            groups=roles.groups,
            timestamps=roles.by_flag.get("timestamps"),
        )
        self._stream = ParquetStream(self._files, row_arguments, self._prepare_for_fit)
        self._stream.column_names = [*roles.candidates, *roles.extras]

        counted_names = roles.targets or [roles.candidates[0]]  # Without a target, any column gives the rows' number.
        for _, table in self._files.tables(counted_names):
            n_with_target = len(self._drop_rows_without_target(table))
            self.n_rows += n_with_target
            self.n_without_target += len(table) - n_with_target

    def chunks(self) -> Iterator[Dataset]:
        """Yield the rows that have a target."""
        return self._stream.chunks()

    def share(self, rank: int, size: int) -> Iterator[Dataset]:
        """Yield one process's share of the rows that have a target."""
        return self._stream.share(rank, size)

    def identity(self) -> Any:
        """Return the files' names, sizes and checksums."""
        return self._stream.identity()

    @cached_property
    def index(self) -> list[np.ndarray]:
        """The levels of the stored index, by row number.

        The rows of a chunk that have a target are numbered from the chunk's start, without holes. So within each chunk,
        their entries move to the front.
        """
        levels = self._stream.index
        if not levels or self.n_without_target == 0:
            return levels
        chunk_orders = [
            first_row + np.argsort(self._lacks_target(table), kind="stable")
            for first_row, table in self._files.tables(self.roles.targets)
        ]
        order = np.concatenate(chunk_orders)
        return [level[order] for level in levels]

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield chunks of these columns in their stored types. The targets must be among them."""
        for _, table in self._files.tables(names):
            yield self._drop_rows_without_target(table)

    def _prepare_for_fit(self, table: pa.Table) -> pa.Table:
        """Turn the columns that ``--text`` names into categories, and drop the rows without a target."""
        for name in self._declared_text.intersection(table.column_names):
            categories = table[name].cast("string").dictionary_encode()
            table = table.set_column(table.column_names.index(name), name, categories)
        return self._drop_rows_without_target(table)

    def _drop_rows_without_target(self, table: pa.Table) -> pa.Table:
        lacks_target = self._lacks_target(table)
        return table.filter(~lacks_target) if lacks_target.any() else table

    def _lacks_target(self, table: pa.Table) -> np.ndarray:
        """Return a mask of the rows in which a target is missing."""
        lacks_target = np.zeros(len(table), dtype=bool)
        for name in self.roles.targets:
            lacks_target |= np.asarray(pc.is_null(table[name], nan_is_null=True))
        return lacks_target


class SvmlightInput(InputFile):
    """An svmlight file, which is held in memory as a sparse matrix.

    Its columns are named by their indices. Its labels are the column ``target``, and any query ids are ``qid``.
    """

    def __init__(self, file: SvmlightFile, options: ReadOptions) -> None:
        extras = {"target": file.labels}
        if len(file.queries) == len(file.labels):
            extras = {"qid": file.queries, "target": file.labels}
        _check_svmlight_flags(options, has_queries="qid" in extras)
        self._file = file
        self._indices, n_unused_indices = _indices_to_rank(file.matrix, options)

        # The extras are never candidates, and are always written, even if no flag names them.
        options = replace(options, target="target", ignore=[*options.ignore, *extras])
        super().__init__(FileRoles([*map(str, self._indices), *extras], options))
        self.roles.extras = list(extras)
        self.n_unused_indices = n_unused_indices
        if n_unused_indices:
            self.notes.append(f"Left out {n_unused_indices:,} indices that occur in no row.")

        # Our matrix has a column for each of `_indices`, where the file's has one for every index from 0.
        columns = np.searchsorted(self._indices, file.matrix.indices)
        shape = (len(file.labels), len(self._indices))
        matrix = sparse.csr_matrix((file.matrix.data, columns, file.matrix.indptr), shape=shape)
        has_target = ~np.isnan(file.labels)
        self._matrix = matrix[has_target]
        self._extras = {name: values[has_target] for name, values in extras.items()}
        self.n_rows = int(has_target.sum())
        self.n_without_target = len(has_target) - self.n_rows

    def chunks(self) -> Iterator[Dataset]:
        """Yield all rows that have a target, as one chunk."""
        groups = None if self.roles.groups is None else self._extras[self.roles.groups]
        data = check_dataset(self._take_columns(self.roles.candidates), self._extras["target"], groups=groups)
        yield replace(data, columns=Columns(self.roles.candidates, data.columns.categorical))

    def identity(self) -> Any:
        """Return the file's name, size and checksum."""
        return file_identity([self._file.path])

    def tables(self, names: Sequence[str]) -> Iterator[pa.Table]:
        """Yield dense chunks of these columns, which must end with the extras, as those of ``output_columns`` do."""
        matrix = self._take_columns(names[: -len(self._extras)])
        for rows in spans(self.n_rows, BLOCK_VALUES // len(names)):
            columns = matrix[rows].toarray().T
            extras = [values[rows] for values in self._extras.values()]
            yield pa.table([*columns, *extras], list(names))

    def copy_to(self, names: Sequence[str], path: Path) -> None:
        """Write these columns as svmlight, under the indices that they have in the input."""
        indices = {int(name) for name in names if name not in self._extras}
        self._file.copy_to(indices, path)

    def _take_columns(self, names: Sequence[str]) -> sparse.csr_matrix:
        return self._matrix[:, np.searchsorted(self._indices, np.array(names, dtype=int))]


def _check_svmlight_flags(options: ReadOptions, has_queries: bool) -> None:
    """Refuse a flag that names a column which an svmlight file can't have."""
    for flag in ("event", "weights", "timestamps", "groups"):
        name = getattr(options, flag)
        names_the_queries = flag == "groups" and name == "qid" and has_queries
        if name is not None and not names_the_queries:
            raise ValueError(f"An svmlight file has no column for --{flag}, except qid for --groups.")


def _indices_to_rank(matrix: sparse.csr_matrix, options: ReadOptions) -> tuple[np.ndarray, int]:
    """Return the ascending indices of an svmlight file that become columns, and the number that are left out.

    Usually all become columns. If very many are unused, only those do that occur in a row or that a flag names.
    """
    first_index = 0 if matrix.indices.min(initial=1) == 0 else 1  # Most such files count from 1.
    all_indices = range(first_index, matrix.shape[1])
    flag_text = " ".join([*options.keep, *options.ignore])
    named = [int(digits) for digits in re.findall(r"\d{1,9}", flag_text) if int(digits) in all_indices]
    used = np.union1d(matrix.indices, np.array(named, dtype=int))
    n_unused = len(all_indices) - len(used)
    if n_unused > _MAX_UNUSED_INDICES:
        return used, n_unused
    return np.array(all_indices, dtype=int), 0


def _python_values(column: pa.ChunkedArray) -> list[Any]:
    """Convert a column to a list. A narrow float keeps its own digits: 0.64 doesn't become 0.6399999856948853."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if column.type not in (pa.float16(), pa.float32()):
        return column.to_pylist()
    shortest = column.to_numpy().astype(str).astype(float)  # NumPy prints the fewest digits that identify a value.
    return pa.array(shortest, mask=column.is_null().to_numpy()).to_pylist()
