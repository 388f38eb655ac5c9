"""A drop-in for NNI's archived ``FeatureGradientSelector``. docs/nni.md says what each argument maps to."""

import inspect
import math
import warnings
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.wrapper import WrapperMixin
from gradselect.exceptions import GradSelectWarning

__all__ = ["FeatureGradientSelector"]

_WITHOUT_MEANING = (
    "order",
    "penalty",
    "init",
    "shuffle",
    "batch_size",
    "target_batch_size",
    "preprocess",
    "soft_grouping",
)
_MAX_EFFORT = 4.0


class FeatureGradientSelector(WrapperMixin, BaseEstimator):
    """NNI's arguments and methods, on a ``GradientFeatureSelector``, which is in ``selector_`` after a fit."""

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
        """``groups`` has a label for each column. Columns with one label stay or go together."""
        return self._adopt_within_limit(self._new_selector(X, groups).fit(X, y))

    def partial_fit(
        self, X: Any, y: Any, n_classes: int | None = None, groups: Any = None
    ) -> "FeatureGradientSelector":
        """``n_classes`` isn't needed, and only the first call's ``groups`` counts."""
        selector = getattr(self, "selector_", None) or self._new_selector(X, groups)
        return self._adopt_within_limit(selector.set_params(n_features=self.n_features or "auto").partial_fit(X, y))

    def get_selected_features(self) -> np.ndarray:
        check_is_fitted(self)
        return self.selected_features_

    def set_n_features(self, n: int, groups: Any = None) -> "FeatureGradientSelector":
        """The groups of the fit hold; any given here are kept whole as well."""
        check_is_fitted(self)
        support = self.selector_.set_n_features(n).get_support()
        if groups is not None and not self.soft_grouping:
            support = np.isin(groups, np.asarray(groups)[support])
        self.n_features, self.max_features, self.selected_features_ = n, None, np.flatnonzero(support)
        return self

    def set_top_percentile(self, percentile: float, groups: Any = None) -> "FeatureGradientSelector":
        check_is_fitted(self)
        if not 0 <= percentile <= 1:
            raise ValueError(f"percentile must be a share from 0 to 1, but is {percentile!r}.")
        return self.set_n_features(max(int(self.n_features_in_ * percentile), 1), groups)

    def _output_for(self, X: Any) -> str:
        """As in NNI, a pandas frame stays one."""
        return "pandas" if hasattr(X, "iloc") else super()._output_for(X)

    def _new_selector(self, X: Any, groups: Any) -> GradientFeatureSelector:
        if self.n_features is not None and self.max_features is not None:
            raise ValueError("Give n_features or max_features, not both.")
        self._warn_once()
        members = None
        if groups is not None and not self.soft_grouping:
            if np.shape(groups) != np.shape(X)[1:]:
                raise ValueError(
                    f"groups must have a label for each of the {np.shape(X)[1]} columns, but has {len(groups)}."
                )
            members = [np.flatnonzero(np.asarray(groups) == label) for label in np.unique(groups)]
        classes = self.classification and not self.ordinal
        return GradientFeatureSelector(
            self.n_features or "auto",
            task="classification" if classes else "regression",
            feature_groups=members,
            class_weight="balanced" if classes and self.balanced else None,
            effort=min(math.sqrt(max(self.n_epochs, 1)), _MAX_EFFORT),
            learning_rate="auto" if self.learning_rate == 0.1 else min(self.learning_rate, 1),
            max_time=None if self.max_time == math.inf else self.max_time,
            verbose=int(bool(self.verbose)),
            device=self.device,
            random_state=0,
        )

    def _warn_once(self) -> None:
        defaults, warned = (
            inspect.signature(FeatureGradientSelector).parameters,
            self.__dict__.setdefault("_warned", set()),
        )
        for name in _WITHOUT_MEANING:
            if getattr(self, name) != defaults[name].default and name not in warned:
                warned.add(name)
                warnings.warn(f"{name} has no meaning in gradselect, and is ignored.", GradSelectWarning, stacklevel=4)

    def _adopt_within_limit(self, selector: GradientFeatureSelector) -> "FeatureGradientSelector":
        if self.max_features is not None and selector.n_features_ > self.max_features:
            selector.set_n_features(self.max_features)
        self._adopt(selector)
        self.selected_features_ = selector.get_support(indices=True)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.selected_features_)
