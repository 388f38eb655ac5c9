"""``GradientFeatureSelectorCV``: choosing the number of columns for the user's own estimator and metric.

Its ``fit`` ranks the columns once in each fold, and a ``_CountScorer`` can then score any count on those folds. Each
count costs a fit of the user's estimator in every fold. So ``_search_counts`` starts in the middle of a short list, and
stops in each direction once the score has clearly fallen.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, NamedTuple

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, MetaEstimatorMixin, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.dependence import Fold
from gradselect._dataset.validation import RawData
from gradselect._selectors.cross_validation import CVSetup, clone_for_fold, over_folds, refuse_stream, set_task_of_model
from gradselect._selectors.drifting import DriftMixin
from gradselect._selectors.explaining import ExplainMixin
from gradselect._selectors.narrowing import narrow_model_and_tables, narrow_table
from gradselect._selectors.result import Result
from gradselect._selectors.routing import WEIGHTS, fit_on, refuse_private, warn_of_lost_weights
from gradselect._selectors.saving import save_wrapper
from gradselect._selectors.scoring import (
    SCORE,
    Scores,
    default_scoring,
    fit_and_score,
    make_scorers,
    metric_name,
    named_scorers,
)
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.transform import WrapperMixin
from gradselect._utils import archive
from gradselect._utils.migrations import upgrade_pickled_cv_selector
from gradselect.exceptions import LeakWarning, TimeOrderWarning

# The fitted attributes that are saved beside the inner selector.
_RESULTS = ("cv_results_", "all_columns_results_")

# The default counts lie close together where one column matters most, and where a fit costs least.
_SMALL_COUNTS = (1, 2, 3, 4, 6, 8, 11, 15, 20, 32, 64)
# Beyond those, each count is this many times the one before.
_GROWTH = 4
# The search starts at this count. In a table that is no wider, it tries every default count.
_FIRST_COUNT = 32
# Mean scores that differ by less than this share are equal but for rounding, as AUCs on few rows often are.
_ROUNDING = 1e-12


def _delegated(name: str) -> Any:
    """Return a method that calls the fitted estimator's method of this name, and exists only if that does."""

    def method(self: Any, X: Any) -> Any:
        return getattr(self._fitted_estimator(), name)(self._for_estimator(X))

    def is_available(self: Any) -> bool:
        if self.estimator is None:  # as after load; a call then explains that there is no model
            return True
        return hasattr(getattr(self, "estimator_", self.estimator), name)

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
    return available_if(is_available)(method)


