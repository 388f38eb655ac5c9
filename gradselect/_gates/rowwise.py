"""The row-wise models' common base, and the simplest of them, the linear model. ``networks`` has the other two.

Unlike the kernel model's, their loss is a sum over rows, so each row's gradient can be clipped, as privacy needs.
It is half the squared error plus a penalty ``λ/2 · Σ Sⱼ / wⱼ``. There ``wⱼ`` is the width of input ``j``, and its
*reliance* ``Sⱼ`` says how much the model leans on it. At the best widths, ``w ∝ √S``, the penalty is the square of a
group lasso's.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._gates.model import LOSS, BatchSums, Gradients
from gradselect._preprocessing.splines import SplineBasis

Tensors = dict[str, torch.Tensor]

# The default clip norm, as a share of the norm of an ordinary row of standardised features and a bias.
_CLIP_SHARE = 0.5
# Adam's learning rate. It is ten times the usual one, since a run has only a few hundred steps.
_ADAM_RATE = 0.01
# The decays of Adam's running means of the gradient and of its square. The second is short for the same reason.
_ADAM_DECAYS = (0.9, 0.99)
# The linear model's step is the gradient over the loss's curvature. That is taken to be at least 1, which is its
# value for uncorrelated inputs.
_MIN_CURVATURE = 1.0
# The curvature that its first step assumes. It is higher, since inputs may be correlated.
_INITIAL_CURVATURE = 4.0


@dataclass(frozen=True)
class Clipping:
    """Asks that each row's gradient be cut to ``norm``, or without one, to a norm that falls as inputs drop."""

    norm: float | None = None

    def norm_for(self, n_features: int) -> float:
        """Return the clip norm for a model that is left with so many features."""
        return self.norm or _CLIP_SHARE * math.sqrt(n_features + 1)


class RowWiseModel:
    """What the row-wise models share: their state, clipping and Adam.

    Parameters are held for all ``inputs`` that the run began with, and a step touches those of the live ones.
    """

    def __init__(self, inputs: np.ndarray, device: torch.device, clipping: Clipping | None) -> None:
        self.inputs = inputs
        self.device = device
        self.clipping = clipping
        self.tensors: Tensors = {}  # all that changes in training; the keys are part of the file format

    def state(self) -> dict[str, Any]:
        """Return a copy of the tensors as arrays, for a checkpoint."""
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in self.tensors.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up what ``state`` gave."""
        self.tensors = {name: torch.tensor(array, device=self.device) for name, array in state.items()}

    def tensor(self, array: Any) -> torch.Tensor:
        """Return the array in float32 on the model's device."""
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def positions_of(self, live_inputs: np.ndarray) -> torch.Tensor:
        """Return where these inputs stand among all of the model's."""
        return torch.as_tensor(np.searchsorted(self.inputs, live_inputs), device=self.device)

    def row_factors(
        self, batch: Batch, squared_gradient_norms: Callable[[], torch.Tensor], n_features: int
    ) -> tuple[torch.Tensor, float | None]:
        """Return what multiplies each row's gradient (rows, 1), for its weight and any clipping, and the clip norm.

        ``squared_gradient_norms`` gives a number for each row. It is called only for clipping.
        """
        weights = self.tensor(batch.weights)[:, None]
        if self.clipping is None:
            return weights, None
        clip_norm = self.clipping.norm_for(n_features)
        return weights * clip_factors(squared_gradient_norms().sqrt()[:, None], clip_norm), clip_norm

    def with_loss(self, batch: Batch, errors: torch.Tensor, sums: Tensors, clip_norm: float | None) -> BatchSums:
        """Return the batch's sums of gradients together with its loss, given its errors (rows, outputs)."""
        loss = self.tensor(batch.weights) @ squared_norms(errors) / 2
        return BatchSums(sums | {LOSS: loss}, float(batch.weights.sum(dtype=np.float64)), clip_norm)

    def count_step(self) -> None:
        """Note that an update begins. Call it once before that update's calls of ``adam_move``."""
        self.tensors["step"] = self.tensors.get("step", self.tensor(0.0)) + 1

    def adam_move(self, name: str, gradient: torch.Tensor, positions: Any = ...) -> torch.Tensor:
        """Return what Adam (Kingma and Ba, 2015) adds to a parameter, and update its running means.

        ``positions`` picks some of the parameter's first axis, which torch's own optimiser can't do.
        """
        step = float(self.tensors["step"])
        unbiased = []
        for power, decay in enumerate(_ADAM_DECAYS, start=1):
            key = f"{name}/moment {power}"
            if key not in self.tensors:
                self.tensors[key] = torch.zeros_like(self.tensors[name])
            moment = self.tensors[key][positions].lerp(gradient**power, 1 - decay)
            self.tensors[key][positions] = moment
            unbiased.append(moment / (1 - decay**step))
        mean, mean_square = unbiased
        return -_ADAM_RATE * mean / (mean_square.sqrt() + 1e-8)


