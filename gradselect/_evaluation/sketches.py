"""A small picture of one column's effect: the target's mean over parts of its range, or for its levels."""

from dataclasses import dataclass

import numpy as np

from gradselect._preprocessing.levels import tally
from gradselect._preprocessing.training_rows import TrainingRows

WIDTH, HEIGHT, _MARGIN = 120, 40, 4
_MAX_PARTS, _ROWS_PER_PART, _MAX_LINES = 10, 15, 4


@dataclass(frozen=True)
class Sketch:
    """In pixels."""

    lines: list[list[tuple[float, float]]]  # one for each of the first outputs
    level: float  # of the target's overall mean
    is_joined: bool  # whether the points have an order, as a number's do
    gap: list[tuple[float, float]]  # for the rows that lack a value


def sketches(training: TrainingRows, columns: list[int], categorical: np.ndarray) -> list[Sketch]:
    """All on one scale, so that a steeper picture is a stronger effect."""
    targets = training.target_kind.target_transform(training.target_values, training.weights)(training.target_values)[
        :, : 1 if training.target_kind.is_ordered else _MAX_LINES
    ]
    targets = targets * (training.target_kind.sign if targets.shape[1] == 1 else 1)
    found = [_means(training.read_column(column), targets, training.weights, categorical[column]) for column in columns]
    reach = max((np.abs(part).max(initial=0) for pair in found for part in pair), default=0) or 1.0

    def points(means: np.ndarray, left: float, right: float) -> list[tuple[float, float]]:
        heights = HEIGHT / 2 - means / reach * (HEIGHT / 2 - _MARGIN)
        return list(zip(np.linspace(left, right, len(means)).round(1).tolist(), heights.round(1).tolist(), strict=True))

    right = WIDTH - _MARGIN
    return [
        Sketch(
            [points(line, _MARGIN, right - 4 * _MARGIN * bool(len(gap))) for line in means.T],
            HEIGHT / 2,
            not categorical[column],
            points(gap.reshape(-1), right, right),
        )
        for column, (means, gap) in zip(columns, found, strict=True)
    ]


def _means(
    values: np.ndarray, targets: np.ndarray, weights: np.ndarray, is_category: bool
) -> tuple[np.ndarray, np.ndarray]:
    known, n_parts = ~np.isnan(values), int(np.clip(len(values) // _ROWS_PER_PART, 2, _MAX_PARTS))
    if is_category:
        masks = [values == level for level in tally(values[known])[0][:n_parts]]
    else:
        cuts = np.unique(values[known])
        if len(cuts) > n_parts:
            cuts = np.unique(np.quantile(values[known], np.linspace(0, 1, n_parts + 1)[1:], method="lower"))
        masks = [known & (np.searchsorted(cuts, values) == part) for part in range(len(cuts))]

    def mean(masks: list[np.ndarray]) -> np.ndarray:
        means = [np.average(targets[mask], axis=0, weights=weights[mask]) for mask in masks if mask.any()]
        return np.reshape(means, (-1, targets.shape[1]))

    means = mean(masks)
    return means[np.argsort(means[:, 0])] if is_category else means, mean([~known] * int((~known).sum() >= 5))
