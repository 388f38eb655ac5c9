"""Warning of a leak: one of the best columns gives the target away.

``warn_of_leaks`` picks a few suspects, and looks for two kinds of leak.

- The column's values, or just where they are missing, predict the target almost perfectly (``_near_perfect``).
- The column is a code that was replaced by its mean target on these very rows (``holds_mean_target``). In an honest
  column, the rows that share a value have a mean target that scatters by chance, however the column acts on the target.
  In such a leak it doesn't, since the value already holds that chance, even after smoothing towards the overall mean.
"""

import warnings

import numpy as np
from scipy import stats

from gradselect._dataset.dataset import Columns
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target import NumericTarget
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._regression.terms import AdditiveBasis
from gradselect.exceptions import LeakWarning

# This many columns are checked from the top of the ranking, and as many of those that are strongest alone.
_N_SUSPECTS = 5
# With fewer rows than this, nothing is checked, since chance could give a perfect prediction.
_MIN_ROWS = 30

# A sample of this many rows is enough to show an almost perfect prediction.
_MAX_ROWS = 2000
# A column's values are a leak if they leave less than this share of the error of guessing the mean.
_MAX_ERROR_BY_VALUES = 0.02
# Its missing values are one if they leave less than this share of the error in any one output of the target.
_MAX_ERROR_BY_MISSING = 0.1
# At least this many rows must differ from the most common target, or chance could predict them.
_MIN_UNUSUAL_ROWS = 8
# With this many rows for each value, a row is predicted from the others that have its value.
_ROWS_PER_VALUE = 6

# A column is compared with the means of at most this many classes or targets.
_MAX_TARGETS = 10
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

_IF_MADE_FROM_TARGET = (
    "If it is made from the target, or recorded after it, that is a leak: drop it from X, and fit again. "
    "If it names the subject of each row, pass it as groups."
)
_MESSAGES = {
    "values": f"alone predicts the target almost perfectly on held-out rows. {_IF_MADE_FROM_TARGET}",
    "gaps": f"tells the target by its gaps alone, almost perfectly on held-out rows. {_IF_MADE_FROM_TARGET}",
    "means": (
        "holds the mean target of the rows that share its value, as a code does that was replaced by its mean target "
        "on these same rows. That is a leak, which overrates it: pass the code itself as a categorical column, or "
        "drop it from X, and fit again."
    ),
}


def warn_of_leaks(
    encoded: EncodedData, columns: Columns, ranks: np.ndarray, n_always_kept: int, additive: AdditiveBasis
) -> None:
    """Warn of each leak among the best columns, the strongest ones alone, and the copies of the very best.

    The first ``n_always_kept`` columns are the user's own choice, and aren't checked.
    """
    if not encoded.target_kind.is_noisy:  # then the target is made from the columns
        return
    leading = np.argsort(ranks, kind="stable")[n_always_kept : n_always_kept + _N_SUSPECTS]
    # A second leak adds nothing to the first and ranks far behind it, but would take its place once that is dropped.
    strongest = np.argsort(-additive.z_squared, kind="stable")[:_N_SUSPECTS]
    input_columns = encoded.encoder.input_columns
    copy_of = encoded.encoder.copy_of
    is_of_best_column = np.isin(input_columns, leading[:1])
    copies = np.flatnonzero(np.isin(copy_of, copy_of[is_of_best_column]))[:_N_SUSPECTS]
    suspects = np.union1d(leading, input_columns[np.append(strongest, copies)])
    for column, cause in find_leaks(encoded, suspects[ranks[suspects] > n_always_kept], columns.categorical):
        warnings.warn(f"Column {columns.label(column)} {_MESSAGES[cause]}", LeakWarning, stacklevel=5)


def find_leaks(encoded: EncodedData, columns: np.ndarray, categorical: np.ndarray) -> list[tuple[int, str]]:
    """Return each leak among the columns, and what gives it away: its "values", its "gaps" or the target's "means"."""
    columns = np.sort(columns)
    leaks = _near_perfect(encoded, columns, categorical)
    others = [column for column in columns.tolist() if column not in dict(leaks) and not categorical[column]]
    return leaks + [(column, "means") for column in _mean_encoded(encoded, others)]


