"""Choosing the count for the user's own estimator and scorer."""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._dataset.raw import RawData
from gradselect._selectors.cross_validation import CVSetup, over_folds, settle_task
from gradselect._selectors.narrowing import for_model, on_columns
from gradselect._selectors.result import Result
from gradselect._selectors.routing import WEIGHTS, fit_on, refuse_private, warn_of_lost_weights
from gradselect._selectors.scoring import (
    SCORE,
    default_scoring,
    fit_and_score,
    make_scorers,
    metric_name,
    named_scorers,
)
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.wrapper import WrapperMixin
from gradselect._utils import archive
from gradselect._utils.migrations import upgrade_pickled_cv_selector
from gradselect.exceptions import LeakWarning, TimeOrderWarning

# Scoring the user's estimator with a fold's best columns, and putting all such scores in a table.

Scores = dict[str, float]  # of one model on one fold, by the scorer's name; the first decides


@dataclass(frozen=True)
class CountScorer:
    """Scores a count of columns on a fold that is already ranked."""

    owner: Any  # the CV selector, whose estimator and set_output hold
    everything: RawData
    scorers: Mapping[str, Any]
    is_candidate: np.ndarray  # the estimator never sees an identifier, through which it could leak

    def __call__(self, count: int, ranked_fold: tuple[GradientFeatureSelector, Fold]) -> Scores:
        ranked, fold = ranked_fold
        selector = copy(ranked).set_n_features(count)
        support = selector.support_ & self.is_candidate
        parts = [self.everything.take(rows) for rows in fold]
        model, (train, test) = on_columns(self.owner.estimator, Result.of(selector), support, *parts, owner=self.owner)
        return fit_and_score(model, train, test, self.scorers)


def deciding(scores: Scores) -> float:
    return next(iter(scores.values()))


def tabulated(scores: list[list[Scores]]) -> dict[str, np.ndarray]:
    """Return each count's and fold's scores under ``GridSearchCV``'s keys. "score" is the one that decides."""
    results: dict[str, np.ndarray] = {}
    for name in dict.fromkeys([SCORE, *scores[0][0]]):
        table = np.array([[fold.get(name, deciding(fold)) for fold in folds] for folds in scores])
        results[f"mean_test_{name}"] = table.mean(axis=1)
        results[f"std_test_{name}"] = table.std(axis=1)
        results |= {f"split{number}_test_{name}": column for number, column in enumerate(table.T)}
    return results


# Counts lie close where a column matters most and a fit costs least. Beyond these they grow fourfold.
_SMALL_COUNTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 32, 64)
# The search starts at this count. In a table that is no wider, it tries them all.
_FIRST_COUNT = 32
# Mean scores that differ by less than this share are equal but for rounding, as AUCs on few rows often are.
_ROUNDING = 1e-12
# The fitted attributes that are saved beside the inner selector.
_RESULTS = ("cv_results_", "all_columns_results_")


def _delegated(name: str) -> Any:
    """Return a method that calls the fitted estimator's, and exists only if that does."""

    def method(self: Any, X: Any) -> Any:
        return getattr(self._model(), name)(for_model(Result.of(self.selector_), X, self.estimator, self))

    def is_offered(self: Any) -> bool:
        return self.estimator is None or hasattr(getattr(self, "estimator_", self.estimator), name)

    method.__name__ = name
    method.__doc__ = f"""Call the fitted estimator's ``{name}`` on the kept columns.

    Parameters
    ----------
    X : table of shape (n_rows, n_columns)
        A table with all columns of the fit.

    Returns
    -------
    ndarray
        What the estimator's method returns, with an entry for each row.
    """
    return available_if(is_offered)(method)


