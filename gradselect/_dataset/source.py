"""Sources: tables of numbers that can be read a block at a time."""

import mmap
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from scipy import sparse

# Values in one block of a pass over a table. A few float64 copies of it fit in the processor's cache.
BLOCK_VALUES = 1 << 18


class Source(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The values at these rows and columns, both ascending. The caller must not write to them."""


class ArraySource:
    """An array or memory map, which is neither copied whole nor written to."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.asarray(array)
        self._mapped = array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        if self.array.flags.f_contiguous:  # as a frame's values are
            return read_array(self.array.T, columns, rows).T
        return read_array(self.array, rows, columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """A spawned worker opens a memory map again, rather than receive a copy of it."""
        mapped = self._mapped
        if mapped is None or mapped.filename is None or mapped.mode == "c":
            return ArraySource, (self.array,)
        order = "C" if mapped.flags.c_contiguous else "F"
        return _reopen, (mapped.filename, mapped.dtype, "r", mapped.offset, mapped.shape, order)


def read_array(array: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """At rows and columns that ascend. It is fastest if the array is in row order."""
    row_run, column_run = _as_run(rows), _as_run(columns)
    if column_run is not None:
        return array[row_run or rows, column_run]
    if array.flags.c_contiguous and row_run is not None:
        return array[row_run].take(columns, axis=1)
    if array.flags.c_contiguous and len(columns) and 8 * len(columns) > columns[-1] - columns[0]:
        return array[rows, columns[0] : columns[-1] + 1].take(columns - columns[0], axis=1)  # runs copy faster
    if array.flags.c_contiguous:
        return array.reshape(-1).take(rows[:, None] * array.shape[1] + columns)
    return array[np.ix_(rows, columns)]


def _reopen(*arguments: Any) -> ArraySource:
    return ArraySource(np.memmap(*arguments))


class SparseSource:
    """A CSR matrix without repeated indices. Only the block that is read is made dense."""

    def __init__(self, matrix: sparse.csr_matrix) -> None:
        self.matrix = matrix

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self.matrix[rows][:, _as_run(columns) or columns].toarray()


def source_of(values: Any) -> Source:
    return SparseSource(values) if sparse.issparse(values) else ArraySource(values)


def _as_run(positions: np.ndarray) -> slice | None:
    if len(positions) and positions[-1] - positions[0] + 1 == len(positions):
        return slice(positions[0], positions[-1] + 1)
    return None


def spans(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most ``step`` positions that cover ``length``."""
    step = max(step, 1)
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def positions(span: slice) -> np.ndarray:
    return np.arange(span.start, span.stop)


def tiles(n_rows: int, n_columns: int) -> Iterator[tuple[slice, slice]]:
    """Spans of rows and of columns, for a pass over a table."""
    width = max(min(n_columns, max(BLOCK_VALUES // max(n_rows, 1), 1024)), 1)
    return ((rows, columns) for columns in spans(n_columns, width) for rows in spans(n_rows, BLOCK_VALUES // width))
