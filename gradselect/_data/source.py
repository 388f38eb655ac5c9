"""Sources: tables of numbers that can be read a block at a time."""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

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
        self.array = array

    @property
    def shape(self) -> tuple[int, int]:
        return self.array.shape[0], self.array.shape[1]

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        row_run, column_run = _as_run(rows), _as_run(columns)
        if row_run is not None:
            return self.array[row_run, columns if column_run is None else column_run]
        if column_run is not None:
            return self.array[rows, column_run]
        if self.array.flags.c_contiguous and 8 * len(columns) > self.shape[1]:
            return self.array.take(rows, axis=0).take(columns, axis=1)  # whole rows copy faster than single values
        return self.array[np.ix_(rows, columns)]


def _as_run(positions: np.ndarray) -> slice | None:
    if len(positions) and positions[-1] - positions[0] + 1 == len(positions):
        return slice(positions[0], positions[-1] + 1)
    return None


def spans(length: int, step: int) -> Iterator[slice]:
    """Consecutive slices of at most ``step`` positions that cover ``length``."""
    step = max(step, 1)
    for start in range(0, length, step):
        yield slice(start, min(start + step, length))


def tiles(n_rows: int, n_columns: int) -> Iterator[tuple[slice, list[slice]]]:
    """Cover a table with blocks: each span of columns, and the spans of rows to read it in."""
    width = min(n_columns, max(BLOCK_VALUES // n_rows, 1024))
    row_spans = list(spans(n_rows, BLOCK_VALUES // width))
    for columns in spans(n_columns, width):
        yield columns, row_spans
