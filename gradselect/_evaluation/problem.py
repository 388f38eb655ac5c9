"""What is to be evaluated: a selector, a model, and the rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from gradselect._dataset.dataset import Rows
from gradselect._io.loading import Intake
from gradselect._preprocessing.roles import Roles
from gradselect._preprocessing.training_rows import Table
from gradselect._regression.costs import cost_of, down_the_ranking, purchase
from gradselect._selectors.cross_validation import Dataset, Given, settle_task
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.fitting import Fitting
from gradselect._selectors.result import Result
from gradselect._selectors.routing import fit_on, last_step, refuse_private
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._selectors.summary import column_names
from gradselect.exceptions import GradSelectWarning


@dataclass(frozen=True)
class Problem:
    selector: Any  # not fitted
    estimator: Any  # or None, for the default trees
    data: Dataset
    roles: Roles

    @classmethod
    def of(
        cls, selector: Any, estimator: Any, given: Given, random_state: Any = None, scoring: Any = None
    ) -> "Problem":
        """Copy the selector, and read the rows as it would."""
        if not is_selector(selector):
            raise TypeError(f"evaluate takes a scikit-learn selector first, not a {type(selector).__name__}.")
        refuse_private("evaluate", selector, estimator)
        selector = clone(selector)
        ranker = _ranker_of(selector, random_state)
        settle_task(ranker, given, estimator, scoring)
        changes = {} if random_state is None else {"random_state": random_state}
        data = Dataset.read(given, ranker, **changes)
        if data.n_rows > len(data.rows):
            message = f"The evaluation uses a sample of the stream: {len(data.rows):,} of its {data.n_rows:,} rows."
            warnings.warn(message, GradSelectWarning, stacklevel=3)
        data.pin_task(ranker)
        return cls(selector, estimator, data, Fitting(ranker).roles(Intake(data.rows, len(data.rows))))

    @property
    def rows(self) -> Rows:
        return self.data.rows

    @property
    def table(self) -> Table:
        return self.data.table

    @property
    def names(self) -> np.ndarray:
        return column_names(self.data.columns)

    def cost(self, support: np.ndarray) -> float:
        """Return what these columns cost, or NaN without prices."""
        if self.roles.prices is None:
            return np.nan
        return cost_of(support, self.roles.prices, self.roles.gates)

    def fitted(self, selector: Any, positions: np.ndarray | None = None) -> Any:
        """Return a clone of any selector, fitted on these rows, or on all."""
        selector = clone(selector)
        if takes_rows(selector):
            return selector.fit(self.rows if positions is None else self.rows.take(positions))
        fit_on(selector, self.data.part.take(self.data.with_target if positions is None else positions))
        return selector


def takes_rows(selector: Any) -> bool:
    """Tell whether the selector takes rows that are already read."""
    return isinstance(selector, GradientFeatureSelector | GradientFeatureSelectorFDR)


def is_selector(estimator: Any) -> bool:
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


# What any fitted selector chose, and what its order would choose for another count or cost.


@dataclass(frozen=True)
class Choice:
    support: np.ndarray
    merits: np.ndarray | None  # for each column, higher is better; None if the selector tells only what it kept
    result: Result | None = None  # if it can shop within a budget itself

    @classmethod
    def of(cls, fitted: Any, problem: Problem) -> "Choice":
        if isinstance(fitted, Pipeline):
            return cls._of_pipeline(fitted, problem)
        support = fitted.get_support()
        ranker = getattr(fitted, "selector_", fitted)
        merits = _merits(ranker)
        if merits is None or merits.shape != support.shape:
            return cls(support, None)
        # The kept columns come first, whatever their merits. Of equal ones, the earlier is the better.
        worst_first = np.lexsort([-np.arange(len(merits)), np.nan_to_num(merits, nan=-np.inf), support])
        return cls(support, worst_first.argsort() + 1.0, Result.of(ranker) if hasattr(ranker, "_offer") else None)

    @classmethod
    def _of_pipeline(cls, fitted: Pipeline, problem: Problem) -> "Choice":
        """Trace a pipeline's choice back to the table. Earlier steps may change or drop columns, but no name."""
        inner = cls.of(fitted[-1], problem)
        places = {name: place for place, name in enumerate(problem.names)}
        names = fitted[:-1].get_feature_names_out(problem.names) if len(fitted) > 1 else problem.names
        found = np.array([places.get(name, places.get(name.partition("__")[2], -1)) for name in names])
        if (found < 0).any():
            made = names[found < 0][0]
            raise ValueError(f"The pipeline selects among columns that it made, such as {made!r}, not those of X.")
        support = np.isin(np.arange(len(places)), found[inner.support])
        if inner.merits is None:
            return cls(support, None)
        merits = np.zeros(len(places))
        np.maximum.at(merits, found, inner.merits)
        return cls(support, merits)

    def within(self, roles: Roles, count: int, budget: float = np.inf) -> np.ndarray:
        if self.merits is None:
            return self.support
        if self.result is None or self.result.offer is None or roles.prices is None or budget == np.inf:
            return best_within(self.merits, roles, count, budget)
        return purchase(self.result.offer, self.result.ranks, np.isin(roles.gates, roles.kept), budget, count, False)


def best_within(merits: np.ndarray, roles: Roles, count: int, budget: float = np.inf) -> np.ndarray:
    """The columns in ``keep``, and then the best that there is room for. A feature group is as good as its best."""
    of_gates = np.full(len(merits), -np.inf)
    np.fmax.at(of_gates, roles.gates, merits)
    ranks = np.argsort(-of_gates, kind="stable").argsort()[roles.gates]
    prices = np.zeros(len(merits)) if roles.prices is None else roles.prices
    return down_the_ranking(np.isin(roles.gates, roles.kept), ranks, ranks >= 0, prices, budget, count)


def _merits(selector: Any) -> np.ndarray | None:
    """From the attributes that scikit-learn's selectors have."""
    if hasattr(selector, "ranking_"):
        return -np.asarray(selector.ranking_, dtype=np.float64)
    model = getattr(selector, "estimator_", None)
    for owner, name in ((selector, "scores_"), (selector, "variances_"), (model, "feature_importances_")):
        if (found := getattr(owner, name, None)) is not None:
            return np.asarray(found, dtype=np.float64)
    return np.abs(np.atleast_2d(model.coef_)).sum(axis=0) if hasattr(model, "coef_") else None  # type: ignore[union-attr]
