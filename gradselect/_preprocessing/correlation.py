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

    def correlations(self, other: "RankedColumns") -> np.ndarray:
        """Return the matrix (these columns, the other's) of correlations. All processes must make this call."""
        first_means, second_means, first_variances, second_variances, covariances = self._moments(other)

        # For a level, its share p takes the place of the variance. A sum over the levels then gives η², or χ² / n.
        first_scales = _inverse(np.where(self.is_category[self.owners, None], first_means, first_variances))
        second_scales = _inverse(np.where(other.is_category[other.owners], second_means, second_variances))
        squares = np.zeros((len(self.is_category), len(other.is_category)))
        np.add.at(squares, np.ix_(self.owners, other.owners), covariances**2 * first_scales * second_scales)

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
        x, y, xx, yy, xy = np.broadcast_arrays(*(total / np.maximum(n_rows, 1) for total in sums))
        return x, y, xx - x**2, yy - y**2, np.where(n_rows < _MIN_SHARED_ROWS, 0, xy - x * y)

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
    cells = np.where(sample.encoder.is_missing(cells, columns), np.nan, cells).T
    parts = processes.gather(np.sort(cells, axis=1))  # sorted, so that no process learns another's rows
    ordered = parts[0] if len(parts) == 1 else np.sort(np.hstack(parts), axis=1)
    n_known = np.count_nonzero(~np.isnan(ordered), axis=1)[:, None]

    among = torch.from_numpy(np.ascontiguousarray(np.nan_to_num(ordered, nan=np.inf)))
    values = torch.from_numpy(np.ascontiguousarray(np.nan_to_num(cells)))
    twice_the_ranks = torch.searchsorted(among, values) + torch.searchsorted(among, values, right=True)
    ranks = twice_the_ranks.numpy() / np.maximum(n_known, 1) - 1
    return np.where(np.isnan(cells), np.nan, ranks).astype(np.float32)


def _indicators(sample: EncodedData, column: int, n_rows: int) -> np.ndarray:
    """Return the indicators (levels, rows) of a category's most frequent levels, and of all others together."""
    n_levels = min(len(sample.encoder.levels[column].codes), _MAX_LEVELS, max(n_rows // _ROWS_PER_LEVEL, 2))
    levels = np.minimum(sample.encoder.level_numbers(sample, np.array([column]))[0], n_levels)
    return (levels == np.arange(n_levels + 1)[:, None]).astype(np.float32)


def _inverse(variances: np.ndarray) -> np.ndarray:
    return np.where(variances > _MIN_VARIANCE, 1 / np.maximum(variances, _MIN_VARIANCE), 0)
