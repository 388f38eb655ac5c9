"""Data frames as one matrix of numbers: NaN where a value is missing, seconds for dates, a code for each category."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from pyarrow.dataset import Dataset, Scanner

from gradselect._input.columns import read_columns
from gradselect._text.readings import Reading, Readings

_NARROW = (nw.Float32, nw.Boolean, nw.Int8, nw.Int16, nw.UInt8, nw.UInt16)
TOO_LONG = (nw.Int128, nw.UInt128)  # for NumPy


def as_frame(X: Any) -> nw.DataFrame | None:
    """``X`` behind narwhals, if it is a pandas, polars or pyarrow table."""
    if X is None or isinstance(X, np.ndarray):
        return None
    if isinstance(X, pa.RecordBatch):
        X = pa.Table.from_batches([X])
    if isinstance(X, list | tuple) and X and isinstance(X[0], pa.RecordBatch):
        X = pa.Table.from_batches(X)
    if isinstance(X, Dataset | Scanner):
        raise ValueError("X is a pyarrow dataset. Pass the path of its Parquet files, or what its to_table() gives.")
    if hasattr(X, "iloc") and hasattr(X, "columns") and not X.columns.is_unique:
        refuse_repeated(X.columns)
    refuse_repeated(getattr(X, "column_names", ()))
    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise ValueError("X is a lazy frame. Collect it, or pass the path of its Parquet files.")
    return frame if isinstance(frame, nw.DataFrame) else None


def index_columns(schema: pa.Schema) -> set[str]:
    """The columns in which pyarrow keeps what was a pandas frame's index."""
    noted = (schema.pandas_metadata or {}).get("index_columns", [])
    return {name for name in schema.names if name in noted or name.startswith("__index_level_")}


def frame_index(frame: nw.DataFrame) -> set[str]:
    return index_columns(frame.to_native().schema) if frame.implementation.is_pyarrow() else set()


def refuse_repeated(names: Iterable[Any]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{count} columns are named {name!r}. Give each column a name of its own.")


def read_frame(
    frame: nw.DataFrame, like: Readings | None, start: int = 0
) -> tuple[np.ndarray, dict[int, Reading], tuple[str, ...]]:
    """Return the values (rows, columns); by position, how those were read that aren't plain numbers; and notes on what
    their text settled.

    Columns of one dtype are converted together, since a call for each of 100,000 columns is slow.
    """
    native = frame.to_native()
    if hasattr(native, "iloc"):
        dtypes = set(native.dtypes)
        if dtypes and all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in dtypes):
            return native.to_numpy(dtype=np.result_type(*dtypes)), {}, ()
        if dtypes and all(getattr(dtype, "fill_value", None) == 0 for dtype in dtypes):
            return native.sparse.to_coo(), {}, ()
    alike: dict[Any, list[int]] = {}
    for position, dtype in enumerate(_native_dtypes(frame)):
        # pandas is slow to hash a categorical dtype
        alike.setdefault(None if getattr(dtype, "name", None) == "category" else dtype, []).append(position)
    blocks, others = [], list[int]()
    for positions in alike.values():
        if _is_number(dtype := next(_columns(frame, positions[:1]).iter_columns()).dtype):
            blocks.append((positions, _numbers(frame, positions, dtype).T))
        else:
            others += positions
    if len(blocks) == 1 and not others:
        return blocks[0][1].T, {}, ()
    columns = read_columns(list(_columns(frame, others).iter_columns()), like, start) if others else []
    blocks += [([position], column.values) for position, column in zip(others, columns, strict=True)]
    values = np.empty(frame.shape, np.result_type(np.float32, *{block.dtype for _, block in blocks}), order="F")
    for positions, block in blocks:
        values.T[positions] = block
    readings = {
        position: column.reading
        for position, column in zip(others, columns, strict=True)
        if column.reading != Reading()
    }
    return values, readings, tuple(note for column in columns for note in column.notes)


def _numbers(frame: nw.DataFrame, positions: list[int], dtype: Any) -> np.ndarray:
    wanted = np.float32 if dtype in _NARROW else np.float64
    if frame.implementation.is_pandas():
        return frame.to_native().iloc[:, positions].to_numpy(dtype=wanted, na_value=np.nan)
    part = frame if len(positions) == frame.shape[1] else _columns(frame, positions)
    if dtype == nw.Boolean or dtype in TOO_LONG:
        part = part.select(nw.all().cast(nw.Float32 if dtype == nw.Boolean else nw.Float64))
    if frame.implementation.is_pyarrow():  # column by column, as they lie; narwhals would turn them into rows
        return np.stack([column.to_numpy() for column in part.to_native().columns], dtype=wanted).T
    return part.to_numpy().astype(wanted, copy=False)


def has_only_numbers(frame: nw.DataFrame, but: Iterable[Any] = ()) -> bool:
    left_out = {frame.columns.index(name) for name in but if name in frame.columns}
    one_each = {dtype: position for position, dtype in enumerate(_native_dtypes(frame)) if position not in left_out}
    return all(_is_number(next(_columns(frame, [position]).iter_columns()).dtype) for position in one_each.values())


def _native_dtypes(frame: nw.DataFrame) -> Iterable[Any]:
    native = frame.to_native()
    return native.schema.types if frame.implementation.is_pyarrow() else native.dtypes


def _columns(frame: nw.DataFrame, positions: list[int]) -> nw.DataFrame:
    if frame.implementation.is_pandas():  # narwhals can't take all of pandas' column labels
        return nw.from_native(frame.to_native().iloc[:, positions], eager_only=True)
    return frame[:, positions]


def _is_number(dtype: Any) -> bool:
    return dtype == nw.Boolean or dtype.is_float() or dtype.is_integer()
