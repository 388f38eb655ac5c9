"""Columns in ``keep`` that name batches, and so are adjusted for level by level.

A batch may shift the target and the other columns by any amount. So a row that is alone in its batch shows nothing,
and is left out of the tests.
"""

import math

import numpy as np
from scipy import special

from gradselect._discovery.study import Study

# Whole numbers with so many rows for each are adjusted for level by level, whether or not they are codes.
_ROWS_PER_VALUE = 5
# That holds up to this many values. More are most likely a quantity, so they must show that they are codes.
_MOST_VALUES = 1000
# Other numbers are taken for codes if rows with the same number agree at this p-value.
_LEVEL_FOR_WHOLE_NUMBERS = 0.05
_LEVEL_FOR_FRACTIONS = 1e-4
# Fractions are a measurement if more than this share of the rows have one of their own.
_MOST_LONE_FRACTIONS = 0.2
# Rows that are alone would be lost, so the level for whole numbers falls by this factor to the power of their share.
_LEVEL_FOR_LONE_ROWS = 1e-4
# The levels are meant for so many responses. With more, as for many classes, they fall in proportion.
_USUAL_RESPONSES = 5
# The agreement must also be this many standard errors if each row's noise has a size of its own.
_LEAST_ROBUST_Z = 1.5


def batch_codes(study: Study, column: int) -> np.ndarray:
    """Return each row's level, numbered from 0. Gaps are one level."""
    return np.unique(study.rows.table.column(column), return_inverse=True)[1]


def has_few_levels(study: Study, column: int) -> bool:
    """Return whether a column is a category, or whole numbers with many rows for each."""
    if study.categorical[column]:
        return True
    values = np.unique(study.rows.table.column(column))
    return _are_whole(values) and len(values) <= min(len(study) // _ROWS_PER_VALUE, _MOST_VALUES)


def shows_batches(study: Study, column: int, responses: np.ndarray) -> bool:
    """Return whether rows with the same number agree in any response (any, rows), by an analysis of variance."""
    values, codes, sizes = np.unique(study.rows.table.column(column), return_inverse=True, return_counts=True)
    shared = sizes[codes] > 1
    n_batches = int((sizes > 1).sum())
    if n_batches < 2:
        return False
    lone_share = 1 - shared.mean()
    if _are_whole(values):
        level = _LEVEL_FOR_WHOLE_NUMBERS * _LEVEL_FOR_LONE_ROWS**lone_share
    elif lone_share <= _MOST_LONE_FRACTIONS:
        level = _LEVEL_FOR_FRACTIONS
    else:
        return False
    level *= min(_USUAL_RESPONSES / len(responses), 1)

    codes = np.unique(codes[shared], return_inverse=True)[1]
    weights = study.weights.double().numpy()[shared]
    totals = np.bincount(codes, weights)
    for response in responses[:, shared]:
        parts = weights * (response - np.average(response, weights=weights))
        between = np.bincount(codes, parts) ** 2 / totals
        explained = min(between.sum() / (np.sum(parts**2 / weights) + 1e-30), 1.0)
        pvalue = special.betainc((len(codes) - n_batches) / 2, (n_batches - 1) / 2, 1 - explained)

        squares = np.bincount(codes, parts**2) / totals
        variance = 2 * np.sum(squares**2 - np.bincount(codes, parts**4) / totals**2)
        if pvalue < level and np.sum(between - squares) > _LEAST_ROBUST_Z * math.sqrt(max(variance, 0)):
            return True
    return False


def rows_with_company(study: Study, columns: list[int]) -> np.ndarray:
    """Return the positions of rows that share their batch in each column. Dropping one may leave another alone."""
    codes = [batch_codes(study, column) for column in columns]
    positions = np.arange(len(study))
    while True:
        is_alone = np.zeros(len(positions), dtype=bool)
        for own in codes:
            is_alone |= np.bincount(own[positions])[own[positions]] == 1
        if not is_alone.any():
            return positions
        positions = positions[~is_alone]


def _are_whole(values: np.ndarray) -> bool:
    return not (values[np.isfinite(values)] % 1).any()
