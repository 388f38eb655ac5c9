"""Numeric targets: one or several numbers for each row. Several yes/no labels count as numbers, 0 and 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.per_row import refuse_rows
from gradselect._dataset.text_arrays import TextColumn, numbers_in, read_texts
from gradselect._preprocessing.scaling import REACH
from gradselect._preprocessing.target import NothingToLearn, Standardised, Target
from gradselect._utils.linalg import LeastSquares, product

# Texts of plain digits name classes if each has more than this many rows on average.
_ROWS_PER_CLASS_CODE = 3
# The regression that fills in missing targets has a ridge of one row's weight, so that it can always be solved.
_IMPUTATION_RIDGE = 1.0


@dataclass(frozen=True)
class NumericTarget(Target):
    """The values are the numbers themselves (rows, targets). Of several targets, each may have missing values."""

    task: ClassVar[str] = "regression"
    # This is four standard deviations, further out than for columns, since a target's tails are often the point.
    reach: ClassVar[float] = REACH * 4 / 3

    @classmethod
    def summarise(cls, data: Dataset) -> set[tuple[float, ...]]:
        """Return the targets' least values and their greatest, which is enough to tell whether any of them varies."""
        values, _ = cls().read(data)
        values = values[data.weights > 0]
        if not len(values):
            return set()
        least = np.nan_to_num(np.fmin.reduce(values))
        greatest = np.nan_to_num(np.fmax.reduce(values))
        return {tuple(least), tuple(greatest)}

    @classmethod
    def merge(cls, summaries: Sequence[set[tuple[float, ...]]], class_weight: Any) -> "NumericTarget":
        """Refuse a target that is the same in all processes' rows."""
        if len(set().union(*summaries)) == 1:
            raise NothingToLearn("y has one value in all rows that have weight, so no column can explain it.")
        return cls()

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the numbers (rows, targets). A row in which all of several are missing gets no weight."""
        values = _as_numbers(data.target if data.target.ndim > 1 else data.target[:, None])
        is_faulty = np.isinf(values) if values.shape[1] > 1 else ~np.isfinite(values)
        refuse_rows(is_faulty, "y has a missing or infinite value", "Correct it or drop the row.")
        return values, np.where(np.isnan(values).all(axis=1), 0.0, 1.0)

    def refined(
        self, values: np.ndarray, weights: np.ndarray, leading: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Fill the missing values of several targets with what the leading inputs predict.

        They would otherwise stand at their target's mean, and a column that tells where they are would seem to matter.
        """
        is_missing = np.isnan(values)
        if not is_missing.any():
            return None
        design = np.column_stack([np.ones(len(values)), leading()])
        filled = values.copy()
        for target, is_unknown in zip(filled.T, is_missing.T, strict=True):
            if is_unknown.any() and not is_unknown.all():
                target[is_unknown] = _predict_unknown(design, target, weights, is_unknown)
        return filled, weights

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        """Clip and standardise each target, so that all count the same."""
        return Standardised.of(values, weights, self.reach)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return 1 for the unusual rows of a target that is mostly one value, such as insurance claims, and else 0."""
        if not len(values):
            return np.zeros(0, dtype=np.intp)
        values = np.nan_to_num(values)
        is_unusual = (values != np.median(values, axis=0)).any(axis=1)
        if is_unusual.mean() < 0.5:
            return is_unusual.astype(np.intp)
        return np.zeros(len(values), dtype=np.intp)

    @property
    def n_outcomes(self) -> int:
        """Two: the usual value, and all others."""
        return 2


def holds_numbers(cells: np.ndarray) -> bool:
    """Tell whether a target's text holds many numbers or dates. Plain digits that repeat are the names of classes."""
    codes, labels = codes_by_appearance(cells)
    text = TextColumn("y", labels, codes)
    if len(labels) <= 2 or not text.may_hold_values():
        return False
    are_digits = all(isinstance(label, str) and label.isdigit() for label in labels)
    if are_digits and _ROWS_PER_CLASS_CODE * len(labels) < len(cells):
        return False
    (found,) = read_texts([text], [None])
    return found.reading is not None or bool(found.doubt)


def _as_numbers(target: np.ndarray) -> np.ndarray:
    """Return a target (rows, targets) as float64, reading any text or dates in it."""
    if target.dtype.kind in "biuf":
        return target.astype(np.float64)
    try:
        return np.column_stack([numbers_in(cells, "y") for cells in target.T])
    except ValueError as error:
        raise ValueError(f"Regression needs a target of numbers. {error}") from error


def _predict_unknown(design: np.ndarray, target: np.ndarray, weights: np.ndarray, is_unknown: np.ndarray) -> np.ndarray:
    """Fit a weighted ridge regression to the rows whose target is known, and return its predictions for the others."""
    is_known = ~is_unknown
    centre = np.median(target[is_known])  # the ridge shrinks towards it
    weighted = design[is_known].T * weights[is_known] / weights.mean()
    xtx = product(weighted, design[is_known])
    xty = product(weighted, target[is_known, None] - centre)
    coefficients = LeastSquares(xtx, _IMPUTATION_RIDGE).solve(xty)
    return centre + product(design[is_unknown], coefficients)[:, 0]
