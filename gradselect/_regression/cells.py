"""Cell terms: an interaction of any shape between two columns, as a single term.

Both columns are binned, which cuts the rows into cells. The term's value is the mean residual in a row's cell, taken
from the rows of the other folds, as in cross-fitted target encoding. A single column in fine bins gets such a term too,
for shapes that its spline is too coarse to follow.

A *binning* is one way to give each row a bin by one column. A cell term has a pair of binnings, which are the same one
for a single column. The tables of a pair have an entry for each cell and fold, at ``cell · N_FOLDS + fold``.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from gradselect._preprocessing.column_transforms import N_FOLDS, folds_of
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.splines import knots_of, sorted_sample
from gradselect._regression.residual import Residual
from gradselect._regression.terms import TERM_STD, JointTerms
from gradselect._utils.significance import benjamini_hochberg

# In a pair, a column has at most this many bins, which bounds the tables. The last is for missing and rare values.
_MAX_BINS = 16
# The number of cells of a pair. A single column's fine bins fit into a table of the same size.
_N_CELLS = _MAX_BINS * _MAX_BINS
# In a pair, a number with too many values for a bin each is cut at its quantiles into this many bins.
_COARSE_BINS = 8
# Alone, it is cut into this many, which is eight for each hinge of the finest spline.
_FINE_BINS = 48
# A cell's mean is shrunk as if it had this many more rows at zero, so that a cell of few rows adds little noise.
_PRIOR_ROWS = 10.0
# Pairs are accepted at this false discovery rate. A false one costs little, since the regression tests it again.
_FALSE_DISCOVERY_RATE = 0.1
# At most this many pairs are accepted, which bounds the time of the pass over all rows.
_MAX_PAIRS = 60
# A pair may bring a term for each output, but all together bring at most this many, for the same reason.
_MAX_TERMS = 160


@dataclass(frozen=True)
class _Binnings:
    """Some binnings. A category's bins are its levels, most frequent first, and a number's lie between cuts."""

    columns: np.ndarray  # (binnings,)
    cuts: np.ndarray  # (binnings, most cuts), in standardised units, and padded with infinity

    def table_offsets(self, encoded: EncodedData) -> tuple[np.ndarray, np.ndarray]:
        """Return two arrays (binnings, rows): the offsets of the first binning of a pair, and those of the second.

        The two add up to a row's entry in the pair's table. For a single column, the second alone is the entry.
        """
        bins = self._bins(encoded)
        return bins * (_MAX_BINS * N_FOLDS), bins * N_FOLDS + folds_of(encoded.dependence.keys)

    def _bins(self, encoded: EncodedData) -> np.ndarray:
        """Return each row's bin in each binning, as an array (binnings, rows)."""
        encoder = encoded.encoder
        bins = np.empty((len(self.columns), len(encoded)), dtype=np.intp)
        is_number = np.array([column not in encoder.levels for column in self.columns.tolist()], dtype=bool)
        categories, positions = np.unique(self.columns[~is_number], return_inverse=True)
        bins[~is_number] = np.minimum(encoder.level_numbers(encoded, categories), _MAX_BINS - 1)[positions]
        if not is_number.any():
            return bins

        # A number's first input is its value, and the next is its flag for missing values, if it has any.
        inputs = np.flatnonzero(np.isin(encoder.input_columns, self.columns[is_number]))
        with np.errstate(over="ignore"):  # A huge value becomes infinite, which is still beyond the last cut.
            values = encoder.transform(encoded, inputs, np.inf).T  # not clipped
        first_inputs = np.searchsorted(encoder.input_columns[inputs], self.columns)
        for binning in np.flatnonzero(is_number).tolist():
            cuts = self.cuts[binning][np.isfinite(self.cuts[binning])]
            bins[binning] = (values[first_inputs[binning]] > cuts[:, None]).sum(axis=0, dtype=np.uint8)
            if encoder.has_missing[self.columns[binning]]:
                is_missing = values[first_inputs[binning] + 1] > 0
                bins[binning, is_missing] = max(len(cuts) + 1, _MAX_BINS - 1)
        return bins


