"""Raw counts, such as sequencing reads, rise and fall together with their row's total.

If that total differs with the target, nearly every count is a discovery. That is true of the counts, and seldom what
was asked, so it earns a warning.
"""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._fdr.features import normal_scores
from gradselect._fdr.study import StudyDesign

# A table of counts has at least this many columns of them.
_LEAST_COLUMNS = 10
# Counts have no common ceiling, as ratings, pixels and flags do: fewer than this share of them have the same maximum.
_MOST_WITH_ONE_MAXIMUM = 0.5
# A link with the target is clear from this z-score on.
_CLEAR = 2.5
# The total must account for so many discoveries, and for that share of those among the counts.
_LEAST_EXPLAINED = 8
_LEAST_EXPLAINED_SHARE = 0.5


@dataclass(frozen=True)
class RowTotalEffect:
    """How many discoveries the row total accounts for."""

    n_counts: int  # the columns that are summed
    n_explained: int


def row_total_effect(study: StudyDesign, discovered: np.ndarray) -> RowTotalEffect | None:
    """Return ``None`` unless most discovered columns of counts follow the target only as their row's total does."""
    if len(discovered) < _LEAST_EXPLAINED:
        return None
    columns, totals = _counts(study)
    discovered = np.intersect1d(discovered, columns)
    if len(discovered) < _LEAST_EXPLAINED:
        return None

    target = study.residuals(study.covariates)[0]
    total = study.new_axes(study.decorrelated(torch.from_numpy(normal_scores(totals[None]))), study.covariates)
    with_total = study.covariates.extended(total)
    target_given_total = with_total.without(target)
    if not len(total) or _links(study, total, target).norm() < _CLEAR:
        return None

    n_explained = 0
    for span in spans(len(discovered), max(BLOCK_VALUES // len(study), 1)):
        values = np.array(study.encoded.read_columns(discovered[span]).T, dtype=np.float64, order="C")
        scores = study.decorrelated(torch.from_numpy(normal_scores(values)))
        before = _links(study, study.covariates.without(scores), target)
        after = _links(study, with_total.without(scores), target_given_total)
        is_gone = after.norm(dim=1) < before.norm(dim=1) / 2
        is_reversed = (before * after).sum(dim=1) < 0
        n_explained += int((is_gone | is_reversed).sum())
    if n_explained < max(_LEAST_EXPLAINED, _LEAST_EXPLAINED_SHARE * len(discovered)):
        return None
    return RowTotalEffect(len(columns), n_explained)


def _counts(study: StudyDesign) -> tuple[np.ndarray, np.ndarray]:
    """Return the tested columns that hold counts, and each row's sum of them."""
    candidates = np.flatnonzero(np.isin(study.roles.gates, study.order) & ~study.categorical)
    candidates = np.setdiff1d(candidates, list(study.encoded.encoder.zones)).astype(np.intp)
    columns = []
    maxima = []
    totals = np.zeros(len(study))
    for span in spans(len(candidates), max(BLOCK_VALUES // len(study), 1)):
        values = np.nan_to_num(study.encoded.read_columns(candidates[span]))
        are_counts = ((values >= 0) & (values % 1 == 0)).all(axis=0) & values.any(axis=0)
        columns += candidates[span][are_counts].tolist()
        maxima += values[:, are_counts].max(axis=0).tolist()
        totals += values[:, are_counts].sum(axis=1, dtype=np.float64)
    if len(columns) < _LEAST_COLUMNS:
        return candidates[:0], totals
    if np.unique(maxima, return_counts=True)[1].max() >= _MOST_WITH_ONE_MAXIMUM * len(columns):
        return candidates[:0], totals
    return np.array(columns), totals


def _links(study: StudyDesign, vectors: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Return rough z-scores (vectors, outputs) of the vectors' correlations with the target's residuals."""
    norms = torch.outer(vectors.square() @ study.weights, target.square() @ study.weights).sqrt().clamp(min=1e-6)
    return (vectors * study.weights) @ target.T / norms * len(study) ** 0.5
