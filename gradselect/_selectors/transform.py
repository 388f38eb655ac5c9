"""Cutting a table down to the kept columns, without changing a value.

Two mixins give the selectors their methods for this, and ``kept_columns`` does the work. It checks that the table has
the columns of the fit, picks the kept ones, and converts them to the kind of table that was asked for.

The conversion takes care, because the frame libraries turn whole numbers into floats when they stand beside floats or
have missing values. That rounds those beyond 2**53, such as 19-digit identifiers. So we convert as usual, and go a
slower, exact way for the columns that came out that large.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn import get_config
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import assert_all_finite, check_array, get_tags
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.frames import TOO_LONG, as_frame, frame_index
from gradselect._dataset.ignored import as_unchecked_matrix, zeroed_matrix
from gradselect._dataset.per_row import as_numpy
from gradselect._io.loading import is_stream, refuse_other_than_table
from gradselect._io.parquet import ParquetFiles
from gradselect._io.sources import source_for
from gradselect._io.streams import is_path
from gradselect._selectors.export import ExportMixin
from gradselect._selectors.result import Result

# From here on, a float64 can't hold every whole number.
_FIRST_INEXACT = 2**53
# NumPy's letters for the kinds of dtype that are numbers: bool, signed and unsigned integer, and float.
_NUMERIC_KINDS = "biuf"
# An error lists at most this many names of each kind, as scikit-learn's does.
_MAX_LISTED_NAMES = 5


class KeptColumnsMixin(ExportMixin, SelectorMixin):
    """scikit-learn's ``SelectorMixin``, changed to take any of our tables and to leave their values as they are."""

    support_: np.ndarray

    def inverse_transform(self, X: Any) -> Any:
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
        frame = as_frame(X)
        values = _as_matrix(X) if frame is None else _as_output(frame, "default")
        if sparse.issparse(values):
            return super().inverse_transform(values)
        support = self.get_support()
        if values.shape[1] != support.sum():
            raise ValueError(
                f"X has a different shape than during fitting: it has {values.shape[1]} columns, "
                f"and {support.sum()} are kept."
            )
        restored = np.zeros((len(values), len(support)), dtype=values.dtype)
        restored[:, support] = values
        return restored

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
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
            in_other_roles = Result.of(inner_selector(self)).consumed
            input_features = [name for name in input_features if name not in in_other_roles]
        return super().get_feature_names_out(input_features)

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn which tables and targets the selector takes."""
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        tags.target_tags.required = True
        tags.target_tags.multi_output = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class WrapperMixin(KeptColumnsMixin):
    """The base of the *wrappers*, which are the CV selector, the FDR selector and NNI's drop-in.

    A wrapper fits a ``GradientFeatureSelector``, and passes it to ``_adopt``. That inner selector knows the table's
    columns, but the wrapper's own ``get_support`` says which are kept.
    """

    # The inner selector's fitted attributes that ``_adopt`` copies to the wrapper.
    _ADOPTED: ClassVar[tuple[str, ...]] = ()

    selector_: Any

    @property
    def n_features_in_(self) -> int:
        """The number of columns that ``fit`` chose among."""
        return self.selector_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of those columns, if ``X`` had names that were all text."""
        return self.selector_.feature_names_in_

    def transform(self, X: Any) -> Any:
        """Return the kept columns of ``X``, with their values unchanged.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A table with the columns of the fit. Columns that served as the target, weights, groups or timestamps may be
            there or not. It may be in memory, in Parquet files, or lazy, as a DuckDB relation is.

        Returns
        -------
        array, sparse matrix, frame or lazy table of shape (n_rows, n_kept)
            The kept columns, in their original order. A lazy table gives another, and isn't read. Call ``set_output``
            to get a frame in memory.
        """
        check_is_fitted(self)
        if isinstance(X, np.ndarray) and not get_tags(self).input_tags.allow_nan:
            assert_all_finite(X, input_name="X")
        return kept_columns(Result.of(self.selector_), X, self._output_for(X), self.get_support())

    def _output_for(self, X: Any) -> str:
        """Return the kind of table that ``transform`` makes of ``X``, in the words of ``set_output``."""
        return output_choice(self)

    def _adopt(self, selector: Any) -> None:
        """Take this fitted selector, and its attributes, in the place of any earlier one."""
        self.selector_ = selector
        for name in self._ADOPTED:
            self.__dict__.pop(name, None)
            if hasattr(selector, name):
                setattr(self, name, getattr(selector, name))

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn what the wrapper takes. One that has an ``estimator`` takes only what that does."""
        tags = super().__sklearn_tags__()
        estimator = getattr(self, "estimator", None)
        if estimator is None:
            return tags
        of_estimator = get_tags(estimator)
        tags.estimator_type = of_estimator.estimator_type
        tags.target_tags = of_estimator.target_tags
        tags.classifier_tags = of_estimator.classifier_tags
        tags.regressor_tags = of_estimator.regressor_tags
        tags.input_tags.sparse = of_estimator.input_tags.sparse
        tags.input_tags.allow_nan = of_estimator.input_tags.allow_nan
        return tags


def inner_selector(fitted: Any) -> Any:
    """Return the ``GradientFeatureSelector`` inside a fitted wrapper, and any other selector as it is."""
    return getattr(fitted, "selector_", fitted)


def kept_columns(result: Result, X: Any, output: str, support: np.ndarray | None = None) -> Any:
    """Return the user's own values in the kept columns, or in those of the mask ``support``.

    ``output`` is the kind of table to make of a frame or a file, in the words of ``set_output``. By default, the
    object of a source, such as a lazy frame, gives another like it.
    """
    kept = np.flatnonzero(result.support if support is None else support)
    source = source_for(X)
    if source is not None:
        selected = source.select_columns(X, lambda names: _positions(result, names, set(), kept))
        if output == "default":
            return selected
        return _as_output(nw.from_native(source.collect(selected), eager_only=True), output)
    if is_path(X):
        return _kept_of_files(result, ParquetFiles(X), kept, output)
    if is_stream(X):
        raise ValueError(
            "transform takes a table, a lazy table or a Parquet path. Give it a data set's batches one at a time."
        )
    refuse_other_than_table(X)
    frame = as_frame(X)
    if frame is not None:
        return _kept_of_frame(result, frame, kept, output)
    return _kept_of_matrix(result, X, kept)


def check_columns(result: Result, names: Sequence[Any] | None, n_columns: int) -> None:
    """Refuse a table whose number of columns, or whose column names if it has any, aren't those of the fit.

    The wording follows scikit-learn's, which its users know and match on.
    """
    if result.frame_columns is not None and names is not None:
        given = [str(name) for name in names]
        if given != result.frame_columns:
            raise ValueError(_describe_other_names(result.frame_columns, given))
    if n_columns != result.n_columns:
        raise ValueError(
            f"X has {n_columns} features, but GradientFeatureSelector is expecting {result.n_columns} features "
            "as input."
        )


def own_output_setting(estimator: Any) -> str | None:
    """Return what ``set_output`` asked of this estimator, or ``None`` if it wasn't called."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")


