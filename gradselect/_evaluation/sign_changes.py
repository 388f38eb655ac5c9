"""Columns whose effect rises at one site or in one period, and falls in another."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from gradselect._evaluation.setup import EvaluationSetup
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.linalg import LeastSquares, product

_PERIODS, _MAX_SITES, _MAX_COLUMNS, _MAX_ROWS = 4, 50, 50, 50_000
# A site or period takes part if it has this many rows, and that many more for each column.
_MIN_ROWS, _ROWS_PER_COLUMN = 20, 2
# Both signs must be this many standard errors from zero.
_CLEAR = 3.0


def sign_changes(setup: EvaluationSetup, columns: np.ndarray) -> list[dict[str, Any]]:
    """Among these columns, most important first. Each site or period gets its own regression on all of them. A category
    of more than two levels has no sign."""
    if setup.data.groups is None and setup.data.times is None:
        return []
    training, categorical = setup.training.subsample(_MAX_ROWS), setup.data.columns.categorical
    values = {column: training.read_column(column) for column in columns[:_MAX_COLUMNS].tolist()}
    values = {column: one for column, one in values.items() if not categorical[column] or len(np.unique(one)) == 2}
    if not values:
        return []
    X = np.nan_to_num(
        stats.rankdata(np.column_stack(list(values.values())), axis=0, nan_policy="omit"), nan=len(training) / 2
    )
    targets = training.target_kind.target_transform(training.target_values, training.weights)(training.target_values)
    targets, found = targets * (training.target_kind.sign if targets.shape[1] == 1 else 1), []
    for between, parts in _partitions(setup, training):
        parts = {
            label: rows for label, rows in parts.items() if len(rows) >= _MIN_ROWS + _ROWS_PER_COLUMN * len(values)
        }
        labels = np.array(list(parts), dtype=object)
        z = np.array(
            [_z_scores(X[rows] / len(training), targets[rows], training.weights[rows]) for rows in parts.values()]
        )
        for place, column in enumerate(values if len(parts) > 1 else ()):
            own = max(z[:, place].T, key=lambda output: min(output.max(), -output.min()))
            if min(own.max(), -own.min()) > _CLEAR:
                signs = {"rising": labels[own > _CLEAR].tolist(), "falling": labels[own < -_CLEAR].tolist()}
                found.append({"name": setup.names[column], "between": between, **signs})
    return found


def _partitions(setup: EvaluationSetup, training: TrainingRows) -> Iterator[tuple[str, dict[Any, np.ndarray]]]:
    """Each part's positions are in time order, if there is one."""
    groups, times = setup.data.groups, training.dependence.times
    order = (
        np.arange(len(training))
        if times is None
        else np.lexsort([times, training.dependence.keys * (groups is not None)])
    )
    if groups is not None:
        codes, labels = codes_by_appearance(groups[training.rows])
        largest = np.argsort(-np.bincount(codes), kind="stable")[:_MAX_SITES]
        yield "groups", {labels[code]: order[codes[order] == code] for code in largest}
    if times is not None:
        periods = training.dependence.periods(_PERIODS)[order]
        yield "periods", {f"period {number + 1} of {_PERIODS}": order[periods == number] for number in range(_PERIODS)}


def _z_scores(X: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(columns, outputs). The errors allow for unequal noise, and for what neighbouring rows have in common."""
    X, targets = (
        (one - np.average(one, axis=0, weights=weights)) * np.sqrt(weights / weights.mean())[:, None]
        for one in (X, targets)
    )
    influence = LeastSquares(product(X.T, X), 0.01).solve(np.ascontiguousarray(X.T))  # (columns, rows)
    slopes = product(influence, targets)
    residuals = targets - product(X, slopes)
    variance = product(influence**2, residuals**2) * len(X) / (len(X) - X.shape[1] - 1) + 1e-30
    shared = product(influence[:, 1:] * influence[:, :-1], residuals[1:] * residuals[:-1]) / variance
    return slopes / np.sqrt(variance * (1 + shared.clip(0, 0.99)) / (1 - shared.clip(0, 0.99)))
