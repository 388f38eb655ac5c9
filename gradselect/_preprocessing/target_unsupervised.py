"""No target: the table's own leading principal components stand in for one.

The components are those of *features*: each numeric column is one, and so is the indicator of each frequent level of a
category. Each process sketches the covariance of its own features, and the components come from the merged sketches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import randomized_svd

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.source import BLOCK_VALUES, positions, source_of, spans
from gradselect._preprocessing.target import NothingToLearn, Standardised, Target
from gradselect._utils.hashing import hash_uniform
from gradselect._utils.linalg import product

# At most this many components become targets, since each one is an output of every model.
_MAX_COMPONENTS = 32
# A process's sketch keeps more, so that little is lost when the sketches are merged.
_MAX_SKETCH_AXES = 2 * _MAX_COMPONENTS
# The components are found on at most this many rows of each process, which bounds the time and memory.
_MAX_ROWS = 2000
# For the same reason, they are found on at most this many columns.
_MAX_COLUMNS = 4000
# Rows are scored in blocks of this many values, so that even the widest table has hundreds of rows in each.
_SCORED_VALUES = 4 * BLOCK_VALUES
# A category has indicators for at most this many levels, as it has in the encoder.
_MAX_LEVELS = 12
# A standardised value is clipped here, so that a few wild ones don't make a component of their own.
_MAX_STANDARD_SCORE = 5.0
# A component keeps at least this share of its variance, so that a table of independent columns still has a target.
_MIN_SHARED = 0.01
# A standard deviation under this share of the mean is the rounding error of a constant.
_RELATIVE_ROUNDING = 1e-12
# The randomised SVD takes this many power iterations. Its default of seven would take over twice as long.
_POWER_ITERATIONS = 2
# A singular value under this share of the greatest is taken for zero.
_RANK_TOLERANCE = 1e-6

# A column and None, for its value; or a categorical column and a level, for that level's indicator.
Feature = tuple[int, float | None]


@dataclass(frozen=True)
class Unsupervised(Target):
    """The values are each row's scores on the components, shrunk to the part that the columns share."""

    task: ClassVar[str] = "unsupervised"
    is_noisy: ClassVar[bool] = False
    privacy_obstacle: ClassVar[str | None] = "task='unsupervised', whose targets are made from all rows"

    features: list[Feature]
    mean: np.ndarray  # of each feature
    divisors: np.ndarray  # what standardises each centred feature; infinite for a constant
    components: np.ndarray  # (features, components)

    @classmethod
    def summarise(cls, data: Dataset) -> "_Sketch | None":
        """Sketch a sample of the rows that have weight, or return None if there are none."""
        weighted_rows = np.flatnonzero(data.weights)
        if not len(weighted_rows):
            return None
        shuffled = weighted_rows[np.argsort(hash_uniform(data.row_numbers[weighted_rows]))]
        return _Sketch.of(data, np.sort(shuffled[:_MAX_ROWS]))

    @classmethod
    def merge(cls, summaries: Sequence["_Sketch | None"], class_weight: Any) -> "Unsupervised":
        """Find the components of all processes' rows together, from their sketches."""
        sketches = _with_common_features([sketch for sketch in summaries if sketch is not None])
        features = sketches[0].features
        shares = np.array([sketch.weight for sketch in sketches]) / sum(sketch.weight for sketch in sketches)
        mean = product(shares, np.stack([sketch.mean for sketch in sketches]))
        variance = product(shares, np.stack([sketch.variance + (sketch.mean - mean) ** 2 for sketch in sketches]))
        divisors = _divisors(features, mean, variance)
        if np.isinf(divisors).all():
            raise NothingToLearn("Every column of X has one value in all rows that have weight, or is an identifier.")

        # The total covariance is that between the processes' means plus that within each, so both are stacked.
        stacked = []
        for sketch, share in zip(sketches, shares, strict=True):
            stacked.append(np.vstack([sketch.mean - mean, sketch.axes]) * np.sqrt(share))
        axes = _leading_axes(np.vstack(stacked) / divisors, _MAX_COMPONENTS)

        # A column's own noise gives any component a variance of up to 1, which says nothing of the other columns.
        # So the share of a component's variance that the columns have in common is 1 − 1 / variance.
        component_variances = np.square(axes).sum(axis=1, keepdims=True)
        shrinkage = np.sqrt(np.maximum(1 - 1 / component_variances, _MIN_SHARED))
        return cls(features, mean, divisors, (axes / np.sqrt(component_variances) * shrinkage).T)

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores (rows, components), with missing values at their mean. All rows keep their weight."""
        scores = np.zeros((len(data), self.components.shape[1]))
        for span in spans(len(data), _SCORED_VALUES // len(self.features)):
            values = (_read_features(data, positions(span), self.features) - self.mean) / self.divisors
            values = np.nan_to_num(values, copy=False).clip(-_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
            scores[span] = product(values, self.components)
        return scores, np.ones(len(data))

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        """Scale all scores alike, so that a component counts by its variance."""
        return Standardised.of(values, weights, self.max_deviations, equal_variances=False)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Put all rows into one stratum."""
        return np.zeros(len(values), dtype=np.intp)

    @property
    def n_outcomes(self) -> int:
        """Zero, since there are no outcomes to oversample."""
        return 0


