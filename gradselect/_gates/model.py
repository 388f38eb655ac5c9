"""What the training loop asks of the model behind the gates, and how it adds up the answers.

In each step, the loop calls ``gradients`` for each batch. A ``GradientAccumulator`` adds up the sums over the batches
and the processes, and divides them by their total weight. The loop passes these means to ``update``, and moves the
gates by the gradient that comes back.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from gradselect._gates.batches import Batch
from gradselect._utils.processes import SINGLE_PROCESS, Processes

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


@dataclass(frozen=True)
class Noise:
    """The Gaussian noise that makes each step private."""

    multiplier: float  # its standard deviation, in units of the clip norm
    expected_weight: float  # the sums are divided by this, since their true weight would reveal the number of rows
    seed: int = field(repr=False)  # a secret


class GradientAccumulator:
    """Turns the sums of a step's batches into means. Call ``begin``, then ``add`` for each batch, then ``finish``.

    Sums travel with their weights, so uneven batches, row weights and empty batches need no special care. After
    ``finish``, ``weight`` and ``n_rows`` are the step's totals over all processes; with noise, their expected values.
    """

    def __init__(self, processes: Processes = SINGLE_PROCESS, noise: Noise | None = None) -> None:
        self._processes = processes
        self._noise = noise
        self._step: int | None = None  # None between steps
        self._sums: dict[str, torch.Tensor] = {}
        self._names: frozenset[str] | None = None  # of the sums in the step's first batch
        self._clip_norm: float | None = None
        self.weight = 0.0
        self.n_rows = 0

    def begin(self, step: int) -> None:
        """Start the step of this number, from nothing."""
        self._step = step
        self._sums = {}
        self._names = None
        self.weight = 0.0
        self.n_rows = 0

    def add(self, batch_sums: BatchSums, n_rows: int = 0) -> None:
        """Add a batch's sums. If they don't fit with the earlier ones, raise a ``ValueError`` and add nothing."""
        self._require_step("add")
        if not (math.isfinite(batch_sums.weight) and batch_sums.weight >= 0):
            raise ValueError(f"A batch of step {self._step} has weight {batch_sums.weight}; it must be 0 or more.")
        names = frozenset(batch_sums.sums)
        if self._names is not None and names != self._names:
            raise ValueError(
                f"A batch of step {self._step} has {len(names)} parameters, but its first had {len(self._names)}; "
                f"they differ in {sorted(names ^ self._names)}."
            )
        present = {name: value.detach() for name, value in batch_sums.sums.items() if value is not None}
        for name in present.keys() & self._sums.keys():
            self._check_alike(name, self._sums[name], present[name])

        for name, value in present.items():
            self._sums[name] = self._sums[name] + value if name in self._sums else value
        self._names = names
        self._clip_norm = batch_sums.clip_norm
        self.n_rows += n_rows
        self.weight += batch_sums.weight

    def finish(self) -> dict[str, torch.Tensor] | None:
        """Sum across processes, add any noise, and return the means; or ``None`` if the step has no weight."""
        self._require_step("finish")
        if self._processes.size > 1:
            self._sum_across_processes()
        if self._noise is not None:
            self._add_noise(self._noise)
        step = self._step
        self._step = None
        if self.weight == 0:
            return None
        # One check of all sums together waits for the device only once.
        if self._sums and not torch.cat([value.reshape(-1) for value in self._sums.values()]).isfinite().all():
            name = next(name for name, value in self._sums.items() if not value.isfinite().all())
            raise FloatingPointError(f"The gradient of '{name}' isn't finite at step {step}.")
        return {name: value / self.weight for name, value in self._sums.items()}

    def _sum_across_processes(self) -> None:
        """Send all sums as one vector. Models name the same sums for an empty batch, so its length is the same."""
        names = sorted(self._sums)
        parts = [self._sums[name].reshape(-1) for name in names]
        parts.append(parts[0].new_tensor([self.weight, self.n_rows]))
        *totals, counts = self._processes.sum_tensor(torch.cat(parts)).split([len(part) for part in parts])
        self._sums = {name: total.view(self._sums[name].shape) for name, total in zip(names, totals, strict=True)}
        self.weight = float(counts[0])
        self.n_rows = int(counts[1])

    def _add_noise(self, noise: Noise) -> None:
        """Apply the Gaussian mechanism, and forget every exact figure. All processes draw the same noise."""
        if self._clip_norm is None:
            raise RuntimeError(f"Step {self._step} is to be private, but its rows' gradients weren't clipped.")
        self._sums.pop(LOSS, None)  # It isn't clipped, so the noise would not hide a row's part in it.
        rng = np.random.default_rng([noise.seed, self._step or 0])
        for name, value in sorted(self._sums.items()):
            self._sums[name] = value + value.new_tensor(rng.normal(0, noise.multiplier * self._clip_norm, value.shape))
        self.weight = noise.expected_weight
        self.n_rows = round(noise.expected_weight)

    def _require_step(self, action: str) -> None:
        if self._step is None:
            raise RuntimeError(f"The accumulator can't {action} outside a step. Call begin(step) first.")

    def _check_alike(self, name: str, earlier: torch.Tensor, new: torch.Tensor) -> None:
        """Refuse two sums that torch might add all the same, by broadcasting or converting one."""
        for aspect, expected, found in (
            ("shape", tuple(earlier.shape), tuple(new.shape)),
            ("dtype", earlier.dtype, new.dtype),
            ("device", earlier.device, new.device),
        ):
            if found != expected:
                raise ValueError(
                    f"The gradient of '{name}' has {aspect} {found}, but had {expected} earlier in step {self._step}."
                )
