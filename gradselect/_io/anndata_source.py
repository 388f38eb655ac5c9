"""AnnData, the table of single-cell biology, in memory or backed by a file.

As in scanpy, the columns are the genes of ``X``, named by ``var_names``. The target, weights, groups and timestamps may
name columns of ``obs``. A sparse matrix stays sparse throughout.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import names_in
from gradselect._dataset.source import spans
from gradselect._io.sources import ColumnChooser, ReadRequest, TableInMemory, is_instance_of
from gradselect._io.streams import RowArguments, Stream

# A chunk of a backed matrix has this many cells of the table, so it takes at most 64 MiB in float32, if it is dense.
_CHUNK_VALUES = 1 << 24


def recognises(X: Any) -> bool:
    """Tell whether ``X`` is an AnnData object."""
    return is_instance_of(X, "anndata", "AnnData")


def is_streamed(X: Any) -> bool:
    """Tell whether the matrix lies in a file that can be read a few rows at a time.

    A view's rows, and a matrix that is stored gene by gene, can only be read at once.
    """
    return bool(X.isbacked) and not X.is_view and getattr(X.X, "format", None) != "csc"


def open_rows(X: Any, request: ReadRequest) -> Stream | TableInMemory:
    """Open the matrix, with the values that the row arguments name in ``obs``."""
    if not X.var_names.is_unique:
        repeated = X.var_names[X.var_names.duplicated()][0]
        raise ValueError(f"var_names has {repeated!r} more than once. Call var_names_make_unique() first.")
    arguments = request.row_arguments._asdict()
    row_arguments = RowArguments(**{name: _from_obs(X.obs, name, value) for name, value in arguments.items()})
    if is_streamed(X):
        return _BackedStream(X, replace(request, row_arguments=row_arguments))
    return TableInMemory(_matrix_of(X), row_arguments, list(X.var_names))


def select_columns(X: Any, choose: ColumnChooser) -> Any:
    """Return the kept genes with all their annotations: a copy, or of a backed object a view that reads nothing."""
    positions = choose(list(X.var_names))
    if X.isbacked and not X.is_view:
        return X[:, positions]
    in_memory = X.to_memory() if X.isbacked else X  # a backed view can have no view of its own
    return in_memory[:, positions].copy()


def collect(X: Any) -> pd.DataFrame:
    """Return the kept genes as a frame."""
    matrix = _matrix_of(X)
    return pd.DataFrame(matrix.toarray() if sparse.issparse(matrix) else matrix, X.obs_names, X.var_names)


class _BackedStream(Stream):
    """The rows of a backed matrix, a chunk at a time. The request has the row arguments' values for all rows."""

    def __init__(self, adata: Any, request: ReadRequest) -> None:
        self._adata = adata
        self._request = request

    def chunks(self) -> Iterator[Dataset]:
        """Yield all rows. A chunk of a sparse matrix is sparse."""
        n_rows, n_columns = self._adata.shape
        names = list(self._adata.var_names)
        for rows in spans(n_rows, max(_CHUNK_VALUES // max(n_columns, 1), 1)):
            row_arguments = RowArguments(*(_rows_of(values, rows) for values in self._request.row_arguments))
            request = replace(self._request, row_arguments=row_arguments)
            yield request.check(self._adata.X[rows], names, start=rows.start)


def _matrix_of(adata: Any) -> Any:
    """Return ``X`` in memory, as a plain array or sparse matrix."""
    matrix = adata.X
    if matrix is None:
        raise ValueError(
            "This AnnData object has no X. Set it to one of its layers, as in adata.X = adata.layers[name]."
        )
    if hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()
    return sparse.csr_matrix(matrix) if sparse.issparse(matrix) else np.asarray(matrix)


def _from_obs(obs: pd.DataFrame, name: str, argument: Any) -> Any:
    """Return the columns of ``obs`` that a row argument names, or else the argument, if it has a value for each row."""
    columns = names_in(argument, list(obs.columns), len(obs))
    for column in columns:
        if column not in obs.columns:
            raise ValueError(f"{name} names {column!r}, which isn't in obs. Its first are {list(obs.columns[:10])}.")
    if columns:
        return obs[columns] if len(columns) > 1 else obs[columns[0]]
    if argument is not None and np.ndim(argument) and len(argument) != len(obs):
        raise ValueError(f"X has {len(obs)} rows but {name} has {len(argument)}.")
    return argument


def _rows_of(values: Any, rows: slice) -> Any:
    if values is None or not np.ndim(values):
        return values
    return values.iloc[rows] if hasattr(values, "iloc") else values[rows]
