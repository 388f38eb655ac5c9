"""Columns whose effect rises at one site or in one period, and falls in another."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import stats

from gradselect._evaluation.problem import Problem
from gradselect._preprocessing.training_rows import Table
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.linalg import LeastSquares, product

_PERIODS, _MOST_SITES, _MOST_COLUMNS, _MOST_ROWS = 4, 50, 50, 50_000
# A site or period takes part if it has this many rows, and that many more for each column.
_LEAST_ROWS, _ROWS_PER_COLUMN = 20, 2
# Both signs must be this many standard errors from zero.
_CLEAR = 3.0


def sign_changes(problem: Problem, columns: np.ndarray) -> list[dict[str, Any]]:
    """Among these columns, most important first. Each site or period gets its own regression on all of them. A category
    of more than two levels has no sign."""
    if problem.rows.groups is None and problem.rows.times is None:
        return []
    table, categorical = problem.table.thinned(_MOST_ROWS), problem.rows.header.categorical
    values = {column: table.column(column) for column in columns[:_MOST_COLUMNS].tolist()}
    values = {column: one for column, one in values.items() if not categorical[column] or len(np.unique(one)) == 2}
    if not values:
        return []
    X = np.nan_to_num(
        stats.rankdata(np.column_stack(list(values.values())), axis=0, nan_policy="omit"), nan=len(table) / 2
    )
    targets = table.kind.coder(table.target, table.weights)(table.target)
    targets, found = targets * (table.kind.sign if targets.shape[1] == 1 else 1), []
    for between, parts in _partitions(problem, table):
        parts = {
            label: rows for label, rows in parts.items() if len(rows) >= _LEAST_ROWS + _ROWS_PER_COLUMN * len(values)
        }
        labels = np.array(list(parts), dtype=object)
        z = np.array([_z_scores(X[rows] / len(table), targets[rows], table.weights[rows]) for rows in parts.values()])
        for place, column in enumerate(values if len(parts) > 1 else ()):
            own = max(z[:, place].T, key=lambda output: min(output.max(), -output.min()))
            if min(own.max(), -own.min()) > _CLEAR:
                signs = {"rising": labels[own > _CLEAR].tolist(), "falling": labels[own < -_CLEAR].tolist()}
                found.append({"name": problem.names[column], "between": between, **signs})
    return found


def _partitions(problem: Problem, table: Table) -> Iterator[tuple[str, dict[Any, np.ndarray]]]:
    """Each part's positions are in time order, if there is one."""
    groups, times = problem.rows.groups, table.dependence.times
    order = (
        np.arange(len(table)) if times is None else np.lexsort([times, table.dependence.keys * (groups is not None)])
    )
    if groups is not None:
        codes, labels = codes_by_appearance(groups[table.rows])
        largest = np.argsort(-np.bincount(codes), kind="stable")[:_MOST_SITES]
        yield "groups", {labels[code]: order[codes[order] == code] for code in largest}
    if times is not None:
        periods = table.dependence.periods(_PERIODS)[order]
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
