"""Telling an effect from chance, when it is the best of many that were tried."""

from typing import Any

import numpy as np
from scipy import special, stats

# An effect counts only as far as it exceeds the chance level by this much, since noise passes that level itself often.
_MARGIN = 2


def chance_level(n_tried: float | np.ndarray) -> Any:
    """Return about the greatest squared z-score that so many irrelevant columns would show, which is ``2 ln n``."""
    return 2 * np.log(n_tried)


def excess_over_chance(z_squared: np.ndarray, n_tried: float | np.ndarray) -> np.ndarray:
    """Return how far squared z-scores exceed the chance level and a margin, or else 0."""
    return np.maximum(z_squared - chance_level(n_tried) - _MARGIN, 0)


def benjamini_hochberg(z_scores: np.ndarray, rate: float) -> np.ndarray:
    """Return the positions of the one-sided z-scores that are significant at this false discovery rate, best first.

    They are sorted by z-score, since the p-values of strong effects all round to zero. A NaN is never significant.
    """
    pvalues = np.nan_to_num(special.ndtr(-z_scores.astype(np.float64)), nan=1.0)
    n_significant = np.count_nonzero(stats.false_discovery_control(pvalues) < rate)
    return np.argsort(-z_scores, kind="stable")[:n_significant]
