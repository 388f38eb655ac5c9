"""Gaussian process regression: the kernel, the solve, and the two uses that the gates make of them.

``KernelModel`` is the default model behind the gates. Its loss is the negative log marginal likelihood of a batch.
``denoised_targets`` replaces a noisy target of few rows by a Gaussian process's fit, before the gates train on it.
The regression's smooth terms use ``gaussian_kernel`` and ``KernelSolver`` too.

The letters are those of docs/method.md: ``Z`` (rows, inputs) holds the inputs, ``T`` (rows, outputs) the centred
targets, ``G`` the rows' inner products under the gates, ``D²`` their squared distances, and ``K = exp(−γD²)``.
The formulas are in chapters 2 and 5 of Rasmussen and Williams, "Gaussian Processes for Machine Learning" (2006).
"""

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
from gradselect._utils.significance import excess_over_chance

# The weight of the linear kernel G beside the Gaussian one, which alone extrapolates badly.
LINEAR = 0.3
# The weight of the subjects' term in the covariance, if all of the target's variance lies between subjects.
BETWEEN_SUBJECTS = 20.0
# Kernel values are powers of 2. At 2^-40 they are as good as zero, and far smaller ones turn denormal, which is slow.
_MIN_EXPONENT = -40.0
# Each step multiplies or divides a hyperparameter by e to this power, so a few steps cross its whole range.
_HYPERPARAMETER_STEP = 0.5

# The target is denoised on up to this many rows. With more, the gates find the signal themselves.
MAX_ROWS = 500
# The denoising fit weighs an input by (1 + z²) to this power, so that the many inputs of pure noise count for little.
_Z_SQUARED_POWER = 3
# Beyond this z², the weight grows only in proportion. Otherwise a strong input would silence a weaker one that is just
# as significant.
_SIGNIFICANT_Z_SQUARED = 30.0
# The γ of the denoising fit. It is half of the kernel model's greatest, so the fit is smoother.
_DENOISING_GAMMA = 0.25
# The denoising fit takes only this many of the widest inputs, which bounds its time.
_MAX_DENOISING_INPUTS = 2000
# The noise variances that the denoising fit tries. Labels and events are always a noisy view of any smooth function.
_NOISES = [0.3, 0.55, 1, 2, 5, 15]
# A numeric target may be all but exact, so it tries these too.
_NOISES_OF_QUANTITIES = [0.03, 0.1]


