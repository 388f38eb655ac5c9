"""The scan: all that must be known about the inputs before training, as one value."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from gradselect._input.source import BLOCK_VALUES, SparseSource, positions, spans, tile_width
from gradselect._table.table import Table
from gradselect._targets.coders import Coder
from gradselect._utils.linalg import product
from gradselect._utils.scaling import RobustScale, Spread

# Medians need no more rows than this.
_SCALE_ROWS = 1000
# Standardising may stretch a capped value this far and no further, which keeps float32 kernels well conditioned.
_MAX_STRETCH = 100.0
# Columns whose random projections agree in this many dimensions and decimals are copies.
_SKETCH_SIZE, _SKETCH_DECIMALS = 5, 4
_SPARSE_TILE_WIDTH = 1 << 14


@dataclass(frozen=True)
class Schema:
    scale: RobustScale
    mean: np.ndarray  # of the capped values
    variance: np.ndarray  # of the capped values; zero for a constant
    copy_of: np.ndarray  # the first input that each equals up to shift and scale, which may be itself
    slope: np.ndarray  # squared z-score of each input's straight-line link with the target; about 1 for noise
    bend: np.ndarray  # the same for its square, beyond the straight line
    kurtosis: np.ndarray  # an input's evidence rests on about one row in this many
    effective_rows: float
    code_target: Coder
    subject_share: float = 0.0

    def encode(self, values: np.ndarray, inputs: np.ndarray) -> np.ndarray:
        """Raw values of the given inputs as float32 with zero mean and unit variance."""
        encoded = self.scale[inputs].apply(values).astype(np.float32, order="C", copy=False)
        encoded -= self.mean[inputs].astype(np.float32)
        encoded *= (1 / np.maximum(np.sqrt(self.variance[inputs]), 1 / _MAX_STRETCH)).astype(np.float32)
        return encoded

    def read(self, table: Table, inputs: np.ndarray) -> np.ndarray:
        """All the table's rows of these inputs, which ascend, encoded."""
        return self.encode(table.source.read(table.rows, inputs), inputs)


def scan(table: Table, low: np.ndarray, high: np.ndarray) -> Schema:
    """Read the table once. ``low`` and ``high`` bound each input."""
    peers = table.peers
    scale = _fit_scale(table.thinned(_SCALE_ROWS), low, high)
    coder = table.fit_coder()
    weights = table.weights / peers.sum(table.weights.sum())
    probes = np.random.default_rng(peers.rank).standard_normal((len(table), _SKETCH_SIZE), dtype=np.float32)

    def terms(rows: slice) -> np.ndarray:
        return _terms(weights[rows], coder(table.target[rows]), probes[rows])

    is_sparse = all(peers.gather(isinstance(table.source, SparseSource)))
    tiles = (_sparse_sums if is_sparse else _dense_sums)(table, scale, terms)
    parts = [_summarise(*map(peers.sum, sums)) for sums in tiles]
    mean, variance, slope, bend, kurtosis, marks = (np.concatenate(part) for part in zip(*parts, strict=True))
    _, first, inverse = np.unique(marks, return_index=True, return_inverse=True)
    return Schema(
        scale=scale,
        mean=mean,
        variance=variance,
        copy_of=first[inverse],
        slope=slope,
        bend=bend,
        kurtosis=kurtosis,
        effective_rows=float(1 / peers.sum((weights**2).sum())),
        code_target=coder,
        subject_share=subject_share(table, coder),
    )