def output_choice(estimator: Any) -> str:
    """Return the kind of table that ``set_output``, or else scikit-learn's configuration, asks for."""
    return own_output_setting(estimator) or get_config()["transform_output"]


def _kept_of_files(result: Result, files: ParquetFiles, kept: np.ndarray, output: str) -> Any:
    """Read only the kept columns of Parquet files."""
    names = [files.names[position] for position in _positions(result, files.names, set(), kept)]
    if not len(kept):
        return np.empty((sum(files.row_groups), 0))
    return _as_output(nw.from_native(files.read(names), eager_only=True), output)


def _kept_of_frame(result: Result, frame: nw.DataFrame, kept: np.ndarray, output: str) -> Any:
    """Pick the kept columns of a pandas, polars or pyarrow frame."""
    positions = _positions(result, frame.columns, frame_index(frame), kept)
    if not len(kept):
        return np.empty((len(frame), 0))
    if frame.implementation.is_pandas():  # narwhals can't take all of pandas' column labels
        return _as_output(nw.from_native(frame.to_native().iloc[:, positions], eager_only=True), output)
    return _as_output(frame[:, positions], output)


def _kept_of_matrix(result: Result, X: Any, kept: np.ndarray) -> Any:
    """Pick the kept columns of an array, a sparse matrix or a list of rows."""
    if result.ignored is not None and isinstance(X, list | tuple):  # an ignored cell mustn't decide the array's dtype
        cells = as_unchecked_matrix(X)
        if cells.shape[1:] == (result.n_columns,):
            X = zeroed_matrix(cells, result.ignored.tolist()).tolist()
    values = _as_matrix(X)
    check_columns(result, None, values.shape[1])
    if isinstance(X, np.ma.MaskedArray):  # it keeps its mask
        return X[:, kept]
    if sparse.issparse(values) and values.format not in ("csr", "csc"):  # not all the others can be indexed
        values = values.tocsr()
    return values[:, kept]


def _as_matrix(X: Any) -> Any:
    """Return an array, a sparse matrix or a list of rows as a checked matrix of the same values."""
    values = check_array(as_numpy(X), dtype=None, accept_sparse=True, ensure_all_finite=False, input_name="X")
    if isinstance(X, list | tuple) and _may_be_rounded(values).any():
        return np.array(X, dtype=object)
    return values


