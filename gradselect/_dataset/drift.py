"""Telling whether rows drift: whether each resembles the one before it, in the target and in some column.

Two series that drift often seem related when they aren't. A table may be one such series (``drifts``), or a panel of
several whose rows take turns, as the days of a few shops do (``find_series_column``).
"""

import numpy as np
from scipy import sparse

from gradselect._dataset.preview import Preview, without_set_means
from gradselect._dataset.subjects import is_plain_identifier

# Drift can't be told from chance in fewer rows than this.
_MIN_DRIFT_ROWS = 50
# Drift is sought in the first so many rows of an order, which bounds the time that it takes.
_MAX_DRIFT_ROWS = 2000
# A table that is sorted by a column that matters has a smooth trend, and no drift around it. So a polynomial of this
# degree in the row's position is taken off first.
_TREND_DEGREE = 5
# What that leaves of a sorted column is smooth too, but tiny. So an autocorrelation's divisor is at least this share
# of the column's whole sum of squares.
_MIN_RESIDUAL_SHARE = 0.02
# The target drifts if what is left of it has this autocorrelation.
_TARGET_AUTOCORRELATION = 0.3
# That must also be this many standard errors, which matters below 100 rows.
_MIN_DRIFT_Z_SCORE = 3.0
# A column drifts if it changes in most rows and has this autocorrelation.
_COLUMN_AUTOCORRELATION = 0.5
# A column is a sweep if this share of its steps are equal.
_SHARE_OF_EQUAL_STEPS = 0.8
# Steps are equal up to this share, which allows for rounding.
_STEP_TOLERANCE = 0.01
# A sorted target may go the other way in this share of its steps, as where two sorted files were joined.
_UNSORTED_SHARE = 0.05
# A target is sorted class by class if its classes come in fewer than about this many runs each.
_RUNS_PER_SORTED_CLASS = 3

# Besides categories and columns named like an identifier, the table's first so many columns may name the series.
_LEADING_COLUMNS = 4
# Such a leading column may have this many different values. With more, it is likelier to measure something.
_MAX_NUMBERED_SERIES = 30
# At most this many columns are tried as the names of the series.
_MAX_TRIED_COLUMNS = 20
# A series has at least this many rows on average.
_MIN_SERIES_ROWS = 10
# In a panel, the target's autocorrelation within the series exceeds that from row to row by this much.
_MIN_GAIN_WITHIN_SERIES = 0.2
# A divisor is at least this, so that constant values give a correlation of 0.
_TINY = 1e-12


def drifts(all_rows: Preview, order: np.ndarray) -> bool:
    """Tell whether the target and some column both wander from row to row in this order, and so may seem related."""
    order = order[:_MAX_DRIFT_ROWS]
    if len(order) < _MIN_DRIFT_ROWS:
        return False
    preview, rows = _in_order(all_rows, order)
    threshold = _least_autocorrelation(len(rows))
    if _autocorrelations(preview.target[rows]).mean() < threshold:  # this settles most tables, and reads no column
        return False

    rows = rows[preview.first_copies[rows] == rows]  # drop copies, which resemble their originals in any order
    target = preview.target[rows]
    if len(rows) < _MIN_DRIFT_ROWS or _autocorrelations(target).mean() < threshold or _is_sorted(target):
        return False
    values = preview.standardised[rows][:, ~preview.categorical]
    return _has_drifting_column(values, _autocorrelations(values))


def find_series_column(all_rows: Preview, order: np.ndarray, exempt: set[int]) -> int | None:
    """Return the column that names a panel's series in this order of time, or None. The ``exempt`` aren't tried."""
    order = order[:_MAX_DRIFT_ROWS]
    columns = _possible_series_columns(all_rows, exempt)
    if len(order) < _MIN_DRIFT_ROWS or not len(columns):
        return None
    preview, rows = _in_order(all_rows, order)
    autocorrelations = np.zeros(len(columns))
    for place, labels in enumerate(preview.read(columns)[rows].T):
        is_identifier = is_plain_identifier(preview.data.columns, columns[place])
        if is_identifier or len(np.unique(labels)) <= _MAX_NUMBERED_SERIES:
            autocorrelations[place] = _drift_within_series(preview, rows, labels)
    return int(columns[autocorrelations.argmax()]) if autocorrelations.any() else None


def subjects_drift(all_rows: Preview, order: np.ndarray, subjects: np.ndarray) -> bool:
    """Tell whether the rows drift within their ``subjects`` in this order of time, going by the first subjects."""
    is_of_first_subjects = np.zeros(len(subjects), dtype=bool)
    is_of_first_subjects[np.argsort(subjects, kind="stable")[:_MAX_DRIFT_ROWS]] = True
    order = order[is_of_first_subjects[order]]
    if len(order) < _MIN_DRIFT_ROWS:
        return False
    return _drift_within_series(*_in_order(all_rows, order), subjects[order]) > 0


