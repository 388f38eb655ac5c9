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
LINEAR = 0.5
# How much more than a row's own values its subject's averages count, when the target varies only between subjects.
BETWEEN_SUBJECTS = 20.0
# exp(-30) is as good as zero, and smaller numbers turn denormal, which is slow.
_LEAST_EXPONENT = -30.0


@dataclass
class _Dial:
    """A positive setting that moves a fixed factor against the sign of its gradient."""

    value: float
    low: float
    high: float

    def turn(self, gradient: float) -> None:
        self.value = min(max(self.value * math.exp(-0.3 * np.sign(gradient)), self.low), self.high)


def distance_exponent(gram: torch.Tensor, norms: torch.Tensor, sharpness: float) -> torch.Tensor:
    """−γD² between all rows and the first few, from their inner products and all rows' squared norms."""
    scaled = -sharpness * norms
    exponent = torch.add(scaled[:, None], gram, alpha=2 * sharpness).add_(scaled[: gram.shape[1]])
    return exponent.clamp_(_LEAST_EXPONENT, 0)


class KernelModel:
    def __init__(self, device: torch.device, subject_share: float = 0.0) -> None:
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
        part = self.likelihood(replace(batch, weights=evidence), gates)
        scale = float(batch.weights.sum() / evidence.sum())
        sums = {name: scale * value for name, value in part.sums.items() if value is not None}
        return Contribution(sums, scale * part.weight)

    def likelihood(self, batch: Batch, gates: np.ndarray) -> Contribution:
        """Gradients in the gates themselves, and in the logarithms of the dials. A weight of 2 is a row twice."""
        Z, T = torch.as_tensor(batch.values, device=self.device), torch.as_tensor(batch.targets, device=self.device)
        weight = float(batch.weights.sum(dtype=np.float64))
        sums = dict.fromkeys([LOSS, *self.dials], Z.new_zeros(()))
        if not batch.targets[batch.weights > 0].any():
            return Contribution(sums | {GATES: Z.new_zeros(len(gates))}, 0.0)
        noise, sharpness, subject_noise = (dial.value for dial in self.dials.values())

        gated = Z * Z.new_tensor(np.sqrt(gates))
        gram = gated @ gated.T
        exponent = distance_exponent(gram, gram.diagonal(), sharpness)
        gaussian = exponent.exp()
        A = torch.add(gaussian, gram, alpha=LINEAR, out=gram)
        subjects = _Subjects(batch.subjects, Z) if batch.subjects is not None and self.between else None
        if subjects:
            between = subjects.spread(subjects.average(A) + subject_noise * subjects.identity)
            A.mul_(self.within).add_(between, alpha=self.between)
            weight *= 1 if self.within else len(subjects.identity) / len(Z)
        roots = None if (batch.weights == 1).all() else Z.new_tensor(np.sqrt(batch.weights))[:, None]
        if roots is not None:
            A, T = A.mul_(roots).mul_(roots.T), T * roots
        A.diagonal().add_(noise)

        factor = torch.linalg.cholesky(A)
        inverse = torch.cholesky_inverse(factor).T  # symmetric; the transpose is the row-major view
        alpha = inverse @ T
        misfit = (T * alpha).sum()
        surplus = weight - len(Z)  # the rows that the weights stand for, beyond those in the batch
        sums[LOSS] = weight * (misfit / weight).log() + 2 * factor.diagonal().log().sum() + surplus * math.log(noise)

        dA = inverse.addmm_(alpha * (-weight / misfit), alpha.T)
        sums["noise"] = noise * dA.trace() + surplus
        if roots is not None:
            dA.mul_(roots).mul_(roots.T)
        if subjects:
            totals = subjects.total(dA)
            sums["subject_noise"] = self.between * subject_noise * totals.trace()
            dA.mul_(self.within).add_(subjects.spread(totals / subjects.pairs), alpha=self.between)
        d_exponent = gaussian.mul_(dA)
        sums["sharpness"] = torch.dot(d_exponent.reshape(-1), exponent.reshape(-1))
        M = dA.mul_(LINEAR).add_(d_exponent, alpha=2 * sharpness)
        M.diagonal().sub_(d_exponent.sum(dim=1), alpha=2 * sharpness)
        sums[GATES] = torch.mm(M, Z, out=gated).mul_(Z).sum(dim=0)
        return Contribution(sums, weight)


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
