"""``stability``: how much a selection depends on the rows that it happened to see.

The selector is refitted on random halves of the rows, and ``stability_index`` measures how well the refits agree.
"""

from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from gradselect._dataset.dataset import Dataset
from gradselect._dataset.validation import RawData
from gradselect._evaluation.formatting import counted
from gradselect._preprocessing.folds import make_halves
from gradselect._selectors.cross_validation import TABLE_WARNINGS, CVSetup, clone_for_fold, over_folds
from gradselect._selectors.fitting import roles_of
from gradselect._selectors.selector import GradientFeatureSelector

# A 95% interval reaches this many standard errors to each side.
_NORMAL_QUANTILE = 1.96
# A column counts as steady if at least this share of the refits kept it.
_STEADY_SHARE = 0.8


@dataclass(frozen=True, repr=False)
class Stability:
    """The result of :func:`gradselect.stability`. :func:`gradselect.plot.stability` draws it.

    Printing it gives the index, and how many columns were kept steadily.

    Attributes
    ----------
    names : ndarray of str, shape (n_columns,)
        The name of each column.
    frequency : ndarray of float, shape (n_columns,)
        For each column, the share of the refits that kept it.
    index : float
        The stability index of Nogueira, Sechidis and Brown (2018). It is 1 if all refits kept the same columns, and
        about 0 if they chose at random. The columns in ``keep`` don't count towards it.
    interval : tuple of (float, float)
        The 95% confidence interval of the index.
    """

    names: np.ndarray
    frequency: np.ndarray
    index: float
    interval: tuple[float, float]

    def summary(self) -> pd.DataFrame:
        """Return a table of the columns, with the most often kept first.

        Returns
        -------
        pandas.DataFrame
            One row for each column of ``X``, indexed by its position, with its ``name`` and its ``frequency``.
        """
        table = pd.DataFrame({"name": self.names, "frequency": self.frequency}).rename_axis("position")
        return table.sort_values("frequency", ascending=False, kind="stable")

    def __repr__(self) -> str:
        low, high = self.interval
        n_steady = np.count_nonzero(self.frequency >= _STEADY_SHARE)
        n_unsteady = np.count_nonzero(self.frequency) - n_steady
        return (
            f"Stability {self.index:.2f} (95%: {low:.2f} to {high:.2f}).\n"
            f"Of {counted(len(self.names), 'column')}, the refits kept {n_steady:,} at least {_STEADY_SHARE:.0%} "
            f"of the time, and {n_unsteady:,} less often. summary() lists them."
        )


