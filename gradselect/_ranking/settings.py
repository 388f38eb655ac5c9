"""The selector's arguments, checked and resolved."""

from dataclasses import dataclass

import torch

from gradselect._models.module import Factory

KERNEL_BATCH_ROWS = 320


@dataclass(frozen=True)
class Settings:
    """``None`` leaves a choice to the model."""

    device: torch.device
    seed: int
    model: str | Factory = "auto"
    effort: float = 1.0
    learning_rate: float | None = None
    batch_size: int | None = None
    accumulation_steps: int | None = None
    clip_norm: float | None = None
    hasty: bool = False  # for a fold

    @property
    def diligence(self) -> float:
        """What multiplies the steps, and again the rows of each, so that time grows as the effort does."""
        return self.effort**0.5

    @property
    def uses_kernel(self) -> bool:
        return self.model in ("auto", "kernel")

    @property
    def has_linear_pass(self) -> bool:
        """Whether on a tall table the linear model ranks again, on all rows."""
        return self.model in ("auto", "linear") and self.clip_norm is None

    @property
    def kernel_rows(self) -> int:
        return (self.batch_size if self.uses_kernel else None) or KERNEL_BATCH_ROWS