def _positions(result: Result, names: Sequence[Any], index_names: set[Any], kept: np.ndarray) -> list[int]:
    """Return the positions of the kept columns in a table with these column names.

    The table must have the columns of the fit, or exactly the kept ones in any order. Columns that served in another
    role, such as the target, and those that hold a frame's index, are passed over. If the table is a matrix, its
    ``names`` are a range, and only their number must match.
    """
    if isinstance(names, range):
        check_columns(result, None, len(names))
        return kept.tolist()

    fitted = result.frame_columns or []
    passed_over = {*result.consumed, *(index_names - set(fitted))}
    positions = [position for position, name in enumerate(names) if name not in passed_over]

    may_hold_only_kept = len(positions) == len(kept) < len(fitted)
    if may_hold_only_kept:
        by_name = {str(names[position]): position for position in positions}
        kept_names = [fitted[column] for column in kept]
        if set(by_name) == set(kept_names):
            return [by_name[name] for name in kept_names]

    check_columns(result, [names[position] for position in positions], len(positions))
    return [positions[column] for column in kept]


def _describe_other_names(fitted: list[str], given: list[str]) -> str:
    """Say how the given names differ from those of the fit, in scikit-learn's words."""
    unseen = sorted(set(given) - set(fitted))
    missing = sorted(set(fitted) - set(given))
    lines = ["The feature names should match those that were passed during fit."]
    if unseen:
        lines.append("Feature names unseen at fit time:")
        lines += [f"- {name}" for name in unseen[:_MAX_LISTED_NAMES]]
    if missing:
        lines.append("Feature names seen at fit time, yet now missing:")
        lines += [f"- {name}" for name in missing[:_MAX_LISTED_NAMES]]
    if not unseen and not missing:
        lines.append("Feature names must be in the same order as they were in fit.")
    return "\n".join(lines) + "\n"


def _as_output(frame: nw.DataFrame, output: str) -> Any:
    """Return the frame's values as a "pandas" or "polars" frame, or else as an array or a sparse matrix."""
    if output == "pandas":
        return _as_pandas(frame)
    if output == "polars":
        return frame.to_polars()
    if frame.implementation.is_pandas():
        return _matrix_of_pandas(frame.to_native())
    return _matrix_of_columnar(frame)


def _may_be_rounded(values: Any) -> np.ndarray:
    """Return a mask of the matrix's columns that hold a float too large to tell neighbouring whole numbers apart."""
    if values.dtype.kind != "f":
        return np.zeros(values.shape[1], dtype=bool)
    if sparse.issparse(values):
        entries = values.tocoo()
        is_large = np.abs(entries.data) >= np.float64(_FIRST_INEXACT)
        return np.isin(np.arange(values.shape[1]), entries.col[is_large])
    highest = np.fmax.reduce(values, axis=0, initial=0)
    lowest = np.fmin.reduce(values, axis=0, initial=0)
    return np.maximum(highest, -lowest).astype(np.float64) >= _FIRST_INEXACT


def _as_pandas(frame: nw.DataFrame) -> Any:
    """Convert any frame to pandas. Large whole numbers with missing values get pandas' nullable integer types."""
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
    """Convert a pandas frame to an array, or to a sparse matrix if all its columns are sparse."""
    is_sparse = all(getattr(dtype, "fill_value", None) == 0 for dtype in native.dtypes)
    if is_sparse:
        values = native.sparse.to_coo().tocsr()
    else:
        values = native.to_numpy()
        if values.dtype == object and all(dtype.kind in _NUMERIC_KINDS for dtype in native.dtypes):
            values = native.to_numpy(dtype=np.float64, na_value=np.nan)

    exact = {}
    for column in np.flatnonzero(_may_be_rounded(values)).tolist():
        series = native.iloc[:, column]
        if series.dtype.kind != "f":
            exact[column] = series.astype(object).to_numpy(na_value=np.nan)
    return _with_exact_columns(values, exact)


def _matrix_of_columnar(frame: nw.DataFrame) -> np.ndarray:
    """Convert a polars frame or a pyarrow table to an array."""
    series = list(frame.iter_columns())
    columns = [np.asarray(one.to_list() if one.dtype in TOO_LONG else one.to_numpy()) for one in series]
    if not all(column.dtype.kind in _NUMERIC_KINDS for column in columns):
        return np.column_stack([_as_objects(one) for one in series])

    values = np.column_stack(columns)
    exact = {}
    for column in np.flatnonzero(_may_be_rounded(values)).tolist():
        if not series[column].dtype.is_float():
            exact[column] = [np.nan if cell is None else cell for cell in series[column].to_list()]
    return _with_exact_columns(values, exact)


def _as_objects(series: Any) -> np.ndarray:
    """Return the cells as Python's objects. Its own dates lack nanoseconds, so pyarrow gives those as pandas' types."""
    has_nanoseconds = getattr(series.dtype, "time_unit", None) == "ns"
    cells = series.to_arrow().to_pylist() if has_nanoseconds else series.to_list()
    return np.fromiter(cells, dtype=object, count=len(cells))


def _with_exact_columns(values: Any, exact: dict[int, Any]) -> Any:
    """Replace the matrix's rounded columns with their ``exact`` cells. That takes an array of objects."""
    if not exact:
        return values
    objects = (values.toarray() if sparse.issparse(values) else values).astype(object)
    for column, cells in exact.items():
        objects[:, column] = np.array(cells, dtype=object)
    return objects
