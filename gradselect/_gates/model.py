"""What the training loop asks of the model behind the gates.

In each step, the loop calls ``gradients`` for each batch, adds up the sums, and divides them by their total weight.
It passes these means to ``update``, and moves the gates by the gradient that comes back.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
import torch

from gradselect._gates.batches import Batch

# Two keys of ``BatchSums.sums`` mean the same for every model. Each model names its other sums as it likes.
LOSS = "loss"
GATES = "gates"  # the gradient in the inputs' widths, if the model gets it from the rows


@dataclass(frozen=True)
class BatchSums:
    """Named sums over a batch's rows, such as the loss and its gradients. Divided by ``weight``, they are means."""

    sums: Mapping[str, torch.Tensor | None]  # None stands for a parameter without a gradient
    weight: float
    clip_norm: float | None = None  # if set, no row added more than this norm to the gradients


@dataclass(frozen=True)
class Gradients:
    """A step's mean gradients. The first axis of each runs over the live inputs."""

    widths: torch.Tensor  # in the inputs' widths; the gates move by it
    parameters: torch.Tensor  # in the model's weights on the inputs, or else in the widths; only its size is recorded


class Model(Protocol):
    """A model whose loss depends on a width for each input."""

    def gradients(self, batch: Batch, input_widths: np.ndarray) -> BatchSums:
        """Return the batch's loss and gradients, given a width for each of its inputs."""

    def update(self, means: Mapping[str, torch.Tensor], inputs: np.ndarray, input_widths: np.ndarray) -> Gradients:
        """Move the model's own parameters, given a step's means of what ``gradients`` gave, and the live inputs."""

    def state(self) -> dict[str, Any]:
        """Return all that ``update`` changes, as arrays and plain values, for a checkpoint."""

    def restore(self, state: Mapping[str, Any]) -> None:
        """Take up what ``state`` gave."""
