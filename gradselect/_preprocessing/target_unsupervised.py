"""No target: the table's own leading principal components stand in for one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import sparse

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.source import BLOCK_VALUES, source_of, spans
from gradselect._preprocessing.target import NothingToLearn, Standardised, Target
from gradselect._utils.codes import hash_uniform
from gradselect._utils.linalg import product

_COMPONENTS = 32
# The components are found on at most this many rows, and of the columns that are most often filled, that many.
_MAX_ROWS, _MAX_COLUMNS = 2000, 4000
_MAX_LEVELS = 12
# A standardised value is capped here, so that a few wild ones don't make a component of their own.
_CAP = 5.0
_MIN_SHARED = 0.01
# A feature is a column's value, with None for its level; or the indicator of one level of a category.
Feature = tuple[int, float | None]


@dataclass(frozen=True)
class _Sketch:
    """One process's features: their moments, and a few rows that have about the same covariance."""

    features: list[Feature]
    weight: float
    mean: np.ndarray
    variance: np.ndarray
    axes: np.ndarray  # (components, features), in the features' own units


@dataclass(frozen=True)
class Unsupervised(Target):
    """The values are each row's scores on the components, shrunk to the part that the columns share."""

    task: ClassVar[str] = "unsupervised"
    is_noisy: ClassVar[bool] = False
    privacy_obstacle: ClassVar[str | None] = "task='unsupervised', whose targets are made from all rows"

    features: list[Feature]
    mean: np.ndarray
    unit: np.ndarray
    components: np.ndarray  # (features, components)

    @classmethod
    def summarise(cls, data: Dataset) -> _Sketch | None:
        weighted = np.flatnonzero(data.weights)
        if not len(weighted):
            return None
        sample = np.sort(weighted[np.argsort(hash_uniform(data.row_numbers[weighted]))[:_MAX_ROWS]])
        features = _choose_features(data, sample)
        values, shares = _read(data, sample, features), data.weights[sample] / data.weights[sample].sum()
        known = ~np.isnan(values)
        mean = product(shares, np.where(known, values, 0)) / np.maximum(product(shares, known * 1.0), 1e-300)
        values = np.where(known, values - mean, 0)
        variance = product(shares, values**2)
        unit = _units(features, mean, variance)
        axes = _leading_axes(np.clip(values / unit, -_CAP, _CAP) * np.sqrt(shares)[:, None], 2 * _COMPONENTS)
        return _Sketch(features, data.weights.sum(), mean, variance, axes * np.where(np.isinf(unit), 0, unit))

    @classmethod
    def merge(cls, summaries: Sequence[_Sketch | None], class_weight: Any) -> "Unsupervised":
        """A feature that one process lacks is a rare word or level there, so it counts as zero."""
        sketches = [sketch for sketch in summaries if sketch is not None]
        features = list(dict.fromkeys(feature for sketch in sketches for feature in sketch.features))
        places = {feature: place for place, feature in enumerate(features)}
        shares = np.array([sketch.weight for sketch in sketches]) / sum(sketch.weight for sketch in sketches)
        blocks = [np.zeros((2 + len(sketch.axes), len(features))) for sketch in sketches]
        for block, sketch in zip(blocks, sketches, strict=True):
            block[:, [places[name] for name in sketch.features]] = np.vstack(
                [sketch.mean, sketch.variance, sketch.axes]
            )
        mean = product(shares, np.stack([block[0] for block in blocks]))
        variance = product(shares, np.stack([block[1] + (block[0] - mean) ** 2 for block in blocks]))
        unit = _units(features, mean, variance)
        if np.isinf(unit).all():
            raise NothingToLearn("Every column of X has one value in all rows that have weight, or is an identifier.")
        parts = [np.vstack([b[0] - mean, b[2:]]) * np.sqrt(share) for b, share in zip(blocks, shares, strict=True)]
        axes = _leading_axes(np.vstack(parts) / unit, _COMPONENTS)
        variances = np.square(axes).sum(axis=1, keepdims=True)
        # A column's own noise gives any component a variance of up to 1, which says nothing of the other columns.
        shared = np.sqrt(np.maximum(1 - 1 / variances, _MIN_SHARED))
        return cls(features, mean, unit, (axes / np.sqrt(variances) * shared).T)

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        scores = np.zeros((len(data), self.components.shape[1]))
        for span in spans(len(data), 4 * BLOCK_VALUES // len(self.features)):
            values = (_read(data, np.arange(span.start, span.stop), self.features) - self.mean) / self.unit
            scores[span] = product(np.nan_to_num(values, copy=False).clip(-_CAP, _CAP), self.components)
        return scores, np.ones(len(data))

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values, weights, self.reach, equal=False)

    def strata(self, values: np.ndarray) -> np.ndarray:
        return np.zeros(len(values), dtype=np.intp)

    @property
    def n_outcomes(self) -> int:
        return 0


def _choose_features(data: Dataset, sample: np.ndarray) -> list[Feature]:
    n_columns = data.values.shape[1]
    filled = np.bincount(data.values[sample].indices, minlength=n_columns) if sparse.issparse(data.values) else 0
    columns = np.sort(np.argsort(hash_uniform(np.arange(n_columns)) - filled)[:_MAX_COLUMNS])
    features: list[Feature] = []
    for column in columns.tolist():
        if not data.columns.categorical[column]:
            features.append((column, None))
            continue
        levels, counts = np.unique(_read(data, sample, [(column, None)]), return_counts=True)
        frequent = np.argsort(-counts, kind="stable")[:_MAX_LEVELS]
        features += [(column, float(levels[i])) for i in frequent if counts[i] > 1 and not np.isnan(levels[i])]
    return features


def _read(data: Dataset, which: np.ndarray, features: Sequence[Feature]) -> np.ndarray:
    columns, places = np.unique(np.array([column for column, _ in features], dtype=np.intp), return_inverse=True)
    values = source_of(data.values).read(which, columns).astype(np.float64)[:, places]
    levels = np.array([level for _, level in features], dtype=np.float64)
    return np.where(np.isnan(levels), values, values == levels)


def _units(features: Sequence[Feature], mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """What divides each feature so that every column has unit variance, a category's levels together. Infinite for a
    constant."""
    columns = np.array([column for column, _ in features], dtype=np.intp)
    units = np.sqrt(np.bincount(columns, variance))[columns]
    return np.where(units > 1e-12 * np.abs(mean), units, np.inf)


def _leading_axes(matrix: np.ndarray, most: int) -> np.ndarray:
    """The leading right singular vectors as rows, each times its singular value, by subspace iteration."""
    if not matrix.any():
        return matrix[:0]
    values = torch.from_numpy(matrix)
    basis = torch.from_numpy(np.random.default_rng(0).standard_normal((matrix.shape[1], min(most + 8, *matrix.shape))))
    for _ in range(3):
        left = torch.linalg.qr(values @ basis).Q
        basis = values.T @ left
    _, sizes, axes = torch.linalg.svd(basis.T, full_matrices=False)
    return (sizes[:, None] * axes)[sizes > 1e-6 * sizes[0]][:most].numpy()
