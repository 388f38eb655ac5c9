"""What a kind of target must provide, the common transforms of its values, and the plainest kind: numbers.

A target passes through three forms. The user's *cells* are read by a ``Target`` into *values*, whose form only that
kind knows. A ``TargetTransform`` turns those into *outputs* (rows, outputs), the numbers that the models fit. Outputs
are centred, and their mean squares add up to 1.

Ranking and counting know no more of a target than this. Only what speaks to people or to their models, such as
warnings, the report and the default trees, asks which kind it is.

To add a kind, subclass ``Target`` in a new file, give it a ``task``, and list it in ``target_resolution.KINDS``.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.per_row import refuse_rows
from gradselect._dataset.text_arrays import numbers_in
from gradselect._preprocessing.column_transforms import MAX_DEVIATIONS, RobustScale, Spread, sorted_columns
from gradselect._preprocessing.target_cleaning import Cleaning, only_target

# A scaled target with no more variance than this is a constant, but for rounding.
_MIN_VARIANCE = 1e-24
# A target that is read "unclipped" is still clipped at this multiple of its reach, so that float32 holds its square.
_UNCLIPPED_CAP = 1e12

# What a method returns if it keeps the class of its transform.
Self = TypeVar("Self", bound="OneHot")


class NothingToLearn(ValueError):
    """The rows are valid, but too few or too alike. More of them may mend that."""


@dataclass(frozen=True)
class Target(ABC):
    """A kind of target, such as classes or censored times.

    Each process calls ``summarise`` on its own rows, and ``merge`` makes the same object in each from all summaries.
    That object can then ``read`` any rows. A subclass sets ``task`` and defines the abstract methods.
    """

    # The selector's ``task`` that asks for this kind.
    task: ClassVar[str]
    # Why a private fit can't take this kind, or None if it can.
    privacy_obstacle: ClassVar[str | None] = None
    # Whether it is a continuous number, which may have outliers, rather than labels, events or a few whole numbers.
    is_numeric: ClassVar[bool] = False
    # Its numbers are clipped this many median deviations from their median; never, if they are bounded anyway.
    max_deviations: ClassVar[float] = np.inf
    # Whether it holds noise that no column explains, so that denoising it is worth while.
    is_noisy: ClassVar[bool] = True
    # Whether its values always depend on the model, as a working response does, so that ``refined`` improves on them.
    is_refinable: ClassVar[bool] = False
    # Whether its first output rises with it, although it has several.
    is_ordered: ClassVar[bool] = False
    # Whether a row says much less than a number would, as a time does that may be censored.
    has_weak_rows: ClassVar[bool] = False

    # What is done to the target's cells before the kind sees them.
    cleaning: Cleaning = field(default=Cleaning(), kw_only=True)
    # Whole sentences on what the data settled about the target.
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def refit_task(self) -> str:
        """The ``task`` under which a fit on some of the rows reads the target as this one does."""
        return self.task

    def cleaned(self, data: Dataset) -> np.ndarray:
        """Return these rows' target as the user's own estimators should get it, in the shape of ``data.target``.

        Each class has one spelling, numbers in text are floats, and a placeholder is a missing value.
        """
        return self.cleaning.apply(data.target)

    def has_target(self, data: Dataset) -> np.ndarray:
        """Return a mask of the rows that have a target. The others take no part in any fit or score."""
        return self.cleaning.has_target(self.cleaned(data))

    def read(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's values, and the factor of its weight, which is 0 for a row without a target."""
        target = self.cleaned(data)
        is_known = self.cleaning.has_target(target)
        if is_known.all():
            return self.values_of(replace(data, target=target))
        known_values, known_factors = self.values_of(only_target(data, target).take(is_known))
        values = np.zeros((len(data), *known_values.shape[1:]), dtype=known_values.dtype)
        values[is_known] = known_values
        weight_factors = np.zeros(len(data))
        weight_factors[is_known] = known_factors
        return values, weight_factors

    @classmethod
    @abstractmethod
    def summarise(cls, data: Dataset) -> Any:
        """Check one process's rows, of which there may be none, and return what ``merge`` needs of them."""

    @classmethod
    @abstractmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "Target":
        """Make one object from all processes' summaries, or raise ``NothingToLearn`` if the rows are all alike."""

    @abstractmethod
    def values_of(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return cleaned rows' values, in a form that only this kind knows, and the factors of their weights."""

    @abstractmethod
    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> "TargetTransform":
        """Fit the transform from values to outputs, on one process's rows."""

    @abstractmethod
    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return a whole number for each row, which folds and batches should hold evenly."""

    def refined(
        self, values: np.ndarray, weights: np.ndarray, leading_inputs: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Return better values and weights, or None if there are none.

        ``leading_inputs()`` returns the inputs that plainly matter, as (rows, inputs). Call it only if they are needed.
        """
        return None

    @property
    def sign(self) -> int:
        """For a single output, this is 1 if it rises with what users take for more of the target, and else -1."""
        return 1

    @property
    @abstractmethod
    def n_outcomes(self) -> int:
        """The number of strata if they are *outcomes*, of which a rare one may be oversampled, and else 0."""


class TargetTransform(Protocol):
    """Turns a target's values into the outputs that the models fit."""

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return some rows' outputs as float64 (rows, outputs), with outliers clipped."""

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        """Return the outputs on the same scale, but with outliers as they are."""

    def merged(self, others: Sequence[Any]) -> "TargetTransform":
        """Return one transform for all rows, from this and those that the other processes fitted."""


def merge_transforms(transforms: Sequence[TargetTransform]) -> TargetTransform:
    """Return one transform for all rows, from those that the processes fitted."""
    return transforms[0].merged(transforms[1:])


@dataclass(frozen=True)
class OneHot:
    """Turns classes, numbered from 0, into centred indicators."""

    totals: np.ndarray  # each class's weight

    @property
    def shares(self) -> np.ndarray:
        """Each class's share of the weight."""
        return self.totals / self.totals.sum()

    @property
    def n_outputs(self) -> int:
        """The number of classes; but of two, the first one's indicator says all."""
        return 1 if len(self.totals) == 2 else len(self.totals)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return ``(indicator − p) / √Σ p(1 − p)`` as (rows, outputs), where ``p`` are the classes' shares."""
        classes = np.arange(self.n_outputs)
        shares = self.shares[classes]
        indicators = values[:, None] == classes
        total_std = np.sqrt(shares @ (1 - shares))
        return (indicators - shares) / (total_std or 1.0)

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        """Return the same outputs, since classes have no outliers."""
        return self(values)

    def merged(self: Self, others: Sequence["OneHot"]) -> Self:
        """Return the transform with the classes' weights added up over all processes."""
        return replace(self, totals=sum((other.totals for other in others), self.totals))


@dataclass(frozen=True)
class Standardised:
    """Scales numbers robustly, clips them, and standardises them. A missing value stands at the mean.

    Values may have further columns after the ``n_outputs`` that it was fitted on. Those are ignored.
    """

    spread: Spread  # of the values, which gives their robust scale
    weight: float  # of the rows that it was fitted on
    mean: np.ndarray  # of the scaled and clipped values
    variance: np.ndarray  # likewise
    equal_variances: bool = True  # whether all outputs get the same variance, or keep the ratios of the values'

    @classmethod
    def of(
        cls, values: np.ndarray, weights: np.ndarray, max_deviations: float, equal_variances: bool = True
    ) -> "Standardised":
        """Fit the transform to values (rows, outputs). It clips them so many median deviations from the median."""
        low = np.fmin.reduce(values, initial=np.inf)
        high = np.fmax.reduce(values, initial=-np.inf)
        spread = Spread.of_sorted(sorted_columns(values), low, high, max_deviations)
        scaled = spread.scale.apply(values)
        shares = weights[:, None] / (weights.sum() or 1.0)

        is_missing = np.isnan(scaled)
        if is_missing.any():
            scaled = np.nan_to_num(scaled)
            shares = np.where(is_missing, 0.0, shares)
            mean = (shares * scaled).sum(axis=0) / shares.sum(axis=0).clip(1e-300)
        else:
            mean = (shares * scaled).sum(axis=0)
        variance = (shares * (scaled - mean) ** 2).sum(axis=0)  # with the missing values at the mean
        return cls(spread, weights.sum(), mean, variance, equal_variances)

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return len(self.mean)

    @property
    def centre(self) -> np.ndarray:
        """The medians of the values."""
        return self.spread.centre

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the outputs (rows, outputs), with outliers clipped."""
        return self._transform(values, cap=1.0)

    def unclipped(self, values: np.ndarray) -> np.ndarray:
        """Return the outputs on the same scale, but with outliers as they are."""
        return self._transform(values, cap=_UNCLIPPED_CAP)

    def merged(self, others: Sequence["Standardised"]) -> "Standardised":
        """Return one transform for all processes' rows.

        Each process clipped its own values a little differently, so the moments are close rather than exact.
        """
        parts = [part for part in (self, *others) if part.weight]
        if not parts:
            return self
        if len(parts) == 1:
            return parts[0]
        spread = Spread.merge([part.spread for part in parts])
        weights = [part.weight for part in parts]
        moments = [part._moments_on(spread.scale) for part in parts]
        means = np.array([mean for mean, _ in moments])
        variances = np.array([variance for _, variance in moments])

        # The total variance is that within the processes plus that between their means.
        mean = np.average(means, axis=0, weights=weights)
        variance = np.average(variances + (means - mean) ** 2, axis=0, weights=weights)
        return Standardised(spread, sum(weights), mean, variance, self.equal_variances)

    def _moments_on(self, common: RobustScale) -> tuple[np.ndarray, np.ndarray]:
        """Convert the mean and variance to another scale. Values in [-1, 1] can't have a variance above 1."""
        own = self.spread.scale
        mean = common.apply(own.centre + own.reach * self.mean)
        variance = np.minimum(self.variance * (own.reach / common.reach) ** 2, 1)
        return mean, variance

    def _transform(self, values: np.ndarray, cap: float) -> np.ndarray:
        """Scale the values, clip them to ``[-cap, cap]``, and standardise them."""
        scaled = self.spread.scale.apply(values[:, : self.n_outputs], cap)
        outputs = (scaled - self.mean) * self._factors
        if self.n_outputs == 1:  # values can be missing only if there are several targets
            return outputs
        return np.where(np.isnan(outputs), 0, outputs)

    @cached_property
    def _factors(self) -> np.ndarray:
        """What multiplies the scaled and centred values, so that the outputs' variances add up to 1."""
        if self.equal_variances:
            varies = self.variance > _MIN_VARIANCE
            divisors = np.sqrt(np.where(varies, self.variance * varies.sum(), 1))
            return np.where(varies, 1 / divisors, 0.0)
        reach = self.spread.scale.reach  # multiplying by it brings back the values' own units
        total_std = np.sqrt(self.variance @ reach**2)
        return reach / (total_std or 1.0)


@dataclass(frozen=True)
class NumericTarget(Target):
    """One or several numbers for each row. Several yes/no labels count as numbers, 0 and 1.

    The values are the numbers themselves (rows, targets). Of several targets, each may have missing values.
    """

    task: ClassVar[str] = "regression"
    is_numeric: ClassVar[bool] = True
    # This is four standard deviations, further out than for columns, since a target's tails are often the point.
    max_deviations: ClassVar[float] = MAX_DEVIATIONS * 4 / 3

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

    def target_transform(self, values: np.ndarray, weights: np.ndarray) -> Standardised:
        """Clip and standardise each target, so that all count the same."""
        return Standardised.of(values, weights, self.max_deviations)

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


def _as_numbers(target: np.ndarray) -> np.ndarray:
    """Return a target (rows, targets) as float64, reading any text or dates in it."""
    if target.dtype.kind in "biuf":
        return target.astype(np.float64)
    try:
        return np.column_stack([numbers_in(cells, "y") for cells in target.T])
    except ValueError as error:
        raise ValueError(f"Regression needs a target of numbers. {error}") from error
