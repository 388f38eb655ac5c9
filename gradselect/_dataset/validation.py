"""What the user passes as rows is checked here, once, and put in one form."""

from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gradselect._dataset.dataset import Columns, Dataset
from gradselect._dataset.frames import as_frame, frame_index, read_frame
from gradselect._dataset.per_row import (
    as_numpy,
    names_in,
    ordered_classes_of,
    read_target,
    read_times,
    read_values,
    read_weights,
    target_names,
    target_type,
)
from gradselect._dataset.readings import NO_READINGS, Reading, Readings
from gradselect._dataset.source import tiles
from gradselect._dataset.text_cells import DATE, tidy_level
from gradselect._dataset.values import level_codes, seconds
from gradselect._utils.codes import codes_by_appearance

# Refusing a frame that still holds the target, as in ``fit(frame, frame["y"])``.
#
# That column would be the only one kept. It can't merely be ranked last, since the user's own model would still get it
# wherever all columns are scored. Arrays are left alone: nothing there says that a column is the target's own.

# With fewer rows, or fewer off the most frequent target, some column of a wide table could match by chance.
_MIN_ROWS = 30
_MIN_UNUSUAL = 10
# Only columns that match in this many first rows are compared in all.
_FIRST_ROWS = 32
# A mapping of values to labels shows only if each has this many rows on average.
_ROWS_PER_VALUE = 3


def refuse_copy_of_target(data: Dataset, y: Any) -> None:
    """Refuse if a column equals the target, or if the target was made from the column whose name it still has."""
    targets = [data.target] if data.target.ndim == 1 else list(data.target.T)
    for target, name in zip(targets, _names_of(y, len(targets)), strict=True):
        namesake = data.columns.positions.get(name)
        if namesake is not None and _is_made_from(target, _column(data, namesake)):
            raise _error(data, namesake)
        for position in _matching_at_first(data, target):
            is_equal = _are_equal(_column(data, position)[:, None], target).all()
            if is_equal and (_is_beyond_chance(target) or (position == namesake and len(set(target.tolist())) > 1)):
                raise _error(data, position)


def _names_of(y: Any, n_targets: int) -> list[Any]:
    frame = as_frame(y)
    if frame is not None and frame.shape[1] == n_targets:
        return frame.columns
    return [getattr(y, "name", None)] * n_targets


def _column(data: Dataset, position: int) -> np.ndarray:
    column = data.values[:, [position]]
    return (column.toarray() if sparse.issparse(column) else column)[:, 0]


def _matching_at_first(data: Dataset, target: np.ndarray) -> list[int]:
    """A rare class matches many sparse columns in the first rows, so some of its own rows are compared too."""
    unlike_first = np.flatnonzero(target != target[:1])
    if not len(unlike_first):
        return []
    some = np.union1d(np.arange(min(len(target), _FIRST_ROWS)), unlike_first[:_FIRST_ROWS])
    values = data.values[some]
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
    return len(target) >= _MIN_ROWS and len(target) - counts.max() >= _MIN_UNUSUAL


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


def _error(data: Dataset, position: int) -> ValueError:
    label = data.columns.label(position)
    return ValueError(
        f"Column {label} of X is the target itself, or y was made from it, so no other column would be kept. "
        f"Drop it from X. If it is the target as it stands, you can pass y={label} instead, which leaves it out."
    )


def check_dataset(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    start: int = 0,
    known_readings: Readings = NO_READINGS,
    interpret_text: bool = True,
) -> Dataset:
    """Check the arguments of a fit, and return them as rows. Those after ``X`` may name its columns.

    If these are a chunk of a stream, ``start`` is the number of the first row, and ``known_readings`` says how the
    earlier chunks were read. Without ``interpret_text``, all text is categories, and no cell has a say in how another
    is read. A private fit needs that.
    """
    arguments = [y, sample_weight, groups, timestamps]
    frame = as_frame(X)
    if frame is None:
        values, columns = _open_array(X, arguments)
        may_hold_target = False
    else:
        named = [names_in(argument, frame.columns, len(frame)) for argument in arguments]
        values, columns = _open_frame(frame, named, known_readings, start, interpret_text)
        y, sample_weight, groups, timestamps = (
            _named_columns(frame, names) if names else argument
            for argument, names in zip(arguments, named, strict=True)
        )
        may_hold_target = not named[0]
    _refuse_infinity(values, columns, start)

    columns = replace(columns, target_type=target_type(y), target_names=target_names(y))
    if interpret_text:
        columns = replace(columns, ordered_classes=ordered_classes_of(y))
    else:  # Readings are found from the rows, so none may be passed on.
        columns = replace(columns, readings={})

    n_rows = values.shape[0]
    data = Dataset(
        columns,
        values,
        read_target(y, n_rows, start),
        read_weights(sample_weight, n_rows, start),
        None if groups is None else read_values(groups, "groups", n_rows, start),
        np.arange(start, start + n_rows),
        None if timestamps is None else read_times(timestamps, n_rows, start),
    )
    if may_hold_target:
        refuse_copy_of_target(data, y)
    return data


