"""What the loop asks of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from gradselect._data.batches import Batch

GATES, LOSS = "gates", "loss"


@dataclass(frozen=True)
class Contribution:
    """Named sums over a batch, each a gradient or the loss times ``weight``. ``None`` stands for no gradient."""

    sums: Mapping[str, torch.Tensor | None]
    weight: float


class Model(Protocol):
    def gradients(self, batch: Batch, gates: np.ndarray) -> Contribution:
        """The loss, its gradient in the gates, and its gradients in the model's own parameters."""

    def update(self, gradients: Mapping[str, torch.Tensor]) -> None:
        """Move the model's own parameters, given a step's mean gradients."""
