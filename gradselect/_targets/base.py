"""What a kind of target must provide.

Ranking and counting know no more of a target than this. Only what speaks to people or to their models, such as
warnings, the page and the default trees, asks which kind it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from gradselect._input.rows import Rows
from gradselect._targets.cleaning import Cleaning, only_target
from gradselect._targets.coders import Coder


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
    # Whether ``given`` can improve on its values.
    is_refinable: ClassVar[bool] = False
    # Whether its first output rises with it, although it has several.
    is_ordered: ClassVar[bool] = False

    # What is done to the target's cells before the kind sees them.
    cleaning: Cleaning = field(default=Cleaning(), kw_only=True)
    # Whole sentences on what the data settled about the target.
    notes: tuple[str, ...] = field(default=(), kw_only=True)

    @property
    def refit_task(self) -> str:
        """The ``task`` under which a fit on some of the rows reads the target as this one does."""
        return self.task

    def cleaned(self, rows: Rows) -> np.ndarray:
        """Return these rows' target as the user's own estimators should get it, in the shape of ``rows.target``.

        Each class has one spelling, numbers in text are floats, and a placeholder is a gap.
        """
        return self.cleaning.apply(rows.target)

    def has_target(self, rows: Rows) -> np.ndarray:
        """Return a mask of the rows that have a target. The others take no part in any fit or score."""
        return self.cleaning.has_target(self.cleaned(rows))

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's values, and the factor of its weight, which is 0 for a row without a target."""
        target = self.cleaned(rows)
        known = self.cleaning.has_target(target)
        if known.all():
            return self.values_of(replace(rows, target=target))
        known_values, known_factors = self.values_of(only_target(rows, target).take(known))
        values = np.zeros((len(rows), *known_values.shape[1:]), dtype=known_values.dtype)
        values[known] = known_values
        factors = np.zeros(len(rows))
        factors[known] = known_factors
        return values, factors

    @classmethod
    @abstractmethod
    def summarise(cls, rows: Rows) -> Any:
        """Check one process's rows, of which there may be none, and tell the others what they need of them."""

    @classmethod
    @abstractmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "Target":
        """Make one object from all processes' summaries, or raise ``NothingToLearn`` if the rows are all alike."""

    @abstractmethod
    def values_of(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Return cleaned rows' values, in a form that only this kind knows, and the factors of their weights."""

    @abstractmethod
    def coder(self, values: np.ndarray, weights: np.ndarray) -> Coder:
        """Return what turns these values into the numbers that a model fits."""

    @abstractmethod
    def strata(self, values: np.ndarray) -> np.ndarray:
        """Return a whole number for each row, which folds and batches should hold evenly."""

    def given(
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
