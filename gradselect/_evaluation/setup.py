"""What is to be evaluated, and how any library's selector is read.

``EvaluationSetup`` holds the selector, the model and the rows. ``Choice`` gives one view of a fitted selector, whether
it is ours, scikit-learn's or a pipeline: the columns that it kept, and its order for other counts and budgets.
"""

import warnings
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gradselect._dataset.validation import RawData
from gradselect._preprocessing.roles import Roles
from gradselect._regression.costs import cost_of, fill_budget
from gradselect._selectors.cross_validation import CVSetup, settle_task
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.fitting import roles_of
from gradselect._selectors.result import Result
from gradselect._selectors.routing import fit_on, last_step, refuse_private
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect.exceptions import GradSelectWarning


@dataclass(frozen=True)
class EvaluationSetup(CVSetup):
    """What ``evaluate`` adds to a cross-validation: the selector, the model, and the columns' roles."""

    selector: Any  # not fitted
    estimator: Any  # or None, for the default trees
    roles: Roles

    @classmethod
    def of(
        cls, selector: Any, estimator: Any, raw: RawData, random_state: Any = None, scoring: Any = None
    ) -> "EvaluationSetup":
        """Copy the selector, and read the rows as it would."""
        if not is_selector(selector):
            raise TypeError(f"evaluate takes a scikit-learn selector first, not a {type(selector).__name__}.")
        refuse_private("evaluate", selector, estimator)
        selector = clone(selector)
        ranker = _ranker_of(selector, random_state)
        settle_task(ranker, raw, estimator, scoring)
        changes = {} if random_state is None else {"random_state": random_state}
        setup = CVSetup.read(raw, ranker, **changes)
        if setup.n_all_rows > len(setup.data):
            message = (
                f"The evaluation uses a sample of the stream: {len(setup.data):,} of its {setup.n_all_rows:,} rows."
            )
            warnings.warn(message, GradSelectWarning, stacklevel=3)
        setup.pin_task(ranker)
        shared = {part.name: getattr(setup, part.name) for part in fields(CVSetup)}
        roles = roles_of(setup.data.columns, ranker.get_params(deep=False))
        return cls(**shared, selector=selector, estimator=estimator, roles=roles)

    @property
    def names(self) -> np.ndarray:
        """The name of each column."""
        return self.unfitted_result.column_names

    def cost(self, support: np.ndarray) -> float:
        """Return what these columns cost, or NaN without prices."""
        if self.roles.prices is None:
            return np.nan
        return cost_of(support, self.roles.prices, self.roles.gates)

    def fitted(self, selector: Any, positions: np.ndarray | None = None) -> Any:
        """Return a clone of any selector, fitted on these rows, or on all."""
        selector = clone(selector)
        if takes_dataset(selector):
            return selector.fit(self.data if positions is None else self.data.take(positions))
        fit_on(selector, self.for_models.take(self.with_target if positions is None else positions))
        return selector


