"""Pairs of columns, each as one term: the residual's mean in each cell of their bins, from the other folds' rows.
One column alone, in fine bins, gets such a term too, for what its ramps are too coarse to follow."""

from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np
import torch

from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.levels import N_FOLDS, folds_of
from gradselect._preprocessing.splines import knots_of, sorted_sample
from gradselect._regression.residual import Residual, benjamini_hochberg
from gradselect._regression.terms import SPREAD, JointTerms

# A column has at most this many codes in a pair; a number with more values is cut into that many bins, or alone, those.
_CODES, _BINS, _FINE_BINS = 16, 8, 48
_N_CELLS = _CODES * _CODES
# A cell's mean is shrunk as if it had this many more rows, at zero.
_PRIOR_ROWS = 10.0
# Cells are taken at this false discovery rate, up to so many pairs and so many terms for all outputs.
_RATE, _MAX_PAIRS, _MAX_TERMS = 0.1, 60, 160


@dataclass(frozen=True)
class _Bins:
    """Some ways to give each row a code. The last of ``_CODES`` is for gaps and rare levels."""

    columns: np.ndarray  # for each way
    cuts: np.ndarray  # (ways, any), padded with infinity

    def codes(self, encoded: EncodedData) -> np.ndarray:
        """(ways, rows)"""
        encoder, codes = encoded.encoder, np.empty((len(self.columns), len(encoded)), dtype=np.intp)
        is_number = np.array([column not in encoder.levels for column in self.columns.tolist()], dtype=bool)
        columns, places = np.unique(self.columns[~is_number], return_inverse=True)
        codes[~is_number] = np.minimum(encoder.level_numbers(encoded, columns), _CODES - 1)[places]
        if is_number.any():
            inputs = np.flatnonzero(np.isin(encoder.input_columns, self.columns[is_number]))
            values = encoded.encoder.transform(encoded, inputs, np.inf).T
            firsts = np.searchsorted(encoder.input_columns[inputs], self.columns)
            for way in np.flatnonzero(is_number).tolist():
                cuts = self.cuts[way][np.isfinite(self.cuts[way])]
                codes[way] = (values[firsts[way]] > cuts[:, None]).sum(axis=0, dtype=np.uint8)
                if encoder.has_missing[self.columns[way]]:
                    codes[way, values[firsts[way] + 1] > 0] = max(len(cuts) + 1, _CODES - 1)
        return codes


@dataclass(frozen=True)
class CellTerms(JointTerms):
    bins: _Bins
    ways: np.ndarray  # (terms, 2), which are the same for one column alone
    means: np.ndarray  # (terms, cells and folds)

    def write(self, encoded: EncodedData, out: torch.Tensor) -> None:
        firsts, seconds = _keys(self.bins.codes(encoded), encoded)
        values = np.empty(out.shape, dtype=np.float32)
        for row, means, (first, second) in zip(values, self.means, self.ways.tolist(), strict=True):
            means.take(seconds[second] if first == second else firsts[first] + seconds[second], out=row, mode="clip")
        out.copy_(torch.from_numpy(values))


