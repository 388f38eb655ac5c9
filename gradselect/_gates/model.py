"""What the loop asks of a model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from gradselect._gates.batches import Batch

GATES, LOSS = "gates", "loss"


@dataclass(frozen=True)
class BatchSums:
    """Named sums over a batch, each a gradient or the loss times ``weight``. ``None`` stands for no gradient."""

    sums: Mapping[str, torch.Tensor | None]
    weight: float
    clip_norm: float | None = None  # set if no row added more than this to the gradients


@dataclass(frozen=True)
class Gradients:
    """A step's gradients, with one row for each live input."""

    gates: torch.Tensor
    own: torch.Tensor  # of the parameters that meet the inputs; the gates', if the model has none


class Model(Protocol):
    def gradients(self, batch: Batch, gates: np.ndarray) -> BatchSums:
        """The loss and its gradients. ``gates`` has one value for each of the batch's inputs."""

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, gates: np.ndarray) -> Gradients:
        """Move the model's own parameters, given a step's mean gradients."""

    def state(self) -> dict[str, Any]:
        """All that ``update`` changes, as arrays and plain values."""

    def restore(self, state: Mapping[str, Any]) -> None: ...
