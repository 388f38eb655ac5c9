"""The final order of a regression's gates: by what each adds, allowing for the gates' own ranking and for prices."""

import math

import numpy as np

from gradselect._regression.elimination import backward_elimination, forward_selection
from gradselect._regression.prescreening import Prescreening
from gradselect._regression.ridge import NestedFits, Regression

# A gate that training ranked e times further back must lower the squared error by this many noise variances more.
# That settles the order on few rows, where the regression alone can't tell the candidates apart.
_PRIOR_STRENGTH = 3.0
# The prior has half its strength at this many rows, since the gates' training has seen no more than about that.
_PRIOR_HALF_ROWS = 10_000
# Few labels can be separated by chance, which hides their noise. For them the prior is doubled at this many rows.
_FEW_LABELS = 300
# The largest of n χ² statistics with one degree of freedom is about 2 ln n. A significant gate exceeds that by this.
_SIGNIFICANCE_MARGIN = 4


def order_gates(
    fit: Regression,
    prescreening: Prescreening,
    n_given: int,
    prices: np.ndarray | None = None,
    rough: bool = False,
    with_prior: bool = True,
) -> np.ndarray:
    """Return the regression's slots, best first. The first ``n_given`` stay in place.

    With ``prices``, one for each slot, a significant gate is judged by what it adds for its price. A ``rough`` order
    takes fewer rounds. ``with_prior`` applies ``prior_penalties``.
    """
    threshold = significance_threshold(prescreening.sample.encoder.n_inputs) * fit.noise
    penalties = prior_penalties(fit, prescreening, n_given)

    def priority(slots: np.ndarray, improvements: np.ndarray) -> np.ndarray:
        """Return what the gates are ordered by, from how much each lowers the squared error."""
        if with_prior:
            improvements = improvements - penalties[slots]
        if prices is None:
            return improvements
        # A shortfall isn't divided by the price, or the dearest of the useless gates would seem the best of them.
        return (improvements - threshold) / np.where(improvements > threshold, prices[slots], 1)

    # If the target is made from the columns, all of them together give it exactly. The column that best sums up some
    # others would then be the first to be eliminated.
    if not prescreening.sample.target_kind.is_noisy:
        return forward_selection(fit, n_given, priority)
    backward = backward_elimination(fit, n_given, priority, rough)
    if prices is None:
        return backward

    # Elimination loses a cheap substitute, which adds nothing while the dear gate is there. Forward selection finds it,
    # but misses a pair that only acts together. We build both orders, and keep the one that gains sooner for the money.
    forward = forward_selection(fit, n_given, priority, fallback_order=backward)
    return min(backward, forward, key=lambda order: _mean_spending(fit, order, n_given, prices, threshold))


def prior_penalties(fit: Regression, prescreening: Prescreening, n_given: int) -> np.ndarray:
    """Return how much each gate must lower the squared error, to make up for its rank in the gates' training.

    The slots are taken to be in that order. For the rank 1, 2, 3… after the given gates, and n rows,
    ``penalty = 3 · noise · ln(rank) / (1 + n / 10,000)``.
    """
    target_kind = prescreening.sample.target_kind
    if not target_kind.is_noisy:
        return np.zeros(fit.n_gates)
    n_rows = fit.sums.n_rows
    noise = fit.noise
    if not target_kind.is_numeric:
        noise = (1 + _FEW_LABELS / n_rows) * fit.sums.yty.sum() / n_rows  # all their variance counts as noise
    n_ahead = np.maximum(np.arange(fit.n_gates) - n_given, 0)
    return _PRIOR_STRENGTH / (1 + n_rows / _PRIOR_HALF_ROWS) * noise * np.log1p(n_ahead)


def significance_threshold(n_gates: int) -> float:
    """Return what a gate must add to twice the log-likelihood, to exceed what the best of so many adds by chance."""
    return 2 * math.log(n_gates) + _SIGNIFICANCE_MARGIN


def _mean_spending(fit: Regression, order: np.ndarray, n_given: int, prices: np.ndarray, threshold: float) -> float:
    """Return what an order has spent when its gains arrive: the mean cumulative price, weighted by the gains.

    A gate's gain is its fall in the squared error, as far as that exceeds ``threshold``.
    """
    gains = (NestedFits(fit, order).losses * fit.sums.yty.sum() - threshold).clip(0)[n_given:]
    spent = np.cumsum(prices[order[n_given:]])
    return gains @ spent / (gains.sum() or 1)
