"""Each column's strength alone: the share of the target's variance that it explains by itself.

A gate's *curve* is the fit of the target on its own additive terms, which see bends, levels and gaps. For the
regression's gates it follows from the sums over all rows. The strongest of the other gates get their terms here, on a
sample. The rest have shown little, and their univariate scores serve.

Curves are also correlated with each other, from which ``coverage`` tells which gates stand in for which.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gradselect._explanation.finished import FinishedFit
from gradselect._gates.batches import weighted_sample
from gradselect._gates.preparation import rows_to_score, score_inputs
from gradselect._preprocessing.encoded import EncodedData
from gradselect._regression.ridge import INITIAL_RIDGES, MIN_RESIDUAL_SHARE
from gradselect._regression.sums import Sums
from gradselect._regression.terms import FREE, JOINT, JointTerms, Terms, slots_of
from gradselect._utils.processes import Processes
from gradselect._utils.significance import chance_level, evidence_of, significance_threshold

# The sample has this many rows, on which a correlation has a standard error of at most 0.02.
_SAMPLE_ROWS = 2500
# At most this many gates outside the regression get a curve, which bounds the time.
_MAX_EXTRA_GATES = 100
# They need this much evidence from their univariate scores, which is about two standard errors.
_MIN_EXTRA_EVIDENCE = 1.5
# At most this many curves are compared, since their correlations are stored.
_MAX_CURVES = 300
# A share counts for nothing if its evidence is below this part of the chance level for its rank, as a loss does.
_DISCOUNTED_SHARE = 0.75
# A gate is related to the target if its evidence exceeds the significance threshold for its rank by this much.
_RELATED_MARGIN = 2.0


@dataclass(frozen=True)
class Strengths:
    """What each column shows alone. The columns of a feature group each have the group's figures."""

    shares: np.ndarray  # (columns,): of the target's variance, as new rows would show it
    is_related: np.ndarray  # (columns,): whether that is beyond chance
    curves: dict[str, Any]  # from _compare_curves


@dataclass(frozen=True)
class _CurveSums:
    """The weighted sums of some gates that each have the same number of terms."""

    terms: np.ndarray  # (gates, terms): their positions among all terms
    xtx: torch.Tensor  # (gates, terms, terms), about the means
    xty: torch.Tensor  # (gates, terms, outputs), likewise
    yty: float  # likewise, over all outputs
    n_rows: float


class _Curves:
    """The curves of some gates. ``slots`` has the position among the ``gates`` of each term's gate."""

    def __init__(self, gates: np.ndarray, slots: np.ndarray, kinds: np.ndarray, n_outputs: int) -> None:
        self.gates = gates
        self.slots = slots
        self._ridges = INITIAL_RIDGES[kinds]
        self.shares = np.zeros(len(gates))  # the adjusted R²
        self.f_ratios = np.zeros(len(gates))
        self.dof = np.ones(len(gates))
        self.noises = np.ones(len(gates))  # the share that each degree of freedom would seem to explain by chance
        # With several outputs, these describe the curve that explains the most of them.
        self.coefficients = np.zeros(len(slots))
        self.covariances = np.zeros((len(gates), n_outputs))  # with the outputs, if both have a total variance of 1

    def batches(self) -> Iterator[np.ndarray]:
        """Yield the terms (gates, terms) of all gates that have equally many."""
        sizes = np.bincount(self.slots, minlength=len(self.gates))
        by_gate = np.argsort(self.slots, kind="stable")
        for size in np.unique(sizes[sizes > 0]).tolist():
            yield by_gate[sizes[self.slots[by_gate]] == size].reshape(-1, size)

    def fit(self, sums: _CurveSums) -> None:
        """Solve one batch's ridge regressions, and note their results."""
        slots = self.slots[sums.terms[:, 0]]
        ridges = torch.from_numpy(self._ridges[sums.terms])
        inverse = torch.linalg.inv_ex(sums.xtx + torch.diag_embed(ridges)).inverse.nan_to_num_()
        coefficients = inverse @ sums.xty
        dof = (1 - ridges * inverse.diagonal(dim1=1, dim2=2)).sum(dim=1).numpy().clip(1e-6)

        # The squared error falls by 2 βᵀXᵀy − βᵀXᵀXβ, which is βᵀ(Xᵀy + Λβ).
        yty = max(sums.yty, 1e-100)
        explained = (coefficients * (sums.xty + ridges[..., None] * coefficients)).sum(dim=(1, 2)).numpy() / yty
        noise = (1 - explained).clip(MIN_RESIDUAL_SHARE) / np.maximum(sums.n_rows - 1 - dof, 1)
        self.dof[slots] = dof
        self.noises[slots] = noise
        self.shares[slots] = (explained - noise * dof).clip(0, 1)
        self.f_ratios[slots] = explained / (noise * dof)

        # One step of the power method, from the output that is explained best, finds the leading curve well enough.
        best_outputs = (coefficients * sums.xty).sum(dim=1).argmax(dim=1)
        start = coefficients[torch.arange(len(slots)), :, best_outputs]
        leading = coefficients @ (sums.xty.mT @ start[..., None])
        leading /= (leading.mT @ sums.xtx @ leading).clamp(min=1e-300).sqrt()
        self.coefficients[sums.terms] = (leading[..., 0] * sums.n_rows**0.5).numpy()
        self.covariances[slots] = (leading.mT @ sums.xty)[:, 0].numpy() / yty**0.5

    def evidence(self, output_dof: float, design_effect: float = 1.0) -> np.ndarray:
        """Return each curve's evidence, on the scale of a squared z-score."""
        return evidence_of(self.f_ratios / design_effect, self.dof.clip(1) * output_dof)

    def read(self, values: torch.Tensor) -> torch.Tensor:
        """Return the curves (gates, rows), from the values (terms, rows) of their terms. This overwrites those."""
        values *= values.new_tensor(self.coefficients)[:, None]
        slots = torch.from_numpy(self.slots).to(values.device)
        return values.new_zeros(len(self.gates), values.shape[1]).index_add_(0, slots, values)