def _near_perfect(encoded: EncodedData, columns: np.ndarray, categorical: np.ndarray) -> list[tuple[int, str]]:
    """Return the columns whose "values" or whose missing values ("gaps") predict the target almost perfectly."""
    dependence = encoded.dependence
    max_error = _MAX_ERROR_BY_VALUES
    if dependence.times is not None:  # a lag of a slow target predicts it well, but no better than the row before does
        max_error *= min(_error_of_previous_row(encoded), 1)
    if dependence.has_subjects:  # one row of each, or a column that tells subjects apart would seem to leak
        _, first_rows = np.unique(dependence.keys, return_index=True)
        encoded = encoded.take(np.sort(first_rows))
    encoded = encoded.subsample(_MAX_ROWS)
    if len(encoded) < _MIN_ROWS:
        return []
    targets = encoded.targets - encoded.targets.mean(axis=0)
    varies = np.count_nonzero(targets != np.median(targets, axis=0), axis=0) >= _MIN_UNUSUAL_ROWS
    if not varies.any():
        return []

    baseline = np.square(targets).sum(axis=0)
    leaks = []
    for column, values in zip(columns.tolist(), encoded.read_columns(columns).T.astype(np.float64), strict=True):
        is_missing = encoded.encoder.is_missing(values, column)
        if is_missing.any():
            errors = _leave_one_out_errors(is_missing.astype(np.float64), targets, ordered=False)
            if (errors < _MAX_ERROR_BY_MISSING * baseline)[varies].any():
                leaks.append((column, "gaps"))
                continue
        errors = _leave_one_out_errors(np.where(is_missing, np.inf, values), targets, ordered=not categorical[column])
        if errors.sum() < max_error * baseline.sum():
            leaks.append((column, "values"))
    return leaks


def _error_of_previous_row(encoded: EncodedData) -> float:
    """Return the mean squared error of predicting each row's standardised target by the one before it in time."""
    earlier, later = encoded.dependence.neighbours()
    return np.square(encoded.targets[later] - encoded.targets[earlier]).sum() / max(len(later), 1)


def _leave_one_out_errors(values: np.ndarray, targets: np.ndarray, ordered: bool) -> np.ndarray:
    """Return each output's squared error, when each row is predicted from the other rows with its value.

    If values seldom repeat, those rows may be copies of it, so the nearest other value serves instead.
    """
    distinct, codes, sizes = np.unique(values, return_inverse=True, return_counts=True)
    sums = np.zeros((len(distinct), targets.shape[1]))
    np.add.at(sums, codes, targets)
    values_repeat = len(distinct) * _ROWS_PER_VALUE <= len(values)
    has_others = (sizes[codes, None] > 1) & values_repeat
    mean_of_others = (sums[codes] - targets) / np.maximum(sizes - 1, 1)[codes, None]

    fallback: np.ndarray | float = 0.0  # the mean, since the targets are centred
    if ordered and len(distinct) > 1:
        steps = np.diff(distinct / 2)  # halved, so that no step overflows
        is_next_nearer = np.append(steps, np.inf) < np.append(np.inf, steps)
        nearest = np.abs(np.arange(len(distinct)) + np.where(is_next_nearer, 1, -1))[codes]
        fallback = sums[nearest] / sizes[nearest, None]
    predictions = np.where(has_others, mean_of_others, fallback)
    return np.square(predictions - targets).sum(axis=0)


def _mean_encoded(training: TrainingRows, columns: list[int]) -> list[int]:
    """Return those of the columns that hold the target's means.

    Such means were taken over all rows, so all are read. A sample first rules out whole numbers, and values that never
    repeat.
    """
    targets = _plain_targets(training)
    if targets is None or len(training) < _MIN_ROWS:
        return []
    sample = training.subsample(_MAX_ROWS)
    found = []
    for column in columns:
        some = sample.read_column(column)
        may_be_means = (some % 1 > 0).any() and len(np.unique(some)) < len(some)
        if may_be_means and holds_mean_target(training.read_column(column).astype(np.float64), targets):
            found.append(column)
    return found


def _plain_targets(training: TrainingRows) -> np.ndarray | None:
    """Return what a user would take means of, as (rows, targets), or ``None`` if there is no such thing.

    That is a numeric target, the indicators of classes, or the classes' own numbers.
    """
    kind = training.target_kind
    if isinstance(kind, NumericTarget):
        return training.target_values[:, :_MAX_TARGETS]
    if not isinstance(kind, Classes) or training.target_values.ndim > 1:
        return None
    targets = [training.target_values == place for place in range(min(len(kind.labels), _MAX_TARGETS))]
    labels = np.array(kind.labels)
    if labels.dtype.kind in "iuf" and set(kind.labels) != {0, 1}:
        targets.append(labels[training.target_values])
    return np.column_stack(targets).astype(np.float64)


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
