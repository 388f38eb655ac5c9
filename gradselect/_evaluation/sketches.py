"""The small pictures in the report that show each column's effect on its own.

A picture plots the target's mean in bins of the column's values, or for each of its most frequent levels. This module
works out the points, in pixels, and the report's template draws them.
"""

from dataclasses import dataclass

import numpy as np

from gradselect._preprocessing.column_transforms import tally
from gradselect._preprocessing.training_rows import TrainingRows

# A picture's width in pixels, which fits a cell of the report's table.
WIDTH = 120
# Its height in pixels.
HEIGHT = 40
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
    targets = signed_targets(training, n_lines)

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


def signed_targets(training: TrainingRows, max_outputs: int | None = None) -> np.ndarray:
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
        frequent_levels = tally(values[~is_missing])[0][:n_bins]
        means = _means_of([values == level for level in frequent_levels], targets, weights)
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
    right_edge = WIDTH - _MARGIN
    end_of_lines = right_edge - _ROOM_FOR_MISSING if len(missing_means) else right_edge
    lines = [_points(line, largest_mean, _MARGIN, end_of_lines) for line in means.T]
    missing = _points(missing_means.reshape(-1), largest_mean, right_edge, right_edge)
    return Sketch(lines, HEIGHT / 2, is_joined, missing)


def _points(means: np.ndarray, largest_mean: float, left: float, right: float) -> list[Point]:
    """Return a point for each mean, evenly spaced from ``left`` to ``right``."""
    xs = np.linspace(left, right, len(means))
    ys = HEIGHT / 2 - means / largest_mean * (HEIGHT / 2 - _MARGIN)
    return list(zip(xs.round(1).tolist(), ys.round(1).tolist(), strict=True))
