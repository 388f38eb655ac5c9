"""Refusing a frame that still holds the target, as in ``fit(frame, frame["y"])``.

That column would be the only one kept. It can't merely be ranked last, since the user's own model would still get it
wherever all columns are scored. Arrays are left alone: nothing there says that a column is the target's own.
"""

from typing import Any

import numpy as np
from scipy import sparse

from gradselect._input.frames import as_frame
from gradselect._input.rows import Rows
from gradselect._input.values import level_codes
from gradselect._text.levels import tidy_level
from gradselect._utils.codes import codes_by_appearance

# With fewer rows, or fewer off the most frequent target, some column of a wide table could match by chance.
_LEAST_ROWS = 30
_LEAST_UNUSUAL = 10
# Only columns that match in this many first rows are compared in all.
_FIRST_ROWS = 32
# A mapping of values to labels shows only if each has this many rows on average.
_ROWS_PER_VALUE = 3


def refuse_copy_of_target(rows: Rows, y: Any) -> None:
    """Refuse if a column equals the target, or if the target was made from the column whose name it still has."""
    targets = [rows.target] if rows.target.ndim == 1 else list(rows.target.T)
    for target, name in zip(targets, _names_of(y, len(targets)), strict=True):
        namesake = rows.header.positions.get(name)
        if namesake is not None and _is_made_from(target, _column(rows, namesake)):
            raise _error(rows, namesake)
        for position in _matching_at_first(rows, target):
            is_equal = _are_equal(_column(rows, position)[:, None], target).all()
            if is_equal and (_is_beyond_chance(target) or (position == namesake and len(set(target.tolist())) > 1)):
                raise _error(rows, position)


def _names_of(y: Any, n_targets: int) -> list[Any]:
    frame = as_frame(y)
    if frame is not None and frame.shape[1] == n_targets:
        return frame.columns
    return [getattr(y, "name", None)] * n_targets


def _column(rows: Rows, position: int) -> np.ndarray:
    column = rows.values[:, [position]]
    return (column.toarray() if sparse.issparse(column) else column)[:, 0]


def _matching_at_first(rows: Rows, target: np.ndarray) -> list[int]:
    """A rare class matches many sparse columns in the first rows, so some of its own rows are compared too."""
    unlike_first = np.flatnonzero(target != target[:1])
    if not len(unlike_first):
        return []
    some = np.union1d(np.arange(min(len(target), _FIRST_ROWS)), unlike_first[:_FIRST_ROWS])
    values = rows.values[some]
    values = values.toarray() if sparse.issparse(values) else values
    return np.flatnonzero(_are_equal(values, target[some])).tolist()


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


def _is_beyond_chance(target: np.ndarray) -> bool:
    counts = np.bincount(codes_by_appearance(target)[0], minlength=1)
    return len(target) >= _LEAST_ROWS and len(target) - counts.max() >= _LEAST_UNUSUAL


def _is_made_from(target: np.ndarray, column: np.ndarray) -> bool:
    """Whether the target is a logarithm, a binning or a renaming of the column. Its value in the next row is not."""
    known = np.flatnonzero(~np.isnan(column))
    order = known[np.argsort(column[known], kind="stable")]
    if not _is_beyond_chance(target[order]):
        return False
    codes, labels = codes_by_appearance(target[order])
    changes = np.diff(codes) != 0
    ties = column[order][1:] == column[order][:-1]
    if (changes & ties).any():
        return False
    if _ROWS_PER_VALUE * np.count_nonzero(~ties) <= len(order):
        return True
    if (order == known).all():  # a running total rises with its own next value
        return False
    if target.dtype.kind not in "biuf":
        return bool(changes.sum() < len(labels) <= len(order) / _ROWS_PER_VALUE)
    steps = np.diff(target[order].astype(np.float64))
    return bool((steps >= 0).all() or (steps <= 0).all())


def _error(rows: Rows, position: int) -> ValueError:
    label = rows.header.label(position)
    return ValueError(
        f"Column {label} of X is the target itself, or y was made from it, so no other column would be kept. "
        f"Drop it from X. If it is the target as it stands, you can pass y={label} instead, which leaves it out."
    )