@dataclass(frozen=True)
class CellTerms(JointTerms):
    """Terms that look up each row's value in a table, by its cell and its fold."""

    binnings: _Binnings
    pairs: np.ndarray  # (terms, 2): positions among the binnings
    tables: np.ndarray  # (terms, entries)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        """Fill ``out`` (terms, rows) with the terms' values in these rows."""
        as_first, as_second = self.binnings.table_offsets(encoded)
        values = np.empty(out.shape, dtype=np.float32)
        for term_values, table, (first, second) in zip(values, self.tables, self.pairs.tolist(), strict=True):
            entries = as_second[second] if first == second else as_first[first] + as_second[second]
            table.take(entries, out=term_values, mode="clip")  # this mode writes to ``out`` without a buffer
        out.copy_(torch.from_numpy(values))


def find_cells(residual: Residual, columns: np.ndarray, column_gates: np.ndarray) -> CellTerms:
    """Return the terms for those pairs of ``columns``, and single ones, whose cells predict the residuals.

    ``column_gates`` holds the gate of every column of the table.
    """
    binnings = _make_binnings(residual, columns)
    coarse_pairs = list(combinations(range(len(columns)), 2))
    fine_pairs = [(binning, binning) for binning in range(len(columns), len(binnings.columns))]
    pairs = np.array(coarse_pairs + fine_pairs, dtype=np.intp).reshape(-1, 2)

    fits = _CellFits.of(residual.processes.sum_tensor(_cell_sums(residual, binnings, len(columns))))
    significant = benjamini_hochberg(fits.z_scores(_covariance(residual)), _FALSE_DISCOVERY_RATE)[:_MAX_PAIRS]
    pair_of_term, tables = fits.tables(significant)

    # Only the binnings that some term uses are kept, and numbered anew.
    used, term_pairs = np.unique(pairs[pair_of_term], return_inverse=True)
    term_pairs = term_pairs.reshape(-1, 2)
    binnings = _Binnings(binnings.columns[used], binnings.cuts[used])
    return CellTerms(column_gates[binnings.columns[term_pairs]], binnings, term_pairs, tables)