def _open_array(X: Any, arguments: list[Any]) -> tuple[Any, Columns]:
    for argument in arguments:
        if isinstance(argument, str):
            raise ValueError(f"{argument!r} names a column, but X isn't a frame or a file with named columns.")
    values = _numbers(X)
    n_columns = values.shape[1]
    readings: dict[Any, Reading] = {}
    if isinstance(X, np.ndarray) and X.dtype.kind == "M":
        readings = dict.fromkeys(range(n_columns), Reading(DATE))
    return values, Columns(None, np.zeros(n_columns, dtype=bool), readings=readings)


def _open_frame(
    frame: nw.DataFrame, named: list[list[str]], known_readings: Readings, start: int, interpret_text: bool
) -> tuple[Any, Columns]:
    """Read the columns that the other arguments haven't ``named``."""
    consumed = tuple(dict.fromkeys(name for names in named for name in names))
    for name in consumed:
        if name not in frame.columns:
            raise ValueError(f"X has no column {name!r}. Its first are {frame.columns[:10]}.")
    left_out = {*consumed, *frame_index(frame)}
    if left_out:
        frame = frame.drop(*left_out)

    names = frame.columns
    values, by_position, notes = read_frame(frame, known_readings, start, interpret_text)
    categorical = np.zeros(len(names), dtype=bool)
    categorical[[position for position, reading in by_position.items() if reading.is_category]] = True
    readings = {names[position]: reading for position, reading in by_position.items()}
    return _numbers(values), Columns(names, categorical, consumed, readings=readings, notes=notes)


def _named_columns(frame: nw.DataFrame, names: list[str]) -> Any:
    columns = frame[names] if len(names) > 1 else frame.get_column(names[0])
    return columns.to_native()


def _numbers(X: Any) -> Any:
    """Return an array, a memory map or a CSR matrix of numbers, without a copy if ``X`` is one."""
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for column, cell in enumerate(X[:1].flat):
            if isinstance(cell, str):
                raise ValueError(
                    f"Column {column} of an array holds text. Pass a data frame, whose columns have types."
                )
    if isinstance(X, np.ma.MaskedArray):
        filled = np.where(X.mask, np.zeros((), X.dtype), X.data)
        X = np.where(np.ma.getmaskarray(X), np.nan, _numbers(filled).astype(float))
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        X = seconds(X)
    values = check_array(as_numpy(X), accept_sparse=True, ensure_all_finite=False, ensure_min_samples=0, input_name="X")
    if not sparse.issparse(values):
        return X if isinstance(X, np.memmap) else values
    values = sparse.csr_matrix(values)
    if not values.has_canonical_format:
        values = values.copy()  # the user's matrix stays as it is
        values.sum_duplicates()
    return values


def _refuse_infinity(values: Any, columns: Columns, start: int) -> None:
    place = _first_infinity(values)
    if place is not None:
        row, column = place
        raise ValueError(
            f"Column {columns.label(column)} has an infinite value in row {start + row}. "
            "Replace it with NaN to treat it as missing."
        )


def _first_infinity(values: Any) -> tuple[int, int] | None:
    """Return the row and the column of an infinite value, if there is one."""
    if values.dtype.kind != "f":
        return None
    if sparse.issparse(values):
        positions = np.flatnonzero(np.isinf(values.data))
        if not len(positions):
            return None
        return int(np.searchsorted(values.indptr, positions[0], side="right")) - 1, values.indices[positions[0]]
    for rows, columns in tiles(*values.shape):
        infinite = np.isinf(values[rows, columns])
        if infinite.any():
            row, column = np.argwhere(infinite)[0]
            return rows.start + row, columns.start + column
    return None
