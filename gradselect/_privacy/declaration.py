"""The privacy budget, and what the user declares public."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any


@dataclass(frozen=True)
class Privacy:
    """Asks for a ranking that is (epsilon, delta)-differentially private, for adding or removing one row.

    All that is given here counts as public, so it must not be taken from the rows.

    Parameters
    ----------
    epsilon, delta : float
        The budget of one fit.
    bounds : (low, high) or dict
        The range of the number columns: two numbers, two arrays with a value for every column, or a dict from each
        column's name or position to its pair. Values beyond it are capped.
    classes : list, optional
        Every label, for classification.
    target_bounds : (low, high), optional
        The target's range, for regression.
    levels : dict, optional
        The levels of each categorical column, by its name or position.
    """

    epsilon: float
    delta: float
    _: KW_ONLY
    bounds: Any = None
    classes: Sequence[Any] | None = None
    target_bounds: Any = None
    levels: Mapping[Any, Sequence[Any]] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, Real) and 0 < self.epsilon < float("inf")):
            raise ValueError(f"epsilon must be a positive number, but is {self.epsilon!r}.")
        if not (isinstance(self.delta, Real) and 0 < self.delta < 1):
            raise ValueError(f"delta must be between 0 and 1, but is {self.delta!r}.")
