"""From columns to inputs: a value and its missing flag, or a category's levels and how they bear on the target."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from gradselect._input.source import BLOCK_VALUES, Source, SparseSource, positions, spans, tile_width
from gradselect._table.table import Table
from gradselect._utils.codes import scatter
from gradselect._utils.linalg import product
from gradselect._utils.scaling import working_dtype

MOST_LEVELS = 10_000  # beyond these most frequent ones, a level counts as unknown
_OWN_INPUT_LEVELS = 12
_FOLDS, _MOST_EFFECTS = 5, 3
# A level's effect is shrunk as if it had this many more rows, at the target's mean.
_PRIOR_ROWS = 5.0
_MEDIAN_ROWS = 1000
_MISSING_LEVEL = -1.0


@dataclass(frozen=True)
class Survey:
    """What the columns hold, whatever the target."""

    low: np.ndarray
    high: np.ndarray
    gappy: np.ndarray  # mask: has missing values
    categorical: np.ndarray  # mask


def survey(table: Table, categorical: np.ndarray) -> Survey:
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
    else:
        width = tile_width(len(table), n_columns)
        for columns in spans(n_columns, width):
            for rows in spans(len(table), BLOCK_VALUES // width):
                values = table.source.read(table.rows[rows], positions(columns))
                least, greatest = values.min(axis=0), values.max(axis=0)
                if (gaps := np.isnan(least)).any():
                    gappy[columns] |= gaps
                    least, greatest = np.fmin.reduce(values), np.fmax.reduce(values)
                low[columns], high[columns] = np.fmin(low[columns], least), np.fmax(high[columns], greatest)
    lows, highs, gaps = zip(*table.peers.gather((low, high, gappy)), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    return Survey(np.where(low <= high, low, 0.0), np.where(low <= high, high, 0.0), np.any(gaps, axis=0), categorical)


@dataclass(frozen=True)
class Levels:
    """A category's inputs: an indicator for each frequent level, then each level's effects if there are more."""

    codes: np.ndarray  # ascending
    frequent: np.ndarray
    effects: np.ndarray  # (folds, levels + 1, effects), each from the other folds' rows; the last level is "unknown"

    @classmethod
    def of_indicators(cls, codes: np.ndarray) -> "Levels":
        """Without any, the one input is constant."""
        codes = np.where(np.isnan(codes), _MISSING_LEVEL, codes)
        return cls(codes[:0], codes, np.zeros((_FOLDS, 1, 0 if len(codes) else 1)))

    @property
    def size(self) -> int:
        return len(self.frequent) + self.effects.shape[2]

    def encode(self, values: np.ndarray, folds: np.ndarray) -> np.ndarray:
        values = np.where(np.isnan(values), _MISSING_LEVEL, values)
        return np.column_stack([values[:, None] == self.frequent, self.effects[folds, _find(self.codes, values)]])


def _find(codes: np.ndarray, values: np.ndarray) -> np.ndarray:
    found = np.searchsorted(codes, values)
    return np.where(np.append(codes, np.nan)[found] == values, found, len(codes))


@dataclass(frozen=True)
class Expansion:
    columns: np.ndarray  # for each input, its column; ascending
    is_indicator: np.ndarray  # for each input
    low: np.ndarray
    high: np.ndarray
    fill: np.ndarray  # for each column, what stands for a missing value, or NaN if none is missing
    levels: dict[int, Levels]

    @classmethod
    def of(cls, survey: Survey, fill: np.ndarray, flagged: np.ndarray, levels: dict[int, Levels]) -> "Expansion":
        sizes = 1 + flagged
        sizes[list(levels)] = [category.size for category in levels.values()]
        columns, firsts = np.repeat(np.arange(len(sizes)), sizes), np.cumsum(sizes) - sizes
        low, high, is_indicator = survey.low[columns], survey.high[columns], np.zeros(len(columns), dtype=bool)
        is_indicator[firsts[flagged] + 1] = True
        for column, category in levels.items():
            middle, end = firsts[column] + len(category.frequent), firsts[column] + category.size
            is_indicator[firsts[column] : middle] = True
            low[middle:end], high[middle:end] = category.effects.min(axis=(0, 1)), category.effects.max(axis=(0, 1))
        low[is_indicator], high[is_indicator] = 0, 1
        return cls(columns, is_indicator, low, high, fill, levels)

    def over(self, table: Table) -> Table:
        """The same rows, with inputs for columns."""
        if not self.levels and np.isnan(self.fill).all():
            return table
        folds = np.zeros(table.source.shape[0], dtype=np.int8)
        folds[table.rows] = _folds_of(table)
        return replace(table, source=_ExpandedSource(table.source, self, folds))


def _folds_of(table: Table) -> np.ndarray:
    return (_FOLDS * scatter(~table.keys)).astype(np.intp)  # ~ makes it independent of the reservoir's draw


@dataclass(frozen=True)
class _ExpandedSource:
    raw: Source
    expansion: Expansion
    folds: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return self.raw.shape[0], len(self.expansion.columns)

    def read(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        expansion, inputs = self.expansion, columns
        owners = expansion.columns[inputs]
        needed, starts, inverse = np.unique(owners, return_index=True, return_inverse=True)
        raw = self.raw.read(rows, needed)
        values = raw.astype(working_dtype(raw), copy=False).take(inverse, axis=1)
        missing = np.isnan(values)
        np.copyto(values, expansion.fill[owners].astype(values.dtype), where=missing)
        np.copyto(values, missing, where=expansion.is_indicator[inputs])
        ends, folds = np.append(starts[1:], len(inputs)), self.folds[rows]
        for position in np.flatnonzero(np.isin(needed, list(expansion.levels))):
            span, column = slice(starts[position], ends[position]), needed[position]
            encoded = expansion.levels[column].encode(raw[:, position], folds)
            values[:, span] = encoded[:, inputs[span] - np.searchsorted(expansion.columns, column)]
        return values


def fit_expansion(table: Table, survey: Survey) -> Expansion:
    flagged = survey.gappy & ~survey.categorical
    fill = np.full(len(flagged), np.nan)
    sample, gappy = table.thinned(_MEDIAN_ROWS), np.flatnonzero(flagged)
    for span in spans(len(gappy), BLOCK_VALUES // _MEDIAN_ROWS):
        values = np.sort(np.vstack([sample.read(gappy[span]), np.full(span.stop - span.start, np.nan)]), axis=0)
        counts = np.count_nonzero(~np.isnan(values), axis=0)
        medians = sum(np.nan_to_num(values[(counts - odd) // 2, np.arange(len(counts))]) / 2 for odd in (0, 1))
        total, counts = table.peers.sum(np.stack([medians * counts, counts]))
        fill[gappy[span]] = np.clip(total / np.maximum(counts, 1), survey.low[gappy[span]], survey.high[gappy[span]])
    levels = {}
    if survey.categorical.any():
        targets, folds = table.fit_coder()(table.target), _folds_of(table)
        weights = table.weights * table.pooled_rows() / table.peers.sum(table.weights.sum())
        for column in np.flatnonzero(survey.categorical).tolist():
            levels[column] = _fit_levels(table, column, targets, weights, folds)
    return Expansion.of(survey, fill, flagged, levels)


def _fit_levels(table: Table, column: int, targets: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> Levels:
    values = table.read(np.array([column]))[:, 0].astype(np.float64)
    values[np.isnan(values)] = _MISSING_LEVEL
    tallies = table.peers.gather(_most_frequent(values, np.ones(len(values))))
    codes, counts = _most_frequent(*(np.concatenate(part) for part in zip(*tallies, strict=True)))
    many = len(codes) > _OWN_INPUT_LEVELS
    # A level of one row says nothing about any other row, so an identifier ends up with no level at all.
    frequent = codes[counts >= max(2, many * counts.sum() / 100)][:_OWN_INPUT_LEVELS]
    codes = np.sort(codes[counts > 1])
    if not many or not len(codes):
        return Levels.of_indicators(frequent)

    cells, shape = folds * (len(codes) + 1) + _find(codes, values), (_FOLDS, len(codes) + 1)
    sums = np.stack([np.bincount(cells, weights * term, shape[0] * shape[1]) for term in (1, *targets.T)], axis=1)
    sums = table.peers.sum(sums.astype(np.float64)).reshape(*shape, -1)
    sums[:, -1] = 0
    others = sums.sum(axis=0) - sums
    effects = others[..., 1:] / (others[..., :1] + _PRIOR_ROWS)
    if effects.shape[2] > _MOST_EFFECTS:  # many classes: keep the directions in which the levels differ most
        weighted = (effects * np.sqrt(sums[..., :1])).reshape(-1, effects.shape[2])
        directions = torch.linalg.eigh(torch.from_numpy(product(weighted.T, weighted))).eigenvectors.numpy()
        effects = product(effects, table.peers.first(directions[:, -_MOST_EFFECTS:]))
    return Levels(codes, frequent, effects.astype(np.float32))


def _most_frequent(values: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Distinct values and their counts, most frequent first; ties by first appearance, so that names don't matter."""
    distinct, first, inverse = np.unique(values, return_index=True, return_inverse=True)
    totals = np.bincount(inverse, counts).astype(np.float64)
    order = np.lexsort([first, -totals])[:MOST_LEVELS]
    return distinct[order], totals[order]
