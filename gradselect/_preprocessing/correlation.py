"""How strongly two columns go together, from 0 to 1, by the measure that suits their types.

- Two numbers have their absolute Spearman correlation, over the rows in which both are known.
- A number and a category have the correlation ratio η of the number's ranks.
- Two categories have Cramér's V.

All three come from one matrix product, since a number is a single vector of ranks and a category is a few indicators.
"""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._utils.processes import Processes

# A category has indicators for at most this many of its most frequent levels, and one for all others.
_MAX_LEVELS = 30
# It has at most one for this many rows, since many small levels would go with anything by chance.
_ROWS_PER_LEVEL = 30
# Two numbers count as uncorrelated unless this many rows have both.
_MIN_SHARED_ROWS = 5
# A vector with less variance than this, in the rows that count, is constant there but for rounding.
_MIN_VARIANCE = 1e-7


@dataclass(frozen=True)
class RankedColumns:
    """Some columns in a sample of the rows, as the vectors from which their correlations follow."""

    vectors: torch.Tensor  # (vectors, rows): a number's centred ranks, or a level's indicator; 0 where it is missing
    is_known: torch.Tensor | None  # of that shape: 0 for a missing number, and else 1. None if all are known.
    owners: np.ndarray  # (vectors,): the position of each one's column among these columns
    is_category: np.ndarray  # (columns,)
    processes: Processes

    @classmethod
    def of(cls, sample: EncodedData, columns: np.ndarray, processes: Processes) -> "RankedColumns":
        """Read these distinct columns, in any order. All processes must make this call."""
        is_category = np.isin(columns, list(sample.encoder.levels))
        numbers = np.flatnonzero(~is_category)
        numbers = numbers[np.argsort(columns[numbers])]
        ranks = _centred_ranks(sample, columns[numbers], processes)

        vectors = [ranks]
        owners = [numbers]
        n_rows = int(processes.sum(len(sample)))
        for position in np.flatnonzero(is_category).tolist():
            indicators = _indicators(sample, int(columns[position]), n_rows)
            vectors.append(indicators)
            owners.append(np.full(len(indicators), position))

        stacked = torch.from_numpy(np.concatenate(vectors))
        is_missing = stacked.isnan()
        has_missing = processes.sum(int(is_missing.any()))
        is_known = (~is_missing).float() if has_missing else None
        return cls(stacked.nan_to_num_(), is_known, np.concatenate(owners), is_category, processes)

    def first(self, n_columns: int) -> "RankedColumns":
        """Return the first so many of these columns."""
        is_theirs = self.owners < n_columns
        vectors = torch.from_numpy(np.flatnonzero(is_theirs))
        is_known = None if self.is_known is None else self.is_known[vectors]
        is_category = self.is_category[:n_columns]
        return RankedColumns(self.vectors[vectors], is_known, self.owners[is_theirs], is_category, self.processes)

    def correlations(self, other: "RankedColumns") -> np.ndarray:
        """Return the matrix (these columns, the other's) of correlations. All processes must make this call."""
        first_means, second_means, first_variances, second_variances, covariances = self._moments(other)

        # For a level, its share p takes the place of the variance. A sum over the levels then gives η², or χ² / n.
        first_scales = _inverse(np.where(self.is_category[self.owners, None], first_means, first_variances))
        second_scales = _inverse(np.where(other.is_category[other.owners], second_means, second_variances))
        squares = other._by_column(self._by_column(covariances**2 * first_scales * second_scales).T).T

        # Cramér's V² is χ²/n over the smaller number of levels, less one.
        dof = np.minimum(self._dof(first_scales.T)[:, None], other._dof(second_scales))
        return np.sqrt((squares / dof).clip(max=1))

    def _moments(self, other: "RankedColumns") -> tuple[np.ndarray, ...]:
        """Return both sides' means and variances and the covariances, for each pair of vectors in its shared rows."""
        first_known = self._known()
        second_known = other._known()
        factors = [
            (first_known, second_known),
            (self.vectors, second_known),
            (first_known, other.vectors),
            (self.vectors.square(), second_known),
            (first_known, other.vectors.square()),
            (self.vectors, other.vectors),
        ]
        n_rows, *sums = (self.processes.sum((left @ right.T).double().numpy()) for left, right in factors)
        x, y, xx, yy, xy = (total / np.maximum(n_rows, 1) for total in sums)
        return x, y, xx - x**2, yy - y**2, np.where(n_rows < _MIN_SHARED_ROWS, 0, xy - x * y)

    def _by_column(self, values: np.ndarray) -> np.ndarray:
        """Add up values (vectors, any) over each column's vectors."""
        totals = torch.zeros(len(self.is_category), values.shape[1], dtype=torch.float64)
        return totals.index_add_(
            0, torch.from_numpy(self.owners), torch.from_numpy(np.ascontiguousarray(values))
        ).numpy()

    def _known(self) -> torch.Tensor:
        """Return ``is_known``, or a single vector of ones that stands for all."""
        return self.vectors.new_ones(1, self.vectors.shape[1]) if self.is_known is None else self.is_known

    def _dof(self, scales: np.ndarray) -> np.ndarray:
        """Return each column's number of levels that occur, less one, or 1 for a number."""
        n_levels = np.bincount(self.owners, scales.any(axis=0), len(self.is_category))
        return np.maximum(n_levels - 1, 1)


