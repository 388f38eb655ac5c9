"""What any fitted selector chose, and what its order would choose for another count or cost."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline

from gradselect._comparison.problem import Problem
from gradselect._encoding.layout import Roles
from gradselect._estimator.purchase import down_the_ranking, purchase
from gradselect._estimator.result import Result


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
