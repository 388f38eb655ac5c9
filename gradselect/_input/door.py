"""The door: what the user passes as rows is checked here, once, and put in one form."""

from dataclasses import replace
from types import MappingProxyType
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from gradselect._input.frames import as_frame, frame_index, read_frame
from gradselect._input.per_row import (
    FIELDS,
    PLAIN,
    as_numpy,
    grades_of,
    names_in,
    read_target,
    read_times,
    read_values,
    read_weights,
    target_names,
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
    """Check the arguments of a fit, and return them as rows. Those after ``X`` may name its columns.

    If these are a chunk of a stream, ``start`` is the number of the first row, and ``like`` says how the earlier chunks
    were read. With ``like=None``, each column is read by its type alone.
    """
    arguments = [y, sample_weight, groups, timestamps]
    frame = as_frame(X)
    if frame is None:
        values, header = _open_array(X, arguments)
        may_hold_target = False
    else:
        named = [names_in(argument, frame.columns, len(frame)) for argument in arguments]
        values, header = _open_frame(frame, named, like, start)
        y, sample_weight, groups, timestamps = (
            _named_columns(frame, names) if names else argument
            for argument, names in zip(arguments, named, strict=True)
        )
        may_hold_target = not named[0]
    _refuse_infinity(values, header, start)

    header = replace(header, target_type=target_type(y), target_names=target_names(y))
    if like is None:
        header = _by_types_alone(header)
        if timestamps is not None and np.asarray(timestamps).dtype == object:
            timestamps = np.vectorize(wall_clock, otypes=[object])(timestamps)
    else:
        header = replace(header, grades=grades_of(y))

    n_rows = values.shape[0]
    rows = Rows(
        header,
        values,
        read_target(y, n_rows, start),
        read_weights(sample_weight, n_rows, start),
        None if groups is None else read_values(groups, "groups", n_rows, start),
        np.arange(start, start + n_rows),
        None if timestamps is None else read_times(timestamps, n_rows, start),
    )
    if may_hold_target:
        refuse_copy_of_target(rows, y)
    return rows


def _open_array(X: Any, arguments: list[Any]) -> tuple[Any, Header]:
    for argument in arguments:
        if isinstance(argument, str):
            raise ValueError(f"{argument!r} names a column, but X isn't a frame or a file with named columns.")
    values = _numbers(X)
    n_columns = values.shape[1]
    readings: dict[Any, Reading] = {}
    if isinstance(X, np.ndarray) and X.dtype.kind == "M":
        readings = dict.fromkeys(range(n_columns), Reading(DATE))
    return values, Header(None, np.zeros(n_columns, dtype=bool), readings=readings)


def _open_frame(frame: nw.DataFrame, named: list[list[str]], like: Readings | None, start: int) -> tuple[Any, Header]:
    """Read the columns that the other arguments haven't ``named``."""
    consumed = tuple(dict.fromkeys(name for names in named for name in names))
    for name in consumed:
        if name not in frame.columns:
            raise ValueError(f"X has no column {name!r}. Its first are {frame.columns[:10]}.")
    left_out = {*consumed, *frame_index(frame)}
    if left_out:
        frame = frame.drop(*left_out)

    names = frame.columns
    values, by_position, notes = read_frame(frame, like, start)
    categorical = np.zeros(len(names), dtype=bool)
    categorical[[position for position, reading in by_position.items() if reading.is_category]] = True
    readings = {names[position]: reading for position, reading in by_position.items()}
    return _numbers(values), Header(names, categorical, consumed, readings=readings, notes=notes)


def _named_columns(frame: nw.DataFrame, names: list[str]) -> Any:
    columns = frame[names] if len(names) > 1 else frame.get_column(names[0])
    return columns.to_native()


def _by_types_alone(header: Header) -> Header:
    """A checkpoint's digest of such a header takes a structured target for a plain one."""
    container = PLAIN if header.target_type == FIELDS else header.target_type
    return replace(header, readings=None, target_type=container)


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


def _refuse_infinity(values: Any, header: Header, start: int) -> None:
    place = _first_infinity(values)
    if place is not None:
        row, column = place
        raise ValueError(
            f"Column {header.label(column)} has an infinite value in row {start + row}. "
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
