"""The selector's arguments, checked and resolved."""

import math
from dataclasses import dataclass, field

import torch

from gradselect._gates.networks import Factory
from gradselect._utils.processes import SINGLE_PROCESS, Processes
from gradselect._utils.workers import Workers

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
    curvature: bool = False
    processes: Processes = SINGLE_PROCESS  # those that share the fit
    workers: Workers = field(default_factory=Workers)  # those that load this process's batches
    deadline: float = math.inf  # when training must stop, by time.monotonic
    is_fold: bool = False  # whose ranking only serves the count, and so may be rougher

    @property
    def sqrt_effort(self) -> float:
        """What multiplies the steps, and again the rows of each, so that time grows as the effort does."""
        return self.effort**0.5

    @property
    def uses_kernel(self) -> bool:
        return self.model in ("auto", "kernel")

    @property
    def regression_reorders(self) -> bool:
        """Whether the regression on all rows puts the candidates in order. If not, it only measures them."""
        return self.model in ("auto", "kernel", "linear") and self.clip_norm is None

    @property
    def seeks_interactions(self) -> bool:
        return self.model != "linear"

    @property
    def kernel_rows(self) -> int:
        rows = (self.batch_size if self.uses_kernel else None) or KERNEL_BATCH_ROWS
        return max(rows // 2, 2) if self.is_fold else rows
