"""The door: what the user passes as rows is checked here, once, and put in one form."""

from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gradselect._input.frames import as_frame, frame_index, frame_values
from gradselect._input.per_row import (
    CENSORING_NAMED,
    FIELDS,
    PLAIN,
    as_numpy,
    grades_of,
    names_in,
    read_target,
    read_times,
    read_values,
    read_weights,
    target_type,
)
from gradselect._input.rows import Header, Rows
from gradselect._input.source import tiles
from gradselect._input.target_copy import refuse_copy_of_target
from gradselect._input.values import seconds, wall_clock
from gradselect._text.cells import DATE
from gradselect._text.readings import Reading, Readings

AFRESH: Readings = MappingProxyType({})


def open_rows(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    start: int = 0,
    like: Readings | None = AFRESH,
) -> Rows:
    """``start`` is the number of the first row, when these are a chunk of a stream, and ``like`` says how the
    earlier ones were read."""
    frame, arguments = as_frame(X), [y, sample_weight, groups, timestamps]
    if frame is None:
        for name in (argument for argument in arguments if isinstance(argument, str)):
            raise ValueError(f"{name!r} names a column, but X isn't a frame or a file with named columns.")
        values = _numbers(X)
        n_dates = values.shape[1] * (isinstance(X, np.ndarray) and X.dtype.kind == "M")
        header = Header(
            None, np.zeros(values.shape[1], dtype=bool), readings=dict.fromkeys(range(n_dates), Reading(DATE))
        )
    else:
        columns = frame.columns
        named = [names_in(argument, columns, len(frame)) for argument in arguments]
        consumed = tuple(dict.fromkeys(name for names in named for name in names))
        for name in consumed:
            if name not in columns:
                raise ValueError(f"X has no column {name!r}. Its first are {columns[:10]}.")
        y, sample_weight, groups, timestamps = (
            (frame[names] if names[1:] else frame.get_column(names[0])).to_native() if names else argument
            for argument, names in zip(arguments, named, strict=True)
        )
        left_out = {*consumed, *frame_index(frame)}
        frame = frame.drop(*left_out) if left_out else frame
        (values, found), names = frame_values(frame, like, start), frame.columns
        categorical = np.zeros(len(names), dtype=bool)
        categorical[[position for position, reading in found.items() if reading.is_category]] = True
        readings = {names[position]: reading for position, reading in found.items()}
        values, header = _numbers(values), Header(names, categorical, consumed, readings=readings)
    _refuse_infinity(values, header, start)

    n_rows = values.shape[0]
    if like is None and timestamps is not None and np.asarray(timestamps).dtype == object:
        timestamps = np.vectorize(wall_clock, otypes=[object])(timestamps)
    header = replace(header, readings=None) if like is None else replace(header, grades=grades_of(y))
    container = target_type(y)
    if like is None and container in (FIELDS, CENSORING_NAMED):
        container = PLAIN
    rows = Rows(
        replace(header, target_type=container),
        values,
        read_target(y, n_rows, start),
        read_weights(sample_weight, n_rows, start),
        None if groups is None else read_values(groups, "groups", n_rows, start),
        np.arange(start, start + n_rows),
        None if timestamps is None else read_times(timestamps, n_rows, start),
    )
    if frame is not None and not named[0]:
        refuse_copy_of_target(rows, y)
    return rows


def _numbers(X: Any) -> Any:
    if isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 2:
        for column in [column for column, cell in enumerate(X[:1].flat) if isinstance(cell, str)][:1]:
            raise ValueError(f"Column {column} of an array holds text. Pass a data frame, whose columns have types.")
    if isinstance(X, np.ma.MaskedArray):
        X = np.where(
            np.ma.getmaskarray(X), np.nan, _numbers(np.where(X.mask, np.zeros((), X.dtype), X.data)).astype(float)
        )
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


def _refuse_infinity(values: Any, header: Header, start: int) -> None:
    def refuse(row: int, column: int) -> None:
        raise ValueError(
            f"Column {header.label(column)} has an infinite value in row {start + row}. "
            "Replace it with NaN to treat it as missing."
        )

    if values.dtype.kind != "f":
        return
    if sparse.issparse(values):
        for position in np.flatnonzero(np.isinf(values.data))[:1]:
            refuse(int(np.searchsorted(values.indptr, position, side="right")) - 1, values.indices[position])
        return
    for rows, columns in tiles(*values.shape):
        if (infinite := np.isinf(values[rows, columns])).any():
            row, column = np.argwhere(infinite)[0]
            refuse(rows.start + row, columns.start + column)