def gaussian_kernel(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    """Return ``exp(−|p − c|²)`` (points, centres), given two arrays of shape (rows, inputs)."""
    point_norms = points.square().sum(dim=1, keepdim=True)
    centre_norms = centres.square().sum(dim=1, keepdim=True)
    # |p − c|² = (−2p, |p|², 1) · (c, 1, |c|²), so one matrix product gives all distances.
    left = torch.cat([-2 * points, point_norms, torch.ones_like(point_norms)], dim=1)
    right = torch.cat([centres, torch.ones_like(centre_norms), centre_norms], dim=1)
    log2_kernel = left @ (right.T / -math.log(2))
    return log2_kernel.clamp_(min=_MIN_EXPONENT).exp2_()


def _log2_gaussian_kernel(gram: torch.Tensor, gamma: float) -> torch.Tensor:
    """Return ``log₂ K`` among some rows, if their inner products ``G`` are at hand: ``D²ᵢⱼ = Gᵢᵢ + Gⱼⱼ − 2Gᵢⱼ``.

    The base is 2 because torch computes its powers three times as fast as those of e.
    """
    scaled_norms = gram.diagonal() * (-gamma / math.log(2))
    log2_kernel = torch.add(scaled_norms[:, None], gram, alpha=2 * gamma / math.log(2)).add_(scaled_norms)
    return log2_kernel.clamp_(_MIN_EXPONENT, 0)


class KernelSolver:
    """Solves with ``A = kernel + diag(noise_variances)`` through its Cholesky factor, on the kernel's device.

    The noise variances (rows,) are added to ``kernel`` (rows, rows) in place, so pass a copy if it is needed again.
    Nothing is checked, since a check would wait for the device.
    """

    def __init__(self, kernel: torch.Tensor, noise_variances: torch.Tensor | None = None) -> None:
        if noise_variances is not None:
            kernel.diagonal().add_(noise_variances)
        self._factor = torch.linalg.cholesky_ex(kernel).L

    def solve(self, targets: torch.Tensor) -> torch.Tensor:
        """Return the dual coefficients ``α = A⁻¹T`` (rows, outputs)."""
        return torch.cholesky_solve(targets, self._factor)

    def inverse(self) -> torch.Tensor:
        """Return ``A⁻¹`` as a new tensor."""
        return torch.cholesky_inverse(self._factor)

    def log_det(self) -> torch.Tensor:
        """Return ``log det A``."""
        return 2 * self._factor.diagonal().log().sum()


@dataclass
class _Hyperparameter:
    """A positive number between bounds, which moves by a fixed factor against the sign of its gradient."""

    value: float
    low: float
    high: float

    def step(self, gradient: float) -> None:
        moved = self.value * math.exp(-_HYPERPARAMETER_STEP * np.sign(gradient))
        self.value = min(max(moved, self.low), self.high)


class KernelModel:
    """A Gaussian process on the gated inputs, with covariance ``A = K + LINEAR·G + λI``.

    It has no weights to train, only three hyperparameters. If rows belong to subjects, ``A`` gets one more term that
    a subject's rows share: the covariance of the subjects' means, plus a noise ``θ`` for each subject.
    """

    def __init__(self, device: torch.device) -> None:
        self.device = device
        # A high noise at the start makes the first steps look for plain effects, before any rows can be memorised.
        # The keys are part of the file format.
        self.hyperparameters = {
            "noise": _Hyperparameter(10.0, low=0.3, high=30.0),  # λ
            "sharpness": _Hyperparameter(0.5, low=0.01, high=0.5),  # γ
            "subject_noise": _Hyperparameter(10.0, low=0.3, high=30.0),  # θ
        }

    def gradients(self, batch: Batch, input_widths: np.ndarray) -> BatchSums:
        """Return the batch's loss and gradients, under its row weights.

        Within the batch the weights are scaled to its effective number of rows, so that large ones don't pass for more
        data. The sums are then scaled back, so that batches count against each other by their weights as given.
        """
        if not batch.weights.any():
            return self.likelihood(batch, input_widths)
        effective_weights = kish_weights(batch.weights)
        scale = float(batch.weights.sum() / effective_weights.sum())
        return self.likelihood(replace(batch, weights=effective_weights), input_widths, scale)

    def likelihood(self, batch: Batch, input_widths: np.ndarray, scale: float = 1.0) -> BatchSums:
        """Return the loss, and its gradients in the widths and in the hyperparameters' logarithms, times ``scale``.

        A row of weight 2 counts as that row twice. The gradients are worked out by hand, as in docs/method.md.
        """
        Z = torch.as_tensor(batch.values, device=self.device)
        if not batch.targets[batch.weights > 0].any():
            return self._as_batch_sums(Z.new_zeros(1 + len(self.hyperparameters) + len(input_widths)), 0.0)
        gamma = self.hyperparameters["sharpness"].value

        gated = Z * Z.new_tensor(np.sqrt(input_widths))
        gram = gated @ gated.T
        log2_K = _log2_gaussian_kernel(gram, gamma)
        K = log2_K.exp2()
        kernel = torch.add(K, gram, alpha=LINEAR, out=gram)
        found = self._loss_of_kernel(kernel, batch)

        # With B the gradient in the kernel, and P = B ∘ K that in log K, the one in log γ is Σ P ∘ log K.
        P = K.mul_(found.d_kernel)
        d_gamma = torch.dot(P.view(-1), log2_K.view(-1)) * math.log(2)
        # The gradient in G is M = LINEAR·B + 2γ(P − diag(P1)), and that in the width of input j is zⱼᵀMzⱼ.
        # We leave the factor LINEAR until last, so that M can take the place of B.
        M = found.d_kernel.add_(P, alpha=2 * gamma / LINEAR)
        M.diagonal().sub_(P.sum(dim=1), alpha=2 * gamma / LINEAR)
        d_widths = torch.mm(M, Z, out=gated).mul_(Z).sum(dim=0).mul_(LINEAR)

        sums = torch.cat([torch.stack([found.loss, found.d_noise, d_gamma, found.d_subject_noise]), d_widths])
        return self._as_batch_sums(sums.mul_(scale), scale * found.weight)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, input_widths: np.ndarray) -> Gradients:
        """Move each hyperparameter against its gradient, and pass on the gradient in the widths."""
        for name, hyperparameter in self.hyperparameters.items():
            hyperparameter.step(float(means[name]))
        return Gradients(means[GATES], means[GATES])

    def state(self) -> dict[str, Any]:
        """Return the hyperparameters' values, for a checkpoint."""
        return {name: hyperparameter.value for name, hyperparameter in self.hyperparameters.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up what ``state`` gave."""
        for name, hyperparameter in self.hyperparameters.items():
            hyperparameter.value = state[name]

    def _loss_of_kernel(self, kernel: torch.Tensor, batch: Batch) -> "_KernelLoss":
        """Return the loss for a kernel (rows, rows), after mixing in the subjects' term. It overwrites the kernel."""
        noise = self.hyperparameters["noise"].value
        weight = float(batch.weights.sum(dtype=np.float64))
        subjects = batch.dependence.membership(kernel)
        if subjects is None:
            return _negative_log_likelihood(kernel, batch, noise, weight)

        subject_noise = self.hyperparameters["subject_noise"].value
        between = BETWEEN_SUBJECTS * batch.dependence.intraclass_correlation
        within = 1.0
        if batch.dependence.is_fixed:  # The target is constant within a subject, so only the subjects count as data.
            within = 0.0
            weight *= len(subjects.identity) / len(kernel)
        shared = subjects.spread(subjects.average(kernel) + subject_noise * subjects.identity)
        found = _negative_log_likelihood(kernel.mul_(within).add_(shared, alpha=between), batch, noise, weight)

        # The chain rule, back through the mixing.
        d_shared = subjects.total(found.d_kernel)
        found.d_subject_noise = between * subject_noise * d_shared.trace()
        found.d_kernel.mul_(within).add_(subjects.spread(d_shared / subjects.pairs), alpha=between)
        return found

    def _as_batch_sums(self, sums: torch.Tensor, weight: float) -> BatchSums:
        """Name the parts of one vector: the loss, then the gradients in the hyperparameters, then in the widths.

        The vector leaves the device as a whole, which is the only time that a batch waits for the device.
        """
        names = [LOSS, *self.hyperparameters]
        scalars, d_widths = sums.cpu().tensor_split([len(names)])
        return BatchSums(dict(zip(names, scalars, strict=True)) | {GATES: d_widths}, weight)


@dataclass
class _KernelLoss:
    """The loss of a batch and its gradients, each as a sum over rows whose total weight is ``weight``."""

    weight: float
    loss: torch.Tensor
    d_kernel: torch.Tensor  # (rows, rows)
    d_noise: torch.Tensor  # in log λ
    d_subject_noise: torch.Tensor  # in log θ


def _negative_log_likelihood(kernel: torch.Tensor, batch: Batch, noise: float, weight: float) -> _KernelLoss:
    """Return ``weight · log(tr(Tᵀα) / weight) + log det A`` and its gradients. It overwrites the kernel.

    Up to a constant, that is twice the negative log marginal likelihood, with the scale of ``A`` at its best value.
    """
    T = torch.as_tensor(batch.targets, device=kernel.device)
    # A row of weight w has noise λ / w. One of no weight gets so much noise that it says nothing.
    row_weights = np.maximum(batch.weights, 1e-15, dtype=np.float64)
    noise_variances = kernel.new_tensor(noise / row_weights)
    solver = KernelSolver(kernel, noise_variances)
    inverse = solver.inverse().T  # It is symmetric; the transpose is the row-major view.
    alpha = inverse @ T
    misfit = torch.dot(T.reshape(-1), alpha.view(-1)) / weight

    # If each row were repeated w times instead, log det A would be larger by (Σw − rows) log λ + Σ log w.
    n_repeats = weight - len(kernel)
    log_det_of_repeats = n_repeats * math.log(noise) + float(np.log(row_weights).sum())
    loss = weight * misfit.log() + solver.log_det() + log_det_of_repeats

    d_kernel = inverse.addmm_(alpha / misfit, alpha.T, alpha=-1)  # B = A⁻¹ − ααᵀ / misfit
    d_noise = torch.dot(d_kernel.diagonal(), noise_variances) + n_repeats
    return _KernelLoss(weight, loss, d_kernel, d_noise, d_subject_noise=kernel.new_zeros(()))


def denoised_targets(encoded: EncodedData, inputs: np.ndarray, scores: UnivariateScores) -> np.ndarray:
    """Return a Gaussian process's fit (rows, outputs) of the targets on these inputs, each weighted by its z².

    On few noisy rows the gates would pick columns that fit the noise. So they train on this fit instead, which is the
    preconditioning of Paul, Bair, Hastie and Tibshirani (2008). If some inputs prove to have a significant slope in
    its residuals, they get more weight and it is fitted again.
    """
    if not len(encoded):
        return encoded.targets
    Z = encoded.read_inputs(inputs)
    z_squared = scores.z_squared[inputs]
    widths = (1 + z_squared) ** _Z_SQUARED_POWER / (1 + z_squared / _SIGNIFICANT_Z_SQUARED) ** (_Z_SQUARED_POWER - 1)
    widths = widths / widths.sum()
    fitted = _fit(encoded, Z, widths)

    # A slope's z² is (Σ rz)² / Σ r²z², for weighted residuals r. Divided by the rows, it is a share of their variance.
    residuals = Z.new_tensor((encoded.targets - fitted) * encoded.weights[:, None])
    variances = residuals.square().sum(dim=1) @ Z.square() + 1e-30
    residual_z_squared = (residuals.T @ Z).square().sum(dim=0) / variances
    missed_shares = excess_over_chance(residual_z_squared.cpu().numpy(), len(widths)) / scores.n_rows
    if not missed_shares.any():
        return fitted
    return _fit(encoded, Z, with_extra(widths, missed_shares))


def _fit(encoded: EncodedData, Z: torch.Tensor, widths: np.ndarray) -> np.ndarray:
    """Return the posterior mean (rows, outputs), under the noise variance that has the best marginal likelihood."""
    if len(widths) > _MAX_DENOISING_INPUTS:
        widest = np.sort(np.argsort(-widths, kind="stable")[:_MAX_DENOISING_INPUTS])
        Z = Z[:, widest]
        widths = widths[widest]
    gated = Z * Z.new_tensor(np.sqrt(widths / widths.sum()))
    gram = gated @ gated.T
    kernel = _log2_gaussian_kernel(gram, _DENOISING_GAMMA).exp2_().add_(gram, alpha=LINEAR)
    T = Z.new_tensor(encoded.targets)

    noises = np.array(_NOISES + _NOISES_OF_QUANTITIES if encoded.target_kind.is_numeric else _NOISES)
    if encoded.dependence.is_paired:  # Its rows borrow noise from each other, which the likelihood takes for signal.
        noises = noises.max(keepdims=True)
    fits = []
    losses = []
    for noise_variances in Z.new_tensor(noises[:, None] / kish_weights(encoded.weights).clip(1e-12)):
        solver = KernelSolver(kernel.clone(), noise_variances)
        alpha = solver.solve(T)
        fits.append(kernel @ alpha)
        losses.append(len(Z) * (T * alpha).sum().log() + solver.log_det())
    return fits[int(torch.stack(losses).argmin())].cpu().numpy()
