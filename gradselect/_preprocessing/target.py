"""What a kind of target must provide.

Ranking and counting know no more of a target than this. Only what speaks to people or to their models, such as
warnings, the page and the default trees, asks which kind it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._preprocessing.scaling import Spread, sorted_columns
from gradselect._preprocessing.target_cleaning import Cleaning, only_target

# Targets as the models see them: centred, with a mean square of 1 over all outputs together.


class TargetTransform(Protocol):
    @property
    def n_outputs(self) -> int: ...

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Some rows' targets as float64 (rows, outputs)."""

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        """The same, but with outliers as they are."""

    def merged(self, others: Sequence[Any]) -> "TargetTransform":
        """With those that the other processes fitted."""


def merge_transforms(coders: Sequence[TargetTransform]) -> TargetTransform:
    return coders[0].merged(coders[1:])


@dataclass(frozen=True)
class OneHot:
    totals: np.ndarray  # each class's weight

    @property
    def shares(self) -> np.ndarray:
        return self.totals / self.totals.sum()

    @property
    def n_outputs(self) -> int:
        return 1 if len(self.totals) == 2 else len(self.totals)  # of two classes, one indicator says all

    def __call__(self, values: np.ndarray) -> np.ndarray:
        classes = np.arange(self.n_outputs)
        shares = self.shares[classes]
        return ((values[:, None] == classes) - shares) / (np.sqrt(shares @ (1 - shares)) or 1.0)

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        return self(values)

    def merged(self, others: Sequence["OneHot"]) -> "OneHot":
        return OneHot(sum((other.totals for other in others), self.totals))


@dataclass(frozen=True)
class Standardised:
    """The first columns of the values, after robust scaling. A gap stands at the mean."""

    spread: Spread
    weight: float
    mean: np.ndarray  # of the scaled values, as is the variance
    variance: np.ndarray
    equal: bool = True  # whether all outputs count the same, or by their own size

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray, reach: float, equal: bool = True) -> "Standardised":
        """Values are capped ``reach`` median deviations from the median."""
        bounds = np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf)
        spread = Spread.of_sorted(sorted_columns(values), *bounds, reach)
        capped, shares = spread.scale.apply(values), weights[:, None] / (weights.sum() or 1.0)
        if (gaps := np.isnan(capped)).any():
            capped, shares = np.nan_to_num(capped), shares * ~gaps
        mean = (shares * capped).sum(axis=0) / (shares.sum(axis=0).clip(1e-300) if gaps.any() else 1)
        return cls(spread, weights.sum(), mean, (shares * (capped - mean) ** 2).sum(axis=0), equal)

    @property
    def n_outputs(self) -> int:
        return len(self.mean)

    @property
    def centre(self) -> np.ndarray:
        return self.spread.centre

    @cached_property
    def _factor(self) -> np.ndarray:
        varies, reach = self.variance > 1e-24, self.spread.scale.reach
        if self.equal:
            return varies / np.sqrt(np.where(varies, self.variance * varies.sum(), 1))
        return reach / (np.sqrt(self.variance @ reach**2) or 1.0)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return self._scaled(values, 1.0)

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        return self._scaled(values, 1e12)

    def _scaled(self, values: np.ndarray, cap: float) -> np.ndarray:
        scaled = (self.spread.scale.apply(values[:, : self.n_outputs], cap) - self.mean) * self._factor
        return scaled if self.n_outputs == 1 else np.where(np.isnan(scaled), 0, scaled)

    def merged(self, others: Sequence["Standardised"]) -> "Standardised":
        """Each process capped its own values a little differently, so the moments are close rather than exact."""
        parts = [part for part in (self, *others) if part.weight] or [self]
        if len(parts) == 1:
            return parts[0]
        spread, weights = Spread.merge([part.spread for part in parts]), [part.weight for part in parts]
        own, common = [part.spread.scale for part in parts], spread.scale
        means = np.array([common.apply(s.centre + s.reach * p.mean) for s, p in zip(own, parts, strict=True)])
        within = [np.minimum(p.variance * (s.reach / common.reach) ** 2, 1) for s, p in zip(own, parts, strict=True)]
        mean = np.average(means, axis=0, weights=weights)
        variance = np.average(within + (means - mean) ** 2, axis=0, weights=weights)
        return Standardised(spread, sum(weights), mean, variance, self.equal)


class NothingToLearn(ValueError):
    """The rows are valid, but too few or too alike. More of them may mend that."""


@dataclass(frozen=True)
class Target(ABC):
    """A kind is recognised, summarised by each process, and merged. The merged object then reads any rows."""

    task: ClassVar[str]
    # Why a private fit can't take this kind, or None if it can.
    privacy_obstacle: ClassVar[str | None] = None
    # Its numbers are capped this many median deviations from their median; never, if they are bounded anyway.
    reach: ClassVar[float] = np.inf
    # Whether it holds noise that no column explains, which is worth cleaning off.
    is_noisy: ClassVar[bool] = True
    # Whether ``refined`` can improve on its values.
    is_refinable: ClassVar[bool] = False
    # Whether its first output rises with it, although it has several.
    is_ordered: ClassVar[bool] = False

    # What is done to the target's cells before the kind sees them.
    cleaning: Cleaning = field(default=Cleaning(), kw_only=True)
    # Whole sentences on what the data settled about the target.
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def is_numeric(self) -> bool:
        """Whether it is a continuous number, which may have outliers, rather than labels or events."""
        return bool(np.isfinite(self.reach))

    @property
    def refit_task(self) -> str:
        """The ``task`` under which a fit on some of the rows reads the target as this one does."""
        return self.task

    def cleaned(self, data: Dataset) -> np.ndarray:
        """Return these rows' target as the user's own estimators should get it, in the shape of ``rows.target``.

        Each class has one spelling, numbers in text are floats, and a placeholder is a gap.
        """
        return self.cleaning.apply(data.target)

    def has_target(self, data: Dataset) -> np.ndarray:
        """Return a mask of the rows that have a target. The others take no part in any fit or score."""
        return self.cleaning.has_target(self.cleaned(data))

    def read(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's values, and the factor of its weight, which is 0 for a row without a target."""
        target = self.cleaned(data)
        known = self.cleaning.has_target(target)
        if known.all():
            return self.values_of(replace(data, target=target))
        known_values, known_factors = self.values_of(only_target(data, target).take(known))
        values = np.zeros((len(data), *known_values.shape[1:]), dtype=known_values.dtype)
        values[known] = known_values
        factors = np.zeros(len(data))
        factors[known] = known_factors
        return values, factors

    @classmethod
    @abstractmethod
    def summarise(cls, data: Dataset) -> Any:
        """Check one process's rows, of which there may be none, and tell the others what they need of them."""

    @classmethod
    @abstractmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "Target":
        """Make one object from all processes' summaries, or raise ``NothingToLearn`` if the rows are all alike."""

    @abstractmethod
    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return cleaned rows' values, in a form that only this kind knows, and the factors of their weights."""

    @abstractmethod
    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> TargetTransform:
        """Return what turns these values into the numbers that a model fits."""

    @abstractmethod
    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return a whole number for each row, which folds and batches should hold evenly."""

    def refined(
        self, values: np.ndarray, weights: np.ndarray, leading: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return better values and weights, if the inputs that plainly matter (rows, inputs) can give them."""
        return None

    @property
    def sign(self) -> int:
        """For a single output, this is 1 if it rises with what users take for more of the target, and else -1."""
        return 1

    @property
    @abstractmethod
    def n_outcomes(self) -> int:
        """This is the number of strata if a rare one may be given more weight, and else 0."""
