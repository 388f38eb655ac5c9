"""What all steps of one fit share: the selector's arguments as ``Settings``, within a ``FitContext``."""

import math
from dataclasses import dataclass, field

import torch

from gradselect._gates.networks import Factory
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.roles import Roles
from gradselect._utils.processes import SINGLE_PROCESS, Processes
from gradselect._utils.workers import Workers

# The rows in a batch of the kernel model. Its time grows as their cube, so more effort buys more batches instead.
KERNEL_BATCH_ROWS = 320


@dataclass(frozen=True)
class Settings:
    """How a fit trains. Most fields are the selector's arguments of the same name; ``None`` means the default."""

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

    @property
    def sqrt_effort(self) -> float:
        """The factor for the number of steps, and again for the rows of each, so that time grows as the effort."""
        return self.effort**0.5

    @property
    def uses_kernel(self) -> bool:
        """Whether the gates train with the kernel model, and not with a row-wise one."""
        return self.model in ("auto", "kernel")

    @property
    def regression_reorders(self) -> bool:
        """Whether the regression on all rows puts the candidates in order. If not, it only measures them."""
        return self.model in ("auto", "kernel", "linear") and self.clip_norm is None

    @property
    def seeks_interactions(self) -> bool:
        """Whether the regression looks for terms of several columns."""
        return self.model != "linear"

    @property
    def kernel_rows(self) -> int:
        """The rows in a batch of the kernel model. Another model's ``batch_size`` has no say in it."""
        if self.uses_kernel and self.batch_size:
            return self.batch_size
        return KERNEL_BATCH_ROWS


@dataclass(frozen=True)
class FitContext:
    """The columns' roles, the settings, and the trainer through which callbacks see every step."""

    roles: Roles
    settings: Settings
    trainer: Trainer

    @property
    def processes(self) -> Processes:
        """The processes that share the fit."""
        return self.settings.processes
