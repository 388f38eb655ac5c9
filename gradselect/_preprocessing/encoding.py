"""Fitting the encoder and the target's transform.

Each process summarises its own rows, and the summaries are merged, so all processes get the same encoder. The columns'
scales and levels come first, then the levels' effects on the target, and last the moments of the scaled inputs. Those
also show which inputs are copies of another.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.dataset import Columns
from gradselect._dataset.source import BLOCK_VALUES, SparseSource, positions, spans, tiles
from gradselect._preprocessing.column_transforms import Levels, Spread, count_known, folds_of, sorted_columns, tally
from gradselect._preprocessing.encoded import EncodedData, is_sparse, sparse_tiles
from gradselect._preprocessing.encoder import Encoder
from gradselect._preprocessing.target import TargetTransform, merge_transforms
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.linalg import product
from gradselect._utils.processes import Processes

# Medians only set the scale, so they need no more rows than this.
_MEDIAN_ROWS = 1000
# A placeholder, such as -9999, is a column's least or greatest value if that repeats and lies this many times the
# range of all other values away from them. It counts as missing, since it would otherwise set the scale.
_PLACEHOLDER_DISTANCE = 10.0
# A sparse matrix wider than this is taken to hold no placeholders, since one would have it read as if it were dense.
_MAX_SPARSE_COLUMNS = 10_000
# The inputs' moments come from a sample of this many values, which bounds the time that they take.
_MOMENT_VALUES = 1 << 19
# However wide the table is, that sample has this many rows.
_MIN_MOMENT_ROWS = 4000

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


def fit_encoding(training: TrainingRows, columns: Columns, device: torch.device, processes: Processes) -> EncodedData:
    """Fit an encoder and the target's transform, and return the rows with them.

    Both are fitted with rare outcomes oversampled, as the gates will see them.
    """
    oversampled = training.oversampled()
    survey, target_transform, levels = _summarise(oversampled, columns, processes)

    oversampled = _with_level_numbers(oversampled, levels)
    levels = _fit_effects(levels, oversampled, target_transform, processes)

    placeholders = np.where(columns.categorical, np.nan, survey.placeholders)  # A level's code may lie anywhere.
    encoder = Encoder.of(survey.spread.scale, survey.has_missing, placeholders, levels, columns.zones)
    encoder = _fit_moments(encoder, oversampled, processes)
    training = replace(training, level_numbers=oversampled.level_numbers)
    return EncodedData.of(training, encoder, target_transform, device)


def _summarise(
    training: TrainingRows, columns: Columns, processes: Processes
) -> tuple["_ColumnSurvey", TargetTransform, dict[int, Levels]]:
    """Return the columns' survey, the target's transform and each category's levels, over all processes' rows."""
    categorical_columns = np.flatnonzero(columns.categorical).tolist()
    own_summary = (
        _ColumnSurvey.of(training),
        training.target_kind.target_transform(training.target_values, training.weights),
        {column: tally(training.read_column(column)) for column in categorical_columns},
    )
    surveys, transforms, tallies = zip(*processes.gather(own_summary), strict=True)
    levels = {}
    for column in categorical_columns:
        levels[column] = Levels.of_tallies([of_process[column] for of_process in tallies])
    return _ColumnSurvey.merge(surveys), merge_transforms(transforms), levels


def _with_level_numbers(training: TrainingRows, levels: dict[int, Levels]) -> TrainingRows:
    """Look each category's levels up once, for all later reads. That takes two bytes for each categorical cell."""
    n_source_rows = training.source.shape[0]
    numbers = np.zeros((len(levels), n_source_rows), dtype=np.int16)
    rows = training.rows if len(training) < n_source_rows else slice(None)
    for position, (column, category) in enumerate(levels.items()):
        numbers[position, rows] = category.find(training.read_column(column))
    return replace(training, level_numbers=numbers)


def _fit_effects(
    levels: dict[int, Levels], training: TrainingRows, target_transform: TargetTransform, processes: Processes
) -> dict[int, Levels]:
    """Give each category that has rare levels the mean target of each level."""
    if training.level_numbers is None or not any(category.has_rare for category in levels.values()):
        return levels
    n_rows, total_weight = processes.sum([len(training), training.weights.sum()])
    weights = training.weights * n_rows / total_weight  # with a mean of 1, since the shrinkage is counted in rows
    folds = folds_of(training.dependence.keys)
    summands = np.vstack([weights, weights * target_transform(training.target_values).T])

    fitted = dict(levels)
    for (column, category), level_numbers in zip(levels.items(), training.level_numbers, strict=True):
        if category.has_rare:  # all processes have the same levels, so all take this branch or none
            own_sums = category.sums(level_numbers[training.rows], summands, folds)
            fitted[column] = category.with_effects(processes.sum(own_sums))
    return fitted