def stability(
    selector: GradientFeatureSelector,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    groups: Any = None,
    timestamps: Any = None,
    n_subsamples: int = 20,
    n_jobs: int | None = None,
    random_state: int | None = None,
) -> Stability:
    """Measure how much a selection depends on the rows that it happened to see.

    A copy of the selector is fitted on each of several random halves of the rows. The halves are stratified, and keep
    each subject's rows, and the copies of a row, together. If the rows have times, a half is a stretch of time, or the
    rows before and after one.

    Parameters
    ----------
    selector : GradientFeatureSelector
        The selector to examine. It is cloned, and so stays as it is. It can't be private or distributed. With
        ``current``, every refit reviews that set, so the result tells how steady the review is.
    X : table of shape (n_rows, n_columns)
        The table, in any form that :meth:`GradientFeatureSelector.fit` takes.
    y : array-like of shape (n_rows,) or (n_rows, n_targets), or column names, default=None
        The target, or the names of the columns of ``X`` that hold it.
    sample_weight : array-like of shape (n_rows,) or column name, default=None
        The weight of each row.
    groups : array-like of shape (n_rows,), column name or False, default=None
        The subject of each row, as in :meth:`GradientFeatureSelector.fit`.
    timestamps : array-like of shape (n_rows,), column name or False, default=None
        The time of each row, as in :meth:`GradientFeatureSelector.fit`.
    n_subsamples : int, default=20
        The number of halves, and so of refits. It must be at least 3.
    n_jobs : int, default=None
        The number of refits to run at once. ``None`` means one, and -1 means one for each processor.
    random_state : int, default=None
        Seeds the halves and the refits. By default it is the selector's.

    Returns
    -------
    Stability
        How often each column was kept, and one index for the whole selection.

    Examples
    --------
    >>> from sklearn.datasets import make_regression
    >>> from gradselect import GradientFeatureSelector, stability
    >>> X, y = make_regression(n_samples=200, n_features=6, n_informative=3, shuffle=False, random_state=0)
    >>> result = stability(GradientFeatureSelector(3), X, y, n_subsamples=4, random_state=0)
    >>> result.frequency.tolist()
    [1.0, 1.0, 1.0, 0.0, 0.0, 0.0]
    >>> result.index
    1.0
    """
    if not isinstance(selector, GradientFeatureSelector):
        raise TypeError(
            f"stability takes a GradientFeatureSelector, not a {type(selector).__name__}. "
            "For any selector, evaluate(selector, X, y).frequency is the share of the folds that keep each column. "
            "Or pass GradientFeatureSelector(n), where n is the number of columns that your selector kept."
        )
    if not isinstance(n_subsamples, Integral) or n_subsamples < 3:
        raise ValueError(f"n_subsamples must be a count of at least 3, but is {n_subsamples!r}.")
    if selector.privacy is not None or selector.distributed:
        raise ValueError(
            "stability refits in one process and looks at the rows, so it can't be private or distributed."
        )
    template = clone_for_fold(selector).set_params(verbose=0)
    if random_state is not None:
        template.random_state = random_state
    setup = CVSetup.read(RawData.of(X, y, sample_weight, groups, timestamps), template)
    setup.warn_of_sample("stability")
    setup.set_task_of_all_rows(template)
    template.set_params(num_workers=0)  # the rows are in memory by now, where workers would gain nothing
    roles = roles_of(setup.data.columns, template.get_params(deep=False))

    seed = setup.settings.seed
    halves = make_halves(setup.training, n_subsamples, seed)
    seeded_halves = list(enumerate(halves, start=seed))  # each refit gets a seed of its own
    refit = partial(_refit, template, setup.data)
    supports = np.array(over_folds(refit, seeded_halves, n_jobs, noun="Refit", quiet=TABLE_WARNINGS))
    is_forced = np.isin(roles.gates, roles.kept)  # every refit keeps these, which says nothing of its stability
    index, interval = stability_index(supports[:, ~is_forced & ~setup.unfitted_result.is_ignored])
    return Stability(setup.names, supports.mean(axis=0), index, interval)


def _refit(template: GradientFeatureSelector, data: Dataset, seeded_half: tuple[int, np.ndarray]) -> np.ndarray:
    """Return the mask of the columns that a fit on this half keeps."""
    seed, half = seeded_half
    return clone(template).set_params(random_state=seed).fit(data.take(half)).support_


def stability_index(supports: np.ndarray) -> tuple[float, tuple[float, float]]:
    """Return the stability index of the refits' masks of kept columns (refits, columns), and its 95% interval.

    The interval comes from a jackknife: the index is computed again without each refit in turn.
    """
    n_refits = len(supports)
    times_kept = supports.sum(axis=0)
    index = _index(times_kept, n_refits)
    leave_one_out = np.array([_index(times_kept - support, n_refits - 1) for support in supports])
    standard_error = float(leave_one_out.std() * np.sqrt(n_refits - 1))
    margin = _NORMAL_QUANTILE * standard_error
    return index, (index - margin, min(index + margin, 1.0))


def _index(times_kept: np.ndarray, n_refits: int) -> float:
    """Return the index of Nogueira, Sechidis and Brown (2018), from how often each column was kept.

    It is ``1 - observed / by_chance``. Both are variances of whether a column is kept: the mean of the columns' sample
    variances, and the variance if each refit chose as many columns at random.
    """
    if not len(times_kept):  # every column is in keep
        return 1.0
    frequency = times_kept / n_refits
    by_chance = frequency.mean() * (1 - frequency.mean())
    if not by_chance:  # every refit kept all columns, or none
        return 1.0
    observed = (frequency * (1 - frequency)).mean() * n_refits / (n_refits - 1)
    return float(1 - observed / by_chance)
