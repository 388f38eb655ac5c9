"""Telling an effect from chance, when it is the best of many that were tried."""

from typing import Any

import numpy as np
from scipy import special, stats

# An effect counts only as far as it exceeds the chance level by this much, since noise passes that level itself often.
_MARGIN = 2


def chance_level(n_tried: float | np.ndarray) -> Any:
    """Return about the greatest squared z-score that so many irrelevant columns would show, which is ``2 ln n``."""
    return 2 * np.log(n_tried)


def significance_threshold(n_tried: float | np.ndarray) -> Any:
    """Return the squared z-score beyond which the best of so many is no longer put down to chance."""
    return chance_level(n_tried) + _MARGIN


def excess_over_chance(z_squared: np.ndarray, n_tried: float | np.ndarray) -> np.ndarray:
    """Return how far squared z-scores exceed the significance threshold, or else 0."""
    return np.maximum(z_squared - significance_threshold(n_tried), 0)


def evidence_of(f_ratios: np.ndarray, dof: np.ndarray | float) -> np.ndarray:
    """Put χ² statistics with any degrees of freedom on the scale of a squared z-score. Each is given over its mean.

    By Chernoff's bound, a χ² exceeds F times its mean with a probability of at most ``exp(−evidence / 2)``, where
    ``evidence = dof · (F − 1 − ln F)``. A z² exceeds that same number with about that probability.
    """
    f_ratios = np.maximum(f_ratios, 1)
    return dof * (f_ratios - 1 - np.log(f_ratios))


def benjamini_hochberg(z_scores: np.ndarray, rate: float) -> np.ndarray:
    """Return the positions of the one-sided z-scores that are significant at this false discovery rate, best first.

    They are sorted by z-score, since the p-values of strong effects all round to zero. A NaN is never significant.
    """
    pvalues = np.nan_to_num(special.ndtr(-z_scores.astype(np.float64)), nan=1.0)
    n_significant = np.count_nonzero(stats.false_discovery_control(pvalues) < rate)
    return np.argsort(-z_scores, kind="stable")[:n_significant]
