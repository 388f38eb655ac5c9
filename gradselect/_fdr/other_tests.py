"""Two more ways in which a column may show that it is relevant. Each gets a share of its p-value's level."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import special

from gradselect._fdr.additive import poisson_deviance
from gradselect._fdr.features import features_of
from gradselect._fdr.study import StudyDesign
from gradselect._fdr.target_readings import merge_necessary, merge_relevant, readings_of  # noqa: F401
from gradselect._regression.trends import trend_tests
from gradselect._utils.processes import SINGLE_PROCESS

_PAIRED_GATES, _PAIR_BUDGET, _MOST_PAIRS, _MOST_OUTPUTS = 100, 2e8, 40, 4
_TIMED_GATES = 200


def pair_chances(study: StudyDesign) -> dict[int, tuple[float, int]]:
    """For gates in the best products of two lines: the p-value, times the number of gates, and the other gate."""
    count = int(np.clip(math.sqrt(_PAIR_BUDGET / len(study)), 24, _PAIRED_GATES))
    blocks = [block for block in features_of(study, study.order[:count]) if block.has_line]
    left = study.residuals(study.covariates)[0]
    if sum(len(block.gates) for block in blocks) < 2 or len(left) > _MOST_OUTPUTS:
        return {}
    gates = np.concatenate([block.gates for block in blocks]).tolist()
    lines = study.decorrelated(torch.cat([block.values[:, 0] for block in blocks]), undo=True) * len(study) ** 0.5
    scores = left * study.weights
    links = sum(((lines * score) @ lines.T).square_() for score in study.decorrelated(left) * study.weights)
    ratios = (links / (lines.square() @ lines.square().T).clamp(min=len(study) / 4)).triu(1).flatten()
    found: dict[int, tuple[float, int]] = {}
    for place in ratios.topk(min(_MOST_PAIRS, int((ratios > 0).sum()))).indices.tolist():
        first, second = divmod(place, len(gates))
        product = study.covariates.without(study.decorrelated(lines[first] * lines[second]))
        parts = study.by_unit(product * scores).double()
        # Dividing by the parts' own squares is safe for any tails, if few of them carry the sum.
        floor = product.square().mean() * scores.square().sum(dim=1)
        square = float((parts.sum(dim=1).square() / parts.square().sum(dim=1).clamp(min=floor + 1e-30)).max())
        kurtosis = float((parts.pow(3).sum(dim=1).square() / parts.square().sum(dim=1).pow(3).clamp(min=1e-60)).max())
        chance = (
            special.chdtrc(1, poisson_deviance(square * study.spare_share, kurtosis)) * len(left) * len(study.order)
        )
        for own, other in ((first, second), (second, first)):
            found[gates[own]] = min(found.get(gates[own], (1.0, -1)), (float(chance), gates[other]))
    return found


def trend_chances(study: StudyDesign) -> dict[int, float]:
    """If stretches of time have levels of their own, those hide a slow cause. The best gates' bands may show it."""
    if study.stretches is None:
        return {}
    untimed = replace(study.encoded, dependence=replace(study.encoded.dependence, times=None))
    levels = replace(study, encoded=untimed)
    gates, left = study.order[:_TIMED_GATES], levels.residuals(levels.covariates)[0] * len(study) ** 0.5
    return dict(
        zip(
            gates.tolist(),
            trend_tests(study.encoded, left, gates, study.additive, SINGLE_PROCESS).pvalues.tolist(),
            strict=True,
        )
    )