@dataclass(frozen=True)
class Choice:
    """The columns that a fitted selector kept, and its order of all columns."""

    support: np.ndarray
    importances: np.ndarray | None  # for each column, higher is better; None if the selector tells only what it kept
    result: Result | None = None  # of one of our selectors, which can select within a budget itself

    @classmethod
    def of(cls, fitted: Any, setup: EvaluationSetup) -> "Choice":
        """Read the choice of any fitted selector, or of a pipeline that ends in one."""
        if isinstance(fitted, Pipeline):
            return cls._of_pipeline(fitted, setup)
        support = fitted.get_support()
        ranker = getattr(fitted, "selector_", fitted)
        importances = _importances(ranker)
        if importances is None or importances.shape != support.shape:
            return cls(support, None)
        # The kept columns come first, whatever their importances. Of equal ones, the earlier is the better.
        worst_first = np.lexsort([-np.arange(len(importances)), np.nan_to_num(importances, nan=-np.inf), support])
        result = Result.of(ranker) if isinstance(ranker, GradientFeatureSelector) else None
        return cls(support, worst_first.argsort() + 1.0, result)

    @classmethod
    def _of_pipeline(cls, fitted: Pipeline, setup: EvaluationSetup) -> "Choice":
        """Trace a pipeline's choice back to the table. Earlier steps may change or drop columns, but no name."""
        inner = cls.of(fitted[-1], setup)
        column_of = {name: column for column, name in enumerate(setup.names)}
        names = fitted[:-1].get_feature_names_out(setup.names) if len(fitted) > 1 else setup.names
        traced = []
        for name in names:
            without_prefix = name.partition("__")[2]  # a ColumnTransformer puts its part's name in front
            column = column_of.get(name, column_of.get(without_prefix))
            if column is None:
                raise ValueError(f"The pipeline selects among columns that it made, such as {name!r}, not those of X.")
            traced.append(column)
        columns = np.array(traced)

        support = np.isin(np.arange(len(column_of)), columns[inner.support])
        if inner.importances is None:
            return cls(support, None)
        importances = np.zeros(len(column_of))
        np.maximum.at(importances, columns, inner.importances)
        return cls(support, importances)

    def within(self, roles: Roles, count: int, budget: float = np.inf) -> np.ndarray:
        """Return the mask that this order keeps at another count and budget. Without an order, it is the same."""
        if self.importances is None:
            return self.support
        if self.result is None or self.result.cost_model is None or roles.prices is None or budget == np.inf:
            return best_within(self.importances, roles, count, budget)
        is_forced = np.isin(roles.gates, roles.kept)
        return self.result.cost_model.select_within_budget(self.result.ranks, is_forced, budget, count, False)


def best_within(importances: np.ndarray, roles: Roles, count: int, budget: float = np.inf) -> np.ndarray:
    """Return the mask of the columns in ``keep``, and of the best others that the count and the budget allow.

    A feature group is as important as its most important column.
    """
    by_gate = np.full(len(importances), -np.inf)
    np.fmax.at(by_gate, roles.gates, importances)
    ranks = np.argsort(-by_gate, kind="stable").argsort()[roles.gates]
    prices = np.zeros(len(importances)) if roles.prices is None else roles.prices
    is_forced = np.isin(roles.gates, roles.kept)
    is_eligible = np.ones(len(ranks), dtype=bool)
    return fill_budget(is_forced, ranks, is_eligible, prices, budget, count)


def takes_dataset(selector: Any) -> bool:
    """Tell whether the selector takes rows that are already read."""
    return isinstance(selector, GradientFeatureSelector | GradientFeatureSelectorFDR)


def is_selector(estimator: Any) -> bool:
    """Tell whether the estimator is a feature selector, or a pipeline that ends in one."""
    return hasattr(last_step(estimator), "get_support")


def _ranker_of(selector: Any, random_state: Any) -> GradientFeatureSelector:
    """Return the ``GradientFeatureSelector`` that our copy is or holds, set up for refits; or else a default one.

    It knows the task, the prices and the columns' roles.
    """
    if isinstance(selector, GradientFeatureSelectorFDR) and selector.selector is None:
        selector.selector = GradientFeatureSelector()
    ranker = getattr(selector, "selector", selector)
    if not isinstance(ranker, GradientFeatureSelector):
        ranker = GradientFeatureSelector()
    if ranker.distributed:
        raise ValueError(
            "evaluate refits in one process and reports exact scores, so it can't be private or distributed."
        )
    ranker.set_params(checkpoint=None, verbose=0, num_workers=0)
    if ranker.random_state is None:
        ranker.random_state = getattr(selector, "random_state", None)
    if ranker.random_state is None:
        ranker.random_state = random_state
    return ranker


def _importances(selector: Any) -> np.ndarray | None:
    """Return each column's importance, from the attributes that scikit-learn's selectors have, or ``None``."""
    if hasattr(selector, "ranking_"):
        return -np.asarray(selector.ranking_, dtype=np.float64)
    model: Any = getattr(selector, "estimator_", None)
    for owner, name in ((selector, "scores_"), (selector, "variances_"), (model, "feature_importances_")):
        importances = getattr(owner, name, None)
        if importances is not None:
            return np.asarray(importances, dtype=np.float64)
    if hasattr(model, "coef_"):
        return np.abs(np.atleast_2d(model.coef_)).sum(axis=0)
    return None
