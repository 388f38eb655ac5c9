"""Reading a table of numbers a block at a time, whether it is an array, a memory map or a sparse matrix.

A ``Source`` gives any block as a dense array, so the code that reads it needn't know how the table is stored, and never
copies it whole. ``spans`` and ``tiles`` cut a table into the blocks of a pass over it.
"""

import mmap
from collections.abc import Iterator
from typing import Any, Protocol

import numpy as np
from scipy import sparse

# The values in one block of a pass over a table. A few float64 copies of such a block fit in the processor's cache.
BLOCK_VALUES = 1 << 18
# A tile of a tall table has at least this many columns, if there are as many, so that rows are read in long runs.
_MIN_TILE_WIDTH = 1024
# If more than one in this many columns of a range are wanted, copying the whole range first is the quicker way.
_MAX_COLUMN_SPACING = 8


class Source(Protocol):
    """A table of numbers, of which any block can be read."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns) at ascending positions. This may be a view, so never write to it."""


class ArraySource:
    """An array or a memory map, which is neither copied whole nor written to."""

    def __init__(self, array: np.ndarray) -> None:
        self.array = np.asarray(array)
        # A slice of a memory map is a memmap too, but its offset is that of the whole, so it can't be opened again.
        self._memory_map = array if isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap) else None

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.array.shape[0], self.array.shape[1]

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns) at ascending positions."""
        if self.array.flags.f_contiguous:  # a frame's values lie column by column, so their transpose is in row order
            return read_array(self.array.T, columns, rows).T
        return read_array(self.array, rows, columns)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a memory map as its file's name, so that a spawned worker opens it again rather than get a copy."""
        mapped = self._memory_map
        # In the mode "c", copy on write, the values in memory may differ from those in the file.
        if mapped is None or mapped.filename is None or mapped.mode == "c":
            return ArraySource, (self.array,)
        order = "C" if mapped.flags.c_contiguous else "F"
        return _open_memory_map, (mapped.filename, mapped.dtype, "r", mapped.offset, mapped.shape, order)


class SparseSource:
    """A CSR matrix without repeated indices. Only the block that is read is made dense."""

    def __init__(self, matrix: sparse.csr_matrix) -> None:
        self.matrix = matrix

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return self.matrix.shape

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns) at ascending positions, as a dense array."""
        column_slice = _as_slice(columns)
        if column_slice is not None:
            return self.matrix[rows][:, column_slice].toarray()
        return self.matrix[rows][:, columns].toarray()


def source_of(values: Any) -> Source:
    """Wrap an array, a memory map or a CSR matrix in its source."""
    return SparseSource(values) if sparse.issparse(values) else ArraySource(values)


def read_array(array: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return ``array[np.ix_(rows, columns)]`` for ascending positions, by the quickest way that they allow.

    It is quickest for an array in row order. The result may be a view.
    """
    row_slice = _as_slice(rows)
    column_slice = _as_slice(columns)
    if column_slice is not None:
        return array[rows if row_slice is None else row_slice, column_slice]
    if not array.flags.c_contiguous:
        return array[np.ix_(rows, columns)]
    if row_slice is not None:
        return array[row_slice].take(columns, axis=1)

    lie_close_together = len(columns) > 0 and _MAX_COLUMN_SPACING * len(columns) > columns[-1] - columns[0]
    if lie_close_together:
        whole_range = array[rows, columns[0] : columns[-1] + 1]
        return whole_range.take(columns - columns[0], axis=1)
    flat_positions = rows[:, None] * array.shape[1] + columns
    return array.reshape(-1).take(flat_positions)


def spans(length: int, step: int) -> Iterator[slice]:
    """Yield consecutive slices that cover ``length`` positions. Each has at most ``step``, but at least one."""
    step = max(step, 1)
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def positions(span: slice) -> np.ndarray:
    """Return the positions that a span covers."""
    return np.arange(span.start, span.stop)


def tiles(n_rows: int, n_columns: int) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and the columns of blocks that cover a table, each with at most ``BLOCK_VALUES`` values.

    All blocks of one span of columns come before those of the next.
    """
    width = max(BLOCK_VALUES // max(n_rows, 1), _MIN_TILE_WIDTH)
    width = max(min(width, n_columns), 1)
    for columns in spans(n_columns, width):
        for rows in spans(n_rows, BLOCK_VALUES // width):
            yield rows, columns


def _as_slice(ascending: np.ndarray) -> slice | None:
    """Return the slice that equals these positions, or None if they aren't consecutive."""
    if len(ascending) and ascending[-1] - ascending[0] + 1 == len(ascending):
        return slice(ascending[0], ascending[-1] + 1)
    return None


def _open_memory_map(*arguments: Any) -> ArraySource:
    return ArraySource(np.memmap(*arguments))
