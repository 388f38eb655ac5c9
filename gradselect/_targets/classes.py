"""One class for each row."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gradselect._input.per_row import plain_labels
from gradselect._input.rows import Rows
from gradselect._targets.base import NothingToLearn, Target
from gradselect._targets.coders import OneHot
from gradselect._utils.codes import codes_by_appearance, recoded


@dataclass(frozen=True)
class Classes(Target):
    """The values are positions in ``labels``. A row with another label has no weight."""

    task: ClassVar[str] = "classification"

    labels: list[Any]
    factors: np.ndarray  # what multiplies each class's weights

    @classmethod
    def summarise(cls, rows: Rows) -> dict[Any, float]:
        """Each label's weight."""
        target = rows.target[rows.weights > 0]
        codes, labels = codes_by_appearance(target)
        if target.dtype.kind == "f" and len(labels) > len(target) / 2 > 1 and np.any(target != np.round(target)):
            raise ValueError(f"y is continuous ({len(labels)} different values), not classes. Use task='regression'.")
        return dict(zip(labels, np.bincount(codes, rows.weights[rows.weights > 0]), strict=True))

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

    def values_of(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        positions = {label: position for position, label in enumerate(self.labels)}
        values = recoded(rows.target, lambda label: positions.get(label, -1))
        return values, np.append(self.factors, 0)[values]

    def coder(self, values: np.ndarray, weights: np.ndarray) -> OneHot:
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
