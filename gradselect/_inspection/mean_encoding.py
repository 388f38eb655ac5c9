"""Telling a code that was replaced by its mean target on the very rows that it is now fitted on.

The rows that share a value of an honest column have a mean target that scatters by chance, however the column acts on
the target. In such a column they don't: the value already holds that chance, even after smoothing towards the overall
mean. So the mean targets of neighbouring values are compared with what shuffling their rows would give.
"""

import numpy as np
from scipy import stats

# Two neighbouring values tell something only if they have this many rows together.
_LEAST_ROWS_IN_PAIR = 4
_LEAST_PAIRS = 3
# The means scatter at most this share of what chance gives, and that is at most so likely to be luck.
_MOST_SCATTER = 0.5
_LEVEL = 1e-6
# Neighbouring pairs share a value, so three of them tell as much as two independent ones.
_DOF_PER_PAIR = 2 / 3
# Less scatter than this is only rounding.
_EXACT = 1e-6
# Smoothing only shrinks the values, so the target's slope on them is at least 1, less some for rounding.
_LEAST_SLOPE = 0.95
# The formula of smoothing must hold this closely in that many values. Those nearest to the mean say too little.
_ROUNDING = 0.02
_LEAST_EXACT_VALUES = 8
_LEAST_DEVIATION = 0.1


def holds_mean_target(values: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the values (rows,) are the means of any of the targets (rows, targets), in their own units."""
    known = ~np.isnan(values)
    distinct, codes, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
    if np.count_nonzero(sizes[1:] + sizes[:-1] >= _LEAST_ROWS_IN_PAIR) < _LEAST_PAIRS:
        return False
    largest = float(np.abs(distinct).max())
    for target in targets[known].T:
        if np.isnan(target).any() or target.min() == target.max():
            continue
        if _scatters_too_little(distinct / largest, codes, sizes, target, largest):
            return True
        if _is_smoothed_exactly(distinct, codes, sizes, target):
            return True
    return False


def _is_smoothed_exactly(distinct: np.ndarray, codes: np.ndarray, sizes: np.ndarray, target: np.ndarray) -> bool:
    """Whether each value is ``(sum + m * mean) / (rows + m)``, with one ``m`` for each code that has that value.

    Many small codes of a yes/no target get the same value, and then their means seem to scatter enough.
    """
    if distinct[0] < target.min() or distinct[-1] > target.max():
        return False
    deviations = distinct - target.mean()
    apart = np.abs(deviations) > _LEAST_DEVIATION * np.abs(deviations).max()
    made_up_rows = (np.bincount(codes, target) - sizes * distinct)[apart] / deviations[apart]
    if len(made_up_rows) < _LEAST_EXACT_VALUES or made_up_rows.min() <= 0:
        return False
    n_codes = made_up_rows / made_up_rows.min()
    follows_sizes = np.allclose(n_codes, sizes[apart] / sizes[apart].min(), rtol=_ROUNDING)  # as a mere line would
    return bool(np.abs(n_codes - np.round(n_codes)).max() < _ROUNDING and not follows_sizes)


def _scatters_too_little(
    distinct: np.ndarray, codes: np.ndarray, sizes: np.ndarray, target: np.ndarray, unit: float
) -> bool:
    """The column's values are ``unit * distinct[codes]``."""
    target_unit = float(np.abs(target).max())
    target = target / target_unit
    centre = sizes @ distinct / len(codes)
    centred = distinct - centre
    variance = sizes @ centred**2 / len(codes)
    slope = centred @ np.bincount(codes, target - target.mean()) / len(codes) / variance
    ratios = _scatter_of_neighbours(codes, sizes, target, slope * centred)
    dof = _DOF_PER_PAIR * len(ratios)
    if len(ratios) < _LEAST_PAIRS or ratios.mean() > _MOST_SCATTER or stats.chi2.cdf(dof * ratios.mean(), dof) > _LEVEL:
        return False

    # The means of a designed grid or a balanced panel scatter little too, since the other causes cancel out.
    units = unit / target_unit
    has_targets_units = slope >= _LEAST_SLOPE * units and abs(centre * units - target.mean()) < units * variance**0.5
    steps = np.diff(distinct)
    is_grid = sizes.min() == sizes.max() and steps.max() < 1.001 * steps.min()
    is_rescaled = ratios.mean() < _EXACT and slope > _EXACT and sizes.min() < sizes.max()
    return bool((has_targets_units and not is_grid) or is_rescaled)


def _scatter_of_neighbours(codes: np.ndarray, sizes: np.ndarray, target: np.ndarray, line: np.ndarray) -> np.ndarray:
    """For each two neighbouring values, the squares between their mean residuals, over what shuffling gives.

    Each ratio has a mean of at least 1 in an honest column, whatever the target's spread in those rows.
    """
    means = np.bincount(codes, target) / sizes
    squares = np.bincount(codes, (target - means[codes]) ** 2)
    n_rows = sizes[1:] + sizes[:-1]
    within = squares[1:] + squares[:-1]
    between = np.diff(means - line) ** 2 * sizes[1:] * sizes[:-1] / n_rows
    noise = (within + between) / (n_rows - 1)
    rounding = 1e-20 * target.var()
    varies = (within > rounding) | (np.diff(means) ** 2 > rounding)
    telling = (n_rows >= _LEAST_ROWS_IN_PAIR) & varies & (noise > rounding)
    return between[telling] / noise[telling]
