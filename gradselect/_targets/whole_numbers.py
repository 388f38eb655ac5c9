"""A few whole numbers, which may name classes or measure a quantity. They are ranked as both at once.

The outputs span the classes' indicators, so a column counts however it tells the classes apart. The direction in which
the numbers rise gets more weight than the others, so a column that goes with the quantity isn't lost in their noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from gradselect._input.rows import Rows
from gradselect._targets.classes import Classes
from gradselect._targets.coders import OneHot
from gradselect._targets.quantities import Quantities

# The variance of the number's output, over that of the greatest other one. With 2, faint columns of a count were left
# out; with 8, those of classes fell behind noise.
_EMPHASIS = 3.0


@dataclass(frozen=True)
class NumbersAndClasses(OneHot):
    """The first output is the number itself. The others are what it leaves unexplained of the classes' indicators."""

    numbers: np.ndarray  # of the classes, ascending

    @property
    def n_outputs(self) -> int:
        return len(self.numbers) - 1

    @cached_property
    def _outputs(self) -> np.ndarray:
        """The outputs of each class, as (classes, outputs)."""
        shares = self.totals / (self.totals.sum() or 1.0)
        number = self.numbers / np.abs(self.numbers).max()
        number = number - shares @ number
        number /= np.sqrt(shares @ number**2) or 1.0

        indicators = np.eye(len(shares)) - shares
        unexplained = indicators - np.outer(number, (shares * number) @ indicators)
        variances, axes = np.linalg.eigh((unexplained.T * shares) @ unexplained)
        others = unexplained @ axes[:, ::-1][:, : self.n_outputs - 1]

        outputs = np.column_stack([number * np.sqrt(_EMPHASIS * max(variances[-1], 1e-12)), others])
        return outputs / (np.sqrt((shares @ outputs**2).sum()) or 1.0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._outputs[values]

    def merged(self, others: Sequence[OneHot]) -> "NumbersAndClasses":
        return replace(self, totals=super().merged(others).totals)


@dataclass(frozen=True)
class NumberedClasses(Classes):
    """Whole numbers that look more like classes, as which the user's own models get them. The labels ascend."""

    @classmethod
    def merge(cls, summaries: Sequence[dict[Any, float]], class_weight: Any) -> "NumberedClasses":
        classes = Classes.merge(summaries, class_weight)
        order = np.argsort(classes.labels)
        return cls([classes.labels[place] for place in order], classes.factors[order])

    @property
    def refit_task(self) -> str:
        return "auto"

    def coder(self, values: np.ndarray, weights: np.ndarray) -> NumbersAndClasses:
        totals = super().coder(values, weights).totals
        return NumbersAndClasses(totals, np.array(self.labels, dtype=np.float64))


@dataclass(frozen=True)
class _ByNumber:
    """A coder of classes, for values that are the classes' numbers (rows, 1)."""

    classes: NumbersAndClasses

    @property
    def n_outputs(self) -> int:
        return self.classes.n_outputs

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.classes(_places(self.classes.numbers, values))

    def uncapped(self, values: np.ndarray) -> np.ndarray:
        return self(values)

    def merged(self, others: Sequence["_ByNumber"]) -> "_ByNumber":
        return _ByNumber(self.classes.merged([other.classes for other in others]))


@dataclass(frozen=True)
class WholeQuantity(Quantities):
    """Whole numbers that look more like a quantity, as which the user's own models get them."""

    reach: ClassVar[float] = np.inf
    is_ordered: ClassVar[bool] = True

    numbers: np.ndarray  # all that occur, ascending

    @classmethod
    def summarise(cls, rows: Rows) -> Any:
        return np.unique(rows.target[rows.weights > 0].astype(np.float64))

    @classmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "WholeQuantity":
        return cls(np.unique(np.concatenate(summaries)))

    @property
    def refit_task(self) -> str:
        return "auto"

    def coder(self, values: np.ndarray, weights: np.ndarray) -> _ByNumber:  # type: ignore[override]
        totals = np.bincount(_places(self.numbers, values), weights, len(self.numbers)).astype(np.float64)
        return _ByNumber(NumbersAndClasses(totals, self.numbers))


def _places(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A number that a stream's sample lacked counts as the next one that it had."""
    return np.searchsorted(numbers, values[:, 0]).clip(max=len(numbers) - 1)
