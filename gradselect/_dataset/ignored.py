"""The columns in the selector's ``ignore``, which keep their places in the table but aren't read.

Each is replaced by zeros before anything looks at it, so no later step can be swayed or stopped by what it held.
"""

import tempfile
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pyarrow as pa
from scipy import sparse

from gradselect._dataset.dataset import Columns, Dataset, as_column_list, find_columns
from gradselect._dataset.frames import as_frame, frame_index
from gradselect._dataset.per_row import as_numpy
from gradselect._dataset.source import BLOCK_VALUES, spans


def find_ignored(columns: Columns, ignore: Any, in_other_roles: Collection[str] = ()) -> tuple[int, ...]:
    """Return the ascending positions of the columns in ``ignore``.

    It may also name a column that serves as the target, weights, groups or timestamps, which is no candidate anyway.
    """
    if ignore is None:
        return ()
    wanted = [column for column in as_column_list(ignore) if not (isinstance(column, str) and column in in_other_roles)]
    ignored = sorted(find_columns(columns, wanted, "ignore"))
    if ignored and len(ignored) == len(columns.categorical):
        raise ValueError("ignore names every column of X, so there is none to select.")
    return tuple(ignored)


def with_ignored(data: Dataset, ignore: Any) -> Dataset:
    """Apply ``ignore`` to rows that were checked without it, such as the chunks of a stream of the user's own."""
    ignored = find_ignored(data.columns, ignore, data.columns.consumed)
    if set(ignored) <= set(data.columns.ignored):
        return data
    columns = data.columns
    categorical = columns.categorical.copy()
    categorical[list(ignored)] = False
    by_position = zip(columns.readings.items(), columns.readings_by_position, strict=True)
    columns = replace(
        columns,
        categorical=categorical,
        readings={name: reading for (name, reading), column in by_position if column not in ignored},
        level_texts={column: texts for column, texts in columns.level_texts.items() if column not in ignored},
        ignored=tuple(sorted({*columns.ignored, *ignored})),
    )
    return replace(data, columns=columns, values=zeroed_matrix(data.values, ignored))


def zeroed_table(X: Any, ignored: Sequence[int]) -> Any:
    """Return any table in memory with zeros in these columns. Positions don't count a stored index's columns."""
    if not ignored:
        return X
    frame = as_frame(X)
    if frame is None:
        return zeroed_matrix(as_unchecked_matrix(X), ignored)
    index = frame_index(frame)
    positions = [position for position, name in enumerate(frame.columns) if name not in index]
    return zeroed_frame(frame, [positions[column] for column in ignored]).to_native()


def zeroed_frame(frame: nw.DataFrame, ignored: Sequence[int]) -> nw.DataFrame:
    """Return a frame with zeros in these columns. The others aren't copied, and the user's frame stays as it is."""
    if not ignored:
        return frame
    native = frame.to_native()
    zeros = np.zeros(len(frame), dtype=np.float32)
    if frame.implementation.is_pyarrow():
        arrays = native.columns
        for column in ignored:
            arrays[column] = pa.array(zeros)
        table = pa.Table.from_arrays(arrays, names=native.column_names)
        if frame_index(frame):  # only pandas' notes say which columns those are
            table = table.replace_schema_metadata(native.schema.metadata)
        return nw.from_native(table, eager_only=True)
    if not hasattr(native, "iloc"):
        names = frame.columns
        return frame.with_columns(
            nw.new_series(names[column], zeros, backend=frame.implementation) for column in ignored
        )

    is_sparse = all(getattr(dtype, "fill_value", None) == 0 for dtype in np.delete(native.dtypes.to_numpy(), ignored))
    filler = nw.get_native_namespace(frame).arrays.SparseArray(zeros, fill_value=0) if is_sparse else zeros
    native = native.copy(deep=False)
    for column in ignored:
        native.isetitem(column, filler)
    return nw.from_native(native, eager_only=True)


def zeroed_matrix(X: Any, ignored: Sequence[int]) -> Any:
    """Return a copy of an array or a sparse matrix with zeros in these columns. That of a memory map is on disk."""
    if not ignored:
        return X
    if sparse.issparse(X):
        matrix = sparse.csr_matrix(X, copy=True)
        matrix.data[np.isin(matrix.indices, ignored)] = 0
        matrix.eliminate_zeros()
        return matrix
    if not isinstance(X, np.memmap) or not len(X):
        array = X.copy(order="K")
        array[:, list(ignored)] = np.zeros((), X.dtype)
        return array

    with tempfile.TemporaryFile(prefix="gradselect-") as file:  # it has no name, and lasts as long as the map does
        mapped = np.memmap(file, X.dtype, "w+", shape=X.shape)
    for rows in spans(len(X), BLOCK_VALUES // X.shape[1]):
        mapped[rows] = zeroed_matrix(np.asarray(X[rows]), ignored)
    return mapped


def as_unchecked_matrix(X: Any) -> Any:
    """Return a matrix, a tensor or a list of rows as something with a shape, whatever its cells hold."""
    X = as_numpy(X)
    if isinstance(X, np.ndarray) or sparse.issparse(X):
        return X
    if not isinstance(X, list | tuple) or not all(isinstance(row, list | tuple) for row in X):
        return np.asarray(X)
    if len({len(row) for row in X}) > 1:
        raise ValueError("The rows of X differ in their lengths.")
    cells = np.fromiter((cell for row in X for cell in row), dtype=object)
    return cells.reshape(len(X), -1) if len(X) else cells
