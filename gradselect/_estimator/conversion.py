"""Turning a frame into an array, or into another library's frame, without changing a value.

The libraries turn whole numbers into floats when they stand beside floats or have gaps. That rounds those beyond
2**53, such as 19-digit identifiers. So we convert as usual, and go a slower way for columns that came out that large.
"""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from gradselect._input.frames import TOO_LONG

# From here on, a float64 can't hold every whole number.
_FIRST_INEXACT = 2**53


def converted(frame: nw.DataFrame, output: str) -> Any:
    """Return the frame's values as a "pandas" or "polars" frame, or else as an array or a sparse matrix."""
    if output == "pandas":
        return _as_pandas(frame)
    if output == "polars":
        return frame.to_polars()
    if frame.implementation.is_pandas():
        return _matrix_of_pandas(frame.to_native())
    return _matrix_of_columnar(frame)


def may_be_rounded(values: Any) -> np.ndarray:
    """Return a mask of the matrix's columns that hold a float too large to tell neighbouring whole numbers apart."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape[1], dtype=bool)
    if sparse.issparse(values):
        entries = values.tocoo()
        return np.isin(np.arange(values.shape[1]), entries.col[np.abs(entries.data) >= np.float64(_FIRST_INEXACT)])
    highest = np.fmax.reduce(values, axis=0, initial=0)
    lowest = np.fmin.reduce(values, axis=0, initial=0)
    return np.maximum(highest, -lowest).astype(np.float64) >= _FIRST_INEXACT


def _as_pandas(frame: nw.DataFrame) -> Any:
    native = frame.to_pandas()
    if frame.implementation.is_pandas():
        return native
    for name, dtype in frame.schema.items():
        has_become_float = dtype in (nw.Int64, nw.UInt64) and native[name].dtype.kind == "f"
        if has_become_float and native[name].abs().max() >= _FIRST_INEXACT:
            native[name] = np.array(frame[name].to_list(), dtype=object)
            native[name] = native[name].astype("Int64" if dtype == nw.Int64 else "UInt64")
    return native


def _matrix_of_pandas(native: Any) -> Any:
    if all(getattr(dtype, "fill_value", None) == 0 for dtype in native.dtypes):
        values = native.sparse.to_coo().tocsr()
    else:
        values = native.to_numpy()
        if values.dtype == object and all(dtype.kind in "biuf" for dtype in native.dtypes):
            values = native.to_numpy(dtype=np.float64, na_value=np.nan)

    exact = {}
    for column in np.flatnonzero(may_be_rounded(values)).tolist():
        series = native.iloc[:, column]
        if series.dtype.kind != "f":
            exact[column] = series.astype(object).to_numpy(na_value=np.nan)
    return _with_exact_columns(values, exact)


def _matrix_of_columnar(frame: nw.DataFrame) -> np.ndarray:
    """Convert a polars frame or a pyarrow table."""
    series = list(frame.iter_columns())
    columns = [np.asarray(one.to_list() if one.dtype in TOO_LONG else one.to_numpy()) for one in series]
    if not all(column.dtype.kind in "biuf" for column in columns):
        return np.column_stack([_as_objects(one) for one in series])

    values = np.column_stack(columns)
    exact = {}
    for column in np.flatnonzero(may_be_rounded(values)).tolist():
        if not series[column].dtype.is_float():
            exact[column] = [np.nan if cell is None else cell for cell in series[column].to_list()]
    return _with_exact_columns(values, exact)


def _as_objects(series: Any) -> np.ndarray:
    """Return the cells as Python's objects. Its own dates lack nanoseconds, so pyarrow gives those as pandas' types."""
    has_nanoseconds = getattr(series.dtype, "time_unit", None) == "ns"
    cells = series.to_arrow().to_pylist() if has_nanoseconds else series.to_list()
    return np.fromiter(cells, dtype=object, count=len(cells))


def _with_exact_columns(values: Any, exact: dict[int, Any]) -> Any:
    """Put these cells in place of the matrix's rounded ones, which takes an array of objects."""
    if not exact:
        return values
    objects = (values.toarray() if sparse.issparse(values) else values).astype(object)
    for column, cells in exact.items():
        objects[:, column] = np.array(cells, dtype=object)
    return objects
