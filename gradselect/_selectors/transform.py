"""Cutting a table down to the kept columns, and checking first that it has the columns of the fit."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.frames import TOO_LONG, as_frame, frame_index
from gradselect._dataset.per_row import as_numpy
from gradselect._io.loading import is_stream
from gradselect._io.parquet_files import ParquetFiles
from gradselect._io.streams import is_path
from gradselect._selectors.result import Result

# Turning a frame into an array, or into another library's frame, without changing a value.
#
# The libraries turn whole numbers into floats when they stand beside floats or have gaps. That rounds those beyond
# 2**53, such as 19-digit identifiers. So we convert as usual, and go a slower way for columns that came out that large.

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


def check_columns(result: Result, names: Sequence[Any] | None, width: int) -> None:
    """The wording follows scikit-learn's, which its users know and match on."""
    fitted, given = result.frame_columns, None if names is None else [str(name) for name in names]
    if fitted is not None and given is not None and given != fitted:
        unseen, missing = sorted(set(given) - set(fitted)), sorted(set(fitted) - set(given))
        lines = ["The feature names should match those that were passed during fit."]
        if unseen:
            lines += ["Feature names unseen at fit time:", *(f"- {name}" for name in unseen[:5])]
        if missing:
            lines += ["Feature names seen at fit time, yet now missing:", *(f"- {name}" for name in missing[:5])]
        if not unseen and not missing:
            lines.append("Feature names must be in the same order as they were in fit.")
        raise ValueError("\n".join(lines) + "\n")
    if width != result.n_columns:
        raise ValueError(
            f"X has {width} features, but GradientFeatureSelector is expecting {result.n_columns} features as input."
        )


def output_of(estimator: Any) -> str | None:
    """What ``set_output`` asked for."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")


def output_choice(estimator: Any) -> str:
    """What ``set_output``, or else scikit-learn's configuration, asks for."""
    return output_of(estimator) or get_config()["transform_output"]


def kept_columns(result: Result, X: Any, output: str, support: np.ndarray | None = None) -> Any:
    """Return the user's own values in the kept columns, or in those of ``support``, as the ``output`` asks."""
    kept = np.flatnonzero(result.support if support is None else support)
    if is_path(X):
        files = ParquetFiles(X)
        names = [files.names[column] for column in _positions(result, files.names, set(), kept)]
        if not len(kept):
            return np.empty((sum(files.row_groups), 0))
        return converted(nw.from_native(files.read(names), eager_only=True), output)
    if is_stream(X):
        raise ValueError("transform takes a table or a Parquet path. Give it a data set's batches one at a time.")
    frame = as_frame(X)
    if frame is not None:
        columns = _positions(result, frame.columns, frame_index(frame), kept)
        if not len(kept):
            return np.empty((len(frame), 0))
        if frame.implementation.is_pandas():  # narwhals can't take all of pandas' column labels
            return converted(nw.from_native(frame.to_native().iloc[:, columns], eager_only=True), output)
        return converted(frame[:, columns], output)
    values = _as_matrix(X)
    check_columns(result, None, values.shape[1])
    if sparse.issparse(values) and values.format not in ("csr", "csc"):
        values = values.tocsr()
    if isinstance(X, np.ma.MaskedArray):
        return X[:, kept]
    return values[:, kept]


def _as_matrix(X: Any) -> Any:
    """Return an array, a sparse matrix or a list of rows as a checked matrix of the same values."""
    values = check_array(as_numpy(X), dtype=None, accept_sparse=True, ensure_all_finite=False, input_name="X")
    if isinstance(X, list | tuple) and may_be_rounded(values).any():
        return np.array(X, dtype=object)
    return values


def _positions(result: Result, names: Sequence[Any], index: set[Any], kept: np.ndarray) -> list[int]:
    """Where the kept columns are in a table that has the columns of the fit, or exactly the kept ones."""
    fitted = result.frame_columns or []
    left_out = {*result.consumed, *(index - set(fitted))}
    places = [position for position, name in enumerate(names) if name not in left_out]
    if len(places) == len(kept) < len(fitted):
        given = {str(names[position]): position for position in places}
        if set(given) == {fitted[column] for column in kept}:
            return [given[fitted[column]] for column in kept]
    check_columns(result, [names[position] for position in places], len(places))
    return [places[column] for column in kept]


def restored_columns(selector: Any, X: Any) -> Any:
    """Put the kept columns back in their places, with zeros in the others, and change none of their values."""
    frame = as_frame(X)
    values = _as_matrix(X) if frame is None else converted(frame, "default")
    if sparse.issparse(values):
        return SelectorMixin.inverse_transform(selector, values)
    support = selector.get_support()
    if values.shape[1] != support.sum():
        raise ValueError(
            f"X has a different shape than during fitting: it has {values.shape[1]} columns, "
            f"and {support.sum()} are kept."
        )
    restored = np.zeros((len(values), len(support)), dtype=values.dtype)
    restored[:, support] = values
    return restored


class NamesMixin:
    """The methods in which all our selectors differ from scikit-learn's ``SelectorMixin``. List it before that."""

    def inverse_transform(self: Any, X: Any) -> Any:
        """Put the kept columns back in their places among all columns.

        Parameters
        ----------
        X : table of shape (n_rows, n_kept)
            The kept columns, as ``transform`` returns them.

        Returns
        -------
        array or sparse matrix of shape (n_rows, n_columns)
            The same values, with zeros in the columns that were dropped.
        """
        return restored_columns(self, X)

    def get_feature_names_out(self: Any, input_features: Any = None) -> np.ndarray:
        """Return the names of the kept columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of all columns. Those that served as the target, weights, groups or timestamps may be among them.
            By default they are ``feature_names_in_``, or else x0, x1 and so on.

        Returns
        -------
        ndarray of str, shape (n_kept,)
            The names, in the order of the columns that ``transform`` returns.
        """
        check_is_fitted(self)
        if input_features is not None:
            consumed = Result.of(getattr(self, "selector_", self)).consumed
            input_features = [name for name in input_features if name not in consumed]
        return SelectorMixin.get_feature_names_out(self, input_features)
