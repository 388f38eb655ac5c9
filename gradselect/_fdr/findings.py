"""What the tests report for a gate, a ``Finding``: its q-value over all tests, and the direction of its effect.

A target of ordered or numbered classes is tested twice, as a number and as classes. Each of the two is a *reading* of
the target. The numeric reading is far more powerful if the order means something, but only the other can see a column
that marks a middle class. The readings divide the false discovery rate between them, as in a weighted Bonferroni
correction, and their findings are merged.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import stats

from gradselect._fdr.features import N_SPLINE_PIECES, rank_splines
from gradselect._fdr.study import Basis, StudyDesign
from gradselect._preprocessing.direction_words import CURVED, DIFFERS, FALLING, RISING, has_direction
from gradselect._preprocessing.target_classes import NumberedClasses
from gradselect._utils.linalg import LeastSquares

# The likelier reading gets this share of the rate. It loses little power, and the other can still find a strong effect.
_MAIN_SHARE = 0.8
# A range of a column's spline has a slope of its own from this z-score on, which is a two-sided p-value of about 1%.
_SIGNIFICANT_SLOPE = 2.5
# This ridge, for each row, keeps those slopes finite if a range is constant, as it is for a flag.
_SLOPE_RIDGE = 1e-6


@dataclass(frozen=True)
class Finding:
    """The result of one test, of a gate or of a set of gates that the rows can't tell apart."""

    gates: np.ndarray  # likeliest first
    pvalue: float
    direction: str  # the word in the summary, such as "rising"
    partner: int | None = None  # the gate that it interacts with
    certainty: float = np.nan  # the posterior probability that the first gate, and not a substitute, matters
    qvalue: float = np.nan


def with_qvalues(findings: list[Finding], n_tests: float) -> list[Finding]:
    """Return the findings, strongest first, with Benjamini and Hochberg's q-values.

    ``n_tests`` may exceed the number of findings: the other tests then count as having a p-value of 1.
    """
    if not findings:
        return []
    findings = sorted(findings, key=lambda finding: finding.pvalue)
    pvalues = np.array([finding.pvalue for finding in findings], dtype=np.float64)
    qvalues = stats.false_discovery_control(np.minimum(pvalues * n_tests / len(pvalues), 1))
    return [replace(finding, qvalue=qvalue) for finding, qvalue in zip(findings, qvalues.tolist(), strict=True)]


# The readings of the target


def readings_of(study: StudyDesign) -> list[tuple[StudyDesign, float]]:
    """Return the study under each reading of its target, likelier first, each with its share of the rate."""
    if study.encoded.target_transform.n_outputs == 1:
        return [(study, 1.0)]

    target_kind = study.encoded.target_kind
    as_number = replace(study, first_output_only=True)
    if target_kind.is_ordered:
        return [(as_number, _MAIN_SHARE), (study, 1 - _MAIN_SHARE)]
    if isinstance(target_kind, NumberedClasses):
        return [(study, _MAIN_SHARE), (as_number, 1 - _MAIN_SHARE)]
    return [(study, 1.0)]


def merge_relevant(results: list[tuple[list[Finding], float]]) -> list[Finding]:
    """Return one finding for each gate, strongest first and with its q-value.

    ``results`` holds each reading's findings and its share of the rate. A gate's p-value is the minimum over the
    readings of ``pvalue / share``.
    """
    best: dict[int, Finding] = {}
    for findings, share in results:
        for finding in findings:
            gate = int(finding.gates[0])
            pvalue = min(finding.pvalue / share, 1.0)
            if gate not in best or pvalue < best[gate].pvalue:
                best[gate] = replace(finding, pvalue=pvalue)
    return with_qvalues(list(best.values()), len(best))


def merge_necessary(results: list[tuple[list[Finding], float]]) -> list[Finding]:
    """Return the discoveries of all readings, strongest first, with p-values and q-values divided by their share.

    ``results`` holds each reading's discoveries and its share of the rate. If sets of different readings overlap, they
    are one discovery: the smaller set stays, or among sets of equal size the one with the lower p-value.
    """
    candidates = []
    for reading, (findings, share) in enumerate(results):
        for finding in findings:
            corrected = replace(finding, pvalue=finding.pvalue / share, qvalue=finding.qvalue / share)
            candidates.append((reading, corrected))
    candidates.sort(key=lambda candidate: (len(candidate[1].gates), candidate[1].pvalue))

    merged = []
    reading_of_gate: dict[int, int] = {}
    for reading, finding in candidates:
        gates = finding.gates.tolist()
        overlaps_another_reading = any(reading_of_gate.get(gate, reading) != reading for gate in gates)
        if not overlaps_another_reading:
            merged.append(finding)
            reading_of_gate.update(dict.fromkeys(gates, reading))
    return sorted(merged, key=lambda finding: (finding.qvalue, finding.pvalue))


# The direction of an effect


def effect_direction(study: StudyDesign, gate: int, slope: float | None, is_curved: bool, basis: Basis) -> str:
    """Return the summary's word for how the target changes with a gate, in the model that ``basis`` spans.

    ``slope`` has the sign of the gate's linear effect, and is ``None`` if the gate has no linear term. ``is_curved``
    says whether the test needed more than that term. A curve still counts as rising or falling if it has significant
    slopes of only one sign.
    """
    if slope is None or not has_direction(study.encoded):
        return DIFFERS

    target_kind = study.encoded.target_kind
    if target_kind.is_ordered and not study.first_output_only:
        # The test's residuals mix the outputs, so their sign means nothing. The first output rises with the grade.
        residuals = basis.residuals(study.targets[:1])
        residuals /= (residuals.square() @ study.weights).sqrt()
        linear = study.decorrelated(rank_splines(study, np.array([gate]))[0, 0])
        slope = float((residuals[0] * study.weights) @ linear)
    elif is_curved:
        residuals = study.target_residuals(basis)

    if is_curved:
        z_scores = _slopes_of_ranges(study, gate, residuals, basis)
        rises_somewhere = z_scores.max() > _SIGNIFICANT_SLOPE
        falls_somewhere = z_scores.min() < -_SIGNIFICANT_SLOPE
        if rises_somewhere == falls_somewhere:
            return CURVED
        slope = z_scores[np.abs(z_scores).argmax()]
    return RISING if slope * target_kind.sign > 0 else FALLING


def _slopes_of_ranges(study: StudyDesign, gate: int, residuals: torch.Tensor, basis: Basis) -> np.ndarray:
    """Return Wald z-scores for the slopes of a gate's spline in its lower, middle and upper range.

    ``z = slope / sqrt(variance * (XᵀX)⁻¹)``. The residuals have unit norm, so their variance is taken as ``1 / units``.
    """
    scores, lower, upper = rank_splines(study, np.array([gate]))[0, :N_SPLINE_PIECES]
    middle = scores - lower - upper  # This also rises in the far tails, where the other two have stopped.
    pieces = basis.residuals(study.decorrelated(torch.stack([lower, middle, upper])))
    weighted = pieces * study.weights
    solver = LeastSquares((weighted @ pieces.T).numpy(), _SLOPE_RIDGE * len(study))
    slopes = solver.solve((weighted @ residuals.T).numpy())[:, 0]
    return slopes * np.sqrt(study.n_units / solver.inverse.diagonal())
