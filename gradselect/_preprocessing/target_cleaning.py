"""What is done to a target's cells before its kind sees them: text becomes numbers or one spelling of each label,
and placeholders become gaps."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import stack_columns
from gradselect._dataset.text_arrays import numbers_in
from gradselect._dataset.values import missing_mask
from gradselect._utils.codes import codes_by_appearance


@dataclass(frozen=True)
class ColumnCleaning:
    """The cleaning of one column of the target."""

    parses_text: bool = False  # whether its cells are text that holds numbers or dates
    placeholders: tuple[float, ...] = ()
    respellings: Mapping[Any, Any] = field(default_factory=dict)  # each label that changes; None is a gap

    @property
    def changes_nothing(self) -> bool:
        return not (self.parses_text or self.placeholders or self.respellings)

    def apply(self, cells: np.ndarray) -> np.ndarray:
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
        return all(column.changes_nothing for column in self.columns)

    def apply(self, target: np.ndarray) -> np.ndarray:
        """Return the cleaned target, in the same shape. Its gaps are NaN, or None among labels."""
        if self.changes_nothing:
            return target
        pairs = zip(self.columns, columns_of(target), strict=True)
        return stack_columns([cleaning.apply(cells) for cleaning, cells in pairs])

    def has_target(self, cleaned: np.ndarray) -> np.ndarray:
        """Return a mask of the rows that have any target."""
        if not self.columns or (self.changes_nothing and cleaned.ndim == 1):  # the door refuses a gap in one column
            return np.ones(len(cleaned), dtype=bool)
        gaps = missing_mask(cleaned)
        return np.asarray(~gaps if gaps.ndim == 1 else ~gaps.all(axis=1))


def columns_of(target: np.ndarray) -> list[np.ndarray]:
    """Return the columns of a target, whether it has one or several."""
    return [target] if target.ndim == 1 else list(target.T)


def only_target(data: Dataset, target: np.ndarray) -> Dataset:
    """Return the rows with this target and without their columns, so that taking some of them copies little."""
    return replace(data, values=np.zeros((len(data), 0)), target=target)
