"""Recognising a code that was replaced by its mean target on these very rows, which is called target encoding.

In an honest column, the rows that share a value have a mean target that scatters by chance, however the column acts on
the target. In such a leak it doesn't, since the value already holds that chance, even after smoothing towards the
overall mean (``holds_mean_target``).

Leave-one-out encoding gives each row the mean of its code's other rows. Within a code, the value then falls exactly as
the row's own target rises, and trees can read the target from it (``holds_mean_of_other_rows``).
"""

import numpy as np
from scipy import stats

# Two neighbouring values tell something only if they have this many rows together.
_MIN_ROWS_IN_PAIR = 4
# The test needs at least this many such pairs.
_MIN_PAIRS = 3
# In a leak, the means scatter at most this share of what chance gives.
_MAX_SCATTER = 0.5
# So little scatter must also have at most this p-value. It is small because every fit makes the test several times.
_MAX_PVALUE = 1e-6
# Neighbouring pairs share a value, so three of them tell as much as two independent ones.
_DOF_PER_PAIR = 2 / 3
# Less scatter than this is only rounding.
_EXACT = 1e-6
# Smoothing only shrinks the values, so the target's slope on them is at least 1, less some for rounding.
_MIN_SLOPE = 0.95
# Values are evenly spaced if their longest step is less than this many times their shortest.
_EVEN_STEPS = 1.001
# The formula of smoothing must hold this closely, which allows for values that were rounded.
_ROUNDING = 0.02
# It must hold in at least this many distinct values.
_MIN_EXACT_VALUES = 8
# Values nearer to the overall mean than this share of the farthest are passed over: the formula divides by that
# distance.
_MIN_DEVIATION = 0.1

# Stored values may be off by this share of the greatest target, which is twice the rounding of float32.
_PRECISION = 2.4e-7
# So many of a column's distinct values are traced back to the rows of their code.
_N_PROBES = 40
# That must succeed for this many of them.
_MIN_TRACED = 3
# For each, so many sizes of its code are tried.
_MAX_TRIED_SIZES = 5


