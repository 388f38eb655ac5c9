"""Whether a column's effect has the same sign in every group and period.

An effect that rises in one group or period and falls in another may predict well overall, and still mislead at a new
site or next year. Each group or period gets its own regression of the target on the columns' ranks, and a column is
reported if it has significant slopes of both signs.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from gradselect._dataset.labels import codes_by_appearance
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._selectors.cross_validation import CVSetup
from gradselect._utils.linalg import LeastSquares, product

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


def _signed_targets(training: TrainingRows) -> np.ndarray:
    """Return the standardised target (rows, outputs). A single output is signed so that higher means more of it."""
    kind = training.target_kind
    target_transform = kind.target_transform(training.target_values, training.weights)
    targets = target_transform(training.target_values)
    if targets.shape[1] == 1:
        return targets * kind.sign
    return targets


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
