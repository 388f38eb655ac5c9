"""Choosing the count for the user's own estimator and scorer."""

import math
from collections.abc import Callable, Sequence
from copy import copy
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone
from sklearn.feature_selection import SelectorMixin
from sklearn.metrics import check_scoring
from sklearn.utils import assert_all_finite, get_tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import check_is_fitted

from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._estimator.transform import kept_columns, output_choice
from gradselect.tuning._reporters import as_float
from gradselect.tuning._splits import Part, as_target, settle_task, split

# Counts lie close where a column matters most and a fit costs least. Beyond these they grow fourfold.
_SMALL_COUNTS, _FIRST_COUNT = (1, 2, 3, 4, 6, 8, 11, 15, 20, 32, 64), 32
_SHARED = ("n_features_in_", "feature_names_in_", "ranking_", "scores_", "support_", "n_features_")


def _delegated(name: str) -> Any:
    def method(self: Any, X: Any) -> Any:
        check_is_fitted(self)
        return getattr(self.estimator_, name)(self.selector_.transform(X))

    method.__name__, method.__doc__ = name, f"The fitted estimator's ``{name}`` on the kept columns."
    return available_if(lambda self: hasattr(getattr(self, "estimator_", self.estimator), name))(method)


class GradientFeatureSelectorCV(SelectorMixin, MetaEstimatorMixin, BaseEstimator):
    """Keep the number of columns with which an estimator cross-validates best, as ``RFECV`` does.

    Each fold is ranked once, on its training rows, and that ranking answers every count.

    Parameters
    ----------
    estimator : estimator
        Any classifier or regressor; it needs no importances.
    selector : GradientFeatureSelector, optional
        Its settings are used for the rankings, except ``n_features``.
    counts : list of int, optional
        The counts to try. By default the search starts at 32, and goes up and down until the score falls.
    min_features_to_select : int, default=1
    cv, scoring, n_jobs
        As in ``RFECV``. With ``groups``, a number of folds keeps them whole.
    random_state : int, optional
        Replaces the selector's.

    Attributes
    ----------
    cv_results_ : dict of ndarray
        For each count tried, ascending: ``n_features``, ``mean_test_score``, ``std_test_score``, ``split0_test_score``…
    selector_, estimator_
        Both fitted on all rows.
    ranking_, scores_, support_, n_features_, n_features_in_, feature_names_in_
        The selector's.
    """

    def __init__(
        self,
        estimator: Any,
        *,
        selector: GradientFeatureSelector | None = None,
        counts: Sequence[int] | None = None,
        min_features_to_select: int = 1,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.selector = selector
        self.counts = counts
        self.min_features_to_select = min_features_to_select
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> "GradientFeatureSelectorCV":
        given = [self.min_features_to_select, *([1] if self.counts is None else self.counts)]
        if len(given) < 2 or not all(isinstance(count, Integral) and count >= 1 for count in given):
            raise ValueError(f"counts and min_features_to_select must be counts of at least 1, but hold {given}.")
        template = clone(self.selector or GradientFeatureSelector()).set_params(n_features=1.0)
        if self.random_state is not None:
            template.random_state = self.random_state
        settle_task(template, self.estimator, as_target(y))
        selector = clone(template).fit(X, y, groups=groups)  # first, so that errors name the user's own rows
        data, folds = split(self.estimator, X, y, groups, self.cv)
        scorer = check_scoring(self.estimator, self.scoring)

        with Parallel(self.n_jobs) as parallel:
            rankings = parallel(delayed(_rank)(template, data, train) for train, _ in folds)
            scores: dict[int, np.ndarray] = {}

            def measure(count: int) -> np.ndarray:
                if count in scores:
                    return scores[count]
                jobs = zip(rankings, folds, strict=True)
                found = parallel(
                    delayed(_score)(self.estimator, scorer, ranked, count, data, fold) for ranked, fold in jobs
                )
                return scores.setdefault(count, np.array(found))

            width, least = selector.n_features_in_, max(self.min_features_to_select, selector._n_always_kept)
            counts = np.unique(np.clip(_usual_counts(width) if self.counts is None else self.counts, least, width))
            _climb(counts.tolist(), measure, exhaustive=self.counts is not None or width <= _FIRST_COUNT)

        tried = sorted(scores)
        table = np.array([scores[count] for count in tried])
        means = table.mean(axis=1)
        if not np.isfinite(means).any():
            raise ValueError("Every count scored NaN in some fold, so none can be chosen. Check scoring and cv.")
        selector.set_n_features(tried[int(np.argmax(np.where(np.isfinite(means), means, -np.inf)))])
        self.estimator_ = clone(self.estimator).fit(selector.transform(X), data.y)
        self.selector_ = selector
        self.cv_results_ = {
            "n_features": np.array(tried),
            "mean_test_score": means,
            "std_test_score": table.std(axis=1),
        }
        self.cv_results_ |= {f"split{number}_test_score": column for number, column in enumerate(table.T)}
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__.update({name: value for name, value in vars(selector).items() if name in _SHARED})
        return self

    def transform(self, X: Any) -> Any:
        check_is_fitted(self)
        if isinstance(X, np.ndarray) and not get_tags(self).input_tags.allow_nan:
            assert_all_finite(X, input_name="X")
        return kept_columns(self.selector_, X, output_choice(self))

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")

    def score(self, X: Any, y: Any, **arguments: Any) -> float:
        check_is_fitted(self)
        return self.estimator_.score(self.selector_.transform(X), y, **arguments)

    @property
    def classes_(self) -> np.ndarray:
        return self.estimator_.classes_

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags, inner = super().__sklearn_tags__(), get_tags(self.estimator)
        tags.estimator_type, tags.target_tags = inner.estimator_type, inner.target_tags
        tags.classifier_tags, tags.regressor_tags = inner.classifier_tags, inner.regressor_tags
        tags.input_tags.sparse, tags.input_tags.allow_nan = inner.input_tags.sparse, inner.input_tags.allow_nan
        return tags


def _usual_counts(width: int) -> list[int]:
    """The last is the whole width; or in a wide table, a count above a quarter of it, which spares the dearest fit."""
    large = [_SMALL_COUNTS[-1] * 4**power for power in range(1, 12) if _SMALL_COUNTS[-1] * 4**power <= width]
    return [*_SMALL_COUNTS, *(large or [width])]


def _climb(counts: list[int], measure: Callable[[int], np.ndarray], exhaustive: bool) -> None:
    """Go up from the first count, then down, each time until one falls a standard error short of the best so far."""
    best = -math.inf
    start = min(int(np.searchsorted(counts, _FIRST_COUNT)), len(counts) - 1)
    for leg in (counts[start:], counts[start::-1]):
        for count in leg:
            scores = measure(count)
            if np.isfinite(scores).all():
                if not exhaustive and scores.mean() + scores.std() / math.sqrt(len(scores)) < best:
                    break
                best = max(best, scores.mean())


def _rank(template: GradientFeatureSelector, data: Part, rows: np.ndarray) -> GradientFeatureSelector:
    part = data.take(rows)
    return clone(template).fit(part.X, part.y, groups=part.groups)


def _score(estimator: Any, scorer: Any, ranked: GradientFeatureSelector, count: int, data: Part, fold: Any) -> float:
    selector, (train, test) = copy(ranked).set_n_features(count), map(data.take, fold)
    model = clone(estimator).fit(selector.transform(train.X), train.y)
    return as_float(scorer(model, selector.transform(test.X), test.y))