def holds_mean_target(values: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the values (rows,) are the means of any of the targets (rows, targets), in their own units."""
    known = ~np.isnan(values)
    distinct, codes, sizes = np.unique(values[known], return_inverse=True, return_counts=True)
    if np.count_nonzero(sizes[1:] + sizes[:-1] >= _MIN_ROWS_IN_PAIR) < _MIN_PAIRS:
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
    """Tell whether each value is a smoothed mean, ``(sum + m * mean) / (rows + m)``, with one ``m`` for all codes.

    This catches what the test of scatter misses: many small codes of a yes/no target get the same value, and then their
    means seem to scatter enough. The arguments are those of ``_scatters_too_little``.
    """
    if distinct[0] < target.min() or distinct[-1] > target.max():
        return False
    deviations = distinct - target.mean()
    is_far = np.abs(deviations) > _MIN_DEVIATION * np.abs(deviations).max()
    # The formula, solved for m. A value that several codes share shows a whole multiple of the least m.
    prior_rows = (np.bincount(codes, target) - sizes * distinct)[is_far] / deviations[is_far]
    if len(prior_rows) < _MIN_EXACT_VALUES or prior_rows.min() <= 0:
        return False
    n_codes = prior_rows / prior_rows.min()
    follows_sizes = np.allclose(n_codes, sizes[is_far] / sizes[is_far].min(), rtol=_ROUNDING)  # as a mere line would
    return bool(np.abs(n_codes - np.round(n_codes)).max() < _ROUNDING and not follows_sizes)


def _scatters_too_little(
    distinct: np.ndarray, codes: np.ndarray, sizes: np.ndarray, target: np.ndarray, unit: float
) -> bool:
    """Tell whether the mean targets of the column's values lie closer to a line than chance allows.

    The column is ``unit * distinct[codes]``, where ``distinct`` ascends. ``sizes`` counts the rows of each value.
    """
    target_unit = float(np.abs(target).max())
    target = target / target_unit

    # The least-squares line of the target on the column.
    centre = sizes @ distinct / len(codes)
    centred = distinct - centre
    variance = sizes @ centred**2 / len(codes)
    slope = centred @ np.bincount(codes, target - target.mean()) / len(codes) / variance

    # In an honest column, dof times the mean ratio is about chi-squared, or larger.
    ratios = _scatter_of_neighbours(codes, sizes, target, slope * centred)
    dof = _DOF_PER_PAIR * len(ratios)
    if (
        len(ratios) < _MIN_PAIRS
        or ratios.mean() > _MAX_SCATTER
        or stats.chi2.cdf(dof * ratios.mean(), dof) > _MAX_PVALUE
    ):
        return False

    # The means of a designed grid or a balanced panel scatter little too, since the other causes cancel out.
    scale = unit / target_unit
    has_targets_units = slope >= _MIN_SLOPE * scale and abs(centre * scale - target.mean()) < scale * variance**0.5
    is_rescaled = ratios.mean() < _EXACT and slope > _EXACT and sizes.min() < sizes.max()
    return bool((has_targets_units and not _is_balanced_grid(distinct, sizes)) or is_rescaled)


def _is_balanced_grid(distinct: np.ndarray, sizes: np.ndarray) -> bool:
    """Tell whether the values are evenly spaced and equally frequent, as in a designed experiment."""
    steps = np.diff(distinct)
    return sizes.min() == sizes.max() and steps.max() < _EVEN_STEPS * steps.min()


def _scatter_of_neighbours(codes: np.ndarray, sizes: np.ndarray, target: np.ndarray, line: np.ndarray) -> np.ndarray:
    """Return an F-like ratio for each informative pair of neighbouring values.

    It is the sum of squares between their two mean residuals from the ``line``, over what shuffling their rows would
    give. Each ratio has a mean of at least 1 in an honest column, whatever the target's spread in those rows.
    """
    means = np.bincount(codes, target) / sizes
    squares = np.bincount(codes, (target - means[codes]) ** 2)
    n_rows = sizes[1:] + sizes[:-1]
    within = squares[1:] + squares[:-1]
    between = np.diff(means - line) ** 2 * sizes[1:] * sizes[:-1] / n_rows
    noise = (within + between) / (n_rows - 1)
    rounding = 1e-20 * target.var()
    varies = (within > rounding) | (np.diff(means) ** 2 > rounding)
    is_informative = (n_rows >= _MIN_ROWS_IN_PAIR) & varies & (noise > rounding)
    return between[is_informative] / noise[is_informative]


def holds_mean_of_other_rows(values: np.ndarray, targets: np.ndarray) -> bool:
    """Return whether the values (rows,) are leave-one-out means of any of the targets (rows, targets)."""
    for target in targets.T:
        precision = _PRECISION * np.abs(target).max()
        # A row that is alone in its code gets a missing value, or the overall mean.
        has_others = np.abs(values - target.mean()) > precision
        if not has_others.any():
            continue
        own_values = values[has_others]
        own_target = target[has_others]
        # Each code's values add up to its targets. That rules out nearly every honest column at once.
        if abs((own_values - own_target).mean()) > precision:
            continue
        _, first_rows = np.unique(own_values, return_index=True)
        probes = np.random.default_rng(0).permutation(first_rows)[:_N_PROBES]
        if sum(_has_code(own_values, own_target, probe, precision) for probe in probes) >= _MIN_TRACED:
            return True
    return False


def _has_code(values: np.ndarray, target: np.ndarray, probe: int, precision: float) -> bool:
    """Tell whether some rows are to the probe as the other rows of its code would be.

    In a code of n rows whose targets add up to S, each value is ``(S − target) / (n − 1)``. So its rows lie on a line
    with the slope −(n − 1), and their values have the same mean as their targets.
    """
    value_steps = values - values[probe]
    target_steps = target - target[probe]
    with np.errstate(divide="ignore", invalid="ignore"):
        n_others = np.round(-target_steps / value_steps)
        fits = (n_others >= 2) & (n_others < len(values)) & (np.abs(value_steps + target_steps / n_others) <= precision)
    candidates, counts = np.unique(n_others[fits], return_counts=True)
    # A candidate needs all the code's other rows, so those with the greatest share of them are tried.
    for n_other_rows in candidates[np.argsort(-counts / candidates)[:_MAX_TRIED_SIZES]]:
        is_on_line = np.abs(value_steps + target_steps / n_other_rows) <= precision
        is_whole_codes = is_on_line.sum() % (n_other_rows + 1) == 0  # Several codes may have the same size and sum.
        if is_whole_codes and abs((values - target)[is_on_line].mean()) <= precision:
            return True
    return False
