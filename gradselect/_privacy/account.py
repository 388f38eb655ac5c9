"""The budget, kept by Opacus's Rényi accountant."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

from gradselect._utils.optional import require

# A release: its noise in units of one row's greatest effect, each row's chance to take part, and how often it is made.
Release = tuple[float, float, int]

_MOMENTS_SHARE = 0.15
_ORDERS = [1.25, 1.5, 2.5, *np.unique(np.geomspace(2, 1000, 40).round()).tolist()]


def spent(releases: Sequence[Release], delta: float) -> float:
    accountant = require("opacus.accountants", "privacy").RDPAccountant()
    accountant.history = [tuple(release) for release in releases if release[2]]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # the bound holds all the same
        return float(accountant.get_epsilon(delta, alphas=_ORDERS))


def plan(epsilon: float, delta: float, chance: float, n_steps: int) -> tuple[Release, Release]:
    """The least noise for the columns' moments and for the steps that stays within the budget."""

    def releases(scale: float) -> tuple[Release, Release]:
        steps = scale * chance * math.sqrt(max(n_steps, 1) / (1 - _MOMENTS_SHARE))
        return (scale / math.sqrt(_MOMENTS_SHARE), 1.0, 1), (steps, chance, n_steps)

    low, high = 0.1, 1e4
    if not spent(releases(high), delta) <= epsilon:
        raise ValueError(f"epsilon={epsilon:g} is too small for the accountant to certify at delta={delta:g}.")
    while high > 1.005 * low:
        middle = math.sqrt(low * high)
        low, high = (low, middle) if spent(releases(middle), delta) <= epsilon else (middle, high)
    return releases(high)