class GradientFeatureSelectorCV(WrapperMixin, MetaEstimatorMixin, BaseEstimator):
    """Keep the number of columns with which your own estimator cross-validates best.

    This does the job of scikit-learn's ``RFECV``. The columns are ranked once in each fold, on its training rows. The
    estimator is then fitted on the best few, for several counts, and scored on the fold's test rows. At the end, the
    selector and the estimator are fitted on all rows, so that this object can both transform and predict.

    Parameters
    ----------
    estimator : estimator
        Any classifier, regressor or pipeline. It needs no importances or coefficients. Arguments that refer to columns,
        such as ``monotonic_cst`` or those of a ``ColumnTransformer``, are cut down to the kept columns for you.
    selector : GradientFeatureSelector, default=None
        An unfitted selector whose settings are used for the rankings. Its ``n_features`` is ignored.
    counts : list of int, default=None
        The numbers of columns to try. By default the search starts at 32, and goes up and down until the score falls.
    min_features_to_select : int, default=1
        The fewest columns that may be kept.
    tolerance : float, default=0.0
        How much score you would give up for fewer columns, in the metric's own unit. The smallest count whose mean
        score is within this of the best is kept.
    score_all : bool, default=False
        Whether to cross-validate the estimator on all columns too, for ``all_columns_results_``.
    cv : int, splitter or list of splits, default=None
        The folds; ``None`` means 5. A number gives shuffled, stratified folds that keep each subject's rows, and the
        copies of a row, together. If the rows have times, each fold tests on later rows than it trains on.
    scoring : str, callable, list or dict, default=None
        The metric, as in scikit-learn. Of several, the first decides. By default it is the estimator's own ``score``,
        but AUC replaces accuracy if one class has over twice the rows of another.
    n_jobs : int, default=None
        The number of folds to run at once. ``None`` means one, and -1 means one for each processor.
    random_state : int, default=None
        Seeds the rankings and the folds, in place of the selector's ``random_state``. If neither is given, the folds
        are still the same in every fit.

    Attributes
    ----------
    cv_results_ : dict of ndarray
        The scores of each count that was tried, from the smallest count up. The keys are ``n_features``,
        ``mean_test_score``, ``std_test_score``, and ``split0_test_score`` and so on for each fold. With several
        metrics, those are of the first, and each metric also has keys with its name in the place of ``score``.
    all_columns_results_ : dict of float
        The same scores for all columns. It exists only with ``score_all=True``.
    selector_ : GradientFeatureSelector
        The selector, fitted on all rows and set to the best count.
    estimator_ : estimator
        The estimator, fitted on all rows and the kept columns.
    ranking_ : ndarray of int, shape (n_columns,)
        The rank of each column, where 1 is the best. Unlike in ``RFECV``, each kept column has a rank of its own.
    scores_ : ndarray of float, shape (n_columns,)
        A weight that falls with the rank, as in :class:`GradientFeatureSelector`.
    losses_ : ndarray of float, shape (n_columns,)
        The share of the target's variance that each column adds to those ranked above it.
    support_ : ndarray of bool, shape (n_columns,)
        Which columns are kept.
    n_features_ : int
        The number of kept columns.
    cost_ : float
        The total price of the kept columns. It exists only if the selector has ``costs``.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from sklearn.linear_model import Ridge
    >>> from gradselect import GradientFeatureSelectorCV
    >>> X, y = make_regression(n_samples=200, n_features=10, n_informative=3, shuffle=False, random_state=0)
    >>> search = GradientFeatureSelectorCV(Ridge(), counts=[1, 3, 10], tolerance=0.01, cv=3, random_state=0).fit(X, y)
    >>> search.get_support(indices=True).tolist()
    [0, 1, 2]
    >>> search.predict(X).shape
    (200,)
    """

    # With metadata routing, weights go wherever they are requested. Folds need the other two in any case.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED, "groups": True, "timestamps": True}

    _ADOPTED = ("ranking_", "scores_", "losses_", "support_", "n_features_", "cost_")

    estimator_: Any

    def __init__(
        self,
        estimator: Any,
        *,
        selector: GradientFeatureSelector | None = None,
        counts: Sequence[int] | None = None,
        min_features_to_select: int = 1,
        tolerance: float = 0.0,
        score_all: bool = False,
        cv: Any = None,
        scoring: Any = None,
        n_jobs: int | None = None,
        random_state: int | None = None,
    ) -> None:
        self.estimator = estimator
        self.selector = selector
        self.counts = counts
        self.min_features_to_select = min_features_to_select
        self.tolerance = tolerance
        self.score_all = score_all
        self.cv = cv
        self.scoring = scoring
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, groups: Any = None, *, sample_weight: Any = None, timestamps: Any = None, **params: Any
    ) -> "GradientFeatureSelectorCV":
        """Rank the columns in each fold, score each count, and fit the selector and the estimator on all rows.

        The weights, groups and timestamps reach the selector, and also the estimator and the scorers if they take them.
        With scikit-learn's metadata routing, those get the weights and any ``params`` only as they request.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            An array, a sparse matrix or a frame, in memory.
        y : array-like of shape (n_rows,) or (n_rows, n_targets), or column names
            The target, or the names of the columns of ``X`` that hold it.
        groups : array-like of shape (n_rows,), column name or False, default=None
            The subject of each row, as in :meth:`GradientFeatureSelector.fit`.
        sample_weight : array-like of shape (n_rows,) or column name, default=None
            The weight of each row.
        timestamps : array-like of shape (n_rows,), column name or False, default=None
            The time of each row, as in :meth:`GradientFeatureSelector.fit`.
        **params : dict
            Other metadata for the estimator, the scorers or the splitter. It needs metadata routing to be enabled.

        Returns
        -------
        self : GradientFeatureSelectorCV
            The fitted selector.
        """
        self._check_arguments()
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        template = self._new_selector(raw)
        setup = CVSetup.read(raw, template, random_state=0 if template.random_state is None else template.random_state)
        folds = setup.folds(self.cv, self._for_splitter(setup, params))
        everything = replace(setup.for_models, metadata={**setup.for_models.metadata, **params})
        scored_rows = setup.scored_rows(everything)
        scorers = make_scorers(self.estimator, self.scoring, scored_rows)
        warn_of_lost_weights(everything.metadata.get(WEIGHTS), [self.estimator], scorers.values())

        selector = clone(template).fit(setup.data)
        setup.pin_task(template)
        given_already = (LeakWarning, TimeOrderWarning)
        ranked = over_folds(partial(_ranked, template, setup.data), folds, self.n_jobs, quiet=given_already)
        results = self._search(selector, CountScorer(self, everything, scorers, setup.is_candidate), ranked)
        selector.set_n_features(self._best_count(results["cv_results_"]))
        if self.scoring is None and is_classifier(self.estimator) and default_scoring(self.estimator, scored_rows):
            metric = metric_name(self.estimator, None, scored_rows)
            note = f"Scored the counts by {metric}, since the classes are uneven. Pass scoring for another metric."
            selector.notes_.append(note)

        with_target = everything if len(setup.with_target) == len(setup.data) else everything.take(setup.with_target)
        model, (kept,) = on_columns(self.estimator, Result.of(selector), selector.support_, with_target, owner=self)
        fit_on(model, kept)
        self.__dict__.pop("all_columns_results_", None)
        self.__dict__.update(results, estimator_=model)
        self._adopt(selector)
        return self

    def _check_arguments(self) -> None:
        if self.estimator is None:
            raise ValueError("A saved selector holds no model. Call set_params(estimator=...) before fitting it again.")
        if not (isinstance(self.tolerance, Real) and float(self.tolerance) >= 0):
            raise ValueError(f"tolerance must be a number of 0 or more, but is {self.tolerance!r}.")
        counts = [self.min_features_to_select, *([1] if self.counts is None else self.counts)]
        if len(counts) < 2 or not all(isinstance(count, Integral) and count >= 1 for count in counts):
            raise ValueError(f"counts and min_features_to_select must be counts of at least 1, but hold {counts}.")
        refuse_private("GradientFeatureSelectorCV", self)

    def _new_selector(self, raw: RawData) -> GradientFeatureSelector:
        """Return the unfitted selector that ranks all columns, for the estimator's task."""
        if raw.y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        selector = clone(self.selector or GradientFeatureSelector()).set_params(n_features=1.0)
        if self.random_state is not None:
            selector.random_state = self.random_state
        settle_task(selector, raw, self.estimator)
        return selector

    def _for_splitter(self, setup: CVSetup, params: dict[str, Any]) -> dict[str, Any]:
        """Check the metadata against what is requested, as scikit-learn does, and return the splitter's share."""
        if not get_config()["enable_metadata_routing"]:
            if params:
                raise TypeError(
                    f"fit got {sorted(params)}, which need sklearn.set_config(enable_metadata_routing=True)."
                )
            return {}
        if setup.raw.sample_weight is not None:
            params = params | {WEIGHTS: setup.data.weights}
        return dict(process_routing(self, "fit", **params)["splitter"]["split"]) if params else {}

    def _search(
        self, selector: GradientFeatureSelector, scorer: CountScorer, ranked: list[tuple[Any, Fold]]
    ) -> dict[str, Any]:
        """Score counts until the best is found, and return ``cv_results_`` and any ``all_columns_results_`` by name."""
        scores: dict[int, list[Scores]] = {}

        def measure(count: int) -> np.ndarray:
            if count not in scores:
                scores[count] = over_folds(partial(scorer, count), ranked, self.n_jobs)
            return np.array([deciding(fold) for fold in scores[count]])

        width = _n_before_identifiers(selector.ranking_, scorer.is_candidate)
        least = min(max(self.min_features_to_select, Result.of(selector).n_always_kept), selector.n_features_in_)
        counts = np.unique(
            np.clip(_usual_counts(width) if self.counts is None else self.counts, least, max(width, least))
        )
        _climb(counts.tolist(), measure, self.counts is not None or width <= _FIRST_COUNT, self.tolerance)
        tried = sorted(scores)
        results: dict[str, Any] = {
            "cv_results_": {"n_features": np.array(tried)} | tabulated([scores[count] for count in tried])
        }
        if self.score_all:
            measure(width)
            results["all_columns_results_"] = {name: float(one[0]) for name, one in tabulated([scores[width]]).items()}
        return results

    def _best_count(self, results: dict[str, np.ndarray]) -> int:
        """Return the fewest columns whose mean score is within the tolerance of the best."""
        means = results["mean_test_score"]
        is_defined = np.isfinite(means)
        if not is_defined.any():
            raise ValueError("Every count scored NaN in some fold, so none can be chosen. Check scoring and cv.")
        best = means[is_defined].max()
        is_good_enough = is_defined & (means >= best - self.tolerance - _ROUNDING * abs(best))
        return int(results["n_features"][is_good_enough][0])

    def set_n_features(self, n_features: int | float) -> "GradientFeatureSelectorCV":
        """Keep another number of columns, without ranking again.

        ``estimator_`` was fitted on other columns, so it is removed, and there is no model to predict with until the
        next ``fit``. The ``counts`` parameter becomes this one number, so that the next ``fit`` keeps it.

        Parameters
        ----------
        n_features : int or float
            A count, or a share of all columns.

        Returns
        -------
        self : GradientFeatureSelectorCV
            The selector, with its new ``support_``.
        """
        check_is_fitted(self)
        if isinstance(n_features, str):
            raise ValueError(f"n_features must be a count or a share, but is {n_features!r}. fit chooses one itself.")
        self._adopt(copy(self.selector_).set_n_features(n_features))
        self.counts = [max(self.selector_.n_features_, 1)]
        self.__dict__.pop("estimator_", None)
        return self

    def summary(self) -> Any:
        """Return a table that describes every column, best first.

        Returns
        -------
        pandas.DataFrame
            The table of :meth:`GradientFeatureSelector.summary`.
        """
        check_is_fitted(self)
        return self.selector_.summary()

    def save(self, path: archive.PathLike) -> None:
        """Write the selection and its scores to a file that :func:`gradselect.load` can open.

        The file holds no pickle, and so it doesn't hold the estimator.

        Parameters
        ----------
        path : str or path
            The file. It is written whole or not at all.
        """
        check_is_fitted(self)
        results = {name: getattr(self, name) for name in _RESULTS if hasattr(self, name)}
        self._save(path, "cv", {"results": results})

    @classmethod
    def _restored(cls, selector: GradientFeatureSelector, content: dict[str, Any]) -> "GradientFeatureSelectorCV":
        own = content["cv"]
        restored = cls(None, **cls._saved_arguments(own))
        restored._adopt(selector)
        restored.__dict__.update({name: value for name, value in own["results"].items() if name in _RESULTS})
        return restored

    def _model(self) -> Any:
        check_is_fitted(self)
        if not hasattr(self, "estimator_"):
            raise NotFittedError(
                "There is no model for these columns, as after load or set_n_features. Refit: call fit again (after "
                "load, with set_params(estimator=...) first), or fit a model of your own on transform(X)."
            )
        return self.estimator_

    def get_metadata_routing(self) -> MetadataRouter:
        """Tell scikit-learn where metadata such as ``sample_weight`` may go.

        Returns
        -------
        sklearn.utils.metadata_routing.MetadataRouter
            The routes to the estimator, the splitter and the scorers.
        """

        def calls(*pairs: tuple[str, str]) -> MethodMapping:
            mapping = MethodMapping()
            for caller, callee in pairs:
                mapping.add(caller=caller, callee=callee)
            return mapping

        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        router.add(estimator=self.estimator, method_mapping=calls(("fit", "fit"), ("score", "score")))
        router.add(splitter=self.cv if hasattr(self.cv, "split") else None, method_mapping=calls(("fit", "split")))
        scorers = {f"scorer {name}": scorer for name, scorer in named_scorers(self.estimator, self.scoring).items()}
        return router.add(**scorers, method_mapping=calls(("fit", "score")))

    predict = _delegated("predict")
    predict_proba = _delegated("predict_proba")
    predict_log_proba = _delegated("predict_log_proba")
    decision_function = _delegated("decision_function")

    def score(self, X: Any, y: Any, **arguments: Any) -> float:
        """Return the fitted estimator's own ``score`` on the kept columns.

        Parameters
        ----------
        X : table of shape (n_rows, n_columns)
            A table with all columns of the fit.
        y : array-like of shape (n_rows,) or (n_rows, n_targets)
            The true target.
        **arguments : dict
            Passed on to the estimator's ``score``, such as ``sample_weight``.

        Returns
        -------
        float
            The score. It is the estimator's own metric, whatever ``scoring`` is.
        """
        return self._model().score(for_model(Result.of(self.selector_), X, self.estimator, self), y, **arguments)

    @property
    def notes_(self) -> list[str]:
        """Sentences on what the fit inferred from the data, as in ``GradientFeatureSelector``."""
        return self.selector_.notes_

    @property
    def classes_(self) -> np.ndarray:
        """The class labels of the fitted estimator, if it is a classifier."""
        return self._model().classes_

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle of this or any earlier release."""
        super().__setstate__(upgrade_pickled_cv_selector(state))


def _n_before_identifiers(ranks: np.ndarray, is_candidate: np.ndarray) -> int:
    """Return the greatest count that keeps no identifier. Those rank last, among the constant columns."""
    own_ranks = np.setdiff1d(ranks[~is_candidate], ranks[is_candidate])  # one in a feature group goes with that
    return max(int((ranks < own_ranks.min(initial=len(ranks) + 1)).sum()), 1)


def _usual_counts(width: int) -> list[int]:
    """Return the default counts.

    The last is the whole width. In a wide table it is a count above a quarter of that, which spares the dearest fit.
    """
    large = [_SMALL_COUNTS[-1] * 4**power for power in range(1, 12) if _SMALL_COUNTS[-1] * 4**power <= width]
    return [*_SMALL_COUNTS, *(large or [width])]


def _climb(counts: list[int], measure: Callable[[int], np.ndarray], exhaustive: bool, tolerance: float) -> None:
    """Go up, then down, until a count is a standard error and the tolerance short of the best."""
    best = -math.inf
    start = min(int(np.searchsorted(counts, _FIRST_COUNT)), len(counts) - 1)
    for leg in (counts[start:], counts[start::-1]):
        for count in leg:
            scores = measure(count)
            if np.isfinite(scores).all():
                if not exhaustive and scores.mean() + scores.std() / math.sqrt(len(scores)) + tolerance < best:
                    break
                best = max(best, scores.mean())


def _ranked(template: GradientFeatureSelector, data: Dataset, fold: Fold) -> tuple[GradientFeatureSelector, Fold]:
    return clone(template).fit(data.take(fold[0])), fold
