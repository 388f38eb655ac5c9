"""``evaluate``: what a selection loses against all columns, and how it fares against its rivals."""

import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gradselect._dataset.frames import as_frame
from gradselect._dataset.per_row import names_in
from gradselect._dataset.validation import RawData
from gradselect._evaluation.choices import (
    SELECTED,
    EvaluationSetup,
    as_rival,
    is_selector,
    rivals_by_name,
    takes_dataset,
)
from gradselect._evaluation.comparison import Comparison
from gradselect._evaluation.formatting import format_amount, format_short, listed
from gradselect._evaluation.report import Page
from gradselect._evaluation.sign_changes import sign_changes
from gradselect._selectors.cross_validation import with_warnings_held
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
    """Measure on held-out rows what a selection loses against all columns, and how it compares with other methods.

    The whole selection is repeated on the training rows of each fold. A model is fitted on the chosen columns, and is
    scored on test rows that neither the selector nor the model has seen. The same is done with all columns, and with
    each *rival*, which is another way to choose as many columns. If the selector has ``current``, that set is scored
    too. Weights, groups and timestamps reach your own selector, rivals, model and metric, if those take them.

    Parameters
    ----------
    selector : selector
        One of gradselect's selectors, or any of scikit-learn's. It is cloned, and so stays as it is.
    X : table of shape (n_rows, n_columns)
        The table, in any form that :meth:`GradientFeatureSelector.fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), or column names, default=None
        The target, or the names of the columns of ``X`` that hold it.
    estimator : estimator, default=None
        The model that is scored. By default it is scikit-learn's gradient-boosted trees, on at most the best 5,000
        columns. That default takes every table and target that the selector does, including text and survival times.
    scoring : str or callable, default=None
        One metric, as in scikit-learn. By default it is the estimator's own ``score``, but AUC replaces accuracy if one
        class has over twice the rows of another.
    cv : int, splitter or list of splits, default=5
        The folds. A number gives shuffled, stratified folds that keep each subject's rows, and the copies of a row,
        together. If the rows have times, each fold tests on later rows than it trains on. A splitter's folds lose the
        copies of a row that would lie on both sides.
    rivals : list or dict, default=None
        Other selectors, or fixed lists of columns. A dict gives each a name. A rival selector is held to the
        selection's number of columns, or with ``costs`` to its cost. By default there are two rivals: a test of each
        column on its own, and the model's importances, found by permutation if it has none. Pass ``[]`` for no rivals.
    sample_weight : array-like of shape (n_rows,) or column name, default=None
        The weight of each row.
    groups : array-like of shape (n_rows,), column name or False, default=None
        The subject of each row, as in :meth:`GradientFeatureSelector.fit`.
    timestamps : array-like of shape (n_rows,), column name or False, default=None
        The time of each row, as in :meth:`GradientFeatureSelector.fit`.
    n_jobs : int, default=None
        The number of folds to run at once. ``None`` means one, and -1 means one for each processor.
    random_state : int, default=None
        Seeds the folds, the default model, and a gradselect selector that has no seed. By default it is the selector's.

    Returns
    -------
    Evaluation
        The scores, and what they show in words. Print it, or call its ``summary`` or ``to_html``.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from gradselect import GradientFeatureSelector, evaluate
    >>> X, y = make_friedman1(n_samples=500, n_features=10, random_state=0)
    >>> evaluation = evaluate(GradientFeatureSelector(5, random_state=0), X, y, cv=3, rivals={"today": [0, 5, 6]})
    >>> evaluation.summary()["n_features"].to_dict()
    {'selected': 5.0, 'all': 10.0, 'today': 3.0}
    >>> evaluation.frequency[:7].tolist()  # every fold kept the five columns that matter
    [1.0, 1.0, 1.0, 1.0, 1.0, 0.0, 0.0]
    """
    named = rivals_by_name(rivals, selector)
    raw = RawData.of(X, y, sample_weight, groups, timestamps)
    # The rows are read only once, so the report must get these warnings from here.
    setup, held = with_warnings_held(EvaluationSetup.of, selector, estimator, raw, random_state, scoring)
    for category, text in held:
        warnings.warn(text, category, stacklevel=2)
    selectors = [one for one in (selector, *named.values()) if is_selector(one)]
    foreign_selectors = [one for one in selectors if not takes_dataset(one)]  # the others all take weights
    if foreign_selectors:
        warn_of_lost_weights(setup.for_models.metadata.get(WEIGHTS), foreign_selectors)
    rival_functions = {name: as_rival(rival, name, setup) for name, rival in named.items()}
    return Evaluation(Comparison.of(setup, scoring, cv, rival_functions, n_jobs), [text for _, text in held])