def subject_share(table: Table, coder: Coder) -> float:
    """The share of the target's variance that lies between subjects: its intraclass correlation."""
    if table.subjects is None:
        return 0.0
    order = np.argsort(table.subjects, kind="stable")
    pairs = np.flatnonzero(np.diff(table.subjects[order]) == 0)
    pairs = pairs[:: 1 + len(pairs) // 10_000]
    differences = coder(table.target[order[pairs]]) - coder(table.target[order[pairs + 1]])
    weights = table.weights[order[pairs]]
    within, total = table.peers.sum([(weights * (differences**2).sum(axis=1)).sum() / 2, weights.sum()])
    return float(max(1 - within / total, 0.0)) if total else 0.0


def _fit_scale(sample: Table, low: np.ndarray, high: np.ndarray) -> RobustScale:
    centre, widest = np.zeros(len(low)), np.maximum(high, -low)
    reach, seen = np.where(widest > 0, widest, 1.0), np.ones(len(low), dtype=np.uint8)
    matrix = sample.source.matrix[sample.rows].tocsc() if isinstance(sample.source, SparseSource) else None
    if matrix is not None:  # a column that is zero throughout the sample has the scale set above
        seen = (np.diff(matrix.indptr) > 0).astype(np.uint8)
    inputs = np.flatnonzero(np.any(sample.peers.gather(seen), axis=0))
    for span in spans(len(inputs), BLOCK_VALUES // max(sample.peers.gather(len(sample)))):
        some = inputs[span]
        values = sample.source.read(sample.rows, some) if matrix is None else matrix[:, some].toarray()
        scale = Spread.merge(sample.peers.gather(Spread.of(values, low[some], high[some]))).scale
        centre[some], reach[some] = scale.centre, scale.reach
    return RobustScale(centre, reach)


# The scan adds up powers of the capped values u against a few terms for each row. Raw powers are safe here: u is
# centred on its median, which lies within one standard deviation of the mean.


def _terms(weights: np.ndarray, targets: np.ndarray, probes: np.ndarray) -> np.ndarray:
    """(terms, rows), in order: w | w² |T|² | w² | √w probes | w T"""
    squares, roots = weights**2, np.sqrt(weights)[:, None]
    return np.column_stack(
        [weights, squares * (targets**2).sum(axis=1), squares, roots * probes, weights[:, None] * targets]
    ).T


def _dense_sums(table: Table, scale: RobustScale, terms: Any) -> Iterator[list[np.ndarray]]:
    """For each span of inputs: the terms' sums, their sums times u and u², and the weights' times u³ and u⁴."""
    width = tile_width(max(table.peers.gather(len(table))), table.source.shape[1])
    for inputs in spans(table.source.shape[1], width):
        sums: list[Any] = [0.0] * 5
        for rows in list(spans(len(table), BLOCK_VALUES // width)) or [slice(0, 0)]:
            block = terms(rows)
            u = scale[inputs].apply(table.source.read(table.rows[rows], positions(inputs))).astype(float, copy=False)
            square = u * u
            new = [block.sum(axis=1, keepdims=True), product(block, u), product(block, square)]
            new += [product(block[0], np.multiply(u, square, out=u)), product(block[0], np.square(square, out=square))]
            sums = [old + part for old, part in zip(sums, new, strict=True)]
        yield sums


def _sparse_sums(table: Table, scale: RobustScale, terms: Any) -> Iterator[list[np.ndarray]]:
    """The same sums, as those of a table of zeros plus what each stored value changes."""
    assert isinstance(table.source, SparseSource)
    matrix, block = table.source.matrix[table.rows].tocsc(), np.ascontiguousarray(terms(slice(None)).T)
    total = block.sum(axis=0)[:, None]
    for inputs in spans(matrix.shape[1], _SPARSE_TILE_WIDTH):
        tile = matrix[:, inputs].T  # CSR (inputs, rows)
        owners = np.repeat(np.arange(tile.shape[0]), np.diff(tile.indptr))
        zero = scale[inputs].apply(np.zeros(tile.shape[0], dtype=tile.dtype)).astype(float)
        u = scale[inputs][owners].apply(tile.data).astype(float)
        sums = [total]
        for power, used in ((1, slice(None)), (2, slice(None)), (3, 0), (4, 0)):
            change = sparse.csr_matrix((u**power - (zero**power)[owners], tile.indices, tile.indptr), tile.shape)
            sums.append((change @ block[:, used]).T + total[used] * zero**power)
        yield sums


def _summarise(
    total: np.ndarray, first: np.ndarray, second: np.ndarray, third: np.ndarray, fourth: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Each input's mean, variance, slope, bend and kurtosis (see ``Schema``), and a mark that only its copies share."""
    probes, targets = slice(3, 3 + _SKETCH_SIZE), slice(3 + _SKETCH_SIZE, None)
    mean = first[0]
    centred = first - mean * total  # sums of (u − mean)
    centred_square = second - 2 * mean * first + mean**2 * total  # sums of (u − mean)²
    varies = centred_square[0] > 1e-12 * second[0] + 1e-15 * (mean != 0)
    variance = np.where(varies, centred_square[0], 1.0)
    third_moment = third - 3 * mean * second[0] + 2 * mean**3
    fourth_moment = fourth - 4 * mean * third + 6 * mean**2 * second[0] - 3 * mean**4

    # Dividing by the terms' own squares keeps one lucky row of a rare column from looking significant.
    slope = (centred[targets] ** 2).sum(axis=0) / np.maximum(centred_square[1], 1e-300)
    skew = third_moment / variance
    bend_variance = fourth_moment - variance**2 - skew * third_moment  # zero for a column of two values
    bend = ((centred_square[targets] - skew * centred[targets]) ** 2).sum(axis=0)
    bend /= total[2] * (np.abs(bend_variance) + 0.01 * variance**2)
    sketch = centred[probes] / np.sqrt(variance)
    digits = np.round(sketch * np.where(sketch[0] < 0, -1, 1) * 10**_SKETCH_DECIMALS).astype(np.int64)
    marks = varies * (digits * np.random.default_rng(0).integers(2**62, size=(_SKETCH_SIZE, 1))).sum(axis=0)
    return mean, variance * varies, slope * varies, bend * varies, varies * fourth_moment / variance**2, marks
