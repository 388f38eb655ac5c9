"""Adding up a step's gradients, and dividing once."""

import math
from dataclasses import dataclass, field

import numpy as np
import torch

from gradselect._gates.model import LOSS, BatchSums
from gradselect._utils.processes import SINGLE_PROCESS, Processes


@dataclass(frozen=True)
class Noise:
    """What makes a step private."""

    multiplier: float  # the noise's standard deviation, in clip norms
    expected_weight: float
    seed: int = field(repr=False)


class GradientAccumulator:
    """Sums travel with their weights, so uneven batches, row weights and empty batches are all one case."""

    def __init__(self, processes: Processes = SINGLE_PROCESS, noise: Noise | None = None) -> None:
        self._processes, self._noise = processes, noise
        self._clip_norm: float | None = None
        self.n_rows = 0  # of the last step, over all processes; under privacy, the number expected
        self._step: int | None = None
        self._sums: dict[str, torch.Tensor] = {}
        self._names: frozenset[str] | None = None
        self.weight = 0.0

    def begin(self, step: int) -> None:
        self._step, self._sums, self._names, self.weight, self.n_rows = step, {}, None, 0.0, 0

    def add(self, batch_sums: BatchSums, n_rows: int = 0) -> None:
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
        self._names, self._clip_norm = names, batch_sums.clip_norm
        self.n_rows += n_rows
        self.weight += batch_sums.weight

    def finish(self) -> dict[str, torch.Tensor] | None:
        """Sum across processes, add any noise, and divide. ``None`` if the step has no weight and is to be skipped."""
        self._require_step("finish")
        if self._processes.size > 1:
            self._pool()
        if self._noise is not None:
            self._blur(self._noise)
        step, self._step = self._step, None
        if self.weight == 0:
            return None
        if self._sums and not torch.cat([value.reshape(-1) for value in self._sums.values()]).isfinite().all():
            name = next(name for name, value in self._sums.items() if not value.isfinite().all())
            raise FloatingPointError(f"The gradient of '{name}' isn't finite at step {step}.")
        return {name: value / self.weight for name, value in self._sums.items()}

    def _pool(self) -> None:
        """One message holds all sums. Models give the same names for an empty batch, so it fits on every process."""
        names = sorted(self._sums)
        parts = [self._sums[name].reshape(-1) for name in names]
        pooled = self._processes.sum_tensor(torch.cat([*parts, parts[0].new_tensor([self.weight, self.n_rows])]))
        *parts, counts = pooled.split([*map(len, parts), 2])
        self._sums = {name: part.view(self._sums[name].shape) for name, part in zip(names, parts, strict=True)}
        self.weight, self.n_rows = float(counts[0]), int(counts[1])

    def _blur(self, noise: Noise) -> None:
        if self._clip_norm is None:
            raise RuntimeError(f"Step {self._step} is to be private, but its rows' gradients weren't clipped.")
        self._sums.pop(LOSS, None)  # it isn't clipped
        rng = np.random.default_rng([noise.seed, self._step or 0])
        for name, value in sorted(self._sums.items()):
            self._sums[name] = value + value.new_tensor(rng.normal(0, noise.multiplier * self._clip_norm, value.shape))
        self.weight, self.n_rows = noise.expected_weight, round(noise.expected_weight)

    def _require_step(self, action: str) -> None:
        if self._step is None:
            raise RuntimeError(f"The accumulator can't {action} outside a step. Call begin(step) first.")

    def _check_alike(self, name: str, first: torch.Tensor, new: torch.Tensor) -> None:
        for aspect, expected, found in (
            ("shape", tuple(first.shape), tuple(new.shape)),
            ("dtype", first.dtype, new.dtype),
            ("device", first.device, new.device),
        ):
            if found != expected:
                raise ValueError(
                    f"The gradient of '{name}' has {aspect} {found}, but had {expected} earlier in step {self._step}."
                )