class GradientFeatureSelectorCV(ExplainMixin, DriftMixin, WrapperMixin, MetaEstimatorMixin, BaseEstimator):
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

    # Under metadata routing, this object always asks for groups and timestamps, since its folds need them. It asks for
    # weights only on behalf of the estimator or the scorers.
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
        refuse_stream(X, "GradientFeatureSelectorCV")
        raw = RawData.of(X, y, sample_weight, groups, timestamps)
        template = self._new_selector(raw)
        seed_of_folds = 0 if template.random_state is None else template.random_state
        setup = CVSetup.read(raw, template, random_state=seed_of_folds)
        folds = setup.folds(self.cv, self._for_splitter(setup, params))
        all_rows = replace(setup.for_models, metadata={**setup.for_models.metadata, **params})
        scored_targets = setup.scored_targets(all_rows)
        scorers = make_scorers(self.estimator, self.scoring, scored_targets)
        warn_of_lost_weights(all_rows.metadata.get(WEIGHTS), [self.estimator], scorers.values())

        # Rank the columns on all rows, and then in each fold. The folds needn't repeat the warnings about the table.
        selector = clone(template).fit(setup.data)
        setup.set_task_of_all_rows(template)
        rank_fold = partial(_rank_fold, template, setup.data)
        ranked_folds = over_folds(rank_fold, folds, self.n_jobs, quiet=(LeakWarning, TimeOrderWarning))

        results = self._search(selector, _CountScorer(self, all_rows, scorers, setup.is_candidate), ranked_folds)
        selector.set_n_features(_best_count(results["cv_results_"], self.tolerance))
        selector.notes_ += self._notes_on_metric(scored_targets)

        self.estimator_ = self._fit_estimator(selector, all_rows, setup.rows_with_target)
        self.__dict__.pop("all_columns_results_", None)
        self.__dict__.update(results)
        self._adopt(selector)
        return self

    def _notes_on_metric(self, scored_targets: RawData) -> list[str]:
        """Return a note if another metric took the place of the estimator's accuracy."""
        if self.scoring is not None or not is_classifier(self.estimator):
            return []
        if default_scoring(self.estimator, scored_targets) is None:
            return []
        metric = metric_name(self.estimator, None, scored_targets)
        return [f"Scored the counts by {metric}, since the classes are uneven. Pass scoring for another metric."]

    def _fit_estimator(self, selector: GradientFeatureSelector, all_rows: RawData, rows_with_target: np.ndarray) -> Any:
        """Return a clone of the estimator, fitted on the kept columns and on the rows that have a target."""
        train = all_rows if len(rows_with_target) == len(all_rows.y) else all_rows.take(rows_with_target)
        model, (train,) = narrow_model_and_tables(self.estimator, Result.of(selector), selector.support_, [train], self)
        fit_on(model, train)
        return model

    def _check_arguments(self) -> None:
        """Refuse invalid arguments, with a message that names them."""
        if self.estimator is None:
            raise ValueError("A saved selector holds no model. Call set_params(estimator=...) before fitting it again.")
        if not (isinstance(self.tolerance, Real) and float(self.tolerance) >= 0):
            raise ValueError(f"tolerance must be a number of 0 or more, but is {self.tolerance!r}.")
        if not isinstance(self.selector, GradientFeatureSelector | None):
            raise ValueError(f"selector must be None or a GradientFeatureSelector, but is {self.selector!r}.")
        if self.counts is not None and not _are_counts(self.counts):
            raise ValueError(f"counts must be None or a list of counts of at least 1, but is {self.counts!r}.")
        least = self.min_features_to_select
        if not _are_counts([least]):
            raise ValueError(f"min_features_to_select must be a count of at least 1, but is {least!r}.")
        refuse_private("GradientFeatureSelectorCV", self)

    def _new_selector(self, raw: RawData) -> GradientFeatureSelector:
        """Return the unfitted selector that ranks all columns, for the estimator's task."""
        if raw.y is None:
            raise ValueError("This estimator requires y to be passed, but the target y is None.")
        selector = clone(self.selector or GradientFeatureSelector()).set_params(n_features=1.0)
        if self.random_state is not None:
            selector.random_state = self.random_state
        set_task_of_model(selector, raw, self.estimator)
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
        if not params:
            return {}
        return dict(process_routing(self, "fit", **params)["splitter"]["split"])

    def _search(
        self, selector: GradientFeatureSelector, scorer: "_CountScorer", ranked_folds: list["_RankedFold"]
    ) -> dict[str, Any]:
        """Score counts until the best is found, and return ``cv_results_`` and any ``all_columns_results_`` by name."""

        def score_count(count: int) -> list[Scores]:
            return over_folds(partial(scorer, count), ranked_folds, self.n_jobs)

        max_count = min(_n_before_identifiers(selector.ranking_, scorer.is_candidate), Result.of(selector).n_allowed)
        min_count = max(self.min_features_to_select, Result.of(selector).n_always_kept)
        min_count = min(min_count, selector.n_features_in_)
        scores = _search_counts(score_count, self.counts, min_count, max_count, self.tolerance)

        tried = sorted(scores)
        results: dict[str, Any] = {}
        results["cv_results_"] = {"n_features": np.array(tried)} | _score_table([scores[count] for count in tried])
        if self.score_all:
            with_all_columns = scores[max_count] if max_count in scores else score_count(max_count)
            table = _score_table([with_all_columns])
            results["all_columns_results_"] = {name: float(values[0]) for name, values in table.items()}
        return results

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
        save_wrapper(self, path, "cv", {"results": results})

    def _restore(self, selector: GradientFeatureSelector, saved: dict[str, Any]) -> "GradientFeatureSelectorCV":
        """Set the fitted attributes, from the inner selector and the results that ``save`` wrote."""
        self._adopt(selector)
        self.__dict__.update({name: value for name, value in saved["results"].items() if name in _RESULTS})
        return self

    def _fitted_estimator(self) -> Any:
        """Return ``estimator_``, or say why there is none."""
        check_is_fitted(self)
        if not hasattr(self, "estimator_"):
            raise NotFittedError(
                "There is no model for these columns, as after load or set_n_features. Refit: call fit again (after "
                "load, with set_params(estimator=...) first), or fit a model of your own on transform(X)."
            )
        return self.estimator_

    def _for_estimator(self, X: Any) -> Any:
        """Return the kept columns of ``X``, as the kind of table that the estimator was fitted on."""
        return narrow_table(Result.of(self.selector_), X, self.estimator, self)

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
        return self._fitted_estimator().score(self._for_estimator(X), y, **arguments)

    @property
    def notes_(self) -> list[str]:
        """Sentences on what the fit inferred from the data, as in ``GradientFeatureSelector``."""
        return self.selector_.notes_

    @property
    def classes_(self) -> np.ndarray:
        """The class labels of the fitted estimator, if it is a classifier."""
        return self._fitted_estimator().classes_

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickle of this or any earlier release."""
        super().__setstate__(upgrade_pickled_cv_selector(state))


class _RankedFold(NamedTuple):
    """A fold, and a selector that was fitted on its training rows."""

    fold: Fold
    selector: GradientFeatureSelector


@dataclass(frozen=True)
class _CountScorer:
    """Fits the user's estimator on the best columns of a fold that is ranked already, and scores it."""

    search: GradientFeatureSelectorCV  # it has the estimator, and says by set_output what kind of table that gets
    all_rows: RawData
    scorers: Mapping[str, Any]
    is_candidate: np.ndarray  # the estimator never sees an identifier, through which it could leak

    def __call__(self, count: int, ranked_fold: _RankedFold) -> Scores:
        """Return the fold's scores with this many columns."""
        n_allowed = Result.of(ranked_fold.selector).n_allowed  # A cap on correlation may allow fewer in this fold.
        selector = copy(ranked_fold.selector).set_n_features(min(count, n_allowed))
        support = selector.support_ & self.is_candidate
        parts = [self.all_rows.take(rows) for rows in ranked_fold.fold]
        estimator = self.search.estimator
        model, (train, test) = narrow_model_and_tables(estimator, Result.of(selector), support, parts, self.search)
        return fit_and_score(model, train, test, self.scorers)


