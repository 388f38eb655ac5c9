"""Whether rows that came without timestamps are a time series in some order."""

import numpy as np

from gradselect._dependence.preview import Preview

_LEAST_ROWS = 50
# So many rows in a row are looked at.
_MOST_ROWS = 2000
# A table that is sorted by a column that matters has a smooth trend, and no drift around it. So a polynomial of this
# degree in the row's position is taken off first.
_TREND_DEGREE = 5
# What is left of the target must have this autocorrelation, and that many standard errors of one.
_TARGET_AUTOCORRELATION = 0.3
_STANDARD_ERRORS = 3.0
# A column drifts if it changes in most rows and has this autocorrelation.
_COLUMN_AUTOCORRELATION = 0.5
# A sorted target may go the other way in this share of its steps, as where two sorted files were joined.
_UNSORTED_SHARE = 0.05


def drifts(everything: Preview, order: np.ndarray) -> bool:
    """Tell whether the target and some column both wander from row to row in this order, and so may seem related."""
    order = order[:_MOST_ROWS]
    if len(order) < _LEAST_ROWS:
        return False
    ascending = np.sort(order)
    start = everything.take(ascending)
    places = np.searchsorted(ascending, order)
    least = max(_TARGET_AUTOCORRELATION, _STANDARD_ERRORS / np.sqrt(len(order)))
    if _autocorrelations(start.target[places]).mean() < least:
        return False

    places = places[start.first_copies[places] == places]  # a copy resembles its original, wherever that lies
    target = start.target[places]
    if len(places) < _LEAST_ROWS or _autocorrelations(target).mean() < least or _is_sorted(target):
        return False
    values = start.standardised[places][:, ~start.categorical]
    changes_often = (values[1:] != values[:-1]).mean(axis=0) > 0.5
    return bool((changes_often & (_autocorrelations(values) > _COLUMN_AUTOCORRELATION)).any())


def _autocorrelations(values: np.ndarray) -> np.ndarray:
    """For each column of values (rows, any): the correlation of one row with the next, around the smooth trend."""
    basis = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(values)), _TREND_DEGREE)
    left = values - basis @ np.linalg.solve(basis.T @ basis, basis.T @ values)
    # What a trend leaves of a sorted column is smooth too, but next to nothing.
    floor = 0.02 * np.square(values - values.mean(axis=0)).sum(axis=0) + 1e-12
    return (left[1:] * left[:-1]).sum(axis=0) / np.maximum(np.square(left).sum(axis=0), floor)


def _is_sorted(target: np.ndarray) -> bool:
    """By a quantity, or class by class; perhaps in a few parts, such as a training and a test set."""
    steps = np.diff(target, axis=0)
    n_changes = np.count_nonzero(steps.any(axis=1))
    if n_changes < 3 * len(np.unique(target, axis=0)) < len(target) / 2:
        return True
    rises = (steps > 0).sum(axis=0)
    falls = (steps < 0).sum(axis=0)
    is_one_way = np.minimum(rises, falls) <= _UNSORTED_SHARE * (rises + falls)
    return bool(is_one_way[rises + falls > 0].any())
