"""The kernel model: a Gaussian process's marginal likelihood on a batch. docs/method.md derives the gradient."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gradselect._batching.batches import Batch, as_evidence
from gradselect._models.base import GATES, LOSS, Contribution, Gradients

# The weight of the straight-line kernel beside the Gaussian one, which alone extrapolates badly.
LINEAR = 0.3
# How much more than a row's own values its subject's averages count, when the target varies only between subjects.
BETWEEN_SUBJECTS = 20.0
# 2^-40 is as good as zero, and smaller numbers turn denormal, which is slow.
_LEAST_EXPONENT = -40.0
_DIAL_STEP = 0.5
# More drift than this would be too much for a float32 factorisation.
_MOST_DRIFT = 500.0
# Where noise drifts, this share of an effect may change within that share of the table's time.
_PASSING, _EFFECT_SPAN = 0.8, 0.03


@dataclass
class _Dial:
    """A positive setting that moves a fixed factor against the sign of its gradient."""

    value: float
    low: float
    high: float

    def turn(self, gradient: float) -> None:
        self.value = min(max(self.value * math.exp(-_DIAL_STEP * np.sign(gradient)), self.low), self.high)


def _exponent(gram: torch.Tensor, norms: torch.Tensor, sharpness: float) -> torch.Tensor:
    """−γD² in base 2, whose powers torch computes three times as fast as those of e."""
    scaled = norms * (-sharpness / math.log(2))
    exponent = torch.add(scaled[:, None], gram, alpha=2 * sharpness / math.log(2)).add_(scaled[: gram.shape[1]])
    return exponent.clamp_(_LEAST_EXPONENT, 0)


def kernel_of(gram: torch.Tensor, norms: torch.Tensor, sharpness: float, factor: float = 1.0) -> torch.Tensor:
    """Between all rows and the first few, from their inner products and all rows' squared norms, times ``factor``."""
    return _exponent(gram, norms, sharpness * factor).exp2_().add_(gram, alpha=LINEAR * factor)


def time_kernel(times: Any, subjects: np.ndarray | None, like: torch.Tensor, span: float = 1.0) -> torch.Tensor:
    """The covariance of what wanders over this share of the table's time: half of it common, half a subject's own."""
    moments = like.new_tensor(times / span)
    nearness = (moments[:, None] - moments).abs_().neg_().exp_()
    return nearness if subjects is None else nearness.mul_(like.new_tensor((subjects[:, None] == subjects) / 2 + 0.5))


def drift_noise(odds: float) -> float:
    """A first size for ``time_kernel``, on the high side, so that no trend is taken for signal at the start."""
    return min(10 * (1 + odds), _MOST_DRIFT)


class KernelModel:
    def __init__(self, device: torch.device, subject_share: float = 0.0, drift: float = 0.0) -> None:
        """``drift`` is the variance of noise that drifts, over that of the rest."""
        self.device = device
        self.between = BETWEEN_SUBJECTS * subject_share
        # A target that is fixed for each subject, such as a diagnosis, says nothing about differences within one.
        self.within = float(subject_share < 0.99)
        # Starting noisy makes the first steps look for plain links, before any can be learned by heart.
        self.dials = {
            "noise": _Dial(10.0, 0.3, 30.0),  # λ
            "sharpness": _Dial(0.5, 0.01, 0.5),  # γ
            "subject_noise": _Dial(10.0, 0.3, 30.0),  # θ
        }
        if drift:
            self.dials["drift"] = _Dial(drift_noise(drift), 0.1, _MOST_DRIFT)  # φ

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
        noise, sharpness, subject_noise, *drift = (dial.value for dial in self.dials.values())

        gated = Z * Z.new_tensor(np.sqrt(gates))
        gram = gated @ gated.T
        exponent = _exponent(gram, gram.diagonal(), sharpness)
        gaussian = exponent.exp2()
        A = torch.add(gaussian, gram, alpha=LINEAR, out=gram)
        subjects = _Subjects(batch.subjects, Z) if batch.subjects is not None and self.between else None
        if subjects:
            between = subjects.spread(subjects.average(A) + subject_noise * subjects.identity)
            A.mul_(self.within).add_(between, alpha=self.between)
            weight *= 1 if self.within else len(subjects.identity) / len(Z)
        if drift:
            # Effects may come and go too, or any slow column would help by telling the time.
            lasting = time_kernel(batch.times, None, Z, _EFFECT_SPAN).mul_(_PASSING).add_(1 - _PASSING)
            A.mul_(lasting).add_(nearness := time_kernel(batch.times, batch.subjects, Z), alpha=drift[0])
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
        d_drift = [size * torch.dot(dA.view(-1), nearness.view(-1)) for size in drift]
        if drift:
            dA.mul_(lasting)
        if subjects:
            totals = subjects.total(dA)
            d_subjects = self.between * subject_noise * totals.trace()
            dA.mul_(self.within).add_(subjects.spread(totals / subjects.pairs), alpha=self.between)
        d_exponent = gaussian.mul_(dA)
        d_sharpness = torch.dot(d_exponent.view(-1), exponent.view(-1)) * math.log(2)
        M = dA.add_(d_exponent, alpha=2 * sharpness / LINEAR)
        M.diagonal().sub_(d_exponent.sum(dim=1), alpha=2 * sharpness / LINEAR)
        d_gates = torch.mm(M, Z, out=gated).mul_(Z).sum(dim=0).mul_(LINEAR)
        sums = torch.cat([torch.stack([loss, d_noise, d_sharpness, d_subjects, *d_drift]), d_gates])
        return self._contribution(sums.mul_(scale), scale * weight)

    def _contribution(self, sums: torch.Tensor, weight: float) -> Contribution:
        scalars, gates = sums.cpu().tensor_split([1 + len(self.dials)])
        return Contribution(dict(zip([LOSS, *self.dials], scalars, strict=True)) | {GATES: gates}, weight)


class _Subjects:
    """Moves matrices between a batch's rows and its subjects."""

    def __init__(self, subjects: np.ndarray, like: torch.Tensor) -> None:
        _, codes, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
        self.codes = torch.as_tensor(codes, device=like.device)
        self.identity = like.new_tensor(np.eye(len(sizes)))
        self.members = self.identity[self.codes]  # (rows, subjects)
        self.pairs = like.new_tensor(np.outer(sizes, sizes))

    def total(self, matrix: torch.Tensor) -> torch.Tensor:
        return self.members.T @ matrix @ self.members

    def average(self, matrix: torch.Tensor) -> torch.Tensor:
        return self.total(matrix) / self.pairs

    def spread(self, matrix: torch.Tensor) -> torch.Tensor:
        return matrix.index_select(1, self.codes).index_select(0, self.codes)
