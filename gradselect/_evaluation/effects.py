"""How the target moves with each kept column, for the reader of an evaluation.

``sketches`` shows the effect's shape: a small picture of the target's mean in bins of the column's values, or for each
of its most frequent levels. It works out the points, in pixels, and the report's template draws them.

``sign_changes`` tells whether the effect holds everywhere. One that rises in one group or period and falls in another
may predict well overall, and still mislead at a new site or next year. Each group or period gets its own regression of
the target on the columns' ranks, and a column is reported if it has significant slopes of both signs.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import stats

from gradselect._dataset.labels import codes_by_appearance
from gradselect._preprocessing.column_transforms import tally
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.cross_validation import CVSetup
from gradselect._utils.linalg import LeastSquares, product

# A picture's width in pixels, which fits a cell of the report's table.
SKETCH_WIDTH = 120
# Its height in pixels.
SKETCH_HEIGHT = 40
# The pixels that are left free at each edge, so that no point is cut off.
_MARGIN = 4
# The pixels between the end of the lines and the ring that stands for missing values.
_ROOM_FOR_MISSING = 16
# A picture this small can't show more bins or levels.
_MAX_BINS = 10
# A small table gets fewer bins, so that each mean rests on about this many rows.
_ROWS_PER_BIN = 15
# The mean of the rows that lack a value is shown only if there are at least this many.
_MIN_MISSING_ROWS = 5
# With several classes or targets, this many get a line. The template has as many colours.
_MAX_LINES = 4

Point = tuple[float, float]  # x from the left and y from the top, in pixels

# Time is cut into this many periods, which leaves each enough rows for a regression.
_N_PERIODS = 4
# Only this many of the largest groups are compared, to bound the time.
_MAX_GROUPS = 50
# For the same reason, only this many of the most important columns are examined.
_MAX_COLUMNS = 50
# And they are examined on at most this many rows.
_MAX_ROWS = 50_000
# A group or period takes part only if it has this many rows, so that its standard errors can be trusted.
_MIN_ROWS = 20
# It needs this many more for each column of the regression.
_ROWS_PER_COLUMN = 2
# Both signs must lie this many standard errors from zero. It is more than the usual 2 because many slopes are tested.
_SIGNIFICANT_Z = 3.0
# A small ridge lets the regression be solved when a column is constant within a group.
_RIDGE = 0.01
# The variance is inflated by (1 + r) / (1 - r) for an autocorrelation r, so r must stay below 1.
_MAX_AUTOCORRELATION = 0.99


@dataclass(frozen=True)
class Sketch:
    """The points of one column's picture."""

    lines: list[list[Point]]  # one for each of the target's first outputs
    level: float  # the y of the target's overall mean
    is_joined: bool  # whether the points have an order, as the bins of a number do
    missing: list[Point]  # for the rows that lack a value, one for each line; or empty


def sketches(training: TrainingRows, columns: list[int], categorical: np.ndarray) -> list[Sketch]:
    """Return a picture of each of these columns. All have one scale, so that a steeper one is a stronger effect."""
    n_lines = 1 if training.target_kind.is_ordered else _MAX_LINES
    targets = _signed_targets(training, n_lines)

    means_by_column = []
    largest_mean = 0.0
    for column in columns:
        means, missing_means = _binned_means(
            training.read_column(column), targets, training.weights, categorical[column]
        )
        means_by_column.append((means, missing_means))
        largest_mean = max(largest_mean, np.abs(means).max(initial=0), np.abs(missing_means).max(initial=0))

    return [
        _sketch(means, missing_means, largest_mean or 1.0, is_joined=not categorical[column])
        for column, (means, missing_means) in zip(columns, means_by_column, strict=True)
    ]


def _signed_targets(training: TrainingRows, max_outputs: int | None = None) -> np.ndarray:
    """Return the standardised target (rows, outputs). A single output is signed so that higher means more of it."""
    kind = training.target_kind
    target_transform = kind.target_transform(training.target_values, training.weights)
    targets = target_transform(training.target_values)[:, :max_outputs]
    if targets.shape[1] == 1:
        return targets * kind.sign
    return targets