def find_cells(residual: Residual, columns: np.ndarray, gates: np.ndarray) -> CellTerms:
    """Among these columns. ``gates`` has every column's."""
    bins, n_columns = _bins(residual, columns), len(columns)
    pairs = [*combinations(range(n_columns), 2), *((way, way) for way in range(n_columns, len(bins.columns)))]
    own = residual.processes.sum_tensor(_cell_sums(residual, bins, n_columns)).unflatten(2, (_N_CELLS, N_FOLDS))
    others = own @ (1 - torch.eye(N_FOLDS, dtype=own.dtype))
    means = (others[:, 1:] / (others[:, :1].clamp(min=0) + _PRIOR_ROWS)).flatten(2)  # (pairs, outputs, cells and folds)
    weights, totals = own[:, :1].flatten(2), own[:, 1:].flatten(2)
    links, sizes = means @ totals.mT, (means * weights) @ means.mT
    # Every two rows of a cell predict each other, so a link has twice the variance that a fixed prediction's would.
    variances = 2 * (sizes * sizes.new_tensor(_covariance(residual))).sum(dim=(1, 2))
    z_scores = links.diagonal(dim1=1, dim2=2).sum(dim=1) / (variances + 1e-9).sqrt()
    chosen = benjamini_hochberg(z_scores.numpy(), _RATE)[:_MAX_PAIRS]

    # Of several outputs, a pair brings the directions in which it predicts best.
    gains, directions = torch.linalg.eigh(links[chosen] + links[chosen].mT)
    best = gains.flatten().argsort(descending=True, stable=True)[: min(int((gains > 0).sum()), _MAX_TERMS)].numpy()
    places, axes = np.divmod(best, gains.shape[1])
    tables = (directions[places, :, axes][:, None] @ means[chosen[places]])[:, 0]
    spreads = ((tables.square() * weights[chosen[places], 0]).sum(dim=1) / weights[:1].sum()).sqrt()
    used, ways = np.unique(np.array(pairs, dtype=np.intp).reshape(-1, 2)[chosen[places]], return_inverse=True)
    ways, bins = ways.reshape(-1, 2), _Bins(bins.columns[used], bins.cuts[used])
    return CellTerms(
        gates[bins.columns[ways]], bins, ways, (tables * (SPREAD / spreads.clamp(min=1e-12))[:, None]).numpy()
    )


def _cell_sums(residual: Residual, bins: _Bins, n_columns: int) -> torch.Tensor:
    """(pairs and then fine ways, the weight and then each output, cells and folds)"""
    firsts, seconds = map(torch.from_numpy, _keys(bins.codes(residual.encoded), residual.encoded))
    parts = [residual.weights, *(residual.weights * residual.values.T)]
    # Two are added up at a time as one complex number, which takes no longer than one.
    packed = torch.from_numpy(np.stack([*parts, *parts[: len(parts) % 2]], axis=1).astype(np.float32))
    packed, found = torch.view_as_complex(packed.unflatten(1, (-1, 2))).T.contiguous(), []
    for keys in chain((firsts[way] + seconds[way + 1 : n_columns] for way in range(n_columns)), [seconds[n_columns:]]):
        totals = packed.new_zeros(len(keys), len(packed), _N_CELLS * N_FOLDS)
        totals.scatter_add_(2, keys[:, None].expand(-1, len(packed), -1), packed.expand(len(keys), -1, -1))
        found.append(torch.view_as_real(totals).mT.flatten(1, 2)[:, : len(parts)])
    return torch.cat(found)


def _covariance(residual: Residual) -> np.ndarray:
    values, weights, processes = residual.values, residual.weights, residual.processes
    return processes.sum(np.einsum("r,ro,rp->op", weights, values, values)) / processes.sum(weights.sum())


def _keys(codes: np.ndarray, encoded: EncodedData) -> tuple[np.ndarray, np.ndarray]:
    """What each way adds to a row's place among cells and folds, as the first of a pair and as the second."""
    return codes * (_CODES * N_FOLDS), codes * N_FOLDS + folds_of(encoded.dependence.keys)


def _bins(residual: Residual, columns: np.ndarray) -> _Bins:
    """A way for each column, and then a fine one for each number with many values."""
    encoder = residual.encoded.encoder
    numbers = np.sort([column for column in columns.tolist() if column not in encoder.levels]).astype(np.intp)
    ordered = sorted_sample(
        residual.encoded, np.searchsorted(encoder.input_columns, numbers), residual.processes, clip=False
    )
    coarse, fine = {}, {}
    knots = (knots_of(ordered, n_bins)[1:-1].T for n_bins in (_BINS, _FINE_BINS))
    for column, values, few, many in zip(numbers.tolist(), ordered, *knots, strict=True):
        distinct = values[1:][values[1:] > values[:-1]]
        coarse[column] = np.unique(few) if len(distinct) >= _CODES - 1 else np.append(values[0], distinct)[:-1]
        if len(distinct) >= _BINS:
            fine[column] = np.unique(many)
    ways = [*((column, coarse.get(column, ())) for column in columns.tolist()), *fine.items()]
    cuts = np.full((len(ways), _FINE_BINS), np.inf, dtype=np.float32)
    for row, (_, found) in zip(cuts, ways, strict=True):
        row[: len(found)] = found
    return _Bins(np.array([column for column, _ in ways], dtype=np.intp), cuts)
