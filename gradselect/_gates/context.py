"""What all steps of one fit share."""

from dataclasses import dataclass

from gradselect._gates.settings import Settings
from gradselect._gates.trainer import Trainer
from gradselect._preprocessing.roles import Roles
from gradselect._utils.processes import Processes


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

    @property
    def can_share_threads(self) -> bool:
        """Whether several runs may train at once. A user's module can't, since it draws from torch's generator."""
        is_built_in_model = isinstance(self.settings.model, str)
        return self.trainer.allows_concurrent_runs and is_built_in_model and self.settings.device.type == "cpu"
