"""What is to be evaluated: a selector, a model, and the rows."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from gradselect._discovery.selector import GradientFeatureSelectorFDR
from gradselect._encoding.layout import Roles
from gradselect._estimator.fitting import Fitting
from gradselect._estimator.purchase import cost_of
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._input.intake import Intake
from gradselect._input.rows import Rows
from gradselect._inspection.summary import column_names
from gradselect._resampling.dataset import Dataset, Given, settle_task
from gradselect._resampling.nested import last_step, refuse_private
from gradselect._resampling.routing import fit_on
from gradselect._table.table import Table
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