class Evaluation:
    """The result of :func:`gradselect.evaluate`.

    Printing it gives the held-out score and the verdicts, and a notebook shows its report. It holds on to the rows,
    because the report and :func:`gradselect.plot.frontier` take more fits when they are first used.

    Attributes
    ----------
    names : ndarray of str, shape (n_columns,)
        The name of each column.
    frequency : ndarray of float, shape (n_columns,)
        For each column, the share of the folds that kept it.
    verdicts : dict of str
        A sentence on how the selection compares with all columns, under ``"all"``, and one under each rival's name.
        If the selector has ``current``, one under ``"current"`` compares it with that set.
    notes : list of str
        Sentences on what was inferred from the data for all folds, such as the subjects, as in a selector's ``notes_``.
    """

    def __init__(self, comparison: Comparison, reading_warnings: Sequence[str] = ()) -> None:
        self._comparison = comparison
        self._reading_warnings = reading_warnings
        self.names = comparison.setup.names
        self.frequency = comparison.frequency
        self.verdicts = comparison.verdicts()
        self.notes = comparison.setup.notes

    def summary(self) -> Any:
        """Return a table of the held-out scores.

        Returns
        -------
        pandas.DataFrame
            The rows are "selected", "all", "current" if the selector has that argument, and the name of each rival.
            The columns hold means over the folds:

            - ``score``: the held-out score, where higher is better.
            - ``difference``: that score less the score with all columns.
            - ``low`` and ``high``: the ends of the 95% confidence interval of the difference.
            - ``n_features``: the number of columns.
            - ``cost``: their total price, or NaN without ``costs``.
        """
        return pd.DataFrame.from_dict(self._comparison.figures(), orient="index")

    @cached_property
    def sign_changes(self) -> list[dict[str, Any]]:
        """The columns whose effect rises in one group or period and falls in another, as a list of dicts.

        Only columns that at least half the folds kept are examined, and only if the rows have groups or times. Each
        dict holds the column's ``"name"``; ``"between"``, which is "groups" or "periods"; and the lists of those in
        which the effect is ``"rising"`` and ``"falling"``.
        """
        best = np.argsort(-self.frequency, kind="stable")
        return sign_changes(self._comparison.setup, best[self.frequency[best] >= 0.5])

    def to_html(self, path: PathLike) -> None:
        """Write a report for readers who don't know the method, as one page that needs no other file.

        The report lists the columns that a fit on all rows keeps, so the first call takes that fit. It needs
        matplotlib.

        Parameters
        ----------
        path : str or path
            The file to write.
        """
        self._page.write(Path(path))

    def _repr_html_(self) -> str:
        return self._page.html

    @cached_property
    def _page(self) -> Page:
        """The report, with the selector fitted on all rows and the warnings of that fit."""
        require("matplotlib", "plot")
        setup = self._comparison.setup
        fitted, held = with_warnings_held(setup.fitted_clone, setup.selector)
        texts = dict.fromkeys([*self._reading_warnings, *(text for _, text in held)])  # each once
        return Page(setup, fitted, self._comparison, warnings=list(texts), aim=_aim(setup), notes=self.notes)

    def __repr__(self) -> str:
        comparison = self._comparison
        selected = comparison.figures()[SELECTED]
        size = f"{round(selected['n_features'], 1):,g} of {len(self.names):,} columns"
        if not np.isnan(selected["cost"]):
            size += f", at a cost of {format_amount(selected['cost'])}"
        n_folds = len(comparison.folds)
        score = format_short(selected["score"], 4)
        headline = f"Held-out {comparison.metric} {score} with {size} (means of {n_folds} folds)."
        changes = [f"The effect of {one['name']} changes sign between {one['between']}." for one in self.sign_changes]
        return "\n".join(map(printable, [headline, *self.verdicts.values(), *changes, *self.notes]))


def _aim(setup: EvaluationSetup) -> str:
    """Return what the columns are for, such as "predict price", with the target's name if it has one."""
    if not setup.data.target.size:
        return "reproduce the rest"
    columns = setup.data.columns
    y = setup.raw.y
    names: Sequence[Any] = names_in(y, columns.consumed, len(setup.data)) or columns.target_names
    if not names:
        frame = as_frame(y)
        names = [getattr(y, "name", None)] if frame is None else frame.columns
    texts = [name for name in names if isinstance(name, str)]
    return f"predict {listed(texts) or 'the target'}"
