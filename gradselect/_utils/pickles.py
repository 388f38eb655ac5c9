"""Opening the pickles of earlier releases, whose classes have since moved or been renamed.

A pickle names each class by its module, so each old module gets a stand-in that finds the class where it is now. What
a class holds has changed too. Its ``__setstate__`` brings that up to date, through ``migrations``.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

# For each class that a user's pickle may hold: its module and name in an earlier release, and those that it has now.
_MOVED = {
    # Release 1
    ("_selector", "GradientFeatureSelector"): ("_selectors.selector", "GradientFeatureSelector"),
    ("_stability", "Stability"): ("_evaluation.stability", "Stability"),
    ("_data.reservoir", "Reservoir"): ("_dataset.reservoir", "Reservoir"),
    ("_data.rows", "Rows"): ("_dataset.dataset", "Dataset"),
    ("_data.rows", "Header"): ("_dataset.dataset", "Columns"),
    # Releases 1 to 3
    ("_privacy.declaration", "Privacy"): ("_gates.privacy", "Privacy"),
    # Releases 2 and 3
    ("_estimator.selector", "GradientFeatureSelector"): ("_selectors.selector", "GradientFeatureSelector"),
    ("_discovery.selector", "GradientFeatureSelectorFDR"): ("_selectors.fdr_selector", "GradientFeatureSelectorFDR"),
    ("_discovery.stability", "Stability"): ("_evaluation.stability", "Stability"),
    ("_input.reservoir", "Reservoir"): ("_dataset.reservoir", "Reservoir"),
    ("_input.rows", "Rows"): ("_dataset.dataset", "Dataset"),
    ("_input.rows", "Header"): ("_dataset.dataset", "Columns"),
    ("_text.readings", "Reading"): ("_dataset.values", "Reading"),
    ("tuning._cv", "GradientFeatureSelectorCV"): ("_selectors.cv_selector", "GradientFeatureSelectorCV"),
}


class _MovedModule(ModuleType):
    """Stands in for a module of an earlier release. It imports a class only when a pickle asks for it."""

    def __getattr__(self, name: str) -> Any:
        old = (self.__name__.removeprefix("gradselect."), name)
        if old not in _MOVED:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        module, new_name = _MOVED[old]
        return getattr(importlib.import_module(f"gradselect.{module}"), new_name)


def answer_for_moved_modules() -> None:
    """Let the old modules be imported, as unpickling does."""
    for module, _ in _MOVED:
        name = f"gradselect.{module}"
        sys.modules.setdefault(name, _MovedModule(name))
