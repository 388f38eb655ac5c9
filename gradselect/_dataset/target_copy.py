"""Refusing a frame that still holds the target, as in ``fit(frame, frame["y"])``.

That column would be the only one kept. It can't merely be ranked last, since the user's own model would still get it
wherever all columns are scored. Arrays are left alone: nothing there says that a column is the target's own.
"""

from typing import Any

import numpy as np
from scipy import sparse

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.frames import as_frame
from gradselect._dataset.text_cells import tidy_level
from gradselect._dataset.values import level_codes
from gradselect._utils.codes import codes_by_appearance

# With fewer rows than this, some column of a wide table could match the target by chance.
_MIN_ROWS = 30
# The same holds if fewer rows than this differ from the most frequent target.
_MIN_UNUSUAL_ROWS = 10
# Only the columns that match in this many first rows are compared in all rows.
_FIRST_ROWS = 32
# A mapping of values to labels shows only if each value has this many rows on average.
_ROWS_PER_VALUE = 3


def refuse_copy_of_target(data: Dataset, y: Any) -> None:
    """Raise ValueError if a column equals the target, or if ``y`` was made from the column whose name it still has."""
    targets = [data.target] if data.target.ndim == 1 else list(data.target.T)
    for target, name in zip(targets, _names_of(y, len(targets)), strict=True):
        namesake = data.columns.positions.get(name)
        if namesake is not None and _is_made_from(target, _values_of(data, namesake)):
            raise _error(data, namesake)
        for column in _matching_at_first(data, target):
            if not _are_equal(_values_of(data, column)[:, None], target).all():
                continue
            is_varying_namesake = column == namesake and len(set(target.tolist())) > 1
            if is_varying_namesake or _rules_out_chance(target):
                raise _error(data, column)


def _names_of(y: Any, n_targets: int) -> list[Any]:
    """Return the name of each of the targets, or None for one that has no name."""
    frame = as_frame(y)
    if frame is not None and frame.shape[1] == n_targets:
        return frame.columns
    return [getattr(y, "name", None)] * n_targets


def _values_of(data: Dataset, column: int) -> np.ndarray:
    values = data.values[:, [column]]
    if sparse.issparse(values):
        values = values.toarray()
    return values[:, 0]


def _matching_at_first(data: Dataset, target: np.ndarray) -> list[int]:
    """Return the columns that equal the target in a few rows.

    A rare class matches many sparse columns in the first rows, so some rows with another target are compared too.
    """
    unlike_first = np.flatnonzero(target != target[:1])
    if not len(unlike_first):
        return []
    rows = np.union1d(np.arange(min(len(target), _FIRST_ROWS)), unlike_first[:_FIRST_ROWS])
    values = data.values[rows]
    values = values.toarray() if sparse.issparse(values) else values
    return np.flatnonzero(_are_equal(values, target[rows])).tolist()


def _are_equal(values: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return a mask of the columns (rows, columns) that hold the target, as numbers or as the codes of its levels."""
    labels = target.tolist()
    forms = [level_codes(labels)]
    if target.dtype.kind in "biuf":
        forms.append(target.astype(np.float64))
    else:
        forms.append(level_codes([tidy_level(label) if isinstance(label, str) else label for label in labels]))
    matches = [(values == form[:, None]) | (np.isnan(values) & np.isnan(form)[:, None]) for form in forms]
    return np.any([match.all(axis=0) for match in matches], axis=0)


def _rules_out_chance(target: np.ndarray) -> bool:
    """Tell whether the target has enough rows, and varies in enough of them, that no column matches it by chance."""
    counts = np.bincount(codes_by_appearance(target)[0], minlength=1)
    return len(target) >= _MIN_ROWS and len(target) - counts.max() >= _MIN_UNUSUAL_ROWS


def _is_made_from(target: np.ndarray, values: np.ndarray) -> bool:
    """Tell whether the target is a function of a column's values, such as a logarithm, a binning or a renaming.

    The column's value in the next row, which a forecast has as its target, is not.
    """
    present = np.flatnonzero(~np.isnan(values))
    order = present[np.argsort(values[present], kind="stable")]
    target = target[order]
    values = values[order]
    if not _rules_out_chance(target):
        return False

    codes, labels = codes_by_appearance(target)
    target_changes = np.diff(codes) != 0
    value_repeats = values[1:] == values[:-1]
    if (target_changes & value_repeats).any():  # one value has two targets
        return False
    if _ROWS_PER_VALUE * np.count_nonzero(~value_repeats) <= len(order):  # values repeat, always with the same target
        return True

    # The values are mostly distinct, so only a monotone function shows.
    if (order == present).all():  # a running total rises with its own next value
        return False
    if target.dtype.kind not in "biuf":  # in a binning, each of a few labels covers one range of the values
        return bool(target_changes.sum() < len(labels) <= len(order) / _ROWS_PER_VALUE)
    steps = np.diff(target.astype(np.float64))
    return bool((steps >= 0).all() or (steps <= 0).all())


def _error(data: Dataset, column: int) -> ValueError:
    label = data.columns.label(column)
    return ValueError(
        f"Column {label} of X is the target itself, or y was made from it, so no other column would be kept. "
        f"Drop it from X. If it is the target as it stands, you can pass y={label} instead, which leaves it out."
    )
