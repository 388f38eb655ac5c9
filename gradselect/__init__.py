"""Pick the columns of a table that matter, by gradient descent."""

import importlib
from typing import TYPE_CHECKING, Any

from gradselect._utils.pickles import answer_for_moved_modules

if TYPE_CHECKING:
    from gradselect._evaluation.evaluate import evaluate
    from gradselect._evaluation.stability import stability
    from gradselect._gates.privacy import Privacy
    from gradselect._selectors.cv_selector import GradientFeatureSelectorCV
    from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
    from gradselect._selectors.loading import load
    from gradselect._selectors.selector import GradientFeatureSelector

__all__ = [
    "GradientFeatureSelector",
    "GradientFeatureSelectorCV",
    "GradientFeatureSelectorFDR",
    "Privacy",
    "evaluate",
    "load",
    "stability",
]

# Names load on first use, so that `gradselect --help` needn't wait for torch.
_HOMES = {
    "GradientFeatureSelector": "_selectors.selector",
    "GradientFeatureSelectorCV": "_selectors.cv_selector",
    "GradientFeatureSelectorFDR": "_selectors.fdr_selector",
    "Privacy": "_gates.privacy",
    "evaluate": "_evaluation.evaluate",
    "load": "_selectors.loading",
    "stability": "_evaluation.stability",
}
_MODULES = ("compat", "exceptions", "plot", "tuning")

answer_for_moved_modules()


def __getattr__(name: str) -> Any:
    """Import a public name or module when it is first used."""
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    """List the public names and modules, whether or not they have been imported."""
    return [*__all__, *_MODULES]
