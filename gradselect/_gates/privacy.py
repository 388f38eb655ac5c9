"""The privacy budget: how the user states it, and how much noise keeps a fit within it.

The account is kept by Opacus's Rényi accountant. ``private_ranking`` makes the fit that spends the budget.
"""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import Any

import numpy as np

from gradselect._utils.optional import require

# A release is a noisy sum that a fit reveals. It is described by three numbers: the noise's standard deviation, in
# units of one row's greatest effect; each row's probability of taking part; and how many times it is made.
Release = tuple[float, float, int]

# About this share of the budget buys the means and variances that standardise the rows. Training gets the rest.
_MOMENTS_SHARE = 0.15
# The orders of Rényi divergence that the accountant tries. A small epsilon needs higher ones than Opacus's defaults.
_RENYI_ORDERS = [1.25, 1.5, 2.5, *np.unique(np.geomspace(2, 1000, 40).round()).tolist()]
# The search for the noise's scale starts from this lower end, so even a huge budget gets some noise.
_MIN_NOISE_SCALE = 0.1
# If this much noise doesn't meet the budget, we take it that the accountant can't certify it at all.
_MAX_NOISE_SCALE = 1e4
# The search ends when its two ends are within this ratio, so at most half a percent of the noise is needless.
_NOISE_TOLERANCE = 1.005


@dataclass(frozen=True)
class Privacy:
    """A privacy budget, and the facts about a table that are public.

    Pass it as the ``privacy`` argument of ``GradientFeatureSelector``. The fit is then (epsilon, delta)-differentially
    private: adding or removing one row changes the probability of any result by at most a factor of ``exp(epsilon)``,
    plus ``delta``. This needs the ``privacy`` extra.

    An ordinary fit reads the columns' ranges and the target's labels from the rows. A private fit must not, so you
    declare them here. Everything that you declare counts as public: take it from what you know, never from the rows.

    Parameters
    ----------
    epsilon : float
        The budget of one fit, above 0. A smaller one is safer, adds more noise, and so needs more rows. Each further
        fit on the same rows spends the budget again.
    delta : float
        The probability, between 0 and 1, with which the bound may fail. Choose it well below one over the number of
        rows.
    bounds : (low, high) or dict, default=None
        The range of the numeric columns, required if there are any. Give two numbers for all columns, two arrays with
        a value for each column, or a dict from each numeric column's name or position to its pair. Values beyond the
        range are clipped, and a missing value counts as its middle. A range that is far too wide drowns its column in
        noise.
    classes : list, default=None
        Every label that the target can have, for classification. Any other label is an error. Give either this or
        ``target_bounds``.
    target_bounds : (low, high), default=None
        The range of the target, for regression. Each end is a number, or an array with a value for each target.
    levels : dict, default=None
        For each categorical column, by its name or position, the list of its levels. The fit doesn't tell apart any
        levels that aren't listed.

    Raises
    ------
    ValueError
        If ``epsilon`` or ``delta`` is out of range. The other arguments are checked by ``fit``.

    See Also
    --------
    GradientFeatureSelector : Its ``privacy_spent_`` attribute holds the budget that has been spent.

    Notes
    -----
    The operating system seeds the noise, whatever ``random_state`` is, so two private fits can differ.

    A private fit needs a fixed ``n_features`` and the ``"linear"`` or ``"mlp"`` model. It refuses what the guarantee
    would not cover, such as row weights, ``groups``, ``timestamps`` and ``max_time``.

    Examples
    --------
    The label depends on the first two of ten columns, whose values are known to lie between -4 and 4.

    >>> import numpy as np
    >>> from gradselect import GradientFeatureSelector, Privacy
    >>> X = np.random.default_rng(0).normal(size=(10_000, 10))
    >>> y = X[:, 0] > X[:, 1]
    >>> privacy = Privacy(epsilon=1.0, delta=1e-6, bounds=(-4, 4), classes=[False, True])
    >>> selector = GradientFeatureSelector(n_features=2, privacy=privacy).fit(X, y)
    >>> selector.get_support(indices=True).tolist()
    [0, 1]
    >>> epsilon, delta = selector.privacy_spent_
    >>> round(epsilon, 1), delta
    (1.0, 1e-06)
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


def epsilon_spent(releases: Sequence[Release], delta: float) -> float:
    """Return the epsilon that these releases spend together, at this delta."""
    accountant = require("opacus.accountants", "privacy").RDPAccountant()
    accountant.history = [(noise, sample_rate, count) for noise, sample_rate, count in releases if count > 0]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Optimal order")  # The bound holds all the same.
        return float(accountant.get_epsilon(delta, alphas=_RENYI_ORDERS))


def plan_releases(epsilon: float, delta: float, sample_rate: float, n_steps: int) -> tuple[Release, Release]:
    """Return the releases of the moments and of the training steps, with the least noise that meets the budget."""

    def releases(scale: float) -> tuple[Release, Release]:
        # A release's Rényi divergence is about in proportion to count · (sample rate / noise)². So these two share
        # the budget as intended at any scale.
        moments_noise = scale / math.sqrt(_MOMENTS_SHARE)
        step_noise = scale * sample_rate * math.sqrt(max(n_steps, 1) / (1 - _MOMENTS_SHARE))
        return (moments_noise, 1.0, 1), (step_noise, sample_rate, n_steps)

    def is_within_budget(scale: float) -> bool:
        return epsilon_spent(releases(scale), delta) <= epsilon

    # Bisect the scale's logarithm. The upper end is always within the budget.
    low = _MIN_NOISE_SCALE
    high = _MAX_NOISE_SCALE
    if not is_within_budget(high):
        raise ValueError(f"epsilon={epsilon:g} is too small for the accountant to certify at delta={delta:g}.")
    while high > _NOISE_TOLERANCE * low:
        middle = math.sqrt(low * high)
        if is_within_budget(middle):
            high = middle
        else:
            low = middle
    return releases(high)
