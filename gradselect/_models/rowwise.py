"""What the row-wise models share. Their loss is half the squared error, summed over rows, plus ``λ/2 Σ Sⱼ / wⱼ``,
where ``Sⱼ`` is how much the model leans on input ``j`` and ``wⱼ`` is its gate."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from gradselect._batching.batches import Batch
from gradselect._models.base import LOSS, Contribution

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

    def contribution(self, batch: Batch, errors: torch.Tensor, sums: Tensors, bound: float | None) -> Contribution:
        loss = self.tensor(batch.weights) @ squares(errors) / 2
        return Contribution(sums | {LOSS: loss}, float(batch.weights.sum(dtype=np.float64)), bound)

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
