"""One or several quantities for each row. Several yes/no labels count as quantities of 0 and 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import refuse_rows
from gradselect._dataset.text_arrays import TextColumn, numbers_in, read_texts
from gradselect._preprocessing.scaling import REACH
from gradselect._preprocessing.target import NothingToLearn, Standardised, Target
from gradselect._utils.codes import codes_by_appearance
from gradselect._utils.linalg import LeastSquares, product


def are_quantities(cells: np.ndarray) -> bool:
    """Whether a target's text holds many numbers or dates. Plain digits that repeat are the names of classes."""
    places, levels = codes_by_appearance(cells)
    text = TextColumn("y", levels, places)
    if len(levels) <= 2 or not text.may_hold_values():
        return False
    if all(isinstance(level, str) and level.isdigit() for level in levels) and 3 * len(levels) < len(cells):
        return False
    (found,) = read_texts([text], [None])
    return found.reading is not None or bool(found.doubt)


@dataclass(frozen=True)
class NumericTarget(Target):
    """The values are the quantities (rows, targets). Each of several may have gaps."""

    task: ClassVar[str] = "regression"
    # Further out than columns (four standard deviations), since a target's tails are often the point.
    reach: ClassVar[float] = REACH * 4 / 3

    @classmethod
    def summarise(cls, data: Dataset) -> set[tuple[float, ...]]:
        """The least and the greatest of each quantity."""
        values = cls().read(data)[0][data.weights > 0]
        ends = (np.nan_to_num(end.reduce(values)) for end in (np.fmin, np.fmax) if len(values))
        return set(map(tuple, ends))

    @classmethod
    def merge(cls, summaries: Sequence[set[tuple[float, ...]]], class_weight: Any) -> "NumericTarget":
        if len(set().union(*summaries)) == 1:
            raise NothingToLearn("y has one value in all rows that have weight, so no column can explain it.")
        return cls()

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        target = data.target if data.target.ndim > 1 else data.target[:, None]
        try:
            columns = None if target.dtype.kind in "biuf" else [numbers_in(column, "y") for column in target.T]
        except ValueError as error:
            raise ValueError(f"Regression needs a target of numbers. {error}") from error
        values = target.astype(np.float64) if columns is None else np.column_stack(columns)
        faulty = np.isinf(values) if values.shape[1] > 1 else ~np.isfinite(values)
        refuse_rows(faulty, "y has a missing or infinite value", "Correct it or drop the row.")
        return values, np.where(np.isnan(values).all(axis=1), 0.0, 1.0)

    def refined(
        self, values: np.ndarray, weights: np.ndarray, leading: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """A gap stands at its target's mean, so a column that tells where the gaps are would seem to matter. Filled
        with what the leading inputs predict, it says nothing either way."""
        if not (gaps := np.isnan(values)).any():
            return None
        Z, filled = np.column_stack([np.ones(len(values)), leading()]), values.copy()
        for target, missing in zip(filled.T, gaps.T, strict=True):
            if missing.any() and not missing.all():
                weighted, centre = Z[~missing].T * weights[~missing] / weights.mean(), np.median(target[~missing])
                slopes = LeastSquares(product(weighted, Z[~missing]), 1.0).solve(
                    product(weighted, target[~missing, None] - centre)
                )
                target[missing] = centre + product(Z[missing], slopes)[:, 0]
        return filled, weights

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values, weights, self.reach)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """A quantity that is mostly one value, such as insurance claims, has two."""
        if not len(values):
            return np.zeros(0, dtype=np.intp)
        unusual = (np.nan_to_num(values) != np.median(np.nan_to_num(values), axis=0)).any(axis=1)
        return (unusual & (unusual.mean() < 0.5)).astype(np.intp)

    @property
    def n_outcomes(self) -> int:
        return 2
