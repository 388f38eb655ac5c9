"""Columns that probably hold the target: they predict it almost perfectly, or they are its means."""

import numpy as np

from gradselect._encoding.encoded import EncodedTable
from gradselect._inspection.mean_encoding import holds_mean_target
from gradselect._table.table import Table
from gradselect._targets.classes import Classes
from gradselect._targets.quantities import Quantities

_LEAST_ROWS = 30
# An almost perfect prediction shows in this many rows.
_MOST_ROWS = 2000
# A leak's values leave at most this share of the error of guessing.
_BY_VALUES = 0.02
# Its gaps leave at most this share of one output's.
_BY_GAPS = 0.1
# At least this many rows must differ from the most common target, or chance could do it.
_LEAST_UNUSUAL = 8
# With this many rows for each value, a row is predicted from the others that have its value.
_ROWS_PER_VALUE = 6
# Means are sought of this many classes or quantities.
_MOST_TARGETS = 10


def find_leaks(rows: EncodedTable, columns: np.ndarray, categorical: np.ndarray) -> list[tuple[int, str]]:
    """Return each leak among the columns, and what gives it away: its "values", its "gaps" or the target's "means"."""
    columns = np.sort(columns)
    leaks = _near_perfect(rows, columns, categorical)
    others = [column for column in columns.tolist() if column not in dict(leaks) and not categorical[column]]
    return leaks + [(column, "means") for column in _mean_encoded(rows.table, others)]


def _near_perfect(rows: EncodedTable, columns: np.ndarray, categorical: np.ndarray) -> list[tuple[int, str]]:
    """Each row is predicted from the others, by one column."""
    dependence = rows.table.dependence
    most_error = _BY_VALUES
    if dependence.times is not None:  # a lag of a slow target predicts it well, but no better than the row before does
        earlier, later = dependence.neighbours()
        steps = np.square(rows.targets[later] - rows.targets[earlier]).sum() / max(len(later), 1)
        most_error *= min(steps, 1)
    if dependence.has_subjects:  # or a column that tells subjects apart would seem to leak
        rows = rows.take(np.sort(np.unique(dependence.keys, return_index=True)[1]))
    rows = rows.thinned(_MOST_ROWS)
    if len(rows) < _LEAST_ROWS:
        return []
    targets = rows.targets - rows.targets.mean(axis=0)
    varies = np.count_nonzero(targets != np.median(targets, axis=0), axis=0) >= _LEAST_UNUSUAL
    if not varies.any():
        return []

    baseline = np.square(targets).sum(axis=0)
    leaks = []
    for column, values in zip(columns.tolist(), rows.table.read(columns).T.astype(np.float64), strict=True):
        gaps = rows.schema.expansion.is_missing(values, column)
        if gaps.any() and (_errors(gaps.astype(np.float64), targets, False) < _BY_GAPS * baseline)[varies].any():
            leaks.append((column, "gaps"))
            continue
        errors = _errors(np.where(gaps, np.inf, values), targets, not categorical[column])
        if errors.sum() < most_error * baseline.sum():
            leaks.append((column, "values"))
    return leaks


def _errors(values: np.ndarray, targets: np.ndarray, ordered: bool) -> np.ndarray:
    """Return each output's squared error, when each row is predicted from the other rows with its value.

    If values seldom repeat, those rows may be copies of it, so the nearest other value serves instead.
    """
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.zeros((len(distinct), targets.shape[1]))
    np.add.at(sums, codes, targets)
    repeats = (sizes[codes, None] > 1) & (len(distinct) * _ROWS_PER_VALUE <= len(values))
    predictions = repeats * (sums[codes] - targets) / np.maximum(sizes - 1, 1)[codes, None]
    if ordered and len(distinct) > 1:
        steps = np.diff(distinct / 2)
        upwards = np.append(steps, np.inf) < np.append(np.inf, steps)
        nearest = np.abs(np.arange(len(distinct)) + np.where(upwards, 1, -1))[codes]
        predictions = np.where(repeats, predictions, sums[nearest] / sizes[nearest, None])
    return np.square(predictions - targets).sum(axis=0)


def _mean_encoded(table: Table, columns: list[int]) -> list[int]:
    """The means were taken over all rows, so all are read. A sample first rules out the columns of whole numbers."""
    targets = _plain_targets(table)
    if targets is None or len(table) < _LEAST_ROWS:
        return []
    sample = table.thinned(_MOST_ROWS)
    found = []
    for column in columns:
        some = sample.column(column)
        may_be_means = (some % 1 > 0).any() and len(np.unique(some)) < len(some)
        if may_be_means and holds_mean_target(table.column(column).astype(np.float64), targets):
            found.append(column)
    return found


def _plain_targets(table: Table) -> np.ndarray | None:
    """Return what a user would take means of, as (rows, targets): quantities, the indicators of classes, or the
    classes' numbers."""
    kind = table.kind
    if isinstance(kind, Quantities):
        return table.target[:, :_MOST_TARGETS]
    if not isinstance(kind, Classes) or table.target.ndim > 1:
        return None
    targets = [table.target == place for place in range(min(len(kind.labels), _MOST_TARGETS))]
    labels = np.array(kind.labels)
    if labels.dtype.kind in "iuf" and set(kind.labels) != {0, 1}:
        targets.append(labels[table.target])
    return np.column_stack(targets).astype(np.float64)
