"""What is done to a target's cells before its kind sees them.

Text becomes numbers or one spelling of each label, and placeholders become missing values. ``target_survey`` finds out
which of these a target needs.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import codes_by_appearance
from gradselect._dataset.per_row import stack_columns
from gradselect._dataset.text_arrays import numbers_in
from gradselect._dataset.values import missing_mask


@dataclass(frozen=True)
class ColumnCleaning:
    """The cleaning of one column of the target."""

    parses_text: bool = False  # whether its cells are text that holds numbers or dates
    placeholders: tuple[float, ...] = ()  # the numbers that stand for a missing value
    respellings: Mapping[Any, Any] = field(default_factory=dict)  # what labels become; None means missing

    @property
    def changes_nothing(self) -> bool:
        """Whether the cells stay as they are."""
        return not (self.parses_text or self.placeholders or self.respellings)

    def apply(self, cells: np.ndarray) -> np.ndarray:
        """Return the column's cleaned cells. Those that were given aren't changed."""
        if self.respellings:
            codes, labels = codes_by_appearance(cells)
            respelt = [self.respellings.get(label, label) for label in labels]
            cells = np.fromiter(respelt, dtype=object, count=len(respelt))[codes]
        if self.parses_text:
            try:
                cells = numbers_in(cells, "y")
            except ValueError as error:
                raise ValueError(f"Regression needs a target of numbers. {error}") from error
        if self.placeholders:
            cells = cells.astype(np.float64)
            cells[np.isin(cells, self.placeholders)] = np.nan
        return cells


@dataclass(frozen=True)
class Cleaning:
    """The cleaning of all columns of the target. Without any, it leaves every target as it is."""

    columns: tuple[ColumnCleaning, ...] = ()

    @property
    def changes_nothing(self) -> bool:
        """Whether all cells stay as they are."""
        return all(column.changes_nothing for column in self.columns)

    def apply(self, target: np.ndarray) -> np.ndarray:
        """Return the cleaned target, in the same shape. Its missing values are NaN, or None among labels."""
        if self.changes_nothing:
            return target
        pairs = zip(self.columns, columns_of(target), strict=True)
        return stack_columns([cleaning.apply(cells) for cleaning, cells in pairs])

    def has_target(self, cleaned: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have any target."""
        # Validation refuses missing values in a target of one column, so only the cleaning can have made any there.
        if not self.columns or (self.changes_nothing and cleaned.ndim == 1):
            return np.ones(len(cleaned), dtype=bool)
        is_missing = missing_mask(cleaned)
        if is_missing.ndim == 1:
            return ~is_missing
        return np.asarray(~is_missing.all(axis=1))


def columns_of(target: np.ndarray) -> list[np.ndarray]:
    """Return the columns of a target, whether it has one or several."""
    return [target] if target.ndim == 1 else list(target.T)


def only_target(data: Dataset, target: np.ndarray) -> Dataset:
    """Return the rows with this target and without their columns, so that taking some of them copies little."""
    return replace(data, values=np.zeros((len(data), 0)), target=target)
