"""Several classes for each row, one in each column of the target. Beside text, a column may hold a quantity."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from gradselect._input.rows import Rows
from gradselect._input.values import gaps_in
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.classes import Classes
from gradselect._targets.cleaning import only_target
from gradselect._targets.coders import Coder, Standardised, pooled
from gradselect._targets.quantities import Quantities, are_quantities


@dataclass(frozen=True)
class Labels(Target):
    """The values are each column's indicators, scaled so that all columns count the same. A gap's are 0."""

    task: ClassVar[str] = Classes.task
    privacy_obstacle: ClassVar[str | None] = (
        "several columns of classes, as it takes one list of labels. Pass yes/no labels with target_bounds=(0, 1)"
    )

    columns: dict[int, tuple[Target, Coder]]  # for each that varies, its kind and coder

    @classmethod
    def summarise(cls, rows: Rows) -> list[dict[Any, float] | Standardised]:
        summaries: list[Any] = []
        for position in range(rows.target.shape[1]):
            own = _known(rows, position)[1]
            if rows.target.dtype.kind in "OU" and are_quantities(own.target):
                summaries.append(Quantities().coder(Quantities().read(own)[0], own.weights))
            else:
                summaries.append(Classes.summarise(own))
        return summaries

    @classmethod
    def merge(cls, summaries: Sequence[list[Any]], class_weight: Any) -> "Labels":
        if class_weight is not None:
            raise ValueError("class_weight needs one column of classes, but y has several. Use sample_weight.")
        columns: dict[int, tuple[Target, Coder]] = {}
        for position, parts in enumerate(zip(*summaries, strict=True)):
            if coders := [part for part in parts if isinstance(part, Standardised)]:
                columns[position] = Quantities(), pooled(coders)
            elif len(set().union(*parts)) > 1:
                classes = Classes.merge(parts, None)
                totals = np.array([sum(tally.get(label, 0) for tally in parts) for label in classes.labels])
                columns[position] = classes, classes.coder(np.arange(len(totals)), totals)
        if not columns:
            raise NothingToLearn("Each column of y has one class in all rows that have weight.")
        return cls(columns)

    def values_of(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        parts, has_any = [], np.zeros(len(rows))
        for position, (kind, coder) in self.columns.items():
            known, own = _known(rows, position)
            parts.append(np.zeros((len(rows), coder.n_outputs)))
            parts[-1][known], has_any[known] = coder(kind.read(own)[0]), 1
        return np.hstack(parts), has_any

    @property
    def has_only_classes(self) -> bool:
        return all(isinstance(kind, Classes) for kind, _ in self.columns.values())

    def coder(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values, weights, self.reach, equal=False)

    def strata(self, values: np.ndarray) -> np.ndarray:
        return Quantities().strata(values)

    @property
    def n_outcomes(self) -> int:
        return Quantities().n_outcomes


def _known(rows: Rows, position: int) -> tuple[np.ndarray, Rows]:
    """The rows that have this target, without their columns."""
    column = rows.target[:, position]
    known = np.flatnonzero(~gaps_in(column))
    return known, only_target(rows, column).take(known)
