"""The kernel model: a Gaussian process's marginal likelihood on a batch. docs/method.md derives the gradient."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gradselect._gates.batches import Batch, as_evidence
from gradselect._gates.model import GATES, LOSS, Contribution, Gradients
from gradselect._gates.signals import Signals, with_extra
from gradselect._preprocessing.encoded import EncodedTable
from gradselect._preprocessing.encoder import beyond_chance

# The weight of the straight-line kernel beside the Gaussian one, which alone extrapolates badly.
LINEAR = 0.3
# How much more than a row's own values its subject's averages count, when the target varies only between subjects.
BETWEEN_SUBJECTS = 20.0
# 2^-40 is as good as zero, and smaller numbers turn denormal, which is slow.
_LEAST_EXPONENT = -40.0
_DIAL_STEP = 0.5


@dataclass
class _Dial:
    """A positive setting that moves a fixed factor against the sign of its gradient."""

    value: float
    low: float
    high: float

    def turn(self, gradient: float) -> None:
        self.value = min(max(self.value * math.exp(-_DIAL_STEP * np.sign(gradient)), self.low), self.high)


def _exponent(gram: torch.Tensor, sharpness: float) -> torch.Tensor:
    """−γD² in base 2, whose powers torch computes three times as fast as those of e."""
    scaled = gram.diagonal() * (-sharpness / math.log(2))
    exponent = torch.add(scaled[:, None], gram, alpha=2 * sharpness / math.log(2)).add_(scaled)
    return exponent.clamp_(_LEAST_EXPONENT, 0)


def kernel_of(gram: torch.Tensor, sharpness: float) -> torch.Tensor:
    """From the rows' inner products."""
    return _exponent(gram, sharpness).exp2_().add_(gram, alpha=LINEAR)


class KernelModel:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        # Starting noisy makes the first steps look for plain links, before any can be learned by heart.
        self.dials = {
            "noise": _Dial(10.0, 0.3, 30.0),  # λ
            "sharpness": _Dial(0.5, 0.01, 0.5),  # γ
            "subject_noise": _Dial(10.0, 0.3, 30.0),  # θ
        }

    def state(self) -> dict[str, Any]:
        return {name: dial.value for name, dial in self.dials.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        for name, dial in self.dials.items():
            dial.value = state[name]

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, gates: np.ndarray) -> Gradients:
        for name, dial in self.dials.items():
            dial.turn(float(means[name]))
        return Gradients(means[GATES], means[GATES])

    def gradients(self, batch: Batch, gates: np.ndarray) -> Contribution:
        """Within the batch its weights count as evidence; against other batches, as they are."""
        if not batch.weights.any():
            return self.likelihood(batch, gates)
        evidence = as_evidence(batch.weights)
        return self.likelihood(replace(batch, weights=evidence), gates, float(batch.weights.sum() / evidence.sum()))

    def likelihood(self, batch: Batch, gates: np.ndarray, scale: float = 1.0) -> Contribution:
        """Gradients in the gates themselves, and in the logarithms of the dials. A weight of 2 is a row twice.

        The sums leave the device in one piece, which is the only time that a batch waits for it.
        """
        Z, T = torch.as_tensor(batch.values, device=self.device), torch.as_tensor(batch.targets, device=self.device)
        weight = float(batch.weights.sum(dtype=np.float64))
        if not batch.targets[batch.weights > 0].any():
            return self._contribution(Z.new_zeros(1 + len(self.dials) + len(gates)), 0.0)
        noise, sharpness, subject_noise = (dial.value for dial in self.dials.values())

        gated = Z * Z.new_tensor(np.sqrt(gates))
        gram = gated @ gated.T
        exponent = _exponent(gram, sharpness)
        gaussian = exponent.exp2()
        A = torch.add(gaussian, gram, alpha=LINEAR, out=gram)
        subjects, between = batch.dependence.members(Z), BETWEEN_SUBJECTS * batch.dependence.share
        within = float(not batch.dependence.is_fixed)
        if subjects:
            shared = subjects.spread(subjects.average(A) + subject_noise * subjects.identity)
            A.mul_(within).add_(shared, alpha=between)
            weight *= 1 if within else len(subjects.identity) / len(Z)
        # A row of weight w has noise λ / w. One of no weight gets so much that it says nothing.
        row_weights = np.maximum(batch.weights, 1e-15, dtype=np.float64)
        noises = Z.new_tensor(noise / row_weights)
        A.diagonal().add_(noises)

        factor = torch.linalg.cholesky_ex(A).L
        inverse = torch.cholesky_inverse(factor).T  # symmetric; the transpose is the row-major view
        alpha = inverse @ T
        misfit = torch.dot(T.reshape(-1), alpha.view(-1)) / weight
        surplus = weight - len(Z)  # the rows that the weights stand for, beyond those in the batch
        constant = surplus * math.log(noise) + float(np.log(row_weights).sum())
        loss = weight * misfit.log() + 2 * factor.diagonal().log().sum() + constant

        dA = inverse.addmm_(alpha / misfit, alpha.T, alpha=-1)
        d_noise, d_subjects = torch.dot(dA.diagonal(), noises) + surplus, Z.new_zeros(())
        if subjects:
            totals = subjects.total(dA)
            d_subjects = between * subject_noise * totals.trace()
            dA.mul_(within).add_(subjects.spread(totals / subjects.pairs), alpha=between)
        d_exponent = gaussian.mul_(dA)
        d_sharpness = torch.dot(d_exponent.view(-1), exponent.view(-1)) * math.log(2)
        M = dA.add_(d_exponent, alpha=2 * sharpness / LINEAR)
        M.diagonal().sub_(d_exponent.sum(dim=1), alpha=2 * sharpness / LINEAR)
        d_gates = torch.mm(M, Z, out=gated).mul_(Z).sum(dim=0).mul_(LINEAR)
        sums = torch.cat([torch.stack([loss, d_noise, d_sharpness, d_subjects]), d_gates])
        return self._contribution(sums.mul_(scale), scale * weight)

    def _contribution(self, sums: torch.Tensor, weight: float) -> Contribution:
        scalars, gates = sums.cpu().tensor_split([1 + len(self.dials)])
        return Contribution(dict(zip([LOSS, *self.dials], scalars, strict=True)) | {GATES: gates}, weight)


