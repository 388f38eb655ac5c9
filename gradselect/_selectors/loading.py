"""Opening the file that ``saving`` describes. It needs all three selectors, which in turn need ``saving``."""

from typing import Any

from gradselect._dataset.reservoir import Reservoir
from gradselect._gates.privacy import Privacy
from gradselect._selectors.cv_selector import GradientFeatureSelectorCV
from gradselect._selectors.fdr_selector import GradientFeatureSelectorFDR
from gradselect._selectors.result import Result
from gradselect._selectors.saving import KIND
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
    content = archive.read(path, KIND)
    with archive.expecting(path, KIND):
        selector = _restored_selector(content["arguments"], content["fitted"])
        if "fdr" in content:
            saved = content["fdr"]
            selector = GradientFeatureSelectorFDR(**_wrappers_arguments(saved))._restore(selector, saved)
        elif "cv" in content:
            saved = content["cv"]
            selector = GradientFeatureSelectorCV(None, **_wrappers_arguments(saved))._restore(selector, saved)
        return selector.set_output(transform=content["output"])


def _restored_selector(arguments: dict[str, Any], fitted: dict[str, Any]) -> Any:
    """Return a fitted ``GradientFeatureSelector``, from its stored arguments and attributes."""
    if isinstance(arguments["privacy"], dict):
        arguments["privacy"] = Privacy(**arguments["privacy"])
    if "_reservoir" in fitted:
        fitted["_reservoir"] = Reservoir.from_state(fitted["_reservoir"])
    for name in ("ranking_", "scores_", "losses_", "support_"):
        if fitted[name].shape != (fitted["n_features_in_"],):
            raise ValueError("its arrays differ in length")  # archive.expecting names the file
    selector = GradientFeatureSelector(**arguments)
    Result.from_attributes(fitted).apply_to(selector)
    return selector


def _wrappers_arguments(saved: dict[str, Any]) -> dict[str, Any]:
    """Return a wrapper's arguments, from what is stored under its key."""
    template = None if saved["template"] is None else GradientFeatureSelector(**saved["template"])
    return saved["arguments"] | {"selector": template}