def _centred_ranks(sample: EncodedData, columns: np.ndarray, processes: Processes) -> np.ndarray:
    """Return the mid-ranks (columns, rows) among all processes' rows, from −1 to 1. A missing value stays NaN."""
    cells = sample.read_columns(columns)
    cells = np.where(sample.encoder.is_missing(cells, columns), np.inf, cells)  # so that a missing value sorts last
    cells = np.ascontiguousarray(cells.T)
    order = np.argsort(cells, axis=1)
    ordered = np.take_along_axis(cells, order, axis=1)
    parts = processes.gather(ordered)  # sorted, so that no process learns another's rows
    among = ordered if len(parts) == 1 else np.sort(np.hstack(parts), axis=1)
    n_known = np.count_nonzero(among < np.inf, axis=1)[:, None]

    twice_the_ranks = _twice_the_ranks(ordered) if len(parts) == 1 else _twice_the_ranks_among(ordered, among)
    ranks = np.empty(cells.shape, dtype=np.float32)
    np.put_along_axis(ranks, order, twice_the_ranks / np.maximum(n_known, 1) - 1, axis=1)
    ranks[cells == np.inf] = np.nan
    return ranks


def _twice_the_ranks(ordered: np.ndarray) -> np.ndarray:
    """Return, for each of sorted values (columns, rows), the start of its run of equal values plus the end."""
    starts_run = np.ones(ordered.shape, dtype=bool)
    starts_run[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    starts = np.flatnonzero(starts_run)
    lengths = np.diff(starts, append=ordered.size)
    return np.repeat(2 * (starts % max(ordered.shape[1], 1)) + lengths, lengths).reshape(ordered.shape)


def _twice_the_ranks_among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Return the same for values (columns, any) that are only some of the sorted ones."""
    among = torch.from_numpy(ordered)
    wanted = torch.from_numpy(values.astype(ordered.dtype))
    return (torch.searchsorted(among, wanted) + torch.searchsorted(among, wanted, right=True)).numpy()


def _indicators(sample: EncodedData, column: int, n_rows: int) -> np.ndarray:
    """Return the indicators (levels, rows) of a category's most frequent levels, and of all others together."""
    n_levels = min(len(sample.encoder.levels[column].codes), _MAX_LEVELS, max(n_rows // _ROWS_PER_LEVEL, 2))
    levels = np.minimum(sample.encoder.level_numbers(sample, np.array([column]))[0], n_levels)
    return (levels == np.arange(n_levels + 1)[:, None]).astype(np.float32)


def _inverse(variances: np.ndarray) -> np.ndarray:
    return np.where(variances > _MIN_VARIANCE, 1 / np.maximum(variances, _MIN_VARIANCE), 0)
