"""A drop-in for NNI's archived ``FeatureGradientSelector``. docs/nni.md says what each argument maps to."""

import inspect
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.transform import WrapperMixin
from gradselect.exceptions import GradSelectWarning

__all__ = ["FeatureGradientSelector"]

# These arguments steer NNI's own method. They are accepted, and a value other than the default gets a warning.
_IGNORED_ARGUMENTS = (
    "order",
    "penalty",
    "init",
    "shuffle",
    "batch_size",
    "target_batch_size",
    "preprocess",
    "soft_grouping",
)
# n_epochs becomes effort = sqrt(n_epochs), up to this, so that a script that asks for many epochs stays quick.
_MAX_EFFORT = 4.0
# This is NNI's default. A script that leaves it there gets gradselect's own choice.
_DEFAULT_LEARNING_RATE = 0.1


class FeatureGradientSelector(WrapperMixin, BaseEstimator):
    """A selector with the arguments and methods of NNI's, so that scripts written for that one keep running.

    It fits a ``GradientFeatureSelector`` with a fixed seed. The method is gradselect's, so the columns and scores
    differ from NNI's. In new code, use ``GradientFeatureSelector`` itself.

    An argument that is marked as ignored gives one warning if it differs from its default.

    Parameters
    ----------
    order : int, default=4
        Ignored.
    penalty : float, default=1
        Ignored.
    n_features : int, optional
        The number of columns to keep. By default the selector chooses it.
    max_features : int, optional
        An upper limit on the number that the selector chooses. It can't go with ``n_features``.
    learning_rate : float, default=0.1
        The size of a training step, up to 1. The default stands for gradselect's ``"auto"``.
    init : str, default="zero"
        Ignored.
    n_epochs : int, default=1
        How long to train. Its square root, up to 4, is gradselect's ``effort``.
    shuffle : bool, default=True
        Ignored.
    batch_size : int, default=1000
        Ignored.
    target_batch_size : int, default=1000
        Ignored.
    max_time : float, default=inf
        A limit on the time for training, in seconds.
    classification : bool, default=True
        Whether the target holds classes. Otherwise it is numeric.
    ordinal : bool, default=False
        Whether the classes are ordered. They must then be numbers, and are fitted by regression.
    balanced : bool, default=True
        Whether each class counts the same, however many rows it has. It has no effect on a regression.
    preprocess : str, default="zscore"
        Ignored: columns are always standardised.
    soft_grouping : bool, default=False
        If true, the ``groups`` of columns are ignored, with a warning.
    verbose : int, default=0
        Any value but 0 shows the progress.
    device : str, default="cpu"
        The torch device to train on.

    Attributes
    ----------
    selected_features_ : ndarray of shape (n_kept,)
        The positions of the kept columns, in the table's order.
    scores_ : ndarray of shape (n_columns,) or None
        Each column's score, where higher is better. It is None before a fit.
    selector_ : GradientFeatureSelector
        The fitted selector inside.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from gradselect.compat import FeatureGradientSelector
    >>> X, y = load_iris(return_X_y=True)
    >>> selector = FeatureGradientSelector(n_features=2).fit(X, y)
    >>> selector.get_selected_features().tolist()
    [2, 3]
    >>> selector.transform(X).shape
    (150, 2)
    """

    _ADOPTED = ("scores_",)

    scores_: Any = None

    def __init__(
        self,
        order: int = 4,
        penalty: float = 1,
        n_features: int | None = None,
        max_features: int | None = None,
        learning_rate: float = 0.1,
        init: str = "zero",
        n_epochs: int = 1,
        shuffle: bool = True,
        batch_size: int = 1000,
        target_batch_size: int = 1000,
        max_time: float = math.inf,
        classification: bool = True,
        ordinal: bool = False,
        balanced: bool = True,
        preprocess: str = "zscore",
        soft_grouping: bool = False,
        verbose: int = 0,
        device: str = "cpu",
    ) -> None:
        self.order = order
        self.penalty = penalty
        self.n_features = n_features
        self.max_features = max_features
        self.learning_rate = learning_rate
        self.init = init
        self.n_epochs = n_epochs
        self.shuffle = shuffle
        self.batch_size = batch_size
        self.target_batch_size = target_batch_size
        self.max_time = max_time
        self.classification = classification
        self.ordinal = ordinal
        self.balanced = balanced
        self.preprocess = preprocess
        self.soft_grouping = soft_grouping
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any, groups: Any = None) -> "FeatureGradientSelector":
        """Rank the columns of ``X``, and choose those to keep.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The table.
        y : array-like of shape (n_rows,)
            The target.
        groups : array-like of shape (n_columns,), optional
            A label for each column, not for each row as in scikit-learn. Columns with one label stay or go together.

        Returns
        -------
        FeatureGradientSelector
            This selector, fitted.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gradselect.compat import FeatureGradientSelector
        >>> X, y = load_iris(return_X_y=True)
        >>> selector = FeatureGradientSelector(n_features=1).fit(X, y, groups=["sepal", "sepal", "petal", "petal"])
        >>> selector.selected_features_.tolist()
        [2, 3]
        """
        selector = self._make_selector(X, groups)
        selector.fit(X, y)
        return self._adopt_within_limit(selector)

    def partial_fit(
        self, X: Any, y: Any, n_classes: int | None = None, groups: Any = None
    ) -> "FeatureGradientSelector":
        """Learn from one more chunk of rows.

        Parameters
        ----------
        X : array-like, sparse matrix or data frame of shape (n_rows, n_columns)
            The chunk. All chunks have the same columns.
        y : array-like of shape (n_rows,)
            The chunk's target.
        n_classes : int, optional
            Ignored, since classes are learned as they come.
        groups : array-like of shape (n_columns,), optional
            As in ``fit``. Only those of the first call count.

        Returns
        -------
        FeatureGradientSelector
            This selector, fitted on the chunks so far.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gradselect.compat import FeatureGradientSelector
        >>> X, y = load_iris(return_X_y=True)
        >>> selector = FeatureGradientSelector(n_features=2)
        >>> selector = selector.partial_fit(X[::2], y[::2]).partial_fit(X[1::2], y[1::2])
        >>> selector.transform(X).shape
        (150, 2)
        """
        selector = getattr(self, "selector_", None)
        if selector is None:
            selector = self._make_selector(X, groups)
        selector.set_params(n_features=self.n_features or "auto")  # max_features may have cut the count last time
        selector.partial_fit(X, y)
        return self._adopt_within_limit(selector)

    def get_selected_features(self) -> np.ndarray:
        """Return the positions of the kept columns.

        Returns
        -------
        ndarray of shape (n_kept,)
            The positions, in the table's order.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gradselect.compat import FeatureGradientSelector
        >>> X, y = load_iris(return_X_y=True)
        >>> FeatureGradientSelector(n_features=2).fit(X, y).get_selected_features().tolist()
        [2, 3]
        """
        check_is_fitted(self)
        return self.selected_features_

    def set_n_features(self, n: int, groups: Any = None) -> "FeatureGradientSelector":
        """Keep another number of columns, without fitting again.

        Parameters
        ----------
        n : int
            The number of columns to keep. It takes the place of ``n_features`` and ``max_features``.
        groups : array-like of shape (n_columns,), optional
            A label for each column. A kept column brings along all others with its label, so more than ``n`` may be
            kept. The groups that ``fit`` was given hold in any case.

        Returns
        -------
        FeatureGradientSelector
            This selector, changed in place.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gradselect.compat import FeatureGradientSelector
        >>> X, y = load_iris(return_X_y=True)
        >>> selector = FeatureGradientSelector(n_features=2).fit(X, y)
        >>> selector.set_n_features(3).transform(X).shape
        (150, 3)
        """
        check_is_fitted(self)
        support = self.selector_.set_n_features(n).get_support()
        if groups is not None and not self.soft_grouping:
            kept_labels = np.asarray(groups)[support]
            support = np.isin(groups, kept_labels)
        self.n_features = n
        self.max_features = None
        self.selected_features_ = np.flatnonzero(support)
        return self

    def set_top_percentile(self, percentile: float, groups: Any = None) -> "FeatureGradientSelector":
        """Keep a share of the columns, without fitting again.

        Parameters
        ----------
        percentile : float
            The share to keep, from 0 to 1 despite its name. The count is rounded down, but is at least 1.
        groups : array-like of shape (n_columns,), optional
            As in ``set_n_features``.

        Returns
        -------
        FeatureGradientSelector
            This selector, changed in place.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from gradselect.compat import FeatureGradientSelector
        >>> X, y = load_iris(return_X_y=True)
        >>> selector = FeatureGradientSelector(n_features=2).fit(X, y)
        >>> selector.set_top_percentile(0.75).transform(X).shape
        (150, 3)
        """
        check_is_fitted(self)
        if not 0 <= percentile <= 1:
            raise ValueError(f"percentile must be a share from 0 to 1, but is {percentile!r}.")
        count = max(int(self.n_features_in_ * percentile), 1)
        return self.set_n_features(count, groups)

    def _output_for(self, X: Any) -> str:
        """Return the kind of table that ``transform`` makes. As in NNI, a pandas frame stays one."""
        return "pandas" if hasattr(X, "iloc") else super()._output_for(X)

    def _make_selector(self, X: Any, groups: Any) -> GradientFeatureSelector:
        """Translate NNI's arguments into an unfitted ``GradientFeatureSelector``."""
        if self.n_features is not None and self.max_features is not None:
            raise ValueError("Give n_features or max_features, not both.")
        self._warn_of_ignored_arguments()
        has_groups = groups is not None and not self.soft_grouping
        has_classes = self.classification and not self.ordinal
        return GradientFeatureSelector(
            self.n_features or "auto",
            task="classification" if has_classes else "regression",
            feature_groups=_columns_of_each_group(X, groups) if has_groups else None,
            class_weight="balanced" if has_classes and self.balanced else None,
            effort=min(math.sqrt(max(self.n_epochs, 1)), _MAX_EFFORT),
            learning_rate="auto" if self.learning_rate == _DEFAULT_LEARNING_RATE else min(self.learning_rate, 1),
            max_time=None if self.max_time == math.inf else self.max_time,
            verbose=1 if self.verbose else 0,
            device=self.device,
            random_state=0,
        )

    def _warn_of_ignored_arguments(self) -> None:
        """Warn of each ignored argument that differs from its default, once in the life of this selector."""
        parameters = inspect.signature(FeatureGradientSelector).parameters
        already_warned = self.__dict__.setdefault("_warned", set())
        for name in _IGNORED_ARGUMENTS:
            if getattr(self, name) != parameters[name].default and name not in already_warned:
                already_warned.add(name)
                warnings.warn(f"{name} has no meaning in gradselect, and is ignored.", GradSelectWarning, stacklevel=4)

    def _adopt_within_limit(self, selector: GradientFeatureSelector) -> "FeatureGradientSelector":
        """Cut a fitted selector's count down to ``max_features``, and take it as ``selector_``."""
        if self.max_features is not None and selector.n_features_ > self.max_features:
            selector.set_n_features(self.max_features)
        self._adopt(selector)
        self.selected_features_ = selector.get_support(indices=True)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_features_)


def _columns_of_each_group(X: Any, groups: Any) -> list[np.ndarray]:
    """Turn NNI's label for each column into gradselect's ``feature_groups``, which list each group's columns."""
    if np.shape(groups) != np.shape(X)[1:]:
        raise ValueError(f"groups must have a label for each of the {np.shape(X)[1]} columns, but has {len(groups)}.")
    labels = np.asarray(groups)
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]
