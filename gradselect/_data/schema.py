"""The scan: all that must be known about the rows before training, as one value."""

from dataclasses import dataclass

import numpy as np

from gradselect._data.scaling import Fences
from gradselect._data.source import BLOCK_VALUES, spans, tiles
from gradselect._data.table import Table
from gradselect._data.targets import TargetCoder, fit_target_coder, subject_share
from gradselect._linalg import product

# Medians need no more rows than this.
_FENCE_ROWS = 1000
# Standardising may stretch a fenced value this far and no further, which keeps float32 kernels well conditioned.
_MAX_STRETCH = 100.0
# Columns whose random projections agree in this many dimensions and decimals are copies.
_SKETCH_SIZE, _SKETCH_DECIMALS = 5, 4


@dataclass(frozen=True)
class Schema:
    fences: Fences
    mean: np.ndarray  # of the fenced values
    stretch: np.ndarray  # what gives them unit variance
    constant: np.ndarray  # mask
    spare: np.ndarray  # mask: a copy of an earlier column, up to shift and scale
    slope: np.ndarray  # squared z-score of each column's straight-line link with the target; about 1 for noise
    bend: np.ndarray  # the same for its square, beyond the straight line
    kurtosis: np.ndarray  # a column's evidence rests on about one row in this many
    effective_rows: float
    code_target: TargetCoder
    subject_share: float

    def encode(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Raw values of the given columns as float32 with zero mean and unit variance."""
        encoded = self.fences[columns].apply(values).astype(np.float32, order="C", copy=False)
        encoded -= self.mean[columns]
        encoded *= self.stretch[columns]
        return encoded


def scan(table: Table, low: np.ndarray, high: np.ndarray) -> Schema:
    """Read the table once. ``low`` and ``high`` bound each column."""
    n_columns = table.source.shape[1]
    fences = _fit_fences(table.thinned(_FENCE_ROWS), low, high)
    coder = fit_target_coder(table)
    weights = table.weights / table.weights.sum()
    probes = np.random.default_rng(0).standard_normal((len(table), _SKETCH_SIZE), dtype=np.float32)
    parts = []
    for columns, row_spans in tiles(len(table), n_columns):
        sums = _PowerSums()
        for rows in row_spans:
            values = table.source.read(table.rows[rows], np.arange(columns.start, columns.stop))
            sums.add(fences[columns].apply(values), weights[rows], coder(table.target[rows]), probes[rows])
        parts.append(sums.summarise())
    mean, variance, slope, bend, kurtosis, sketch = (np.concatenate(part) for part in zip(*parts, strict=True))
    constant = variance == 0
    return Schema(
        fences=fences,
        mean=mean.astype(np.float32),
        stretch=(1 / np.maximum(np.sqrt(variance), 1 / _MAX_STRETCH)).astype(np.float32),
        constant=constant,
        spare=_later_copies(sketch) & ~constant,
        slope=slope,
        bend=bend,
        kurtosis=kurtosis,
        effective_rows=float(1 / (weights**2).sum()),
        code_target=coder,
        subject_share=subject_share(table, coder),
    )


def _fit_fences(sample: Table, low: np.ndarray, high: np.ndarray) -> Fences:
    parts = [
        Fences.around(sample.source.read(sample.rows, np.arange(span.start, span.stop)), low[span], high[span])
        for span in spans(len(low), BLOCK_VALUES // len(sample))
    ]
    return Fences(np.concatenate([part.centre for part in parts]), np.concatenate([part.reach for part in parts]))


class _PowerSums:
    """Weighted sums of the powers of fenced values ``u``, against the target ``T`` and against random probes.

    Raw powers are safe here: ``u`` is centred on its median, which lies within one standard deviation of the mean.
    """

    def __init__(self) -> None:
        self.sums: list[np.ndarray] = []

    def add(self, u: np.ndarray, weights: np.ndarray, targets: np.ndarray, probes: np.ndarray) -> None:
        # Terms, in order: w | w² |T|² | w² | √w probes | w T
        terms = np.column_stack(
            [
                weights,
                weights**2 * (targets**2).sum(axis=1),
                weights**2,
                np.sqrt(weights)[:, None] * probes,
                weights[:, None] * targets,
            ]
        ).T
        u = u.astype(np.float64, copy=False)
        square = u * u
        block = [terms.sum(axis=1, keepdims=True), product(terms, u), product(terms, square)]
        block += [product(weights, square * u), product(weights, square * square)]
        self.sums = [old + new for old, new in zip(self.sums, block, strict=True)] if self.sums else block

    def summarise(self) -> tuple[np.ndarray, ...]:
        """Each column's mean, variance, slope, bend, kurtosis and sketch; see ``Schema``."""
        total, first, second, third, fourth = self.sums
        probes, targets = slice(3, 3 + _SKETCH_SIZE), slice(3 + _SKETCH_SIZE, None)
        mean = first[0]
        centred = first - mean * total  # sums of (u − mean)
        centred_square = second - 2 * mean * first + mean**2 * total  # sums of (u − mean)²
        varies = centred_square[0] > 1e-12 * second[0]
        variance = np.where(varies, centred_square[0], 1.0)
        third_moment = third - 3 * mean * second[0] + 2 * mean**3
        fourth_moment = fourth - 4 * mean * third + 6 * mean**2 * second[0] - 3 * mean**4

        # Dividing by the terms' own squares keeps one lucky row of a rare column from looking significant.
        slope = (centred[targets] ** 2).sum(axis=0) / np.maximum(centred_square[1], 1e-300)
        skew = third_moment / variance
        bend_variance = fourth_moment - variance**2 - skew * third_moment  # zero for a column of two values
        bend = ((centred_square[targets] - skew * centred[targets]) ** 2).sum(axis=0)
        bend /= total[2] * (np.abs(bend_variance) + 0.01 * variance**2)
        sketch = (centred[probes] / np.sqrt(variance)).T
        return mean, variance * varies, slope * varies, bend * varies, varies * fourth_moment / variance**2, sketch


def _later_copies(sketch: np.ndarray) -> np.ndarray:
    rounded = np.round(sketch * np.where(sketch[:, :1] < 0, -1, 1), _SKETCH_DECIMALS)
    order = np.lexsort(rounded.T)
    spare = np.zeros(len(sketch), dtype=bool)
    spare[order[1:]] = (rounded[order[1:]] == rounded[order[:-1]]).all(axis=1)
    return spare
