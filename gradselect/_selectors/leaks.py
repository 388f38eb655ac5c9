"""Warning of a leak: one of the best columns gives the target away.

``warn_of_leaks`` picks a few suspects, and looks for two kinds of leak.

- The column's values, or just where they are missing, predict the target almost perfectly (``_near_perfect``).
- The column is a code that was replaced by its mean target on these very rows, which ``mean_encoding`` recognises.
"""

import warnings

import numpy as np

from gradselect._dataset.dataset import Columns
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.target import NumericTarget
from gradselect._preprocessing.target_classes import Classes
from gradselect._preprocessing.training_rows import TrainingRows
from gradselect._regression.terms import AdditiveBasis
from gradselect._selectors.mean_encoding import holds_mean_of_other_rows, holds_mean_target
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

_IF_MADE_FROM_TARGET = (
    "If it is made from the target, or recorded after it, that is a leak: drop it from X, and fit again. "
    "If it names the subject of each row, pass it as groups."
)
_MESSAGES = {
    "values": f"alone predicts the target almost perfectly on held-out rows. {_IF_MADE_FROM_TARGET}",
    "gaps": f"tells the target by its gaps alone, almost perfectly on held-out rows. {_IF_MADE_FROM_TARGET}",
    "means": (
        "holds the mean target of a set of rows, as a code does that was replaced by its mean target "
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

    Such means were taken over all rows, so all are read. A sample first rules out whole numbers.
    """
    targets = _plain_targets(training)
    if targets is None or len(training) < _MIN_ROWS:
        return []
    sample = training.subsample(_MAX_ROWS)
    found = []
    for column in columns:
        some = sample.read_column(column)
        if not (some % 1 > 0).any():
            continue
        values = training.read_column(column).astype(np.float64)
        values_repeat = len(np.unique(some)) < len(some)
        if (values_repeat and holds_mean_target(values, targets)) or holds_mean_of_other_rows(values, targets):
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
