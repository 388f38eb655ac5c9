"""Opening a saved selector of any class."""

from typing import Any

from gradselect._selectors import saving
from gradselect._selectors.cv_selector import GradientFeatureSelectorCV
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils import archive


def load(path: archive.PathLike) -> Any:
    """Open a selector that ``save`` wrote, with this or any earlier release. No code in the file is run."""
    content = archive.read(path, saving.KIND)
    with archive.expecting(path, saving.KIND):
        selector = saving.restored(GradientFeatureSelector, content)
        if "fdr" in content:
            selector = GradientFeatureSelectorFDR._restored(selector, content)
        if "cv" in content:
            selector = GradientFeatureSelectorCV._restored(selector, content)
        return selector.set_output(transform=content["output"])
