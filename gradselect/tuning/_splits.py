"""Outer folds, for scoring a selection with the user's own estimator."""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import is_classifier, is_regressor
from sklearn.model_selection import GroupKFold, StratifiedGroupKFold, StratifiedKFold, check_cv
from sklearn.utils import _safe_indexing, indexable

from gradselect._input.frames import as_frame
from gradselect._input.per_row import RECORDS, target_type
from gradselect._targets.classes import Classes
from gradselect._targets.quantities import Quantities


class Part(NamedTuple):
    X: Any
    y: Any
    groups: Any

    def take(self, rows: np.ndarray) -> "Part":
        frame = None if hasattr(self.X, "iloc") else as_frame(self.X)
        X = _safe_indexing(self.X, rows) if frame is None else frame[rows].to_native()
        return Part(X, self.y[rows], None if self.groups is None else self.groups[rows])


def split(estimator: Any, X: Any, y: Any, groups: Any, cv: Any) -> tuple[Part, list[tuple[np.ndarray, np.ndarray]]]:
    """As scikit-learn does, except that a number of folds keeps groups whole."""
    if y is None or isinstance(y, str):
        raise ValueError("This estimator requires y to be passed, but the target y is None or only a column's name.")
    X, y, groups = indexable(X, as_target(y), None if groups is None else np.asarray(groups))
    splitter = check_cv(cv, y, classifier=is_classifier(estimator))
    if groups is not None and (cv is None or isinstance(cv, Integral)):
        splitter = (StratifiedGroupKFold if isinstance(splitter, StratifiedKFold) else GroupKFold)(splitter.n_splits)
    return Part(X.tocsr() if sparse.issparse(X) else X, y, groups), list(splitter.split(X, y, groups))


def as_target(y: Any) -> Any:
    return y.toarray() if sparse.issparse(y) else np.asanyarray(y)


def settle_task(selector: Any, estimator: Any, y: np.ndarray) -> None:
    """The estimator knows what the selector could only guess."""
    if target_type(y) == RECORDS:
        return
    if selector.task == "auto" and is_regressor(estimator):
        selector.task = Quantities.task
    elif selector.task == "auto" and is_classifier(estimator) and y.ndim == 1:
        selector.task = Classes.task
