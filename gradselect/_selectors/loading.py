"""Opening a saved selector of any class."""

from typing import Any

from gradselect._selectors import saving
from gradselect._selectors.cv_selector import GradientFeatureSelectorCV
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.selector import GradientFeatureSelector
from gradselect._utils import archive


def load(path: archive.PathLike) -> Any:
    """Open a selector that ``save`` wrote, with this or any earlier release.

    The file holds no pickle, so opening it runs none of its author's code.

    Parameters
    ----------
    path : str or path
        The file.

    Returns
    -------
    GradientFeatureSelector, GradientFeatureSelectorCV or GradientFeatureSelectorFDR
        A fitted selector of the class that was saved. A ``GradientFeatureSelectorCV`` comes without its estimator, so
        it can transform but not predict.

    Examples
    --------
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, load
    >>> X, y = make_friedman1(n_samples=300, n_features=10, random_state=0)
    >>> with TemporaryDirectory() as folder:
    ...     GradientFeatureSelector(5, random_state=0).fit(X, y).save(f"{folder}/selector.npz")
    ...     selector = load(f"{folder}/selector.npz")
    >>> selector.get_support(indices=True).tolist()
    [0, 1, 2, 3, 4]
    """
    content = archive.read(path, saving.KIND)
    with archive.expecting(path, saving.KIND):
        selector = saving.restored(GradientFeatureSelector, content)
        if "fdr" in content:
            selector = GradientFeatureSelectorFDR._restored(selector, content)
        if "cv" in content:
            selector = GradientFeatureSelectorCV._restored(selector, content)
        return selector.set_output(transform=content["output"])
