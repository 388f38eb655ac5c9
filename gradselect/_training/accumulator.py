"""Adding up a step's gradients, and dividing once."""

import math

import torch

from gradselect._models.base import Contribution


class GradientAccumulator:
    """Sums travel with their weights, so uneven batches, row weights and empty batches are all one case."""

    def __init__(self) -> None:
        self._step: int | None = None
        self._sums: dict[str, torch.Tensor] = {}
        self._names: frozenset[str] | None = None
        self._weight = 0.0

    def begin(self, step: int) -> None:
        self._step, self._sums, self._names, self._weight = step, {}, None, 0.0

    def add(self, contribution: Contribution) -> None:
        self._require_step("add")
        if not (math.isfinite(contribution.weight) and contribution.weight >= 0):
            raise ValueError(f"A batch of step {self._step} has weight {contribution.weight}; it must be 0 or more.")
        names = frozenset(contribution.sums)
        if self._names is not None and names != self._names:
            raise ValueError(
                f"A batch of step {self._step} has {len(names)} parameters, but its first had {len(self._names)}; "
                f"they differ in {sorted(names ^ self._names)}."
            )
        present = {name: value.detach() for name, value in contribution.sums.items() if value is not None}
        for name in present.keys() & self._sums.keys():
            self._check_alike(name, self._sums[name], present[name])
        for name, value in present.items():
            self._sums[name] = self._sums[name] + value if name in self._sums else value
        self._names = names
        self._weight += contribution.weight

    def finish(self) -> dict[str, torch.Tensor] | None:
        """End the step with its weighted means, or with ``None`` if it has no weight and is to be skipped."""
        self._require_step("finish")
        step, self._step = self._step, None
        if self._weight == 0:
            return None
        if self._sums and not torch.cat([value.reshape(-1) for value in self._sums.values()]).isfinite().all():
            name = next(name for name, value in self._sums.items() if not value.isfinite().all())
            raise FloatingPointError(f"The gradient of '{name}' isn't finite at step {step}.")
        return {name: value / self._weight for name, value in self._sums.items()}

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
