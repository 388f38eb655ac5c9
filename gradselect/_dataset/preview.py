"""A quick view of some rows, from which the detectors of dependence, such as ``subjects``, tell how alike they are."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.source import source_of
from gradselect._utils.hashing import hashed

# By default, rows are compared in at most this many columns. More would cost time and seldom say more.
_COMPARED_COLUMNS = 64
# A target with at most this many values is compared as classes.
_MAX_CLASSES = 20
# Standardised values are clipped at this many mean absolute deviations, so that no outlier decides a distance.
_MAX_DEVIATIONS = 4.0
# A value is wild if it lies this many interquartile ranges beyond a quartile.
_WILD_RANGES = 20.0
# The quartiles are taken from about this many rows.
_QUARTILE_ROWS = 200
# Of several targets, only the first so many are compared, since each adds up to _MAX_CLASSES outputs.
_COMPARED_TARGETS = 4


@dataclass(frozen=True)
class Preview:
    """Some rows of a data set, given by their ascending ``positions``.

    Each form of their values is computed when a detector first asks for it, and then shared by all detectors.
    """

    data: Dataset
    positions: np.ndarray
    max_columns: int = _COMPARED_COLUMNS

    def __len__(self) -> int:
        return len(self.positions)

    def take(self, rows: np.ndarray) -> "Preview":
        """Return a view of some of these rows, given by distinct ascending positions."""
        if len(rows) == len(self):  # all of them, so what has been computed still holds
            return self
        return replace(self, positions=self.positions[rows])

    def sample(self, size: int) -> "Preview":
        """Return at most ``size`` rows, drawn at random but always the same."""
        if len(self) <= size:
            return self
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), size, replace=False)))

    def read(self, columns: np.ndarray) -> np.ndarray:
        """Return the values (rows, columns) of ascending columns, as float64."""
        return source_of(self.data.values).read(self.positions, columns).astype(np.float64)

    def read_column(self, column: int) -> np.ndarray:
        """Return the values (rows,) of one column, as float64."""
        return self.read(np.array([column]))[:, 0]

    @cached_property
    def columns(self) -> np.ndarray:
        """The columns in which rows are compared: a fixed random choice among those that aren't set aside."""
        column_info = self.data.columns
        columns = np.delete(np.arange(len(column_info.categorical)), column_info.set_aside)
        if len(columns) > self.max_columns:
            columns = np.sort(np.random.default_rng(0).choice(columns, self.max_columns, replace=False))
        return columns

    @cached_property
    def categorical(self) -> np.ndarray:
        """A mask of the compared columns that hold categories."""
        return self.data.columns.categorical[self.columns]

    @cached_property
    def _cells(self) -> np.ndarray:
        return self.read(self.columns)

    @cached_property
    def values(self) -> np.ndarray:
        """The values (rows, compared columns), in which a missing one is 0."""
        is_missing = np.isnan(self._cells)
        return np.where(is_missing, 0, self._cells) if is_missing.any() else self._cells

    @cached_property
    def standardised(self) -> np.ndarray:
        """The values, centred and in units of their column's mean absolute deviation.

        A missing value is 0, which is the mean. So is a wild one such as -9999, which would drown the others.
        """
        is_known = ~(np.isnan(self._cells) | self._are_wild())
        n_known = np.maximum(is_known.sum(axis=0), 1)
        values = np.where(is_known, self._cells, 0)
        # Dividing by the greatest size first keeps the sums from overflowing.
        values /= np.maximum(np.abs(values).max(axis=0), np.finfo(float).tiny)
        values -= values.sum(axis=0) / n_known
        values *= is_known
        values /= np.maximum(np.abs(values).sum(axis=0) / n_known, 1e-14)  # A constant column stays 0.
        return values.clip(-_MAX_DEVIATIONS, _MAX_DEVIATIONS).astype(np.float32)

    def _are_wild(self) -> np.ndarray:
        """Return a mask of the cells that lie very far outside their column's quartiles."""
        ordered = np.sort(self._cells[:: len(self) // _QUARTILE_ROWS + 1], axis=0)  # Missing values come last.
        n_known = (~np.isnan(ordered)).sum(axis=0)
        columns = np.arange(ordered.shape[1])
        low = ordered[n_known // 4, columns]
        high = ordered[3 * n_known // 4, columns]
        with np.errstate(over="ignore", invalid="ignore"):
            reach = np.where((high > low) & ~self.categorical, _WILD_RANGES * (high - low), np.inf)
            return (self._cells < low - reach) | (self._cells > high + reach)

    @cached_property
    def target(self) -> np.ndarray:
        """The target as centred numbers (rows, outputs): a numeric one's ranks, or an indicator for each class."""
        target = self.data.target[self.positions].reshape(len(self), -1)
        outputs = np.hstack([_as_numbers(column) for column in target.T[:_COMPARED_TARGETS]])
        return outputs - outputs.mean(axis=0)

    @cached_property
    def classes(self) -> np.ndarray:
        """Each row's class, as a number from 0, if the first target could hold classes. With fractions, all are 0."""
        target = self.data.target[self.positions].reshape(len(self), -1)[:, 0]
        if target.dtype.kind == "f":
            target = np.nan_to_num(target)
            if (target % 1).any():
                return np.zeros(len(self), dtype=np.intp)
        return codes_by_appearance(target)[0]

    @cached_property
    def hashes(self) -> np.ndarray:
        """The hash of each of the values (rows, compared columns)."""
        return hashed(self.values)

    @cached_property
    def first_copies(self) -> np.ndarray:
        """For each row, the first that equals it in the target and in all compared columns."""
        target_hashes = hashed(self.target, first_column=len(self.columns))
        row_hashes = self.hashes.sum(axis=1) + target_hashes.sum(axis=1)
        _, first_rows, hash_of_row = np.unique(row_hashes, return_index=True, return_inverse=True)
        return first_rows[hash_of_row]

    def distinct(self) -> "Preview":
        """Return these rows without copies, which count as weight and say nothing about subjects or time."""
        is_first = self.first_copies == np.arange(len(self))
        return self.take(np.flatnonzero(is_first))

    def give_to_copies(self, distinct: "Preview", labels: np.ndarray) -> np.ndarray:
        """Return a label for each of these rows, from those of the ``distinct`` ones. A copy has its original's."""
        originals = self.positions[self.first_copies]
        return labels[np.searchsorted(distinct.positions, originals)]


def means_by_set(values: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Return the means (sets, any) of ``values`` (rows, any). ``sets`` has each row's number, with none skipped."""
    sums = np.zeros((sets.max() + 1, values.shape[1]))
    np.add.at(sums, sets, values)
    return sums / np.bincount(sets)[:, None]


def without_set_means(values: np.ndarray, sets: np.ndarray) -> np.ndarray:
    """Return ``values`` (rows, any), less the means of each row's set."""
    return values - means_by_set(values, sets)[sets]


def variance_within_sets(values: np.ndarray, sets: np.ndarray) -> float:
    """Return the variance of ``values`` (rows, any) around their sets' means, added up over their columns."""
    n_sets = sets.max() + 1
    return float(np.square(without_set_means(values, sets)).sum() / (len(sets) - n_sets))


def _as_numbers(target: np.ndarray) -> np.ndarray:
    """Return one target as (rows, outputs): its mid-ranks in (0, 1) if it is numeric, or else class indicators.

    If there are too many classes, several share an indicator.
    """
    if target.dtype.kind in "biuf":
        _, codes, counts = np.unique(np.nan_to_num(target), return_inverse=True, return_counts=True)
        if len(counts) > _MAX_CLASSES:
            ranks = np.cumsum(counts) - counts / 2
            return (ranks / len(target))[codes, None]
    codes, labels = codes_by_appearance(target)
    n_indicators = min(len(labels), _MAX_CLASSES)
    return np.eye(n_indicators)[codes % n_indicators]
