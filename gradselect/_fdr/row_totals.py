"""Detect discoveries that merely follow the row total of a table of counts.

Raw counts, such as sequencing reads, rise and fall together with their row's total. If that total differs with the
target, nearly every count is a discovery. That is true of the counts, but seldom what was asked, so the selector warns.
"""

from dataclasses import dataclass

import numpy as np
import torch

from gradselect._dataset.source import BLOCK_VALUES, spans
from gradselect._fdr.features import normal_scores
from gradselect._fdr.study import Basis, StudyDesign

# A table of counts has at least this many columns of them. The total of fewer is hardly a measure of depth.
_MIN_COUNT_COLUMNS = 10
# Counts have no common ceiling, as ratings, pixels and flags do: less than this share of them have the same maximum.
_MAX_SHARE_WITH_ONE_MAXIMUM = 0.5
# The total is related to the target from this z-score on, which is a two-sided p-value of about 1%.
_SIGNIFICANT_Z = 2.5
# The total explains a discovery if adjusting for it leaves less than this share of the z-score, or reverses its sign.
_MAX_REMAINING_SHARE = 0.5
# The total must explain this many discoveries, since a few may lose their z-score by chance.
_MIN_EXPLAINED = 8
# It must also explain this share of the discovered counts, so that the warning names the main cause.
_MIN_EXPLAINED_SHARE = 0.5


@dataclass(frozen=True)
class RowTotalEffect:
    """How many discoveries the row total accounts for."""

    n_counts: int  # the number of columns that are summed
    n_explained: int


def row_total_effect(study: StudyDesign, discovered: np.ndarray) -> RowTotalEffect | None:
    """Return the effect if most discovered counts follow the target only as their row total does, and else ``None``.

    ``discovered`` holds the positions of the discovered columns.
    """
    if len(discovered) < _MIN_EXPLAINED:
        return None
    count_columns, totals = _count_columns(study)
    discovered = np.intersect1d(discovered, count_columns)
    if len(discovered) < _MIN_EXPLAINED:
        return None

    total_scores = study.decorrelated(torch.from_numpy(normal_scores(totals[None])))
    total_axis = study.new_axes(total_scores, study.covariates)
    if not len(total_axis) or _correlation_z_scores(study, total_axis, study.null_residuals).norm() < _SIGNIFICANT_Z:
        return None

    n_explained = _n_explained(study, discovered, study.covariates.extended(total_axis))
    if n_explained < max(_MIN_EXPLAINED, _MIN_EXPLAINED_SHARE * len(discovered)):
        return None
    return RowTotalEffect(len(count_columns), n_explained)


def _count_columns(study: StudyDesign) -> tuple[np.ndarray, np.ndarray]:
    """Return the tested columns that hold counts, and each row's sum of them. A table of another kind has none."""
    is_tested = np.isin(study.roles.gates, study.order)
    numbers = np.flatnonzero(is_tested & ~study.categorical)
    numbers = np.setdiff1d(numbers, list(study.encoded.encoder.zones)).astype(np.intp)  # Dates aren't counts.
    columns = []
    maxima = []
    totals = np.zeros(len(study))
    for span in spans(len(numbers), BLOCK_VALUES // len(study)):
        values = np.nan_to_num(study.encoded.read_columns(numbers[span]))
        is_count = ((values >= 0) & (values % 1 == 0)).all(axis=0) & values.any(axis=0)
        columns += numbers[span][is_count].tolist()
        maxima += values[:, is_count].max(axis=0).tolist()
        totals += values[:, is_count].sum(axis=1, dtype=np.float64)

    no_columns = np.zeros(0, dtype=np.intp)
    if len(columns) < _MIN_COUNT_COLUMNS:
        return no_columns, totals
    _, n_with_maximum = np.unique(maxima, return_counts=True)
    if n_with_maximum.max() >= _MAX_SHARE_WITH_ONE_MAXIMUM * len(columns):
        return no_columns, totals
    return np.array(columns), totals


def _n_explained(study: StudyDesign, columns: np.ndarray, with_total: Basis) -> int:
    """Count the columns whose correlation with the target fades or reverses once the total is a covariate."""
    residuals_given_total = with_total.residuals(study.null_residuals)
    n_explained = 0
    for span in spans(len(columns), BLOCK_VALUES // len(study)):
        values = np.array(study.encoded.read_columns(columns[span]).T, dtype=np.float64, order="C")
        scores = study.decorrelated(torch.from_numpy(normal_scores(values)))
        before = _correlation_z_scores(study, study.covariates.residuals(scores), study.null_residuals)
        after = _correlation_z_scores(study, with_total.residuals(scores), residuals_given_total)
        has_faded = after.norm(dim=1) < _MAX_REMAINING_SHARE * before.norm(dim=1)
        is_reversed = (before * after).sum(dim=1) < 0
        n_explained += int((has_faded | is_reversed).sum())
    return n_explained


def _correlation_z_scores(study: StudyDesign, vectors: torch.Tensor, residuals: torch.Tensor) -> torch.Tensor:
    """Return ``r * sqrt(rows)`` (vectors, outputs), for the correlations ``r`` of vectors with the residuals.

    It is about standard normal if there is no relation and the rows are independent, which is enough for a warning.
    """
    norms = torch.outer(vectors.square() @ study.weights, residuals.square() @ study.weights).sqrt().clamp(min=1e-6)
    return (vectors * study.weights) @ residuals.T / norms * len(study) ** 0.5