def _binned_means(
    values: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_category: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the target's means (bins, outputs) over one column's bins, and (1 or 0, outputs) where it is missing.

    A category's levels are its bins. They have no order of their own, so they are sorted by their means.
    """
    is_missing = np.isnan(values)
    n_bins = int(np.clip(len(values) // _ROWS_PER_BIN, 2, _MAX_BINS))
    if is_category:
        commonest_first, _ = tally(values[~is_missing])
        means = _means_of([values == level for level in commonest_first[:n_bins]], targets, weights)
        means = means[np.argsort(means[:, 0])]
    else:
        means = _means_of(_quantile_bins(values, n_bins), targets, weights)
    missing_bins = [is_missing] if is_missing.sum() >= _MIN_MISSING_ROWS else []
    return means, _means_of(missing_bins, targets, weights)


def _quantile_bins(values: np.ndarray, n_bins: int) -> list[np.ndarray]:
    """Return a mask of the rows for each of at most ``n_bins`` bins. If the values are few, each has its own."""
    is_known = ~np.isnan(values)
    upper_edges = np.unique(values[is_known])
    if len(upper_edges) > n_bins:
        shares = np.linspace(0, 1, n_bins + 1)[1:]
        upper_edges = np.unique(np.quantile(values[is_known], shares, method="lower"))
    bins = np.searchsorted(upper_edges, values)
    return [is_known & (bins == number) for number in range(len(upper_edges))]


def _means_of(masks: list[np.ndarray], targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the target's weighted means (masks, outputs) over the rows of each mask that has any."""
    means = [np.average(targets[mask], axis=0, weights=weights[mask]) for mask in masks if mask.any()]
    return np.reshape(means, (-1, targets.shape[1]))


def _sketch(means: np.ndarray, missing_means: np.ndarray, largest_mean: float, is_joined: bool) -> Sketch:
    """Place what ``_binned_means`` gave in a picture, whose top margin stands for ``largest_mean``."""
    right_edge = SKETCH_WIDTH - _MARGIN
    end_of_lines = right_edge - _ROOM_FOR_MISSING if len(missing_means) else right_edge
    lines = [_points(line, largest_mean, _MARGIN, end_of_lines) for line in means.T]
    missing = _points(missing_means.reshape(-1), largest_mean, right_edge, right_edge)
    return Sketch(lines, SKETCH_HEIGHT / 2, is_joined, missing)


def _points(means: np.ndarray, largest_mean: float, left: float, right: float) -> list[Point]:
    """Return a point for each mean, evenly spaced from ``left`` to ``right``."""
    xs = np.linspace(left, right, len(means))
    ys = SKETCH_HEIGHT / 2 - means / largest_mean * (SKETCH_HEIGHT / 2 - _MARGIN)
    return list(zip(xs.round(1).tolist(), ys.round(1).tolist(), strict=True))


def sign_changes(setup: CVSetup, columns: np.ndarray) -> list[dict[str, Any]]:
    """Return a record for each change of sign among these columns, which are listed with the most important first.

    ``Evaluation.sign_changes`` describes the records.
    """
    if setup.data.groups is None and setup.data.times is None:
        return []
    training = setup.training.subsample(_MAX_ROWS)
    values = _signed_columns(training, columns[:_MAX_COLUMNS], setup.data.columns.categorical)
    if not values:
        return []
    X = _scaled_ranks(np.column_stack(list(values.values())))
    targets = _signed_targets(training)

    changes = []
    for between, all_parts in _partitions(setup, training):
        parts = _large_parts(all_parts, n_columns=len(values))
        if len(parts) < 2:
            continue
        z_scores = np.array([_z_scores(X[rows], targets[rows], training.weights[rows]) for rows in parts.values()])
        for position, column in enumerate(values):
            signs = _opposite_signs(z_scores[:, position], list(parts))
            if signs is not None:
                changes.append({"name": setup.names[column], "between": between, **signs})
    return changes


def _signed_columns(training: TrainingRows, columns: np.ndarray, categorical: np.ndarray) -> dict[int, np.ndarray]:
    """Return the values of the columns whose effect has a sign: numbers, and categories of two levels."""
    signed = {}
    for column in columns.tolist():
        values = training.read_column(column)
        if not categorical[column] or len(np.unique(values)) == 2:
            signed[column] = values
    return signed


def _scaled_ranks(values: np.ndarray) -> np.ndarray:
    """Return the ranks within each column of (rows, columns), scaled to at most 1. A missing value gets 0.5."""
    ranks = stats.rankdata(values, axis=0, nan_policy="omit")
    return np.nan_to_num(ranks, nan=len(values) / 2) / len(values)


def _partitions(setup: CVSetup, training: TrainingRows) -> Iterator[tuple[str, dict[Any, np.ndarray]]]:
    """Yield "groups" and "periods", where the rows have them, each with the rows of its parts by label.

    If there are times, each part's rows are in time order, subject by subject.
    """
    groups = setup.data.groups
    times = training.dependence.times
    if times is None:
        order = np.arange(len(training))
    elif groups is None:
        order = np.argsort(times, kind="stable")
    else:
        order = np.lexsort([times, training.dependence.keys])

    if groups is not None:
        codes, labels = codes_by_appearance(groups[training.rows])
        largest = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_GROUPS]
        yield "groups", {labels[code]: order[codes[order] == code] for code in largest}
    if times is not None:
        periods = training.dependence.periods(_N_PERIODS)[order]
        by_label = {f"period {period + 1} of {_N_PERIODS}": order[periods == period] for period in range(_N_PERIODS)}
        yield "periods", by_label


