"""One class for each row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import plain_labels
from gradselect._dataset.values import missing_mask
from gradselect._preprocessing.target import (
    NothingToLearn,
    OneHot,
    Standardised,
    Target,
    TargetTransform,
    merge_transforms,
)
from gradselect._preprocessing.target_cleaning import only_target
from gradselect._preprocessing.target_quantities import NumericTarget, are_quantities
from gradselect._utils.codes import codes_by_appearance, recoded


@dataclass(frozen=True)
class Classes(Target):
    """The values are positions in ``labels``. A row with another label has no weight."""

    task: ClassVar[str] = "classification"

    labels: list[Any]
    factors: np.ndarray  # what multiplies each class's weights

    @classmethod
    def summarise(cls, data: Dataset) -> dict[Any, float]:
        """Each label's weight."""
        target = data.target[data.weights > 0]
        codes, labels = codes_by_appearance(target)
        if target.dtype.kind == "f" and len(labels) > len(target) / 2 > 1 and np.any(target != np.round(target)):
            raise ValueError(f"y is continuous ({len(labels)} different values), not classes. Use task='regression'.")
        return dict(zip(labels, np.bincount(codes, data.weights[data.weights > 0]), strict=True))

    @classmethod
    def merge(cls, summaries: Sequence[dict[Any, float]], class_weight: Any) -> "Classes":
        totals: Counter = Counter()
        for summary in summaries:
            totals.update(summary)
        factors = dict.fromkeys(totals, 1.0)
        if isinstance(class_weight, Mapping):
            given = dict(zip(plain_labels(class_weight), class_weight.values(), strict=True))
            unknown = [label for label in given if label not in totals]
            if unknown and any(label not in given for label in totals):  # a fold may merely lack a class
                raise ValueError(f"class_weight names {unknown[0]!r}, which isn't among the classes {[*totals][:10]}.")
            factors = {label: given.get(label, 1.0) for label in totals}
        elif class_weight == "balanced":
            factors = {label: 1 / total for label, total in totals.items()}
        labels = [label for label, factor in factors.items() if factor > 0]
        if len(labels) < 2:
            found = f"only one class, {labels[0]!r}," if labels else "no class"
            raise NothingToLearn(
                f"y has {found} among the rows that have weight. Selection needs at least two classes."
            )
        return cls(labels, np.array([factors[label] for label in labels]) / max(factors.values()))

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        positions = {label: position for position, label in enumerate(self.labels)}
        values = recoded(data.target, lambda label: positions.get(label, -1))
        return values, np.append(self.factors, 0)[values]

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> OneHot:
        return OneHot(np.bincount(values, weights, minlength=len(self.labels)).astype(np.float64))

    def strata(self, values: np.ndarray) -> np.ndarray:
        return values

    @property
    def sign(self) -> int:
        """The output marks the first label. More means the label that sorts last, as in scikit-learn."""
        first, second = self.labels[:2]
        alike = all(isinstance(label, Real) for label in (first, second))
        return 1 if (first > second if alike else str(first) > str(second)) else -1

    @property
    def n_outcomes(self) -> int:
        return len(self.labels)


# Classes that have an order, such as poor, fair and good.

_MAX_OUTPUTS = 4