@dataclass(frozen=True)
class _Sketch:
    """One process's features: their moments, and a few axes for which ``axes.T @ axes`` is about their covariance."""

    features: list[Feature]
    weight: float  # of all the process's rows
    mean: np.ndarray
    variance: np.ndarray
    axes: np.ndarray  # (any, features), in the features' own units

    @classmethod
    def of(cls, data: Dataset, rows: np.ndarray) -> "_Sketch":
        """Sketch the data from these rows, which have weight. A missing value stands at its feature's mean."""
        features = _choose_features(data, rows)
        values = _read_features(data, rows, features)
        shares = data.weights[rows] / data.weights[rows].sum()

        is_known = ~np.isnan(values)
        known_shares = product(shares, is_known.astype(np.float64))
        mean = product(shares, np.where(is_known, values, 0)) / np.maximum(known_shares, 1e-300)
        values = np.where(is_known, values - mean, 0)
        variance = product(shares, values**2)

        divisors = _divisors(features, mean, variance)
        values = np.clip(values / divisors, -_MAX_STANDARD_SCORE, _MAX_STANDARD_SCORE)
        values *= np.sqrt(shares)[:, None]
        axes = _leading_axes(values, _MAX_SKETCH_AXES) * np.where(np.isinf(divisors), 0, divisors)
        return cls(features, data.weights.sum(), mean, variance, axes)

    def widened(self, features: list[Feature]) -> "_Sketch":
        """Return the sketch over these features, which include its own. The others are zero throughout."""
        position_of = {feature: position for position, feature in enumerate(features)}
        own = [position_of[feature] for feature in self.features]

        def padded(values: np.ndarray) -> np.ndarray:
            wide = np.zeros((*values.shape[:-1], len(features)))
            wide[..., own] = values
            return wide

        return _Sketch(features, self.weight, padded(self.mean), padded(self.variance), padded(self.axes))


def _with_common_features(sketches: list[_Sketch]) -> list[_Sketch]:
    """Give all sketches the same features. One that a process lacks is a rare word or level there, so it is zero."""
    features: dict[Feature, None] = {}
    for sketch in sketches:
        features |= dict.fromkeys(sketch.features)
    return [sketch.widened(list(features)) for sketch in sketches]


def _choose_features(data: Dataset, rows: np.ndarray) -> list[Feature]:
    """Return the features of the numeric columns, and of the categories' levels that are frequent in these rows."""
    features: list[Feature] = []
    for column in _choose_columns(data, rows).tolist():
        if not data.columns.categorical[column]:
            features.append((column, None))
            continue
        levels, counts = np.unique(_read_features(data, rows, [(column, None)]), return_counts=True)
        most_frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        for level, count in zip(levels[most_frequent], counts[most_frequent], strict=True):
            if count > 1 and not np.isnan(level):
                features.append((column, float(level)))
    return features


def _choose_columns(data: Dataset, rows: np.ndarray) -> np.ndarray:
    """Return all columns, or if they are too many, a fixed random choice. Of a sparse table, take the fullest."""
    n_columns = data.values.shape[1]
    priorities = -hash_uniform(np.arange(n_columns))
    if sparse.issparse(data.values):
        priorities += np.bincount(data.values[rows].indices, minlength=n_columns)
    return np.sort(np.argsort(-priorities)[:_MAX_COLUMNS])


def _read_features(data: Dataset, rows: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    """Return the features' values (rows, features) as float64."""
    feature_columns = np.array([column for column, _ in features], dtype=np.intp)
    columns, among_columns = np.unique(feature_columns, return_inverse=True)
    values = source_of(data.values).read(rows, columns).astype(np.float64)[:, among_columns]
    levels = np.array([level for _, level in features], dtype=np.float64)  # None becomes NaN
    return np.where(np.isnan(levels), values, values == levels)


def _divisors(features: Sequence[Feature], mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return what divides each feature so that its column has unit variance, all levels of a category together.

    The divisor of a constant is infinite, which makes it zero.
    """
    feature_columns = np.array([column for column, _ in features], dtype=np.intp)
    column_std = np.sqrt(np.bincount(feature_columns, variance))[feature_columns]
    return np.where(column_std > _RELATIVE_ROUNDING * np.abs(mean), column_std, np.inf)


def _leading_axes(matrix: np.ndarray, max_axes: int) -> np.ndarray:
    """Return the leading right singular vectors as rows, each times its singular value, by a randomised SVD."""
    if not matrix.any():
        return matrix[:0]
    _, singular_values, vectors = randomized_svd(
        matrix,
        min(max_axes, *matrix.shape),
        n_iter=_POWER_ITERATIONS,
        power_iteration_normalizer="QR",
        random_state=0,
    )
    axes = singular_values[:, None] * vectors
    return axes[singular_values > _RANK_TOLERANCE * singular_values[0]]
