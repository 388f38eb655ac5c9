"""What the command found, whichever selector it used."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import clone

from gradselect._cli.messages import in_flags
from gradselect._discovery.selector import GradientFeatureSelectorFDR, describe
from gradselect._estimator.selector import GradientFeatureSelector
from gradselect._files.base import InputFile
from gradselect._inspection.summary import summary_columns


@dataclass(frozen=True)
class Outcome:
    """A fitted selector, with the file and the warnings of its fit."""

    fitted: Any
    source: InputFile
    warnings: list[str]
    fit_arguments: dict[str, bool] = field(default_factory=dict)  # what `fit` got besides the source

    @property
    def notes(self) -> list[str]:
        """How the file was read, and then what the fit settled, in the command's words."""
        return [*self.source.notes, *map(in_flags, getattr(self.fitted, "notes_", []))]

    @property
    def is_tested(self) -> bool:
        return isinstance(self.fitted, GradientFeatureSelectorFDR)

    @property
    def ranker(self) -> GradientFeatureSelector:
        return self.fitted.selector_ if self.is_tested else self.fitted

    @property
    def settled(self) -> Any:
        """An unfitted copy, which needn't guess the task again."""
        return clone(self.fitted).set_params(**{"selector__task" if self.is_tested else "task": self.ranker.task_})

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """Best first."""
        return summary_columns(self.ranker, self.fitted.support_)

    @cached_property
    def discoveries(self) -> list[dict[str, Any]]:
        return describe(self.fitted) if self.is_tested else []
