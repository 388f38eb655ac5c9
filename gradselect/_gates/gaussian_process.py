"""The kernel model: a Gaussian process's marginal likelihood on a batch. docs/method.md derives the gradient."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gradselect._gates.batches import Batch, kish_weights
from gradselect._gates.model import GATES, LOSS, BatchSums, Gradients
from gradselect._gates.univariate import UnivariateScores, with_extra
from gradselect._preprocessing.encoded import EncodedData
from gradselect._preprocessing.encoder import excess_over_chance

# The weight of the straight-line kernel beside the Gaussian one, which alone extrapolates badly.
LINEAR = 0.3
# How much more than a row's own values its subject's averages count, when the target varies only between subjects.
BETWEEN_SUBJECTS = 20.0
# 2^-40 is as good as zero, and smaller numbers turn denormal, which is slow.
_MIN_EXPONENT = -40.0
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
    return exponent.clamp_(_MIN_EXPONENT, 0)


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

    def gradients(self, batch: Batch, gates: np.ndarray) -> BatchSums:
        """Within the batch its weights count as evidence; against other batches, as they are."""
        if not batch.weights.any():
            return self.likelihood(batch, gates)
        evidence = kish_weights(batch.weights)
        return self.likelihood(replace(batch, weights=evidence), gates, float(batch.weights.sum() / evidence.sum()))

    def likelihood(self, batch: Batch, gates: np.ndarray, scale: float = 1.0) -> BatchSums:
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

    def _contribution(self, sums: torch.Tensor, weight: float) -> BatchSums:
        scalars, gates = sums.cpu().tensor_split([1 + len(self.dials)])
        return BatchSums(dict(zip([LOSS, *self.dials], scalars, strict=True)) | {GATES: gates}, weight)


# Cleaned targets. On few noisy rows the gates would pick columns that fit the noise, so they are trained to reproduce
# the fit of a reference model that may use all inputs (Paul, Bair, Hastie and Tibshirani's preconditioning).

# With more rows than this, the gates find the signal themselves.
MAX_ROWS = 500
# The reference weighs an input by its evidence to this power. It grows only in proportion beyond the second number,
# or a strong input would silence one that is weaker but just as sure.
_POWER, _SURE = 3, 30.0
_SHARPNESS, _MAX_INPUTS = 0.25, 2000
# A quantity may be all but exact. Labels and events are always a noisy view of any smooth function.
_NOISES, _NOISES_OF_QUANTITIES = [0.3, 0.55, 1, 2, 5, 15], [0.03, 0.1]


def denoised_targets(encoded: EncodedData, inputs: np.ndarray, scores: UnivariateScores) -> np.ndarray:
    """If inputs prove to have a slope in what the reference leaves, their gates open and it is fitted again."""
    if not len(encoded):
        return encoded.targets
    Z, evidence = encoded.read_inputs(inputs), scores.z_squared[inputs]
    gates = (1 + evidence) ** _POWER / (1 + evidence / _SURE) ** (_POWER - 1)
    fitted = _fit(encoded, Z, gates := gates / gates.sum())

    left = Z.new_tensor((encoded.targets - fitted) * encoded.weights[:, None])
    slopes = (left.T @ Z).square().sum(dim=0) / (left.square().sum(dim=1) @ Z.square() + 1e-30)
    missed = excess_over_chance(slopes.cpu().numpy(), len(gates)) / scores.n_rows
    return _fit(encoded, Z, with_extra(gates, missed)) if missed.any() else fitted


def _fit(encoded: EncodedData, Z: torch.Tensor, gates: np.ndarray) -> np.ndarray:
    """A Gaussian process, with the noise that has the best marginal likelihood."""
    if len(gates) > _MAX_INPUTS:
        widest = np.sort(np.argsort(-gates, kind="stable")[:_MAX_INPUTS])
        Z, gates = Z[:, widest], gates[widest]
    Z, T = Z * Z.new_tensor(np.sqrt(gates / gates.sum())), Z.new_tensor(encoded.targets)
    gram, fits, losses = Z @ Z.T, [], []
    kernel = kernel_of(gram, _SHARPNESS)
    tried = np.array(_NOISES + _NOISES_OF_QUANTITIES * encoded.target_kind.is_numeric)
    for noises in Z.new_tensor(tried[:, None] / kish_weights(encoded.weights).clip(1e-12)):
        system = kernel.clone()
        system.diagonal().add_(noises)
        factor = torch.linalg.cholesky_ex(system).L
        alpha = torch.cholesky_solve(T, factor)
        fits.append(kernel @ alpha)
        losses.append(len(Z) * (T * alpha).sum().log() + 2 * factor.diagonal().log().sum())
    return fits[int(torch.stack(losses).argmin())].cpu().numpy()
