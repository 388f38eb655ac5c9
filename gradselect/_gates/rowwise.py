"""What the row-wise models share. Their loss is half the squared error, summed over rows, plus ``λ/2 Σ Sⱼ / wⱼ``,
where ``Sⱼ`` is how much the model leans on input ``j`` and ``wⱼ`` is its gate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._gates.model import LOSS, BatchSums, Gradients
from gradselect._preprocessing.splines import SplineBasis

Tensors = dict[str, torch.Tensor]
_TINY = 1e-12
_ADAM_RATE, _ADAM_DECAYS = 0.01, (0.9, 0.99)


@dataclass(frozen=True)
class Clipping:
    """Each row's gradient is cut to ``norm``, or else to a norm that follows the number of parameters left."""

    norm: float | None = None

    def bound(self, n_features: int) -> float:
        return self.norm or 0.5 * math.sqrt(n_features + 1)


class RowWiseModel:
    """Parameters are held for all of ``inputs``, and a step touches those of the live ones."""

    def __init__(self, inputs: np.ndarray, device: torch.device, clipping: Clipping | None) -> None:
        self.inputs, self.device, self.clipping = inputs, device, clipping
        self.tensors: Tensors = {}  # all that changes in training

    def state(self) -> dict[str, Any]:
        return {name: tensor.detach().cpu().numpy().copy() for name, tensor in self.tensors.items()}

    def restore(self, state: Mapping[str, Any]) -> None:
        self.tensors = {name: torch.tensor(array, device=self.device) for name, array in state.items()}

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def live(self, inputs: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(np.searchsorted(self.inputs, inputs), device=self.device)

    def row_factors(self, batch: Batch, squared_norms: Any, n_features: int) -> tuple[torch.Tensor, float | None]:
        """What multiplies each row's gradient (rows, 1), and the clip norm. ``squared_norms`` is called to clip."""
        weights = self.tensor(batch.weights)[:, None]
        if self.clipping is None:
            return weights, None
        bound = self.clipping.bound(n_features)
        return weights * (bound / (squared_norms().sqrt()[:, None] + 1e-6)).clamp_(max=1), bound

    def contribution(self, batch: Batch, errors: torch.Tensor, sums: Tensors, bound: float | None) -> BatchSums:
        loss = self.tensor(batch.weights) @ squares(errors) / 2
        return BatchSums(sums | {LOSS: loss}, float(batch.weights.sum(dtype=np.float64)), bound)

    def adam_moves(self, name: str, gradient: torch.Tensor, rows: Any = ...) -> torch.Tensor:
        """Adam's step for some rows of a parameter; torch's own can't take rows. Call ``count_step`` first."""
        moments, step = [], float(self.tensors["step"])
        for power, decay in enumerate(_ADAM_DECAYS, start=1):
            key = f"{name}/moment {power}"
            if key not in self.tensors:
                self.tensors[key] = torch.zeros_like(self.tensors[name])
            moment = self.tensors[key][rows] = self.tensors[key][rows].lerp(gradient**power, 1 - decay)
            moments.append(moment / (1 - decay**step))
        return -_ADAM_RATE * moments[0] / (moments[1].sqrt() + 1e-8)

    def count_step(self) -> None:
        self.tensors["step"] = self.tensors.get("step", self.tensor(0.0)) + 1


def squares(values: torch.Tensor) -> torch.Tensor:
    """Squared norms along the last axis."""
    return torch.linalg.vector_norm(values, dim=-1).square_()


def shrink(weights: torch.Tensor, gates: torch.Tensor, pull: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The penalty's proximal step on weights (inputs, any), and the gates' gradient.

    ``λ`` is set so that, with the gates at their best, each input's weights lose a norm of about ``pull``.
    """
    strength = pull / (squares(weights).sqrt().sum() + _TINY)
    weights = weights / (1 + strength / gates)[:, None]
    return weights, gate_gradient(squares(weights), gates, strength)


def gate_gradient(reliance: torch.Tensor, gates: torch.Tensor, strength: Any) -> torch.Tensor:
    return -strength / 2 * reliance / gates**2


# The linear model: a sum of each input's curves. It finds no interactions.

_MIN_STIFFNESS, _FIRST_STIFFNESS = 1.0, 4.0


class LinearModel(RowWiseModel):
    """Gradients are those of a plain linear layer on the terms; steps are taken on the whitened ``coefficients``."""

    def __init__(
        self, curves: SplineBasis, n_outputs: int, noise: float, device: torch.device, clipping: Clipping | None = None
    ) -> None:
        super().__init__(curves.inputs, device, clipping)
        self._curves, self._mean, self._whiten = curves, self.tensor(curves.moments[0]), self.tensor(curves.whitening)
        self._noise, shape = noise, (*self._mean.shape, n_outputs)
        self.tensors = {name: self.tensor(np.zeros(shape)) for name in ("coefficients", "last move", "last gradient")}
        self.tensors["stiffness"] = self.tensor(_FIRST_STIFFNESS)
        self._layer: tuple[torch.Tensor, torch.Tensor] | None = None  # shared by a step's batches

    def layer(self, inputs: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The weights (terms, inputs, outputs) and bias that act on the terms."""
        live = self.live(inputs)
        weights = (self._whiten[live][..., None] * self.tensors["coefficients"][live][:, :, None]).sum(dim=1)
        return weights.transpose(0, 1).contiguous(), -(self._mean[live][..., None] * weights).sum(dim=(0, 1))

    def gradients(self, batch: Batch, gates: np.ndarray) -> BatchSums:
        if self._layer is None or self._layer[0].shape[1] != len(batch.inputs):
            self._layer = self.layer(batch.inputs)
        if len(batch.inputs) < len(self._curves.inputs):
            self._curves = self._curves.of_inputs(batch.inputs)
        terms, (weights, bias) = self._curves(self.tensor(batch.values)), self._layer
        errors = sum(
            (term @ part for term, part in zip(terms, weights, strict=True)), bias - self.tensor(batch.targets)
        )
        factors, bound = self.row_factors(
            batch, lambda: (squares(terms).sum(dim=0) + 1) * squares(errors), len(terms) * len(batch.inputs)
        )
        pulls = errors * factors
        sums = {"weights": torch.stack([(pulls.T @ term).T for term in terms], dim=1), "bias": pulls.sum(dim=0)}
        return self.contribution(batch, errors, sums, bound)

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, gates: np.ndarray) -> Gradients:
        live, held, self._layer = self.live(inputs), self.tensors, None
        centred = means["weights"] - self._mean[live][..., None] * means["bias"]
        gradient, old = (self._whiten[live][..., None] * centred[:, None]).sum(dim=2), held["coefficients"][live]

        # Barzilai and Borwein's step. Where noise rules the gradient, it shortens into a running mean by itself.
        move = held["last move"][live]
        measured = (move * (gradient - held["last gradient"][live])).sum() / (move.square().sum() + 1e-30)
        held["stiffness"] = torch.maximum(measured, held["stiffness"] / 2).clamp_(min=_MIN_STIFFNESS)
        rate = 1 / float(held["stiffness"])
        new, gate_gradient = shrink((old - rate * gradient).flatten(1), self.tensor(gates), rate * self._noise)
        held["coefficients"][live] = new = new.view_as(old)
        held["last move"][live], held["last gradient"][live] = new - old, gradient
        return Gradients(gate_gradient, gradient)
