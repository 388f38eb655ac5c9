"""The warning that one of the best columns gives the target away."""

import warnings

import numpy as np
from scipy import stats

from gradselect._dataset.dataset import Columns
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.target_quantities import NumericTarget
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._regression.terms import AdditiveBasis
from gradselect.exceptions import LeakWarning

# Telling a code that was replaced by its mean target on the very rows that it is now fitted on.
#
# The rows that share a value of an honest column have a mean target that scatters by chance, however the column acts on
# the target. In such a column they don't: the value already holds that chance, even after smoothing towards the overall
# mean. So the mean targets of neighbouring values are compared with what shuffling their rows would give.

# Two neighbouring values tell something only if they have this many rows together.
_MIN_ROWS_IN_PAIR = 4
_MIN_PAIRS = 3
# The means scatter at most this share of what chance gives, and that is at most so likely to be luck.
_MAX_SCATTER = 0.5
_LEVEL = 1e-6
# Neighbouring pairs share a value, so three of them tell as much as two independent ones.
_DOF_PER_PAIR = 2 / 3
# Less scatter than this is only rounding.
_EXACT = 1e-6
# Smoothing only shrinks the values, so the target's slope on them is at least 1, less some for rounding.
_MIN_SLOPE = 0.95
# The formula of smoothing must hold this closely in that many values. Those nearest to the mean say too little.
_ROUNDING = 0.02
_MIN_EXACT_VALUES = 8
_MIN_DEVIATION = 0.1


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
    """Whether each value is ``(sum + m * mean) / (rows + m)``, with one ``m`` for each code that has that value.

    Many small codes of a yes/no target get the same value, and then their means seem to scatter enough.
    """
    if distinct[0] < target.min() or distinct[-1] > target.max():
        return False
    deviations = distinct - target.mean()
    apart = np.abs(deviations) > _MIN_DEVIATION * np.abs(deviations).max()
    made_up_rows = (np.bincount(codes, target) - sizes * distinct)[apart] / deviations[apart]
    if len(made_up_rows) < _MIN_EXACT_VALUES or made_up_rows.min() <= 0:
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
    if len(ratios) < _MIN_PAIRS or ratios.mean() > _MAX_SCATTER or stats.chi2.cdf(dof * ratios.mean(), dof) > _LEVEL:
        return False

    # The means of a designed grid or a balanced panel scatter little too, since the other causes cancel out.
    units = unit / target_unit
    has_targets_units = slope >= _MIN_SLOPE * units and abs(centre * units - target.mean()) < units * variance**0.5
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
    telling = (n_rows >= _MIN_ROWS_IN_PAIR) & varies & (noise > rounding)
    return between[telling] / noise[telling]


# Columns that probably hold the target: they predict it almost perfectly, or they are its means.

_MIN_ROWS = 30
# An almost perfect prediction shows in this many rows.
_MAX_ROWS = 2000
# A leak's values leave at most this share of the error of guessing.
_BY_VALUES = 0.02
# Its gaps leave at most this share of one output's.
_BY_GAPS = 0.1
# At least this many rows must differ from the most common target, or chance could do it.
_MIN_UNUSUAL = 8
# With this many rows for each value, a row is predicted from the others that have its value.
_ROWS_PER_VALUE = 6
# Means are sought of this many classes or quantities.
_MAX_TARGETS = 10


def find_leaks(encoded: EncodedData, columns: np.ndarray, categorical: np.ndarray) -> list[tuple[int, str]]:
    """Return each leak among the columns, and what gives it away: its "values", its "gaps" or the target's "means"."""
    columns = np.sort(columns)
    leaks = _near_perfect(encoded, columns, categorical)
    others = [column for column in columns.tolist() if column not in dict(leaks) and not categorical[column]]
    return leaks + [(column, "means") for column in _mean_encoded(encoded, others)]


def _near_perfect(encoded: EncodedData, columns: np.ndarray, categorical: np.ndarray) -> list[tuple[int, str]]:
    """Each row is predicted from the others, by one column."""
    dependence = encoded.dependence
    most_error = _BY_VALUES
    if dependence.times is not None:  # a lag of a slow target predicts it well, but no better than the row before does
        earlier, later = dependence.neighbours()
        steps = np.square(encoded.targets[later] - encoded.targets[earlier]).sum() / max(len(later), 1)
        most_error *= min(steps, 1)
    if dependence.has_subjects:  # or a column that tells subjects apart would seem to leak
        encoded = encoded.take(np.sort(np.unique(dependence.keys, return_index=True)[1]))
    encoded = encoded.subsample(_MAX_ROWS)
    if len(encoded) < _MIN_ROWS:
        return []
    targets = encoded.targets - encoded.targets.mean(axis=0)
    varies = np.count_nonzero(targets != np.median(targets, axis=0), axis=0) >= _MIN_UNUSUAL
    if not varies.any():
        return []

    baseline = np.square(targets).sum(axis=0)
    leaks = []
    for column, values in zip(columns.tolist(), encoded.read_columns(columns).T.astype(np.float64), strict=True):
        gaps = encoded.encoder.is_missing(values, column)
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


def _mean_encoded(training: TrainingRows, columns: list[int]) -> list[int]:
    """The means were taken over all rows, so all are read. A sample first rules out the columns of whole numbers."""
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
    """Return what a user would take means of, as (rows, targets): quantities, the indicators of classes, or the
    classes' numbers."""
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


# So many columns are checked from the top of the ranking, and as many of those that are strongest alone.
_CHECKED = 5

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
    encoded: EncodedData, columns: Columns, ranks: np.ndarray, n_given: int, additive: AdditiveBasis
) -> None:
    """The ``n_given`` best columns are the user's own choice, and aren't checked."""
    if not encoded.target_kind.is_noisy:  # then the target is made from the columns
        return
    leading = np.argsort(ranks, kind="stable")[n_given : n_given + _CHECKED]
    # A leak's twin ranks far behind it, and would take its place.
    strongest = np.argsort(-additive.z_squared, kind="stable")[:_CHECKED]
    owners = encoded.encoder.input_columns
    copy_of = encoded.encoder.copy_of
    copies = np.flatnonzero(np.isin(copy_of, copy_of[np.isin(owners, leading[:1])]))[:_CHECKED]
    suspects = np.union1d(leading, owners[np.append(strongest, copies)])
    for column, part in find_leaks(encoded, suspects[ranks[suspects] > n_given], columns.categorical):
        warnings.warn(f"Column {columns.label(column)} {_MESSAGES[part]}", LeakWarning, stacklevel=5)
