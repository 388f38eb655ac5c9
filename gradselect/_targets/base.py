"""What a kind of target must provide. Ranking and counting know no more of it than this. Only what
speaks to people or to their models, such as warnings, the page and the default trees, asks which kind it is."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from gradselect._input.rows import Rows
from gradselect._targets.coders import Coder


class NothingToLearn(ValueError):
    """The rows are valid, but too few or too alike. More of them may mend that."""


class Target(Protocol):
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

    @property
    def notes(self) -> tuple[str, ...]:
        """Whole sentences on what the data settled about the target."""
        return ()

    def cleaned(self, rows: Rows) -> np.ndarray:
        """Return these rows' target as the user's own estimators should get it, in the shape of ``rows.target``.

        Each class has one spelling, and a placeholder is a gap.
        """
        return rows.target

    def has_target(self, rows: Rows) -> np.ndarray:
        """Return a mask of the rows that have a target. The others take no part in any fit or score."""
        return np.ones(len(rows), dtype=bool)

    @classmethod
    def summarise(cls, rows: Rows) -> Any:
        """Check one process's rows, of which there may be none, and tell the others what they need of them."""

    @classmethod
    def merge(cls, summaries: Sequence[Any], class_weight: Any) -> "Target":
        """Raises ``NothingToLearn`` if the rows are all alike."""

    def read(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        """Each row's values, in a form that only this kind knows, and what multiplies its weight."""

    def coder(self, values: np.ndarray, weights: np.ndarray) -> Coder:
        """What turns these values into the numbers that a model fits."""

    def strata(self, values: np.ndarray) -> np.ndarray:
        """Whole numbers that folds and batches should hold evenly."""

    def given(
        self, values: np.ndarray, weights: np.ndarray, leading: Callable[[], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """Better values and weights, if they can be had from the inputs that plainly matter (rows, inputs)."""
        return None

    @property
    def sign(self) -> int:
        """Of a single output: 1 if it rises with what users take for more of the target, else -1."""
        return 1

    @property
    def n_outcomes(self) -> int:
        """How many strata there are, if a rare one may be given more weight; else 0."""