def measure_alone(fit: FinishedFit) -> Strengths:
    """Measure every column's strength alone. All processes must make this call."""
    model = fit.model
    prescreening = model.prescreening
    processes = fit.context.processes
    sample = weighted_sample(prescreening.sample, _SAMPLE_ROWS // processes.size, 0)
    active = fit.order.ranking.active

    others = active[~np.isin(active, model.gates)]
    shares, evidence = _from_univariate_scores(fit, others)
    strongest = others[np.argsort(-evidence[others], kind="stable")[:_MAX_EXTRA_GATES]]
    extra_gates = strongest[evidence[strongest] > _MIN_EXTRA_EVIDENCE]

    # As for a loss, the fit of the clipped and decorrelated target gives the evidence, and the own target the size.
    curves = _curves_of_regression(fit, model.own_fit.sums)
    for_evidence = curves if model.own_fit is model.fit else _curves_of_regression(fit, model.fit.sums)
    evidence[model.gates] = for_evidence.evidence(prescreening.output_dof)
    additive_blocks = [block for block in model.loss.terms.blocks if not isinstance(block, JointTerms)]
    parts = [(curves, Terms(additive_blocks).read(sample)[1:])]

    if len(extra_gates):
        extra, values = _curves_on_sample(fit, extra_gates, sample)
        parts.append((extra, values))
        extra_evidence = extra.evidence(prescreening.output_dof, prescreening.design_effect)
        evidence[extra_gates] = np.maximum(evidence[extra_gates], extra_evidence)
    for part, _ in parts:
        shares[part.gates] = part.shares

    # The k-th best of n useless gates has evidence of about 2 ln(n / k).
    n_tried = np.ones(len(shares))
    n_tried[active[np.argsort(-evidence[active], kind="stable")]] = len(active) / np.arange(1, len(active) + 1)
    shares *= 1 - np.square(_DISCOUNTED_SHARE * chance_level(n_tried) / evidence.clip(1e-9)).clip(max=1)
    is_related = evidence > significance_threshold(n_tried) + _RELATED_MARGIN

    is_compared = is_related | (fit.ranks <= fit.count)
    is_compared[fit.order.ranking.order[: fit.order.n_significant]] = True
    gates = fit.context.roles.gates
    return Strengths(shares[gates], is_related[gates], _compare_curves(fit, parts, is_compared, sample))


def _from_univariate_scores(fit: FinishedFit, gates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shares and the evidence that these gates' best inputs show, in arrays that are indexed by gate."""
    prescreening = fit.model.prescreening
    processes = fit.context.processes
    shares, evidence = np.zeros((2, len(fit.ranks)))
    if not len(gates):
        return shares, evidence

    scored = rows_to_score(fit.encoded, prescreening.sample, processes)
    if len(fit.context.roles.kept):  # its scores were taken against what those columns leave
        prescreening = replace(prescreening, scores=score_inputs(scored.oversampled(), processes))
    z_squared = prescreening.strengths[gates] / prescreening.design_effect
    input_gates = fit.context.roles.gates[scored.encoder.input_columns]
    n_inputs = np.bincount(input_gates, minlength=len(shares))[gates]

    n_rows = _effective_rows(scored, processes) / prescreening.design_effect
    shares[gates] = ((z_squared - 1) / n_rows).clip(0, 1)
    evidence[gates] = (evidence_of(z_squared, prescreening.output_dof) - chance_level(n_inputs)).clip(0)
    return shares, evidence


def _effective_rows(sample: EncodedData, processes: Processes) -> float:
    """Return the number of equally weighted rows that would say as much of the target t: ``Σ w · Σ w t² / Σ w² t²``."""
    weights = sample.own_weights
    squares = weights * np.square(sample.targets).sum(axis=1)
    weight, total, scatter = processes.sum(np.array([weights.sum(), squares.sum(), (weights * squares).sum()]))
    return max(weight * total / (scatter or 1.0), 1.0)


def _curves_of_regression(fit: FinishedFit, sums: Sums) -> _Curves:
    """Fit the curves of the regression's gates, from its sums. The first term is the constant."""
    regression = fit.model.fit
    additive = np.flatnonzero(regression.kinds != JOINT)[1:]
    _, slots = np.nonzero(regression.needs[additive])
    curves = _Curves(fit.model.gates, slots, regression.kinds[additive], len(sums.yty))

    weight = max(sums.xtx[0, 0], INITIAL_RIDGES[FREE])  # in a paired design the constant has none
    yty = float(sums.yty.sum() - np.square(sums.xty[0]).sum() / weight)
    for batch in curves.batches():
        terms = additive[batch]
        totals = sums.xtx[0, terms][..., None]
        xtx = sums.xtx[terms[:, :, None], terms[:, None]] - totals * totals.swapaxes(1, 2) / weight
        xty = sums.xty[terms] - totals * sums.xty[0] / weight
        curves.fit(_CurveSums(batch, torch.from_numpy(xtx), torch.from_numpy(xty), yty, sums.n_rows))
    return curves


def _curves_on_sample(fit: FinishedFit, gates: np.ndarray, sample: EncodedData) -> tuple[_Curves, torch.Tensor]:
    """Fit the curves of gates that the regression lacks. Also return their terms' values (terms, rows)."""
    processes = fit.context.processes
    n_rows = _effective_rows(sample, processes)
    splines = replace(fit.model.terms.additive, sample=sample).spline_terms(gates)
    curves = _Curves(gates, slots_of(splines.gates, gates), splines.kinds, sample.target_transform.n_outputs)

    values = Terms().plus(splines).read(sample)[1:]
    weighted = _centred_and_weighted(values, sample, processes)
    targets = _centred_and_weighted(values.new_tensor(sample.unclipped_targets.T), sample, processes)
    xty = n_rows * processes.sum_tensor(weighted @ targets.T).cpu().double()
    yty = n_rows * float(processes.sum_tensor(targets.double().square().sum()))
    for batch in curves.batches():
        of_batch = weighted[torch.from_numpy(batch).to(values.device)]
        xtx = n_rows * processes.sum_tensor(of_batch @ of_batch.mT).cpu().double()
        curves.fit(_CurveSums(batch, xtx, xty[torch.from_numpy(batch)], yty, n_rows))
    return curves, values


def _centred_and_weighted(values: torch.Tensor, sample: EncodedData, processes: Processes) -> torch.Tensor:
    """Return values (any, rows) in a form whose products are their weighted covariances."""
    weights = values.new_tensor(sample.own_weights / processes.sum(sample.own_weights.sum()))
    return (values - processes.sum_tensor(values @ weights)[:, None]).mul_(weights.sqrt())


def _compare_curves(
    fit: FinishedFit, parts: list[tuple[_Curves, torch.Tensor]], is_compared: np.ndarray, sample: EncodedData
) -> dict[str, Any]:
    """Return what ``coverage`` needs of the curves of the gates in a mask. The keys are part of the file format."""
    processes = fit.context.processes
    gates = np.concatenate([curves.gates for curves, _ in parts])
    chosen = np.flatnonzero(is_compared[gates])
    chosen = chosen[np.argsort(fit.ranks[gates[chosen]], kind="stable")[:_MAX_CURVES]]

    values = torch.cat([curves.read(of_terms) for curves, of_terms in parts])
    values = _centred_and_weighted(values[torch.from_numpy(chosen).to(values.device)], sample, processes)
    covariances = processes.sum_tensor(values @ values.T).cpu().double().numpy()
    stds = np.sqrt(covariances.diagonal()).clip(1e-12)
    correlations = np.nan_to_num(covariances / stds / stds[:, None])
    np.fill_diagonal(correlations, 1)
    return {
        "gates": gates[chosen],
        "correlations": correlations.astype(np.float16),
        "with_target": np.concatenate([curves.covariances for curves, _ in parts])[chosen].astype(np.float32),
        "noises": np.concatenate([curves.noises for curves, _ in parts])[chosen],
        "dof": np.concatenate([curves.dof for curves, _ in parts])[chosen],
    }
