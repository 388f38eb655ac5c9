"""Checking the arguments of a fit, once, and turning them into a ``Dataset``. The code after this trusts its input."""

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
from gradselect._dataset.target_copy import refuse_copy_of_target
from gradselect._dataset.text_cells import DATE
from gradselect._dataset.values import seconds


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
    """Check the arguments of a fit, and return them as a data set.

    Parameters
    ----------
    X : array, sparse matrix, tensor or frame of shape (rows, columns)
        The table, in memory.
    y, sample_weight, groups, timestamps : array-like, str or None
        Each has a value for every row, or names a column of a frame ``X``, which then isn't a candidate.
    start : int, default=0
        The number of the first row, if these rows are a chunk of a stream.
    known_readings : mapping, optional
        How the earlier chunks read each column, by its name.
    interpret_text : bool, default=True
        If False, all text is categories, and no cell has a say in how another is read. A private fit needs that.

    Returns
    -------
    Dataset
        The rows as numbers. An array of numbers isn't copied.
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
        may_hold_target = not named[0]  # a target that was given by its name has been left out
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
    """Return the values and the columns of a table without names, so that none of the ``arguments`` may be a name."""
    for argument in arguments:
        if isinstance(argument, str):
            raise ValueError(f"{argument!r} names a column, but X isn't a frame or a file with named columns.")
    values = _as_matrix(X)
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
    values, readings_by_column, notes = read_frame(frame, known_readings, start, interpret_text)
    categorical = np.zeros(len(names), dtype=bool)
    categorical[[column for column, reading in readings_by_column.items() if reading.is_category]] = True
    readings = {names[column]: reading for column, reading in readings_by_column.items()}
    return _as_matrix(values), Columns(names, categorical, consumed, readings=readings, notes=notes)


def _named_columns(frame: nw.DataFrame, names: list[str]) -> Any:
    """Return one column as a series, or several as a frame, in the frame's own library."""
    columns = frame[names] if len(names) > 1 else frame.get_column(names[0])
    return columns.to_native()


def _as_matrix(X: Any) -> Any:
    """Return an array, a memory map or a CSR matrix of numbers, without a copy if ``X`` is one."""
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for column, cell in enumerate(X[:1].flat):
            if isinstance(cell, str):
                raise ValueError(
                    f"Column {column} of an array holds text. Pass a data frame, whose columns have types."
                )
    if isinstance(X, np.ma.MaskedArray):
        filled = np.where(X.mask, np.zeros((), X.dtype), X.data)
        X = np.where(np.ma.getmaskarray(X), np.nan, _as_matrix(filled).astype(float))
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
    """Raise a ValueError that says where the values hold an infinite one, if they do."""
    cell = _first_infinity(values)
    if cell is not None:
        row, column = cell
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
        row = np.searchsorted(values.indptr, positions[0], side="right") - 1  # indptr says where each row begins
        return int(row), values.indices[positions[0]]
    for rows, columns in tiles(*values.shape):
        infinite = np.isinf(values[rows, columns])
        if infinite.any():
            row, column = np.argwhere(infinite)[0]
            return rows.start + row, columns.start + column
    return None