def _are_counts(counts: Any) -> bool:
    """Tell whether this is a list, or the like, of one or more whole numbers of at least 1."""
    if not isinstance(counts, Collection) or not len(counts):
        return False
    return all(isinstance(count, Integral) and int(count) >= 1 for count in counts)


def _rank_fold(template: GradientFeatureSelector, data: Dataset, fold: Fold) -> _RankedFold:
    """Fit a copy of the selector on the fold's training rows."""
    train_rows, _ = fold
    return _RankedFold(fold, clone_for_fold(template).fit(data.take(train_rows)))


def _search_counts(
    score_count: Callable[[int], list[Scores]],
    given_counts: Sequence[int] | None,
    min_count: int,
    max_count: int,
    tolerance: float,
) -> dict[int, list[Scores]]:
    """Return the folds' scores, as ``score_count`` gives them, for each count that is worth trying.

    All ``given_counts`` are tried. Without any, the search goes up the default counts, and then down. In each direction
    it stops at a count whose mean score lies over a standard error plus the ``tolerance`` below the best so far.
    """
    wanted = _default_counts(max_count) if given_counts is None else given_counts
    counts = np.unique(np.clip(wanted, min_count, max(max_count, min_count))).tolist()
    may_stop_early = given_counts is None and max_count > _FIRST_COUNT
    start = min(int(np.searchsorted(counts, _FIRST_COUNT)), len(counts) - 1)
    upwards = counts[start:]
    downwards = counts[start::-1]

    scores = {}
    best_mean = -math.inf
    for direction in (upwards, downwards):
        for count in direction:
            if count not in scores:  # both directions begin with the same count
                scores[count] = score_count(count)
            by_fold = np.array([_deciding_score(of_fold) for of_fold in scores[count]])
            if not np.isfinite(by_fold).all():
                continue
            standard_error = by_fold.std() / math.sqrt(len(by_fold))
            if may_stop_early and by_fold.mean() + standard_error + tolerance < best_mean:
                break
            best_mean = max(best_mean, by_fold.mean())
    return scores


def _best_count(cv_results: dict[str, np.ndarray], tolerance: float) -> int:
    """Return the smallest count whose mean score is within the tolerance of the best."""
    means = cv_results["mean_test_score"]
    is_defined = np.isfinite(means)
    if not is_defined.any():
        raise ValueError("Every count scored NaN in some fold, so none can be chosen. Check scoring and cv.")
    best = means[is_defined].max()
    is_good_enough = is_defined & (means >= best - tolerance - _ROUNDING * abs(best))
    return int(cv_results["n_features"][is_good_enough][0])


def _score_table(scores: list[list[Scores]]) -> dict[str, np.ndarray]:
    """Return the scores, given by count and then by fold, as arrays over the counts under ``GridSearchCV``'s keys.

    The score that decides is also listed under the name "score".
    """
    results: dict[str, np.ndarray] = {}
    for name in dict.fromkeys([SCORE, *scores[0][0]]):
        table = np.array([_scores_named(name, folds) for folds in scores])  # (counts, folds)
        results[f"mean_test_{name}"] = table.mean(axis=1)
        results[f"std_test_{name}"] = table.std(axis=1)
        for fold, by_count in enumerate(table.T):
            results[f"split{fold}_test_{name}"] = by_count
    return results


def _n_before_identifiers(ranks: np.ndarray, is_candidate: np.ndarray) -> int:
    """Return the greatest count that keeps no identifier or ignored column. Those rank last, with the constant ones."""
    # An identifier in a feature group shares its rank with a candidate, and goes with that one.
    identifier_ranks = np.setdiff1d(ranks[~is_candidate], ranks[is_candidate])
    first_identifier_rank = identifier_ranks.min(initial=len(ranks) + 1)
    return max(int((ranks < first_identifier_rank).sum()), 1)


def _default_counts(n_columns: int) -> list[int]:
    """Return the counts to try if the user gave none. Some of the small ones may exceed ``n_columns``.

    The last is ``n_columns``. In a wide table it is a count above a quarter of that, which spares the slowest fit.
    """
    large_counts = []
    count = _GROWTH * _SMALL_COUNTS[-1]
    while count <= n_columns:
        large_counts.append(count)
        count *= _GROWTH
    return [*_SMALL_COUNTS, *(large_counts or [n_columns])]


def _scores_named(name: str, folds: list[Scores]) -> list[float]:
    """Return each fold's score of this name, or the deciding one if there is none such."""
    return [fold.get(name, _deciding_score(fold)) for fold in folds]


def _deciding_score(scores: Scores) -> float:
    """Return the score of the first scorer."""
    return next(iter(scores.values()))