@dataclass(frozen=True)
class _CellFits:
    """Every pair's out-of-fold prediction p of the residuals r."""

    means: torch.Tensor  # (pairs, outputs, entries): p
    weights: torch.Tensor  # (pairs, 1, entries): the weight of each entry's rows
    squares: torch.Tensor  # (pairs, 1, entries): their weighted squared residuals, added up over the outputs
    ptr: torch.Tensor  # (pairs, outputs, outputs): Σ w p rᵀ over the rows

    @classmethod
    def of(cls, cell_sums: torch.Tensor) -> "_CellFits":
        """Compute the predictions from what ``_cell_sums`` gave for all processes."""
        by_fold = cell_sums.unflatten(2, (_N_CELLS, N_FOLDS))
        other_folds = by_fold @ (1 - torch.eye(N_FOLDS, dtype=cell_sums.dtype))
        means = (other_folds[:, 2:] / (other_folds[:, :1].clamp(min=0) + _PRIOR_ROWS)).flatten(2)
        return cls(means, cell_sums[:, :1], cell_sums[:, 1:2], means @ cell_sums[:, 2:].mT)

    def z_scores(self, covariance: np.ndarray) -> np.ndarray:
        """Return the z-score of each pair's ``Σ w pᵀr``, given the residuals' covariance (outputs, outputs).

        For a fixed p, that sum would have the variance ``Σ w |r|² pᵀ · covariance · p``, where ``|r|²`` allows for
        noise of uneven size. But every two rows of a cell predict each other, so each product of their residuals comes
        twice, and the variance is doubled.
        """
        ptp = (self.means * self.squares) @ self.means.mT
        variances = 2 * (ptp * ptp.new_tensor(covariance)).sum(dim=(1, 2))
        return (self.ptr.diagonal(dim1=1, dim2=2).sum(dim=1) / (variances + 1e-9).sqrt()).numpy()

    def tables(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Make terms of the pairs at these positions. Return each term's pair, and their tables (terms, entries).

        Of several outputs, a pair brings the combinations u that it predicts best. The gain ``Σ w (uᵀp)(uᵀr)`` is a
        quadratic form in u, so they are the eigenvectors with positive eigenvalues.
        """
        gains, directions = torch.linalg.eigh(self.ptr[pairs] + self.ptr[pairs].mT)
        n_terms = min(int((gains > 0).sum()), _MAX_TERMS)
        best = gains.flatten().argsort(descending=True, stable=True)[:n_terms].numpy()
        positions, eigenvectors = np.divmod(best, gains.shape[1])
        pair_of_term = pairs[positions]
        tables = (directions[positions, :, eigenvectors][:, None] @ self.means[pair_of_term])[:, 0]

        total_weight = self.weights[:1].sum()  # any one pair's entries hold all rows
        stds = ((tables.square() * self.weights[pair_of_term, 0]).sum(dim=1) / total_weight).sqrt()
        return pair_of_term, (tables * (TERM_STD / stds.clamp(min=1e-12))[:, None]).numpy()


def _make_binnings(residual: Residual, columns: np.ndarray) -> _Binnings:
    """Return a coarse binning for each column, and then a fine one for each number with many values."""
    coarse_cuts, fine_cuts = _cuts_of_numbers(residual, columns)
    binned_columns = [*columns.tolist(), *fine_cuts]
    all_cuts = [coarse_cuts.get(column, np.zeros(0)) for column in columns.tolist()]  # a category has none
    all_cuts += fine_cuts.values()

    padded = np.full((len(all_cuts), _FINE_BINS), np.inf, dtype=np.float32)
    for binning, cuts in enumerate(all_cuts):
        padded[binning, : len(cuts)] = cuts
    return _Binnings(np.array(binned_columns, dtype=np.intp), padded)


def _cuts_of_numbers(residual: Residual, columns: np.ndarray) -> tuple[dict[int, np.ndarray], dict[int, np.ndarray]]:
    """Return the coarse cuts of each numeric column, and the fine cuts of those with many values, both by column."""
    encoder = residual.encoded.encoder
    numbers = sorted(column for column in columns.tolist() if column not in encoder.levels)
    value_inputs = np.searchsorted(encoder.input_columns, np.array(numbers, dtype=np.intp))
    sorted_values = sorted_sample(residual.encoded, value_inputs, residual.processes, clip=False)
    coarse_quantiles = knots_of(sorted_values, _COARSE_BINS)[1:-1].T
    fine_quantiles = knots_of(sorted_values, _FINE_BINS)[1:-1].T

    coarse_cuts = {}
    fine_cuts = {}
    for position, column in enumerate(numbers):
        distinct = np.unique(sorted_values[position])
        if len(distinct) < _MAX_BINS:
            coarse_cuts[column] = distinct[:-1]  # a bin for each value
        else:
            coarse_cuts[column] = np.unique(coarse_quantiles[position])
        if len(distinct) > _COARSE_BINS:
            fine_cuts[column] = np.unique(fine_quantiles[position])
    return coarse_cuts, fine_cuts


def _cell_sums(residual: Residual, binnings: _Binnings, n_coarse: int) -> torch.Tensor:
    """Return this process's sums (pairs, 2 + outputs, entries): of w, of w|r|², and then of w r for each output.

    The pairs are all those of the first ``n_coarse`` binnings, and then each of the others alone.
    """
    squares = np.square(residual.values).sum(axis=1)
    summands = [residual.weights, residual.weights * squares, *(residual.weights * residual.values.T)]
    n_summands = len(summands)
    # Two summands are added up at a time as one complex number, which takes no longer than one.
    if n_summands % 2:
        summands.append(residual.weights)  # fills the last number, and is cut off again below
    stacked = torch.from_numpy(np.stack(summands, axis=1).astype(np.float32))
    packed = torch.view_as_complex(stacked.unflatten(1, (-1, 2))).T.contiguous()  # (summands / 2, rows)

    sums = []
    for entries in _entries_of_pairs(binnings, residual.encoded, n_coarse):
        totals = packed.new_zeros(len(entries), len(packed), _N_CELLS * N_FOLDS)
        totals.scatter_add_(2, entries[:, None].expand(-1, len(packed), -1), packed.expand(len(entries), -1, -1))
        sums.append(torch.view_as_real(totals).mT.flatten(1, 2)[:, :n_summands])
    return torch.cat(sums)


def _entries_of_pairs(binnings: _Binnings, encoded: EncodedData, n_coarse: int) -> Iterator[torch.Tensor]:
    """Yield each row's entry in each pair's table, as arrays (some pairs, rows). All at once would be too large."""
    as_first, as_second = map(torch.from_numpy, binnings.table_offsets(encoded))
    for first in range(n_coarse):
        yield as_first[first] + as_second[first + 1 : n_coarse]
    yield as_second[n_coarse:]


def _covariance(residual: Residual) -> np.ndarray:
    """Return the covariance (outputs, outputs) of the residuals, over all processes."""
    cross_products = np.einsum("r,ro,rp->op", residual.weights, residual.values, residual.values)
    return residual.processes.sum(cross_products) / residual.processes.sum(residual.weights.sum())
