"""Which columns in ``keep`` name batches, and so are adjusted for level by level and not through a curve.

A batch may shift the target and the other columns by any amount. So a row that is alone in its batch shows nothing,
and is left out of the tests.
"""

import math

import numpy as np
from scipy import special

from gradselect._fdr.study import StudyDesign

# Whole numbers with this many rows for each can afford a level each, whether or not they are codes.
_ROWS_PER_VALUE = 5
# That holds up to this many values. More are most likely a measurement, so they must show that they are codes.
_MAX_VALUES = 1000
# Whole numbers are often codes, so they are taken for such if rows with the same number agree at this p-value.
_ALPHA_FOR_WHOLE_NUMBERS = 0.05
# Rows that are alone would be lost, so that p-value falls by this factor to the power of their share.
_ALPHA_FACTOR_FOR_LONE_ROWS = 1e-4
# Fractions are seldom codes, so they need this p-value.
_ALPHA_FOR_FRACTIONS = 1e-4
# Fractions are a measurement, untested, if more than this share of the rows have a value of their own.
_MAX_LONE_SHARE_OF_FRACTIONS = 0.2
# Those p-values are meant for this many responses. With more, as for many classes, they fall in proportion.
_USUAL_RESPONSES = 5
# Uneven noise misleads the F-test, so the agreement must also be this many robust standard errors.
_MIN_ROBUST_Z = 1.5


def batch_codes(study: StudyDesign, column: int) -> np.ndarray:
    """Return each row's level, numbered from 0. Missing values are one level."""
    return np.unique(study.encoded.read_column(column), return_inverse=True)[1]


def has_few_levels(study: StudyDesign, column: int) -> bool:
    """Return whether a column is a category, or whole numbers with many rows for each."""
    if study.categorical[column]:
        return True
    values = np.unique(study.encoded.read_column(column))
    return _are_whole(values) and len(values) <= min(len(study) // _ROWS_PER_VALUE, _MAX_VALUES)


def shows_batches(study: StudyDesign, column: int, responses: np.ndarray) -> bool:
    """Return whether rows with the same number in a column agree in any of the responses (responses, rows)."""
    values, codes, sizes = np.unique(study.encoded.read_column(column), return_inverse=True, return_counts=True)
    if (sizes > 1).sum() < 2:
        return False
    has_company = sizes[codes] > 1
    lone_share = 1 - has_company.mean()
    if _are_whole(values):
        alpha = _ALPHA_FOR_WHOLE_NUMBERS * _ALPHA_FACTOR_FOR_LONE_ROWS**lone_share
    elif lone_share <= _MAX_LONE_SHARE_OF_FRACTIONS:
        alpha = _ALPHA_FOR_FRACTIONS
    else:
        return False
    alpha *= min(_USUAL_RESPONSES / len(responses), 1)

    codes = np.unique(codes[has_company], return_inverse=True)[1]
    weights = study.weights.double().numpy()[has_company]
    return any(_batches_differ(response, codes, weights, alpha) for response in responses[:, has_company])


def rows_with_company(study: StudyDesign, columns: list[int]) -> np.ndarray:
    """Return the rows that share their batch in each column. Dropping one row may leave another alone."""
    codes_by_column = [batch_codes(study, column) for column in columns]
    rows = np.arange(len(study))
    while True:
        is_alone = np.zeros(len(rows), dtype=bool)
        for codes in codes_by_column:
            sizes = np.bincount(codes[rows])
            is_alone |= sizes[codes[rows]] == 1
        if not is_alone.any():
            return rows
        rows = rows[~is_alone]


def codes_beyond_fixed_effects(study: StudyDesign) -> list[np.ndarray]:
    """Return the rows' codes in each batch column whose levels the study's fixed effects don't already span."""
    if study.fixed_effect_codes is None:
        return [batch_codes(study, column) for column in study.batch_columns]
    others = [batch_codes(study, column) for column in study.batch_columns[1:]]
    return [codes for codes in others if not _is_nested(study.fixed_effect_codes, codes)]


def f_test_pvalue(r_squared: float, model_dof: float, residual_dof: float) -> float:
    """Return the p-value of ``F = (R² / model_dof) / ((1 - R²) / residual_dof)``.

    Under the null hypothesis, ``1 - R²`` has the beta distribution with ``residual_dof / 2`` and ``model_dof / 2``.
    """
    return float(special.betainc(residual_dof / 2, model_dof / 2, max(1 - r_squared, 0)))


def _batches_differ(response: np.ndarray, codes: np.ndarray, weights: np.ndarray, alpha: float) -> bool:
    """Return whether a weighted one-way analysis of variance is significant, and a robust check agrees.

    The check takes the sum of products of different rows in one batch, which is the sum of squares between batches less
    each row's own square. For independent rows it has a mean of 0, whatever each row's variance is.
    """
    batch_weights = np.bincount(codes, weights)
    n_batches = len(batch_weights)
    deviations = weights * (response - np.average(response, weights=weights))
    between = np.bincount(codes, deviations) ** 2 / batch_weights
    r_squared = between.sum() / (np.sum(deviations**2 / weights) + 1e-30)
    pvalue = f_test_pvalue(r_squared, n_batches - 1, len(codes) - n_batches)

    own_squares = np.bincount(codes, deviations**2) / batch_weights
    cross_products = np.sum(between - own_squares)
    variance = 2 * np.sum(own_squares**2 - np.bincount(codes, deviations**4) / batch_weights**2)
    return bool(pvalue < alpha and cross_products > _MIN_ROBUST_Z * math.sqrt(max(variance, 0)))


def _are_whole(values: np.ndarray) -> bool:
    return not (values[np.isfinite(values)] % 1).any()


def _is_nested(inner: np.ndarray, outer: np.ndarray) -> bool:
    """Return whether each inner level lies within one outer level, given each row's two codes."""
    outer_of_inner = np.zeros(inner.max() + 1, dtype=outer.dtype)
    outer_of_inner[inner] = outer
    return bool((outer_of_inner[inner] == outer).all())
