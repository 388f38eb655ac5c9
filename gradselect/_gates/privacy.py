"""The privacy budget, and what the user declares public."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from gradselect._utils.optional import require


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

    def __getstate__(self) -> dict[str, Any]:
        """Return the arguments by name, as files and pickles hold them. The keys are part of the file format."""
        return {
            "epsilon": self.epsilon,
            "delta": self.delta,
            "bounds": self.bounds,
            "classes": self.classes,
            "target_bounds": self.target_bounds,
            "levels": self.levels,
        }


# The budget, kept by Opacus's Rényi accountant.

# A release: its noise in units of one row's greatest effect, each row's chance to take part, and how often it is made.
Release = tuple[float, float, int]

_MOMENTS_SHARE = 0.15
_ORDERS = [1.25, 1.5, 2.5, *np.unique(np.geomspace(2, 1000, 40).round()).tolist()]


def epsilon_spent(releases: Sequence[Release], delta: float) -> float:
    accountant = require("opacus.accountants", "privacy").RDPAccountant()
    accountant.history = [tuple(release) for release in releases if release[2]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound holds all the same
        return float(accountant.get_epsilon(delta, alphas=_ORDERS))


def plan_releases(epsilon: float, delta: float, chance: float, n_steps: int) -> tuple[Release, Release]:
    """The least noise for the columns' moments and for the steps that stays within the budget."""

    def releases(scale: float) -> tuple[Release, Release]:
        steps = scale * chance * math.sqrt(max(n_steps, 1) / (1 - _MOMENTS_SHARE))
        return (scale / math.sqrt(_MOMENTS_SHARE), 1.0, 1), (steps, chance, n_steps)

    low, high = 0.1, 1e4
    if not epsilon_spent(releases(high), delta) <= epsilon:
        raise ValueError(f"epsilon={epsilon:g} is too small for the accountant to certify at delta={delta:g}.")
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if epsilon_spent(releases(middle), delta) <= epsilon else (middle, high)
    return releases(high)
