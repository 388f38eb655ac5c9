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

from gradselect._estimator.conversion import converted, may_be_rounded
from gradselect._input.frames import as_frame, frame_index
from gradselect._input.intake import is_stream
from gradselect._input.parquet_files import ParquetFiles
from gradselect._input.per_row import as_numpy
from gradselect._input.streams import is_path


def check_columns(selector: Any, names: Sequence[Any] | None, width: int) -> None:
    """The wording follows scikit-learn's, which its users know and match on."""
    fitted, given = selector._frame_columns, None if names is None else [str(name) for name in names]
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
    if width != selector.n_features_in_:
        raise ValueError(
            f"X has {width} features, but {type(selector).__name__} is expecting {selector.n_features_in_} features "
            "as input."
        )


def output_of(estimator: Any) -> str | None:
    """What ``set_output`` asked for."""
    return getattr(estimator, "_sklearn_output_config", {}).get("transform")


def output_choice(estimator: Any) -> str:
    """What ``set_output``, or else scikit-learn's configuration, asks for."""
    return output_of(estimator) or get_config()["transform_output"]


def kept_columns(selector: Any, X: Any, output: str, support: np.ndarray | None = None) -> Any:
    """Return the user's own values in the kept columns, or in those of ``support``, as the ``output`` asks."""
    kept = np.flatnonzero(selector.support_ if support is None else support)
    if is_path(X):
        files = ParquetFiles(X)
        names = [files.names[column] for column in _positions(selector, files.names, set(), kept)]
        if not len(kept):
            return np.empty((sum(files.row_groups), 0))
        return converted(nw.from_native(files.read(names), eager_only=True), output)
    if is_stream(X):
        raise ValueError("transform takes a table or a Parquet path. Give it a data set's batches one at a time.")
    frame = as_frame(X)
    if frame is not None:
        columns = _positions(selector, frame.columns, frame_index(frame), kept)
        if not len(kept):
            return np.empty((len(frame), 0))
        if frame.implementation.is_pandas():  # narwhals can't take all of pandas' column labels
            return converted(nw.from_native(frame.to_native().iloc[:, columns], eager_only=True), output)
        return converted(frame[:, columns], output)
    values = _as_matrix(X)
    check_columns(selector, None, values.shape[1])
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


def _positions(selector: Any, names: Sequence[Any], index: set[Any], kept: np.ndarray) -> list[int]:
    """Where the kept columns are in a table that has the columns of the fit, or exactly the kept ones."""
    fitted = selector._frame_columns or []
    left_out = {*selector._consumed, *(index - set(fitted))}
    places = [position for position, name in enumerate(names) if name not in left_out]
    if len(places) == len(kept) < len(fitted):
        given = {str(names[position]): position for position in places}
        if set(given) == {fitted[column] for column in kept}:
            return [given[fitted[column]] for column in kept]
    check_columns(selector, [names[position] for position in places], len(places))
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
    """What all selectors do otherwise than scikit-learn's ``SelectorMixin``. It goes before that among the bases."""

    def inverse_transform(self: Any, X: Any) -> Any:
        """Return the kept columns of ``X`` in their places among all columns, with zeros in the others."""
        return restored_columns(self, X)

    def get_feature_names_out(self: Any, input_features: Any = None) -> np.ndarray:
        """The kept columns' names. ``input_features`` may also hold those that ``fit`` took in another role."""
        check_is_fitted(self)
        if input_features is not None:
            consumed = getattr(self, "selector_", self)._consumed
            input_features = [name for name in input_features if name not in consumed]
        return SelectorMixin.get_feature_names_out(self, input_features)