def _fit_moments(encoder: Encoder, training: TrainingRows, processes: Processes) -> Encoder:
    """Measure the inputs on a sample. Those that look constant or copied there are read again, in all rows."""
    sample_size = max(_MOMENT_VALUES // encoder.n_inputs, _MIN_MOMENT_ROWS) // processes.size
    sample = training if is_sparse(training, encoder) else training.subsample(sample_size)
    sums = processes.sum(_power_sums(sample, encoder, np.arange(encoder.n_inputs), seed=processes.rank))
    encoder = _with_moments(encoder, sums)

    has_copy = np.bincount(encoder.copy_of)[encoder.copy_of] > 1
    doubtful_inputs = np.flatnonzero((encoder.variance == 0) | has_copy)
    if not len(doubtful_inputs):
        return encoder
    n_unread_rows = processes.sum(len(training) - len(sample))
    if not n_unread_rows:
        return encoder
    sums = processes.sum(_power_sums(training, encoder, doubtful_inputs, seed=processes.rank))
    return _with_revised_moments(encoder, doubtful_inputs, sums)


# The survey of the columns


@dataclass(frozen=True)
class _ColumnSurvey:
    """What the columns hold, whatever the target: where their values lie, and whether any are missing."""

    spread: Spread
    has_missing: np.ndarray  # a mask of the columns that have missing values or a placeholder
    placeholders: np.ndarray  # NaN for a column that has none

    @classmethod
    def of(cls, training: TrainingRows) -> "_ColumnSurvey":
        """Survey one process's rows. The bounds come from all of them, the medians and placeholders from a sample."""
        low, high, has_nan = _bounds(training)
        sample = training.subsample(_MEDIAN_ROWS)
        placeholders = np.full(len(low), np.nan)
        spread = Spread.of_zeros(len(sample), low, high)
        is_wide_and_sparse = isinstance(training.source, SparseSource) and len(low) > _MAX_SPARSE_COLUMNS
        for columns, values in _column_blocks(sample):
            ordered = sorted_columns(values)
            if not is_wide_and_sparse:
                placeholders[columns] = _find_placeholders(ordered)
            has_placeholder = ~np.isnan(placeholders[columns])
            if has_placeholder.any():
                affected = columns[has_placeholder]
                true_values = ordered[has_placeholder]
                true_values[true_values == placeholders[affected, None]] = np.nan
                ordered[has_placeholder] = np.sort(true_values, axis=1)
                low[affected] = np.nanmin(true_values, axis=1)
                high[affected] = np.nanmax(true_values, axis=1)
            spread.set_medians(columns, Spread.of_sorted(ordered, low[columns], high[columns]))
        return cls(replace(spread, low=low, high=high), has_nan | ~np.isnan(placeholders), placeholders)

    @classmethod
    def merge(cls, parts: Sequence["_ColumnSurvey"]) -> "_ColumnSurvey":
        """Merge the processes' surveys. If they found different placeholders in a column, the least one counts."""
        return cls(
            spread=Spread.merge([part.spread for part in parts]),
            has_missing=np.any([part.has_missing for part in parts], axis=0),
            placeholders=np.fmin.reduce([part.placeholders for part in parts]),
        )


def _column_blocks(sample: TrainingRows) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield some columns and their values (rows, columns) at a time. A sparse column of only zeros is left out."""
    if not len(sample):
        return
    width = BLOCK_VALUES // len(sample)
    if isinstance(sample.source, SparseSource):
        matrix = sample.source.matrix[sample.rows].tocsc()
        columns = np.flatnonzero(np.diff(matrix.indptr))
        for span in spans(len(columns), width):
            yield columns[span], matrix[:, columns[span]].toarray()
    else:
        for span in spans(sample.source.shape[1], width):
            columns = positions(span)
            yield columns, sample.read_columns(columns)


def _find_placeholders(ordered: np.ndarray) -> np.ndarray:
    """Return each column's placeholder, or NaN, from its sorted values (columns, rows)."""
    first = np.zeros(len(ordered), dtype=np.intp)
    last = np.maximum(count_known(ordered) - 1, 0)
    placeholders = np.full(len(ordered), np.nan)
    for end, other_end in ((last, first), (first, last)):
        columns = _columns_with_outlying_end(ordered, end, other_end)
        placeholders[columns] = ordered[columns, end[columns]]
    return placeholders


def _columns_with_outlying_end(ordered: np.ndarray, end: np.ndarray, other_end: np.ndarray) -> np.ndarray:
    """Return the columns whose extreme value repeats, and lies far from all their other values.

    ``end`` has the position of that extreme in each column's sorted values, and ``other_end`` that of the opposite one.
    """
    all_columns = np.arange(len(ordered))
    inwards = np.sign(other_end - end)
    extreme = ordered[all_columns, end]
    opposite = ordered[all_columns, other_end]
    is_repeated = ordered[all_columns, end + inwards] == extreme
    columns = np.flatnonzero(is_repeated & (extreme != opposite))

    n_repeats = np.count_nonzero(ordered[columns] == extreme[columns, None], axis=1)
    neighbour = ordered[columns, end[columns] + inwards[columns] * n_repeats].astype(np.float64)
    # Both lengths are halved, so that the greatest floats don't overflow.
    distance = np.abs(neighbour / 2 - extreme[columns] / 2)
    range_of_others = np.abs(neighbour / 2 - opposite[columns] / 2)
    is_far = distance / _PLACEHOLDER_DISTANCE > range_of_others
    return columns[is_far & (range_of_others > 0)]  # a column of two values has no placeholder


def _bounds(training: TrainingRows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each column's least and greatest value over all rows, and a mask of the columns that hold NaN."""
    if isinstance(training.source, SparseSource):
        return _sparse_bounds(training.source.matrix[training.rows].tocsc())
    n_columns = training.source.shape[1]
    low = np.full(n_columns, np.inf)
    high = np.full(n_columns, -np.inf)
    has_nan = np.zeros(n_columns, dtype=bool)
    for rows, columns in tiles(len(training), n_columns):
        values = training.source.read(training.rows[rows], positions(columns))
        least = values.min(axis=0)
        greatest = values.max(axis=0)
        if np.isnan(least).any():  # only then are the reductions that skip NaN needed
            has_nan[columns] |= np.isnan(least)
            least = np.fmin.reduce(values)
            greatest = np.fmax.reduce(values)
        low[columns] = np.fmin(low[columns], least)
        high[columns] = np.fmax(high[columns], greatest)
    return low, high, has_nan


def _sparse_bounds(matrix: sparse.csc_matrix) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return what ``_bounds`` does, from the stored values and the zeros that aren't stored."""
    n_rows, n_columns = matrix.shape
    n_stored = np.diff(matrix.indptr)
    has_zero = n_stored < n_rows
    low = np.where(has_zero, 0.0, np.inf)
    high = np.where(has_zero, 0.0, -np.inf)
    has_nan = np.zeros(n_columns, dtype=bool)

    has_stored = n_stored > 0
    starts = matrix.indptr[:-1][has_stored]
    low[has_stored] = np.fmin(low[has_stored], np.fmin.reduceat(matrix.data, starts))
    high[has_stored] = np.fmax(high[has_stored], np.fmax.reduceat(matrix.data, starts))
    has_nan[has_stored] = np.logical_or.reduceat(np.isnan(matrix.data), starts)
    return low, high, has_nan


# The moments of the scaled inputs


def _power_sums(training: TrainingRows, encoder: Encoder, inputs: np.ndarray, seed: int) -> np.ndarray:
    """Return sums over the rows of the scaled inputs ``u``, as (powers + projections, inputs + 1).

    The first four are the weighted sums of ``u``, ``u²``, ``u³`` and ``u⁴``. The others are random projections
    of ``u``. The last, extra input is all ones, so its first sum is the total weight. For a sparse table, ``inputs``
    must be all inputs.
    """
    directions = np.random.default_rng(seed).standard_normal((_N_PROJECTIONS, len(training)), dtype=np.float32)
    # The first power and the projections are all linear in u, so one matrix product gives them.
    factors = np.vstack([training.weights, np.sqrt(training.weights) * directions])
    linear_sums = [0, *range(_N_POWERS, _N_POWERS + _N_PROJECTIONS)]
    sums = np.zeros((_N_POWERS + _N_PROJECTIONS, len(inputs) + 1))
    sums[linear_sums, -1] = factors.sum(axis=1)

    if is_sparse(training, encoder):
        for tile in sparse_tiles(training, encoder):
            sums[linear_sums, tile.inputs] = tile.product(factors, power=1)
            for power in range(2, _N_POWERS + 1):
                sums[power - 1, tile.inputs] = tile.product(factors[:1], power)[0]
        return sums

    for rows, span in tiles(len(training), len(inputs)):
        scaled = encoder.scaled(training.take(rows), inputs[span], dtype=np.float64)
        weights = training.weights[rows]
        sums[linear_sums, span] += product(factors[:, rows], scaled)
        squares = scaled * scaled
        sums[1, span] += product(weights, squares)
        sums[2, span] += product(weights, np.multiply(scaled, squares, out=scaled))
        sums[3, span] += product(weights, np.square(squares, out=squares))
    return sums


def _with_moments(encoder: Encoder, sums: np.ndarray) -> Encoder:
    """Return the encoder with the moments that follow from all processes' ``_power_sums`` of all inputs.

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


def _with_revised_moments(encoder: Encoder, inputs: np.ndarray, sums: np.ndarray) -> Encoder:
    """Return the encoder with new moments from the ``_power_sums`` of some inputs, which include all their copies."""
    measured = _with_moments(encoder, sums)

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

    ``projections`` are those of ``_power_sums``, and ``norms`` are the weighted lengths of the centred inputs. The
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
