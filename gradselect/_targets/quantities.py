"""One or several quantities for each row. Several yes/no labels count as quantities of 0 and 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradselect._input.per_row import refuse_rows
from gradselect._input.rows import Rows
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.coders import Standardised
from gradselect._utils.scaling import REACH


@dataclass(frozen=True)
class Quantities(Target):
    """The values are the quantities (rows, targets)."""

    task: ClassVar[str] = "regression"
    # Further out than columns (four standard deviations), since a target's tails are often the point.
    reach: ClassVar[float] = REACH * 4 / 3

    @classmethod
    def summarise(cls, rows: Rows) -> set[tuple[float, ...]]:
        """The least and the greatest of each quantity."""
        values = cls().read(rows)[0][rows.weights > 0]
        return {tuple(values.min(axis=0)), tuple(values.max(axis=0))} if len(values) else set()

    @classmethod
    def merge(cls, summaries: Sequence[set[tuple[float, ...]]], class_weight: Any) -> "Quantities":
        if len(set().union(*summaries)) == 1:
            raise NothingToLearn("y has one value in all rows that have weight, so no column can explain it.")
        return cls()

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        try:
            values = rows.target.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"Regression needs a target of numbers, but y isn't: {error}.") from error
        refuse_rows(~np.isfinite(values), "y has a missing or infinite value", "Correct it or drop the row.")
        return values[:, None] if values.ndim == 1 else values, np.ones(len(values))

    def coder(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values, weights, self.reach)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """A quantity that is mostly one value, such as insurance claims, has two."""
        if not len(values):
            return np.zeros(0, dtype=np.intp)
        unusual = (values != np.median(values, axis=0)).any(axis=1)
        return (unusual & (unusual.mean() < 0.5)).astype(np.intp)

    @property
    def n_outcomes(self) -> int:
        return 2