def _large_parts(parts: dict[Any, np.ndarray], n_columns: int) -> dict[Any, np.ndarray]:
    """Return the parts that have enough rows for a regression on this many columns."""
    min_rows = _MIN_ROWS + _ROWS_PER_COLUMN * n_columns
    return {label: rows for label, rows in parts.items() if len(rows) >= min_rows}


def _opposite_signs(z_scores: np.ndarray, labels: list[Any]) -> dict[str, list[Any]] | None:
    """Return the labels of the parts where one column is "rising" and "falling", or ``None`` unless it is both.

    ``z_scores`` has the shape (parts, outputs). The output whose weaker sign is strongest decides.
    """
    weaker_sign = np.minimum(z_scores.max(axis=0), -z_scores.min(axis=0))
    by_part = z_scores[:, np.argmax(weaker_sign)]
    rising = [label for label, z_score in zip(labels, by_part, strict=True) if z_score > _SIGNIFICANT_Z]
    falling = [label for label, z_score in zip(labels, by_part, strict=True) if z_score < -_SIGNIFICANT_Z]
    if not rising or not falling:
        return None
    return {"rising": rising, "falling": falling}


def _z_scores(X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the z-scores (columns, outputs) of the slopes of a weighted linear regression.

    The standard errors allow for unequal noise (White's estimator), and for correlation between neighbouring rows.
    """
    n_rows, n_columns = X.shape
    root_weights = np.sqrt(weights / weights.mean())[:, None]
    X = (X - np.average(X, axis=0, weights=weights)) * root_weights
    targets = (targets - np.average(targets, axis=0, weights=weights)) * root_weights

    # Each slope is a weighted sum of the targets. Those weights (columns, rows) are (X'X + ridge)^-1 X'.
    influence = LeastSquares(product(X.T, X), _RIDGE).solve(np.ascontiguousarray(X.T))
    slopes = product(influence, targets)
    residuals = targets - product(X, slopes)
    variance = product(influence**2, residuals**2) * n_rows / (n_rows - n_columns - 1) + 1e-30  # never zero

    # The rows' contributions to a slope are taken for a first-order autoregression.
    lag_covariance = product(influence[:, 1:] * influence[:, :-1], residuals[1:] * residuals[:-1])
    autocorrelation = (lag_covariance / variance).clip(0, _MAX_AUTOCORRELATION)
    return slopes / np.sqrt(variance * (1 + autocorrelation) / (1 - autocorrelation))