def _drift_within_series(preview: Preview, rows: np.ndarray, labels: np.ndarray) -> float:
    """Return the target's autocorrelation within the series that the ``labels`` give, or 0 if they are no panel.

    The ``rows`` are in the order of time. Each must resemble the previous one of its own series more than the row
    before it. Each series' mean is taken off first, so the weekdays of a single series don't pass for seven series.
    """
    levels, series = np.unique(labels, return_inverse=True)
    if not 2 <= len(levels) <= len(rows) / _MIN_SERIES_ROWS:
        return 0.0
    by_series = np.argsort(series, kind="stable")
    target = preview.target[rows]
    deviations = without_set_means(_without_trend(target), series)
    within = _lag_correlations(deviations[by_series], target).mean()
    from_row_to_row = _lag_correlations(deviations, target).mean()
    if within < max(_least_autocorrelation(len(rows)), from_row_to_row + _MIN_GAIN_WITHIN_SERIES):
        return 0.0
    values = preview.standardised[rows][:, ~preview.categorical]
    of_columns = _lag_correlations(without_set_means(_without_trend(values), series)[by_series], values)
    return float(within) if _has_drifting_column(values[by_series], of_columns) else 0.0


def _possible_series_columns(all_rows: Preview, exempt: set[int]) -> np.ndarray:
    if sparse.issparse(all_rows.data.values):
        return np.zeros(0, dtype=np.intp)
    column_info = all_rows.data.columns
    candidates = np.union1d(all_rows.columns, np.flatnonzero(column_info.categorical))
    leading = range(min(_LEADING_COLUMNS, len(column_info.categorical)))
    named = [column for column in candidates.tolist() if is_plain_identifier(column_info, column)]
    return np.array(sorted({*leading, *named} - exempt)[:_MAX_TRIED_COLUMNS], dtype=np.intp)


def _in_order(all_rows: Preview, order: np.ndarray) -> tuple[Preview, np.ndarray]:
    """Return a view of the rows in ``order``, and that same order as positions in the view."""
    ascending = np.sort(order)
    return all_rows.take(ascending), np.searchsorted(ascending, order)


def _least_autocorrelation(n_rows: int) -> float:
    """Return the least autocorrelation at which a target of so many rows counts as drifting."""
    return max(_TARGET_AUTOCORRELATION, _MIN_DRIFT_Z_SCORE / np.sqrt(n_rows))


def _has_drifting_column(values: np.ndarray, autocorrelations: np.ndarray) -> bool:
    """Tell whether a column wanders. One that is swept through a grid in equal steps doesn't."""
    steps = np.diff(values[:, autocorrelations > _COLUMN_AUTOCORRELATION], axis=0)
    if not steps.size:
        return False
    changes_in_most_rows = (steps != 0).mean(axis=0) > 0.5
    is_usual_step = np.isclose(steps, np.median(steps, axis=0), rtol=_STEP_TOLERANCE, atol=0)
    is_sweep = is_usual_step.mean(axis=0) > _SHARE_OF_EQUAL_STEPS
    return bool((changes_in_most_rows & ~is_sweep).any())


def _autocorrelations(values: np.ndarray) -> np.ndarray:
    """Return for each column of ``values`` (rows, any) the correlation of a row with the next, around the trend."""
    return _lag_correlations(_without_trend(values), values)


def _without_trend(values: np.ndarray) -> np.ndarray:
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(values)), _TREND_DEGREE)
    return values - basis @ np.linalg.solve(basis.T @ basis, basis.T @ values)


def _lag_correlations(residuals: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return for each column the correlation of a row's residual with the next. They are residuals of ``values``."""
    min_squares = _MIN_RESIDUAL_SHARE * np.square(values - values.mean(axis=0)).sum(axis=0) + _TINY
    return (residuals[1:] * residuals[:-1]).sum(axis=0) / np.maximum(np.square(residuals).sum(axis=0), min_squares)


def _is_sorted(target: np.ndarray) -> bool:
    """Tell whether a target (rows, outputs) is sorted by its value, or class by class.

    It may be sorted in a few parts, such as a training set and a test set.
    """
    steps = np.diff(target, axis=0)
    n_changes = np.count_nonzero(steps.any(axis=1))
    max_runs = _RUNS_PER_SORTED_CLASS * len(np.unique(target, axis=0))
    has_classes = max_runs < len(target) / 2  # With more different values, even a shuffled target has so few runs.
    if has_classes and n_changes < max_runs:
        return True
    rises = (steps > 0).sum(axis=0)
    falls = (steps < 0).sum(axis=0)
    is_one_way = np.minimum(rises, falls) <= _UNSORTED_SHARE * (rises + falls)
    return bool(is_one_way[rises + falls > 0].all())
