"""Several classes for each row, one in each column of the target."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from gradselect._input.rows import Rows
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.classes import Classes
from gradselect._targets.coders import Standardised
from gradselect._targets.quantities import Quantities


@dataclass(frozen=True)
class Labels(Target):
    """The values are each column's indicators, scaled so that all columns count the same."""

    task: ClassVar[str] = Classes.task
    privacy_obstacle: ClassVar[str | None] = (
        "several columns of classes, as it takes one list of labels. Pass yes/no labels with target_bounds=(0, 1)"
    )

    columns: dict[int, tuple[Classes, Any]]  # for each that varies, its classes and their coder

    @classmethod
    def summarise(cls, rows: Rows) -> list[dict[Any, float]]:
        return [Classes.summarise(replace(rows, target=column)) for column in rows.target.T]

    @classmethod
    def merge(cls, summaries: Sequence[list[dict[Any, float]]], class_weight: Any) -> "Labels":
        if class_weight is not None:
            raise ValueError("class_weight needs one column of classes, but y has several. Use sample_weight.")
        columns = {}
        for position, tallies in enumerate(zip(*summaries, strict=True)):
            if len(set().union(*tallies)) > 1:
                classes = Classes.merge(tallies, None)
                totals = np.array([sum(tally.get(label, 0) for tally in tallies) for label in classes.labels])
                columns[position] = classes, classes.coder(np.arange(len(totals)), totals)
        if not columns:
            raise NothingToLearn("Each column of y has one class in all rows that have weight.")
        return cls(columns)

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        parts = [
            coder(classes.read(replace(rows, target=rows.target[:, position]))[0])
            for position, (classes, coder) in self.columns.items()
        ]
        return np.hstack(parts), np.ones(len(rows))

    def coder(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values, weights, self.reach, equal=False)

    def strata(self, values: np.ndarray) -> np.ndarray:
        return Quantities().strata(values)

    @property
    def n_outcomes(self) -> int:
        return Quantities().n_outcomes
