"""Telling classes from quantities when the user hasn't said which the target holds."""

import numpy as np

CLASSIFICATION, REGRESSION = "classification", "regression"

# Up to this many whole numbers may well be class codes.
_FEW_VALUES = 20


def infer_task(target: np.ndarray) -> tuple[str, bool]:
    """The task that a target suggests, and whether that is clear."""
    if target.dtype.kind not in "iuf":
        return CLASSIFICATION, True
    if target.ndim > 1:
        return REGRESSION, True
    values, counts = np.unique(target, return_counts=True)
    if len(values) <= 2:
        return CLASSIFICATION, True
    if np.any(values != np.round(values)) or counts.max() == 1:
        return REGRESSION, True

    first, last = float(values[0]), float(values[-1])
    numbered = first in (0, 1) and last - first + 1 == len(values)
    if len(values) > _FEW_VALUES:
        # Many classes come in planned, equal numbers; the frequencies of a count scatter at least like Poisson's.
        planned = counts.min() >= 3 and counts.var() < 0.5 * counts.mean()
        return (CLASSIFICATION, False) if numbered and planned else (REGRESSION, not numbered or counts.min() == 1)
    if numbered and first == 0 and 2 * counts.min() >= counts.max():
        return CLASSIFICATION, True
    thins_out = len(values) > 3 and 3 * counts[-1] < counts.max()  # as counts do towards their largest value
    large = max(-first, last) > _FEW_VALUES
    return (REGRESSION if thins_out or large or counts.mean() < 2 else CLASSIFICATION), False
