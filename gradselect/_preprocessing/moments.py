"""Measuring the scaled inputs: their first four moments, and which of them are copies of another.

``power_sums`` takes one pass over a process's rows. Its result adds up over processes, and ``with_moments`` turns the
total into moments. A sparse table is never made dense on the way.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from gradselect._dataset.source import SparseSource, spans, tiles
from gradselect._preprocessing.encoder import Encoder
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.linalg import product

# The powers 1 to 4 give the mean, the variance, the skew and the kurtosis.
_N_POWERS = 4
# Two inputs are copies if this many random projections of their standardised values agree.
_N_PROJECTIONS = 5
# They must agree in this many decimals, which leaves room for the rounding of float32.
_PROJECTION_DECIMALS = 4
# A variance under this share of the mean square is the rounding error of a constant.
_RELATIVE_ROUNDING = 1e-12
# So is a variance under this, unless the mean is exactly zero and nothing was subtracted.
_ABSOLUTE_ROUNDING = 1e-15
# A sparse table is read this many columns at a time, which bounds the memory of the copies.
_SPARSE_TILE_WIDTH = 1 << 14


def power_sums(training: TrainingRows, encoder: Encoder, inputs: np.ndarray, seed: int) -> np.ndarray:
    """Return sums over the rows of the scaled inputs ``u``, as (powers + projections, inputs + 1).

    The first four lines are the weighted sums of ``u``, ``u²``, ``u³`` and ``u⁴``. The others are random projections
    of ``u``. The last, extra input is all ones, so its first sum is the total weight. For a sparse table, ``inputs``
    must be all inputs.
    """
    directions = np.random.default_rng(seed).standard_normal((_N_PROJECTIONS, len(training)), dtype=np.float32)
    # The first power and the projections are all linear in u, so one matrix product gives them.
    factors = np.vstack([training.weights, np.sqrt(training.weights) * directions])
    linear_lines = [0, *range(_N_POWERS, _N_POWERS + _N_PROJECTIONS)]
    sums = np.zeros((_N_POWERS + _N_PROJECTIONS, len(inputs) + 1))
    sums[linear_lines, -1] = factors.sum(axis=1)

    if is_sparse(training, encoder):
        for tile in sparse_tiles(training, encoder):
            sums[linear_lines, tile.inputs] = tile.product(factors, power=1)
            for power in range(2, _N_POWERS + 1):
                sums[power - 1, tile.inputs] = tile.product(factors[:1], power)[0]
        return sums

    for rows, span in tiles(len(training), len(inputs)):
        scaled = encoder.scaled(training.take(rows), inputs[span], dtype=np.float64)
        weights = training.weights[rows]
        sums[linear_lines, span] += product(factors[:, rows], scaled)
        squares = scaled * scaled
        sums[1, span] += product(weights, squares)
        sums[2, span] += product(weights, np.multiply(scaled, squares, out=scaled))
        sums[3, span] += product(weights, np.square(squares, out=squares))
    return sums


def with_moments(encoder: Encoder, sums: np.ndarray) -> Encoder:
    """Return the encoder with the moments that follow from all processes' ``power_sums`` of all inputs.

    Raw powers are numerically safe here, since the values are centred on their median, which lies within one standard
    deviation of the mean.
    """
    total_weight = sums[0, -1]
    mean, second, third, fourth = sums[:_N_POWERS, :-1] / total_weight
    variance = second - mean**2
    varies = variance > _RELATIVE_ROUNDING * second + np.where(mean != 0, _ABSOLUTE_ROUNDING, 0.0)
    variance = np.where(varies, variance, 1.0)  # to divide by
    # These are E(u − mean)³ / σ³ and E(u − mean)⁴ / σ⁴, multiplied out.
    skew = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2

    fingerprints = _fingerprints(sums[_N_POWERS:], mean, np.sqrt(variance * total_weight))
    fingerprints[~varies] = 0  # all constants are copies of each other
    _, first_inputs, copy_sets = np.unique(fingerprints, return_index=True, return_inverse=True)
    return replace(
        encoder,
        mean=mean,
        variance=np.where(varies, variance, 0.0),
        skew=np.where(varies, skew, 0.0),
        kurtosis=np.where(varies, kurtosis, 0.0),
        copy_of=first_inputs[copy_sets],
    )


def with_revised_moments(encoder: Encoder, inputs: np.ndarray, sums: np.ndarray) -> Encoder:
    """Return the encoder with new moments from the ``power_sums`` of some inputs, which include all their copies."""
    measured = with_moments(encoder, sums)

    def revised(old: np.ndarray, new: np.ndarray) -> np.ndarray:
        values = old.copy()
        values[inputs] = new
        return values

    return replace(
        encoder,
        mean=revised(encoder.mean, measured.mean),
        variance=revised(encoder.variance, measured.variance),
        skew=revised(encoder.skew, measured.skew),
        kurtosis=revised(encoder.kurtosis, measured.kurtosis),
        copy_of=revised(encoder.copy_of, inputs[measured.copy_of]),
    )


def _fingerprints(projections: np.ndarray, mean: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """Return a whole number for each input, which only the inputs that equal it up to shift and scale share.

    ``projections`` are those of ``power_sums``, and ``norms`` are the weighted lengths of the centred inputs. The
    projections are centred, divided by the norms, rounded, and hashed.
    """
    of_inputs = projections[:, :-1]
    of_ones = projections[:, -1]
    # Making the first projection positive gives an input and its negative the same fingerprint.
    signs = np.where(of_inputs[0] < mean * of_ones[0], -1, 1)
    factors = signs * 10**_PROJECTION_DECIMALS / norms
    salts = np.random.default_rng(0).integers(2**62, size=_N_PROJECTIONS)
    fingerprints = np.zeros(len(mean), dtype=np.int64)
    for projection, projected_ones, salt in zip(of_inputs, of_ones, salts, strict=True):
        centred = projection - mean * projected_ones
        fingerprints += np.round(centred * factors).astype(np.int64) * salt
    return fingerprints


@dataclass(frozen=True)
class SparseTile:
    """Some scaled inputs of a sparse table. Scaling moves the zeros, so their new value is kept apart."""

    inputs: slice
    zero: np.ndarray  # for each input, what a zero becomes when it is scaled
    stored: sparse.csr_matrix  # (inputs, rows): the stored values, scaled

    def product(self, factors: np.ndarray, power: int) -> np.ndarray:
        """Return ``factors @ u**power``, for factors (any, rows) and the scaled inputs ``u`` (rows, inputs).

        That is the product with a table of zeros, plus what each stored value changes.
        """
        stored = self.stored
        differences = stored.data**power - np.repeat(self.zero**power, np.diff(stored.indptr))
        changes = sparse.csr_matrix((differences, stored.indices, stored.indptr), stored.shape)
        return (changes @ factors.T).T + factors.sum(axis=1, keepdims=True) * self.zero**power


def is_sparse(training: TrainingRows, encoder: Encoder) -> bool:
    """Tell whether the inputs can be read as ``sparse_tiles``."""
    return isinstance(training.source, SparseSource) and encoder.is_plain


def sparse_tiles(training: TrainingRows, encoder: Encoder) -> Iterator[SparseTile]:
    """Yield all scaled inputs of a sparse table, a span at a time."""
    assert isinstance(training.source, SparseSource)
    matrix = training.source.matrix[training.rows].tocsc()
    for inputs in spans(matrix.shape[1], _SPARSE_TILE_WIDTH):
        cells = matrix[:, inputs].T
        scale = encoder.scale[inputs]
        zero = scale.apply(np.zeros(cells.shape[0], dtype=cells.dtype)).astype(float)
        input_of_each_value = np.repeat(np.arange(cells.shape[0]), np.diff(cells.indptr))
        scaled = scale[input_of_each_value].apply(cells.data).astype(float)
        yield SparseTile(inputs, zero, sparse.csr_matrix((scaled, cells.indices, cells.indptr), cells.shape))
