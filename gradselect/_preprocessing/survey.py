"""What the columns hold, whatever the target: where their values lie, and whether any are missing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from gradselect._dataset.source import BLOCK_VALUES, SparseSource, positions, spans, tiles
from gradselect._preprocessing.scaling import Spread, sorted_columns
from gradselect._preprocessing.training_rows import Table

# Medians need no more rows than this.
_SAMPLE_ROWS = 1000
# A sentinel, such as -9999, is a column's least or greatest value if that repeats and lies this many times the range
# of all other values away from them. It counts as missing.
_SENTINEL_DISTANCE = 10.0
# A sparse matrix wider than this is taken to hold no sentinels, since one gap would have it read as if it were dense.
_MOST_SPARSE_COLUMNS = 10_000


@dataclass(frozen=True)
class Survey:
    spread: Spread
    gappy: np.ndarray  # mask: has missing values or a sentinel
    sentinels: np.ndarray  # NaN for a column that has none

    @classmethod
    def of(cls, table: Table) -> "Survey":
        low, high, gappy = _bounds(table)
        sample, sentinels = table.thinned(_SAMPLE_ROWS), np.full(len(low), np.nan)
        spread = Spread.of_zeros(len(sample), low, high)
        seeks = not isinstance(table.source, SparseSource) or len(low) <= _MOST_SPARSE_COLUMNS
        for columns, values in _blocks(sample):
            ordered = sorted_columns(values)
            found = _sentinels(ordered) if seeks else sentinels[columns]
            if (marked := ~np.isnan(found)).any():
                rest = np.where(ordered[marked] == found[marked, None], np.nan, ordered[marked])
                ordered[marked], some = np.sort(rest, axis=1), columns[marked]
                sentinels[some], low[some], high[some] = found[marked], np.nanmin(rest, axis=1), np.nanmax(rest, axis=1)
            part = Spread.of_sorted(ordered, low[columns], high[columns])
            for name in ("n_known", "centre", "typical", "n_deviating"):
                getattr(spread, name)[columns] = getattr(part, name)
        return cls(replace(spread, low=low, high=high), gappy | ~np.isnan(sentinels), sentinels)

    @classmethod
    def merge(cls, parts: Sequence["Survey"]) -> "Survey":
        gappy, sentinels = np.any([part.gappy for part in parts], axis=0), [part.sentinels for part in parts]
        return cls(Spread.merge([part.spread for part in parts]), gappy, np.fmin.reduce(sentinels))


def _blocks(sample: Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Columns and their values. A sparse column that is zero throughout is left out."""
    matrix = sample.source.matrix[sample.rows].tocsc() if isinstance(sample.source, SparseSource) else None
    columns = np.arange(sample.source.shape[1]) if matrix is None else np.flatnonzero(np.diff(matrix.indptr))
    for span in spans(len(columns) * bool(len(sample)), BLOCK_VALUES // max(len(sample), 1)):
        yield columns[span], sample.read(columns[span]) if matrix is None else matrix[:, columns[span]].toarray()


def _sentinels(ordered: np.ndarray) -> np.ndarray:
    """For each column's sorted values."""
    found, every = np.full(len(ordered), np.nan), np.arange(len(ordered))
    last = np.full(len(ordered), ordered.shape[1] - 1)
    if (gappy := np.isnan(ordered[:, -1])).any():
        last[gappy] = np.maximum(np.count_nonzero(~np.isnan(ordered[gappy]), axis=1) - 1, 0)
    least, greatest = ordered[:, 0], ordered[every, last]
    for end, far, start, inwards in ((greatest, least, last, -1), (least, greatest, 0 * last, 1)):
        repeats = np.flatnonzero((ordered[every, np.clip(start + inwards, 0, last)] == end) & (least < greatest))
        n_equal = np.count_nonzero(ordered[repeats] == end[repeats, None], axis=1)
        nearest = ordered[repeats, start[repeats] + inwards * n_equal].astype(np.float64)
        distance, extent = np.abs(nearest / 2 - end[repeats] / 2), np.abs(nearest / 2 - far[repeats] / 2)
        marked = repeats[(distance / _SENTINEL_DISTANCE > extent) & (extent > 0)]
        found[marked] = end[marked]
    return found


def _bounds(table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each column's least and greatest value over all rows, and a mask of those with gaps."""
    n_columns = table.source.shape[1]
    low, high, gappy = np.full(n_columns, np.inf), np.full(n_columns, -np.inf), np.zeros(n_columns, dtype=bool)
    if isinstance(table.source, SparseSource):
        matrix = table.source.matrix[table.rows].tocsc()
        sizes = np.diff(matrix.indptr)
        low[sizes < len(table)] = high[sizes < len(table)] = 0
        stored, starts = sizes > 0, matrix.indptr[:-1][sizes > 0]
        low[stored] = np.fmin(low[stored], np.fmin.reduceat(matrix.data, starts))
        high[stored] = np.fmax(high[stored], np.fmax.reduceat(matrix.data, starts))
        gappy[stored] = np.logical_or.reduceat(np.isnan(matrix.data), starts)
        return low, high, gappy
    for rows, columns in tiles(len(table), n_columns):
        values = table.source.read(table.rows[rows], positions(columns))
        least, greatest = values.min(axis=0), values.max(axis=0)
        if (gaps := np.isnan(least)).any():
            gappy[columns] |= gaps
            least, greatest = np.fmin.reduce(values), np.fmax.reduce(values)
        low[columns], high[columns] = np.fmin(low[columns], least), np.fmax(high[columns], greatest)
    return low, high, gappy