@dataclass(frozen=True)
class Thresholds(OneHot):
    """Whether each step from a grade to the next is passed, as the leading principal components of those indicators.
    The first rises with the grade, and the others let a column count that singles out the middle."""

    @property
    def n_outputs(self) -> int:
        return min(len(self.totals) - 1, _MAX_OUTPUTS)

    @cached_property
    def _outputs(self) -> np.ndarray:
        """(grades, outputs)"""
        shares, passed = self.totals / (self.totals.sum() or 1.0), np.tri(len(self.totals), k=-1)[:, :-1]
        passed -= shares @ passed
        outputs = passed @ np.linalg.eigh((passed.T * shares) @ passed)[1][:, ::-1][:, : self.n_outputs]
        return outputs * np.where(outputs[-1] < 0, -1, 1) / (np.sqrt((shares @ outputs**2).sum()) or 1.0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._outputs[values]

    def merged(self, others: Sequence[OneHot]) -> "Thresholds":
        return Thresholds(super().merged(others).totals)


@dataclass(frozen=True)
class Grades(Classes):
    """The labels are in their order."""

    is_ordered: ClassVar[bool] = True

    @classmethod
    def summarise(cls, data: Dataset) -> dict[Any, float]:
        return dict.fromkeys(data.columns.ordered_classes, 0.0) | super().summarise(data)

    @classmethod
    def merge(cls, summaries: Sequence[dict[Any, float]], class_weight: Any) -> "Grades":
        present = [{label: weight for label, weight in summary.items() if weight} for summary in summaries]
        classes = Classes.merge(present, class_weight)
        places = {label: place for place, label in enumerate(dict.fromkeys(one for part in summaries for one in part))}
        order = np.argsort([places[label] for label in classes.labels])
        return cls([classes.labels[one] for one in order], classes.factors[order])

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Thresholds:
        return Thresholds(super().target_transform(values, weights).totals)

    @property
    def sign(self) -> int:
        return 1


# Several classes for each row, one in each column of the target. Beside text, a column may hold a quantity.


@dataclass(frozen=True)
class Labels(Target):
    """The values are each column's indicators, scaled so that all columns count the same. A gap's are 0."""

    task: ClassVar[str] = Classes.task
    privacy_obstacle: ClassVar[str | None] = (
        "several columns of classes, as it takes one list of labels. Pass yes/no labels with target_bounds=(0, 1)"
    )

    columns: dict[int, tuple[Target, TargetTransform]]  # for each that varies, its kind and coder

    @classmethod
    def summarise(cls, data: Dataset) -> list[dict[Any, float] | Standardised]:
        summaries: list[Any] = []
        for position in range(data.target.shape[1]):
            own = _known(data, position)[1]
            if data.target.dtype.kind in "OU" and are_quantities(own.target):
                summaries.append(NumericTarget().target_transform(NumericTarget().read(own)[0], own.weights))
            else:
                summaries.append(Classes.summarise(own))
        return summaries

    @classmethod
    def merge(cls, summaries: Sequence[list[Any]], class_weight: Any) -> "Labels":
        if class_weight is not None:
            raise ValueError("class_weight needs one column of classes, but y has several. Use sample_weight.")
        columns: dict[int, tuple[Target, TargetTransform]] = {}
        for position, parts in enumerate(zip(*summaries, strict=True)):
            if coders := [part for part in parts if isinstance(part, Standardised)]:
                columns[position] = NumericTarget(), merge_transforms(coders)
            elif len(set().union(*parts)) > 1:
                classes = Classes.merge(parts, None)
                totals = np.array([sum(tally.get(label, 0) for tally in parts) for label in classes.labels])
                columns[position] = classes, classes.target_transform(np.arange(len(totals)), totals)
        if not columns:
            raise NothingToLearn("Each column of y has one class in all rows that have weight.")
        return cls(columns)

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        parts, has_any = [], np.zeros(len(data))
        for position, (kind, target_transform) in self.columns.items():
            known, own = _known(data, position)
            parts.append(np.zeros((len(data), target_transform.n_outputs)))
            parts[-1][known], has_any[known] = target_transform(kind.read(own)[0]), 1
        return np.hstack(parts), has_any

    @property
    def has_only_classes(self) -> bool:
        return all(isinstance(kind, Classes) for kind, _ in self.columns.values())

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        return Standardised.of(values, weights, self.reach, equal=False)

    def strata(self, values: np.ndarray) -> np.ndarray:
        return NumericTarget().strata(values)

    @property
    def n_outcomes(self) -> int:
        return NumericTarget().n_outcomes


def _known(data: Dataset, position: int) -> tuple[np.ndarray, Dataset]:
    """The rows that have this target, without their columns."""
    column = data.target[:, position]
    known = np.flatnonzero(~missing_mask(column))
    return known, only_target(data, column).take(known)


# A few whole numbers, which may name classes or measure a quantity. They are ranked as both at once.
#
# The outputs span the classes' indicators, so a column counts however it tells the classes apart. The direction in
# which the numbers rise gets more weight than the others, so a column that goes with the quantity isn't lost in their
# noise.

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

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> NumbersAndClasses:
        totals = super().target_transform(values, weights).totals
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

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        return self(values)

    def merged(self, others: Sequence["_ByNumber"]) -> "_ByNumber":
        return _ByNumber(self.classes.merged([other.classes for other in others]))


@dataclass(frozen=True)
class WholeQuantity(NumericTarget):
    """Whole numbers that look more like a quantity, as which the user's own models get them."""

    reach: ClassVar[float] = np.inf
    is_ordered: ClassVar[bool] = True

    numbers: np.ndarray  # all that occur, ascending

    @classmethod
    def summarise(cls, data: Dataset) -> Any:
        return np.unique(data.target[data.weights > 0].astype(np.float64))

    @classmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "WholeQuantity":
        return cls(np.unique(np.concatenate(summaries)))

    @property
    def refit_task(self) -> str:
        return "auto"

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> _ByNumber:  # type: ignore[override]
        totals = np.bincount(_places(self.numbers, values), weights, len(self.numbers)).astype(np.float64)
        return _ByNumber(NumbersAndClasses(totals, self.numbers))


def _places(numbers: np.ndarray, values: np.ndarray) -> np.ndarray:
    """A number that a stream's sample lacked counts as the next one that it had."""
    return np.searchsorted(numbers, values[:, 0]).clip(max=len(numbers) - 1)
