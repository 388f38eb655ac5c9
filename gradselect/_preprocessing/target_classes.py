"""Targets of classes, and the transforms that turn them into outputs.

- ``Classes`` have no order, and become indicators (``OneHot``).
- ``Grades`` have an order, such as poor, fair and good, and become ``Thresholds``.
- A few whole numbers may name classes or measure something, so they are ranked as both (``NumbersAndClasses``). They
  are ``NumberedClasses`` or ``WholeNumbers``, by what they look more like and what the user's own models should get.
- ``Labels`` are several columns of classes, as in multi-label and multi-output classification.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.labels import codes_by_appearance, recoded
from gradselect._dataset.per_row import plain_labels
from gradselect._dataset.values import missing_mask
from gradselect._preprocessing.target import (
    NothingToLearn,
    NumericTarget,
    OneHot,
    Standardised,
    Target,
    TargetTransform,
    merge_transforms,
)
from gradselect._preprocessing.target_cleaning import holds_numbers, only_target

# Grades become at most this many outputs, since the further components of their thresholds have little variance.
_MAX_GRADE_OUTPUTS = 4
# For whole numbers, the variance of the number's output over that of the greatest other one. With 2, faint columns of
# a count were left out; with 8, those of classes fell behind noise.
_NUMBER_EMPHASIS = 3.0

# Each label's total weight in some rows.
LabelWeights = dict[Any, float]


@dataclass(frozen=True)
class Classes(Target):
    """One class for each row. The values are positions in ``labels``, and a row with another label has no weight."""

    task: ClassVar[str] = "classification"

    labels: list[Any]  # in the order of their first appearance, so that their names don't matter
    factors: np.ndarray  # what multiplies each class's weights, from ``class_weight``; the greatest is 1

    @classmethod
    def summarise(cls, data: Dataset) -> LabelWeights:
        """Return each label's weight, and refuse a target that is plainly continuous."""
        has_weight = data.weights > 0
        target = data.target[has_weight]
        codes, labels = codes_by_appearance(target)
        is_mostly_distinct = len(target) > 2 and len(labels) > len(target) / 2
        if target.dtype.kind == "f" and is_mostly_distinct and np.any(target != np.round(target)):
            raise ValueError(f"y is continuous ({len(labels)} different values), not classes. Use task='regression'.")
        return dict(zip(labels, np.bincount(codes, data.weights[has_weight]), strict=True))

    @classmethod
    def merge(cls, summaries: Sequence[LabelWeights], class_weight: Any) -> "Classes":
        """List the classes of all processes, less those to which ``class_weight`` gives no weight."""
        totals: Counter = Counter()
        for summary in summaries:
            totals.update(summary)
        factors = _class_factors(totals, class_weight)
        labels = [label for label, factor in factors.items() if factor > 0]
        if len(labels) < 2:
            found = f"only one class, {labels[0]!r}," if labels else "no class"
            raise NothingToLearn(
                f"y has {found} among the rows that have weight. Selection needs at least two classes."
            )
        return cls(labels, np.array([factors[label] for label in labels]) / max(factors.values()))

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's position in ``labels`` and its class's factor; or -1 and 0 for an unknown label."""
        position_of = {label: position for position, label in enumerate(self.labels)}
        values = recoded(data.target, lambda label: position_of.get(label, -1))
        return values, np.where(values >= 0, self.factors[values], 0.0)

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> OneHot:
        """Return the transform to indicators."""
        return OneHot(self._class_totals(values, weights))

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return each row's class."""
        return values

    @property
    def sign(self) -> int:
        """The output of two classes marks the first label, but "more" means the one that sorts last, as in sklearn."""
        first, second = self.labels[:2]
        are_numbers = all(isinstance(label, Real) for label in (first, second))
        first_sorts_last = first > second if are_numbers else str(first) > str(second)
        return 1 if first_sorts_last else -1

    @property
    def n_outcomes(self) -> int:
        """The number of classes."""
        return len(self.labels)

    def _class_totals(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return np.bincount(values, weights, minlength=len(self.labels)).astype(np.float64)


def _class_factors(totals: Mapping[Any, float], class_weight: Any) -> dict[Any, float]:
    """Return the factor of each label's weights, from the labels' total weights and the user's ``class_weight``."""
    if isinstance(class_weight, Mapping):
        given = dict(zip(plain_labels(class_weight), class_weight.values(), strict=True))
        unknown = [label for label in given if label not in totals]
        # If every class is named, a further name is no mistake: a fold may merely lack that class.
        if unknown and any(label not in given for label in totals):
            raise ValueError(f"class_weight names {unknown[0]!r}, which isn't among the classes {[*totals][:10]}.")
        return {label: given.get(label, 1.0) for label in totals}
    if class_weight == "balanced":
        return {label: 1 / total for label, total in totals.items()}
    return dict.fromkeys(totals, 1.0)


@dataclass(frozen=True)
class Grades(Classes):
    """Classes that have an order, in which the ``labels`` stand."""

    is_ordered: ClassVar[bool] = True

    @classmethod
    def summarise(cls, data: Dataset) -> LabelWeights:
        """Return each label's weight in the declared order, with 0 for a label that these rows lack."""
        return dict.fromkeys(data.columns.ordered_classes, 0.0) | super().summarise(data)

    @classmethod
    def merge(cls, summaries: Sequence[LabelWeights], class_weight: Any) -> "Grades":
        """List the classes that occur in any process, in the declared order."""
        rank_of: dict[Any, int] = {}
        occurring = []
        for summary in summaries:
            for label in summary:
                rank_of.setdefault(label, len(rank_of))
            occurring.append({label: weight for label, weight in summary.items() if weight})
        classes = Classes.merge(occurring, class_weight)
        order = np.argsort([rank_of[label] for label in classes.labels])
        return cls([classes.labels[position] for position in order], classes.factors[order])

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> "Thresholds":
        """Return the transform to the components of the thresholds."""
        return Thresholds(self._class_totals(values, weights))

    @property
    def sign(self) -> int:
        """The first output rises with the grade."""
        return 1


@dataclass(frozen=True)
class Thresholds(OneHot):
    """Turns grades into the leading principal components of the indicators "is above this grade".

    The first component rises with the grade. The others let a column count that singles out the middle grades.
    """

    @property
    def n_outputs(self) -> int:
        """The number of components that are kept."""
        return min(len(self.totals) - 1, _MAX_GRADE_OUTPUTS)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the outputs (rows, outputs) of these grades."""
        return self._outputs[values]

    @cached_property
    def _outputs(self) -> np.ndarray:
        """The outputs of each grade, as (grades, outputs)."""
        shares = _shares(self.totals)
        is_above = np.tri(len(self.totals), k=-1)[:, :-1]  # (grades, thresholds)
        centred = is_above - shares @ is_above
        _, outputs = _principal_components(centred, shares, self.n_outputs)
        signs = np.where(outputs[-1] < 0, -1, 1)  # so that every output is positive for the top grade
        return _with_unit_mean_square(outputs * signs, shares)


@dataclass(frozen=True)
class NumberedClasses(Classes):
    """Whole numbers that look more like classes, as which the user's own models get them. The labels ascend."""

    @classmethod
    def merge(cls, summaries: Sequence[LabelWeights], class_weight: Any) -> "NumberedClasses":
        """List the classes of all processes, in ascending order."""
        classes = Classes.merge(summaries, class_weight)
        order = np.argsort(classes.labels)
        return cls([classes.labels[position] for position in order], classes.factors[order])

    @property
    def refit_task(self) -> str:
        """Only a guess ranks for both classes and numbers, so a refit must guess too."""
        return "auto"

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> "NumbersAndClasses":
        """Return the transform to the number and the classes' indicators."""
        return NumbersAndClasses(self._class_totals(values, weights), np.array(self.labels, dtype=np.float64))


@dataclass(frozen=True)
class WholeNumbers(NumericTarget):
    """Whole numbers that look more like a count or a measure, as which the user's own models get them."""

    is_numeric: ClassVar[bool] = False
    is_ordered: ClassVar[bool] = True

    numbers: np.ndarray  # all that occur, ascending

    @classmethod
    def summarise(cls, data: Dataset) -> Any:
        """Return the different numbers in the rows that have weight."""
        return np.unique(data.target[data.weights > 0].astype(np.float64))

    @classmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "WholeNumbers":
        """List the numbers of all processes."""
        return cls(np.unique(np.concatenate(summaries)))

    @property
    def refit_task(self) -> str:
        """Only a guess ranks for both classes and numbers, so a refit must guess too."""
        return "auto"

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> "_ByNumber":  # type: ignore[override]
        """Return the transform to the number and the classes' indicators."""
        totals = np.bincount(_classes_of(values, self.numbers), weights, len(self.numbers)).astype(np.float64)
        return _ByNumber(NumbersAndClasses(totals, self.numbers))


@dataclass(frozen=True)
class NumbersAndClasses(OneHot):
    """Turns numbered classes into the number itself, and what that leaves unexplained of the classes' indicators.

    The outputs span the indicators, so a column counts however it tells the classes apart. The number gets more
    variance than the other outputs, so a column that rises with it isn't lost in their noise.
    """

    numbers: np.ndarray  # of the classes, ascending

    @property
    def n_outputs(self) -> int:
        """One fewer than the classes, since their centred indicators add up to zero."""
        return len(self.numbers) - 1

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the outputs (rows, outputs) of these classes, which are positions in ``numbers``."""
        return self._outputs[values]

    @cached_property
    def _outputs(self) -> np.ndarray:
        """The outputs of each class, as (classes, outputs)."""
        shares = _shares(self.totals)
        number = self.numbers / np.abs(self.numbers).max()  # so that its square can't overflow
        number = _with_unit_mean_square(number - shares @ number, shares)

        indicators = np.eye(len(shares)) - shares
        slopes = (shares * number) @ indicators
        residuals = indicators - np.outer(number, slopes)
        greatest_variance, others = _principal_components(residuals, shares, self.n_outputs - 1)

        emphasised = number * np.sqrt(_NUMBER_EMPHASIS * max(greatest_variance, 1e-12))
        return _with_unit_mean_square(np.column_stack([emphasised, others]), shares)


@dataclass(frozen=True)
class _ByNumber:
    """``NumbersAndClasses`` as a ``TargetTransform`` of values that are the numbers themselves (rows, 1)."""

    by_class: NumbersAndClasses

    @property
    def n_outputs(self) -> int:
        return self.by_class.n_outputs

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self.by_class(_classes_of(values, self.by_class.numbers))

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        return self(values)

    def merged(self, others: Sequence["_ByNumber"]) -> "_ByNumber":
        return _ByNumber(self.by_class.merged([other.by_class for other in others]))


def _classes_of(values: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Return each value's position in ``numbers``. One that a stream's sample lacked counts as the next that it had."""
    return np.searchsorted(numbers, values[:, 0]).clip(max=len(numbers) - 1)


def _shares(totals: np.ndarray) -> np.ndarray:
    """Return each class's share of the weight, or zeros if there is no weight."""
    return totals / (totals.sum() or 1.0)


def _principal_components(centred: np.ndarray, shares: np.ndarray, n_components: int) -> tuple[float, np.ndarray]:
    """Return the first component's variance, and the scores (classes, components) of centred values (classes, any)."""
    variances, axes = np.linalg.eigh((centred.T * shares) @ centred)  # in ascending order
    return variances[-1], centred @ axes[:, ::-1][:, :n_components]


def _with_unit_mean_square(outputs: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Scale the classes' outputs alike, so that their mean squares add up to 1."""
    return outputs / (np.sqrt((shares @ outputs**2).sum()) or 1.0)


@dataclass(frozen=True)
class Labels(Target):
    """Several classes for each row, one in each column of the target. Beside text, a column may hold numbers.

    The values are all columns' outputs, scaled so that the columns count the same. A missing label has NaN.
    """

    task: ClassVar[str] = Classes.task
    privacy_obstacle: ClassVar[str | None] = (
        "several columns of classes, as it takes one list of labels. Pass yes/no labels with target_bounds=(0, 1)"
    )

    columns: dict[int, tuple[Target, TargetTransform]]  # the kind and transform of each target column that varies

    @classmethod
    def summarise(cls, data: Dataset) -> list[LabelWeights | Standardised]:
        """Return, for each column of the target, its labels' weights, or the transform of its numbers."""
        summaries: list[LabelWeights | Standardised] = []
        for position in range(data.target.shape[1]):
            _, known = _rows_with_label(data, position)
            if data.target.dtype.kind in "OU" and holds_numbers(known.target):
                numeric = NumericTarget()
                values, _ = numeric.read(known)
                summaries.append(numeric.target_transform(values, known.weights))
            else:
                summaries.append(Classes.summarise(known))
        return summaries

    @classmethod
    def merge(cls, summaries: Sequence[list[Any]], class_weight: Any) -> "Labels":
        """Settle each column of the target on its own. It is numeric if any process found it so."""
        if class_weight is not None:
            raise ValueError("class_weight needs one column of classes, but y has several. Use sample_weight.")
        columns: dict[int, tuple[Target, TargetTransform]] = {}
        for position, parts in enumerate(zip(*summaries, strict=True)):
            transforms = [part for part in parts if isinstance(part, Standardised)]
            if transforms:
                columns[position] = (NumericTarget(), merge_transforms(transforms))
            elif len(set().union(*parts)) > 1:
                classes = Classes.merge(parts, None)
                totals = [sum(part.get(label, 0) for part in parts) for label in classes.labels]
                columns[position] = (classes, OneHot(np.array(totals, dtype=np.float64)))
        if not columns:
            raise NothingToLearn("Each column of y has one class in all rows that have weight.")
        return cls(columns)

    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs (rows, outputs). A row without any label gets no weight."""
        blocks = []
        weight_factors = np.zeros(len(data))
        for position, (kind, target_transform) in self.columns.items():
            rows, known = _rows_with_label(data, position)
            values, _ = kind.read(known)
            outputs = np.full((len(data), target_transform.n_outputs), np.nan)
            outputs[rows] = target_transform(values)
            blocks.append(outputs)
            weight_factors[rows] = 1
        return np.hstack(blocks), weight_factors

    @property
    def has_only_classes(self) -> bool:
        """Whether no column of the target is numeric."""
        return all(isinstance(kind, Classes) for kind, _ in self.columns.values())

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        """Scale all outputs alike, since ``values_of`` has balanced the columns already."""
        return Standardised.of(values, weights, self.max_deviations, equal_variances=False)

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return 1 for the unusual rows, if most rows have the same labels, and else 0."""
        return NumericTarget().strata(values)

    @property
    def n_outcomes(self) -> int:
        """Two: the usual labels, and all others."""
        return NumericTarget().n_outcomes


def _rows_with_label(data: Dataset, position: int) -> tuple[np.ndarray, Dataset]:
    """Return the rows that have a label in this column of the target, and a data set of only those labels."""
    cells = data.target[:, position]
    rows = np.flatnonzero(~missing_mask(cells))
    return rows, only_target(data, cells).take(rows)
