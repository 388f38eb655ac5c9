"""``evaluate``: what a selection loses against all columns, and how it fares against its rivals."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gradselect._dataset.raw import RawData
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.report import Page
from gradselect._evaluation.rivals import SELECTED, as_rival, named_rivals
from gradselect._evaluation.setup import EvaluationSetup, is_selector, takes_dataset
from gradselect._evaluation.sign_changes import sign_changes
from gradselect._selectors.cross_validation import catch_notices, distinct_notices
from gradselect._selectors.routing import WEIGHTS, warn_of_lost_weights
from gradselect._utils.archive import PathLike
from gradselect._utils.display import printable
from gradselect._utils.optional import require


def evaluate(
    selector: Any,
    X: Any,
    y: Any = None,
    *,
    estimator: Any = None,
    scoring: Any = None,
    cv: Any = 5,
    rivals: Any = None,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    n_jobs: int | None = None,
    random_state: int | None = None,
) -> "Evaluation":
    """Repeat the whole selection inside each fold, and score a model on rows that neither saw.

    Parameters
    ----------
    selector : selector
        Ours or any of scikit-learn's. It is cloned, and stays as it is.
    X, y, sample_weight, groups, timestamps
        As in ``GradientFeatureSelector.fit``. They also reach your own selector, rivals, model and metric.
    estimator : estimator, optional
        By default scikit-learn's boosted trees, on at most the best 5,000 columns. They take raw frames and survival.
    scoring : str or callable, optional
        By default the estimator's own ``score``, but AUC stands in for accuracy if one class has over twice the rows of
        another.
    cv : int, splitter or list of splits, default=5
        A number of folds is shuffled and stratified, and keeps subjects and copies of a row together. If the rows have
        times, it tests on later rows. A splitter's folds lose the copies that would lie on both sides.
    rivals : list or dict, optional
        Selectors, which are held to the selection's count or with ``costs`` to its cost, and fixed lists of columns. By
        default a test of single columns, and the model's importances (by permutation, if it has none). ``[]`` is none.
    n_jobs : int, optional
        Folds to run at once.
    random_state : int, optional
        Seeds the folds, the default model, and a selector of ours that has no seed. By default it is the selector's.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, evaluate
    >>> X, y = make_friedman1(n_samples=500, n_features=20, random_state=0)
    >>> evaluate(GradientFeatureSelector(5, random_state=0), X, y, rivals=[]).frequency[:7].tolist()
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0]
    """
    named = named_rivals(rivals)
    setup = EvaluationSetup.of(
        selector, estimator, RawData.of(X, y, sample_weight, groups, timestamps), random_state, scoring
    )
    foreign = [one for one in (selector, *named.values()) if is_selector(one) and not takes_dataset(one)]
    if foreign:
        warn_of_lost_weights(setup.for_models.metadata.get(WEIGHTS), foreign)
    ready = {name: as_rival(rival, name, setup) for name, rival in named.items()}
    return Evaluation(Comparison.of(setup, scoring, cv, ready, n_jobs))


class Evaluation:
    """What ``evaluate`` found. It holds on to the rows: the frontier and the page take more fits when first used.

    Attributes
    ----------
    names, frequency : ndarray
        For each column, its name, and the share of the folds that kept it.
    verdicts : dict of str
        The selection against ``"all"`` and against each rival, in words.
    notes : list of str
        What the data settled for all folds, such as the subjects. They are those of a selector's ``notes_``.
    sign_changes : list of dict
        Of the columns that half the folds kept, those whose effect changes sign ``"between"`` "groups" or "periods":
        the ``"name"``, and where it is ``"rising"`` and ``"falling"``.
    """

    def __init__(self, comparison: Comparison) -> None:
        self._comparison = comparison
        self.names = comparison.setup.names
        self.frequency = comparison.frequency
        self.verdicts = comparison.verdicts()
        self.notes = comparison.setup.notes

    def summary(self) -> Any:
        """A pandas frame with the rows "selected", "all" and each rival. It holds means over the folds: ``score``;
        ``difference`` from "all", with its 95% interval from ``low`` to ``high``; ``n_features``; and ``cost``."""
        return require("pandas", "plot").DataFrame.from_dict(self._comparison.figures(), orient="index")

    @cached_property
    def sign_changes(self) -> list[dict[str, Any]]:
        best = np.argsort(-self.frequency, kind="stable")
        return sign_changes(self._comparison.setup, best[self.frequency[best] >= 0.5])

    def to_html(self, path: PathLike) -> None:
        """Write the report: one page, which needs no other file. It lists the columns of a fit on all rows."""
        self._page.write(Path(path))

    def _repr_html_(self) -> str:
        return self._page.html

    @cached_property
    def _page(self) -> Page:
        require("matplotlib", "plot")
        setup = self._comparison.setup
        fitted, notices = catch_notices(setup.fitted, setup.selector)
        return Page(setup, fitted, self._comparison, warnings=[text for _, text in distinct_notices(notices)])

    def __repr__(self) -> str:
        comparison = self._comparison
        own = comparison.figures()[SELECTED]
        cost = "" if np.isnan(own["cost"]) else f", at a cost of {own['cost']:,.6g}"
        size = f"{round(own['n_features'], 1):,g} of {len(self.names):,} columns{cost}"
        first = f"Held-out {comparison.metric} {own['score']:.4g} with {size} (means of {len(comparison.folds)} folds)."
        changes = [f"The effect of {one['name']} changes sign between {one['between']}." for one in self.sign_changes]
        return "\n".join(map(printable, [first, *self.verdicts.values(), *changes, *self.notes]))