class LinearModel(RowWiseModel):
    """An additive model: a sum of one spline for each input. It finds no interactions.

    An input's terms are correlated, which would slow the steps. So its ``coefficients`` (inputs, terms, outputs) are
    those of its centred and whitened terms. The rows' gradients are taken for the equivalent plain ``layer`` on the
    terms as they are, and ``update`` converts them.
    """

    def __init__(
        self,
        basis: SplineBasis,
        n_outputs: int,
        standard_error: float,
        device: torch.device,
        clipping: Clipping | None = None,
    ) -> None:
        super().__init__(basis.inputs, device, clipping)
        self._basis = basis
        self._term_means = self.tensor(basis.moments[0])  # (inputs, terms)
        self._whitening = self.tensor(basis.whitening)  # (inputs, terms, terms)
        self._standard_error = standard_error  # of a coefficient; the penalty shrinks them by about this much
        self._step_layer: tuple[torch.Tensor, torch.Tensor] | None = None  # shared by a step's batches
        shape = (*self._term_means.shape, n_outputs)
        self.tensors = {name: self.tensor(np.zeros(shape)) for name in ("coefficients", "last move", "last gradient")}
        self.tensors["stiffness"] = self.tensor(_INITIAL_CURVATURE)

    def layer(self, live_inputs: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the weights (terms, inputs, outputs) and the bias (outputs,) that act on the plain terms."""
        live = self.positions_of(live_inputs)
        weights = (self._whitening[live][..., None] * self.tensors["coefficients"][live][:, :, None]).sum(dim=1)
        bias = -(self._term_means[live][..., None] * weights).sum(dim=(0, 1))
        return weights.transpose(0, 1).contiguous(), bias

    def gradients(self, batch: Batch, input_widths: np.ndarray) -> BatchSums:
        """Return the squared error and its gradients in the layer. The widths matter only to ``update``."""
        if self._step_layer is None or self._step_layer[0].shape[1] != len(batch.inputs):
            self._step_layer = self.layer(batch.inputs)
        if len(batch.inputs) < len(self._basis.inputs):
            self._basis = self._basis.of_inputs(batch.inputs)
        weights, bias = self._step_layer
        terms = self._basis(self.tensor(batch.values))  # (terms, rows, inputs)
        errors = bias - self.tensor(batch.targets)
        for term, term_weights in zip(terms, weights, strict=True):
            errors = errors + term @ term_weights

        def squared_gradient_norms() -> torch.Tensor:
            # A row's gradient is the outer product of its errors with its terms and a 1, so the two norms multiply.
            return (squared_norms(terms).sum(dim=0) + 1) * squared_norms(errors)

        factors, clip_norm = self.row_factors(batch, squared_gradient_norms, len(terms) * len(batch.inputs))
        scaled_errors = errors * factors
        sums = {
            "weights": torch.stack([(scaled_errors.T @ term).T for term in terms], dim=1),
            "bias": scaled_errors.sum(dim=0),
        }
        return self.with_loss(batch, errors, sums, clip_norm)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, input_widths: np.ndarray) -> Gradients:
        """Take a proximal gradient step on the coefficients."""
        self._step_layer = None
        live = self.positions_of(inputs)
        centred = means["weights"] - self._term_means[live][..., None] * means["bias"]
        gradient = (self._whitening[live][..., None] * centred[:, None]).sum(dim=2)

        rate = 1 / self._updated_curvature(gradient, live)
        old = self.tensors["coefficients"][live]
        moved = (old - rate * gradient).flatten(1)
        shrunk, width_gradient = shrink(moved, self.tensor(input_widths), rate * self._standard_error)
        new = shrunk.view_as(old)
        self.tensors["coefficients"][live] = new
        self.tensors["last move"][live] = new - old
        self.tensors["last gradient"][live] = gradient
        return Gradients(width_gradient, gradient)

    def _updated_curvature(self, gradient: torch.Tensor, live: torch.Tensor) -> float:
        """Estimate the curvature along the last move ``s`` as ``s·Δgradient / s·s`` (Barzilai and Borwein, 1988).

        It may at most halve in a step. Where noise rules the gradient it grows, and the steps become a running mean.
        """
        move = self.tensors["last move"][live]
        measured = (move * (gradient - self.tensors["last gradient"][live])).sum() / (move.square().sum() + 1e-30)
        self.tensors["stiffness"] = torch.maximum(measured, self.tensors["stiffness"] / 2).clamp_(min=_MIN_CURVATURE)
        return float(self.tensors["stiffness"])


def shrink(weights: torch.Tensor, input_widths: torch.Tensor, amount: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Return the weights (inputs, any) after the penalty's proximal step, and its gradient in the widths.

    The reliance is an input's squared norm of weights. ``λ`` is set so that, at the best widths, each of those norms
    falls by about ``amount``, as in soft thresholding.
    """
    strength = amount / (squared_norms(weights).sqrt().sum() + 1e-12)  # λ
    weights = weights / (1 + strength / input_widths)[:, None]
    return weights, penalty_gradient(squared_norms(weights), input_widths, strength)


def penalty_gradient(reliance: torch.Tensor, input_widths: torch.Tensor, strength: Any = 1.0) -> torch.Tensor:
    """Return the penalty's gradient in the widths, ``−λ/2 · S / w²``. The gates' step doesn't depend on ``λ``."""
    return -strength / 2 * reliance / input_widths**2


def clip_factors(norms: torch.Tensor, clip_norm: float) -> torch.Tensor:
    """Return the factors, at most 1, that bring gradients of these norms within the clip norm."""
    return (clip_norm / (norms + 1e-6)).clamp_(max=1)


def squared_norms(values: torch.Tensor) -> torch.Tensor:
    """Return the squared norms along the last axis."""
    return torch.linalg.vector_norm(values, dim=-1).square_()