# Cleaned targets. On few noisy rows the gates would pick columns that fit the noise, so they are trained to reproduce
# the fit of a reference model that may use all inputs (Paul, Bair, Hastie and Tibshirani's preconditioning).

# With more rows than this, the gates find the signal themselves.
MOST_ROWS = 500
# The reference weighs an input by its evidence to this power. It grows only in proportion beyond the second number,
# or a strong input would silence one that is weaker but just as sure.
_POWER, _SURE = 3, 30.0
_SHARPNESS, _MOST_INPUTS = 0.25, 2000
# A quantity may be all but exact. Labels and events are always a noisy view of any smooth function.
_NOISES, _NOISES_OF_QUANTITIES = [0.3, 0.55, 1, 2, 5, 15], [0.03, 0.1]


def cleaned_targets(rows: EncodedTable, inputs: np.ndarray, signals: Signals) -> np.ndarray:
    """If inputs prove to have a slope in what the reference leaves, their gates open and it is fitted again."""
    if not len(rows):
        return rows.targets
    Z, evidence = rows.read(inputs), signals.evidence[inputs]
    gates = (1 + evidence) ** _POWER / (1 + evidence / _SURE) ** (_POWER - 1)
    fitted = _fit(rows, Z, gates := gates / gates.sum())

    left = Z.new_tensor((rows.targets - fitted) * rows.table.weights[:, None])
    slopes = (left.T @ Z).square().sum(dim=0) / (left.square().sum(dim=1) @ Z.square() + 1e-30)
    missed = beyond_chance(slopes.cpu().numpy(), len(gates)) / signals.n_rows
    return _fit(rows, Z, with_extra(gates, missed)) if missed.any() else fitted


def _fit(rows: EncodedTable, Z: torch.Tensor, gates: np.ndarray) -> np.ndarray:
    """A Gaussian process, with the noise that has the best marginal likelihood."""
    if len(gates) > _MOST_INPUTS:
        widest = np.sort(np.argsort(-gates, kind="stable")[:_MOST_INPUTS])
        Z, gates = Z[:, widest], gates[widest]
    Z, T = Z * Z.new_tensor(np.sqrt(gates / gates.sum())), Z.new_tensor(rows.targets)
    gram, fits, losses = Z @ Z.T, [], []
    kernel = kernel_of(gram, _SHARPNESS)
    tried = np.array(_NOISES + _NOISES_OF_QUANTITIES * bool(np.isfinite(rows.table.kind.reach)))
    for noises in Z.new_tensor(tried[:, None] / as_evidence(rows.table.weights).clip(1e-12)):
        system = kernel.clone()
        system.diagonal().add_(noises)
        factor = torch.linalg.cholesky_ex(system).L
        alpha = torch.cholesky_solve(T, factor)
        fits.append(kernel @ alpha)
        losses.append(len(Z) * (T * alpha).sum().log() + 2 * factor.diagonal().log().sum())
    return fits[int(torch.stack(losses).argmin())].cpu().numpy()
